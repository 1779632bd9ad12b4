#include "engine/held_engine.h"

#include "engine/weights.h"

namespace temper {
namespace {

EngineContents read_with(const Tensor& weights, const std::string& bytes) {
  return read_engine(ByteSource(std::as_bytes(std::span(bytes))), Plans::kRead, weights);
}

}  // namespace

HeldEngine::HeldEngine(const ByteSource& source, Plans plans) {
  const Tensor bytes = read_weights(source);
  contents_ = read_engine(source, plans, bytes);
  hold(bytes);
}

HeldEngine::HeldEngine(EngineContents contents) {
  WeightWriter writer;
  const std::string rest = write_without_weights(contents, writer);
  contents = {};
  const Tensor bytes = std::move(writer).gather();
  contents_ = read_with(bytes, rest);
  hold(bytes);
}

void HeldEngine::hold(const Tensor& bytes) {
  weights_ = WeightBlock(bytes);
  if (!contents_.refit) return;
  for (const auto& entry : contents_.refit->weights) weights_.keep(entry.second);
}

EngineContents& HeldEngine::restored() {
  weights_.restore_all();
  return contents_;
}

void HeldEngine::write(const WriteFile& write) const { write_engine(contents_, write, &weights_); }

EngineContents HeldEngine::copy() const {
  WeightWriter writer(&weights_);
  const std::string rest = write_without_weights(contents_, writer);
  return read_with(std::move(writer).gather(), rest);
}

}  // namespace temper
