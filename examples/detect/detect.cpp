// Builds a Caffe SSD, reloads the engine from memory, runs it on a photo, and draws what it finds.
//
//   detect deploy.prototxt weights.caffemodel photo.jpg boxes.jpg [MEAN [SCALE]]
//
// The network gets (pixel - MEAN) * SCALE in blue, green, red order. MEAN is one number or three, such as 104,117,123.
#include <temper/temper.h>

#include <iostream>

#include "picture.h"

namespace {

constexpr float kLeastScore = 0.5F;

/// What Caffe's DetectionOutput gives for each box.
struct Detection {
  float image, label, score, left, top, right, bottom;
};

temper::Tensor network_input(const Picture& picture, const temper::Tensor::Sizes& shape) {
  if (shape.size() != 4 || shape[1] != 3) throw std::runtime_error("the network must take colour images");
  temper::Tensor input = temper::Tensor::zeros(temper::DType::kF32, shape);
  const auto middle = [](std::int64_t i, std::int64_t size) {
    return (static_cast<float>(i) + 0.5F) / static_cast<float>(size);
  };
  auto next = input.elements<float>().begin();
  for (const int channel : {2, 1, 0}) {
    for (std::int64_t y = 0; y < shape[2]; ++y) {
      for (std::int64_t x = 0; x < shape[3]; ++x)
        *next++ = picture.sample(middle(x, shape[3]), middle(y, shape[2]), channel);
    }
  }
  return input;
}

void detect(const std::vector<std::string>& arguments) {
  temper::BuildOptions options;
  options.weights = arguments[1];
  if (arguments.size() > 4) options.fields["data.mean_value"] = arguments[4];
  if (arguments.size() > 5) options.fields["data.scale"] = arguments[5];
  const std::vector<std::byte> stored = temper::build(arguments[0], options).serialize();

  const temper::Engine engine = temper::Engine::load(stored);
  const temper::TensorInfo& input = engine.inputs().at(0);
  Picture picture = Picture::read_jpeg(arguments[2]);
  const temper::TensorMap outputs = engine.run({{input.name, network_input(picture, input.shape)}});

  const temper::Tensor& rows = outputs.at(engine.outputs().at(0).name);
  if (rows.rank() != 4 || rows.shape()[3] != 7) throw std::runtime_error("the network must end in DetectionOutput");
  for (const Detection& box : std::span(static_cast<const Detection*>(rows.data()), rows.element_count() / 7)) {
    if (box.image != 0 || !(box.score >= kLeastScore)) continue;
    std::cout << "class " << box.label << ", score " << box.score << ", from " << box.left << ' ' << box.top << " to "
              << box.right << ' ' << box.bottom << '\n';
    picture.draw_box(box.left, box.top, box.right, box.bottom);
  }
  picture.write_jpeg(arguments[3]);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 5 || argc > 7) {
    std::cerr << "usage: detect deploy.prototxt weights.caffemodel photo.jpg boxes.jpg [MEAN [SCALE]]\n";
    return 2;
  }
  try {
    detect({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "detect: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
