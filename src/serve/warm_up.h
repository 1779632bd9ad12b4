// Trying an engine on made-up inputs before it serves.
#pragma once

#include <cstdint>
#include <string_view>

#include "serve/options.h"
#include "temper/engine.h"

namespace temper::serve {

/// The most items that a batch may have, or 0 if the engine cannot take joined requests. An open first axis need not be
/// one of independent items, so two are run together and apart, and must give the same.
std::int64_t find_batch_limit(std::string_view name, const Engine& engine, const ModelOptions& options);

/// Runs the sizes that are likely to come, so that no request pays for binding them.
void warm_up(const Engine& engine, Context& context, const ModelOptions& options, std::int64_t batch_limit);

/// The size that a batch of `count` items is run at. A GPU records a graph for each size, so there it is a power of
/// two.
std::int64_t padded_count(const Engine& engine, std::int64_t count, std::int64_t batch_limit);

}  // namespace temper::serve
