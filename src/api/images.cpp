#include "temper/images.h"

#include "compiler/camera.h"
#include "compiler/images.h"
#include "support/boundary.h"

namespace temper {
namespace {

Tensor checked_pixels(const Tensor& pixels) {
  if ((pixels.dtype() != DType::kU8 && pixels.dtype() != DType::kU16) || pixels.rank() != 3 || pixels.shape()[2] != 3 ||
      pixels.element_count() == 0 || !pixels.location().is_host())
    fail(Code::kInvalidArgument,
         "the image is {}{}, but must be u8 or u16 [height,width,3], not empty, and on the host", pixels.dtype(),
         bracketed(pixels.shape()));
  return pixels.dense();
}

}  // namespace

Tensor image_as_input(const Tensor& pixels, const TensorInfo& input, const Preprocessing& options,
                      const std::optional<std::array<std::int64_t, 2>>& size) {
  return guarded([&] { return prepare_image(checked_pixels(pixels), input, options, size); });
}

bool takes_frames(const TensorInfo& input, const Metadata& metadata) {
  return guarded([&] { return frame_layout_of(input, metadata).has_value(); });
}

Tensor image_as_frame(const Tensor& pixels, const TensorInfo& input, const Metadata& metadata) {
  return guarded([&] {
    const std::optional<FrameLayout> layout = frame_layout_of(input, metadata);
    if (!layout) fail(Code::kInvalidArgument, "input {} does not take frames", quote(input.name));
    return prepare_frame(checked_pixels(pixels), *layout);
  });
}

Metadata frame_metadata(const std::string& input, const Preprocessing& options) {
  Metadata metadata;
  guarded([&] { describe_frames(input, options, metadata); });
  return metadata;
}

}  // namespace temper
