// The kernels that are generated for camera frames and detections.
#include <gtest/gtest.h>

#include "cuda/test_gpu.h"
#include "import/detection/yolo.h"
#include "import/frames/preprocess.h"
#include "ir/text.h"
#include "testing/run_graph.h"

namespace temper::testing {
namespace {

TEST(Camera, OneKernelLetterboxesFramesOfAnySize) {
  const FrameLayout layout{PixelFormat::kBGRA, 2, Dim::symbol("h", {1, 65535}), Dim::symbol("w", {1, 65535})};
  Builder b;
  const Value frames = b.input("frames", layout.type());
  b.output("x", preprocess(frames, layout, {DType::kF32, {2, 8, 12, 3}}, {3, 1, 3}, {.letterbox = true}).input);
  expect_matches_reference(test_device(), print_graph(remove_dead_nodes(b.finish())),
                           {.sizes = {{{"h", 19}, {"w", 45}}, {{"h", 5}, {"w", 2}}, {{"h", 1}, {"w", 1}}}});
}

TEST(Camera, DetectionsAreChosenFromAHead) {
  Builder b;
  const Value head = b.abs(b.input("head", {DType::kF32, {2, 7, 90}}));
  const Detections found = select_from_head(head, {.max_candidates = 64, .max_detections = 40}).padded(40, -1);
  b.output("boxes", found.boxes);
  b.output("classes", found.classes);
  expect_matches_reference(test_device(), print_graph(remove_dead_nodes(b.finish())));
}

}  // namespace
}  // namespace temper::testing
