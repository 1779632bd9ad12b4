// Converting a decoded image to an engine's input, on the host, with the arithmetic that `Preprocessing` has in an
// engine.
//
// `pixels` is RGB [height, width, 3], as u8 or u16.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "temper/engine.h"

namespace temper {

/// Resizes and normalises, in the arrangement that the input's shape shows: with or without a batch, with one channel
/// or three, and with the channels first or last. `size` is a height and a width, by default those of the input or,
/// where it leaves them open, those of the image. The frame settings of `options` are ignored.
TEMPER_API Tensor image_as_input(const Tensor& pixels, const TensorInfo& input, const Preprocessing& options,
                                 const std::optional<std::array<std::int64_t, 2>>& size = std::nullopt);

/// Whether an engine with this metadata preprocesses that input itself.
TEMPER_API bool takes_frames(const TensorInfo& input, const std::map<std::string, std::string>& metadata);

/// Converts an image for an input that `takes_frames`. The image is only resized where frames have a fixed size.
TEMPER_API Tensor image_as_frame(const Tensor& pixels, const TensorInfo& input,
                                 const std::map<std::string, std::string>& metadata);

/// What a build with `options` will add to the metadata for that input. Calibration needs it before there is an engine.
TEMPER_API std::map<std::string, std::string> frame_metadata(const std::string& input, const Preprocessing& options);

}  // namespace temper
