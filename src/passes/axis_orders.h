// How transposes relate to reshapes.
#pragma once

#include <optional>

#include "ir/type.h"

namespace temper {

/// Whether transposing that shape leaves every element where it is in memory.
bool keeps_memory_order(const Shape& shape, const Axes& order);

/// If the shapes differ only in axes of size 1: for each axis of `to`, which of `from` it is, or -1 if its size is 1.
std::optional<Axes> axes_kept_by_reshape(const Shape& from, const Shape& to);

/// The `q` for which `reshape(transpose(x, order), to)` is `transpose(reshape(x), q)`. There is one if the axes that
/// the reshape merges are neighbours in `x` too.
std::optional<Axes> order_after_reshape(const Shape& x, const Axes& order, const Shape& to);

/// [n, groups, channels of a group, spatial...], if `flat` is [n, groups, all else] of an image of that shape. That is
/// how exporters feed a group norm to an instance norm.
std::optional<Shape> shape_in_groups(const Shape& image, const Shape& flat);

}  // namespace temper
