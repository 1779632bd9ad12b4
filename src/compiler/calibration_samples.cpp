#include "compiler/calibration_samples.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "backends/open_device.h"
#include "compiler/samples.h"
#include "passes/patterns.h"
#include "runtime/loaded_engine.h"
#include "support/conversion.h"
#include "support/hash.h"
#include "support/interruption.h"
#include "support/log.h"

namespace temper {
namespace {

/// A model that tests for NaN gives it a meaning, such as a missing value, so its samples may contain NaN.
bool tests_for_nan(const Graph& graph) {
  return std::any_of(graph.nodes.begin(), graph.nodes.end(), [](const Node& node) {
    return is_map(node.op, ScalarOp::kEqual) && node.inputs[0] == node.inputs[1];
  });
}

void require_no_nan(const Tensor& tensor) {
  for (int64_t index = 0; is_float(tensor.dtype()) && index < tensor.element_count(); ++index) {
    if (std::isnan(load_as_double(tensor.dtype(), tensor.data(), index)))
      fail(Code::kInvalidArgument, "element {} is NaN, so no range can be measured\nnote: mend or leave out the sample",
           index);
  }
}

/// Checks every axis but the first, since samples can be regrouped along that.
void require_item_shape(const TensorInfo& input, const Ints& shape) {
  for (int axis = 1; axis < count_of(shape); ++axis) {
    if (input.shape[axis] >= 0 && shape[axis] != input.shape[axis])
      fail(Code::kInvalidArgument, "its shape is {}, but the model needs {} on axis {}", bracketed(shape),
           input.shape[axis], axis);
  }
}

/// Copies the samples' rows into batches of that size. The last is filled up from the start.
SampleList regroup(const SampleList& samples, int64_t batch_size, SampleList batches) {
  Tensors batch;
  int64_t filled = 0;
  for (int index = 0; index < samples.size() || filled > 0; ++index) {
    poll_interruption();
    const Tensors sample = samples[index % samples.size()];
    for (int64_t row = 0; row < sample[0].shape()[0] && (index < samples.size() || filled > 0); ++row) {
      for (int i = 0; i < count_of(sample); ++i) {
        Ints shape = sample[i].shape();
        shape[0] = batch_size;
        if (filled == 0) batch.push_back(Tensor::empty(sample[i].dtype(), shape));
        const int64_t row_bytes = batch[i].size_bytes() / batch_size;
        std::copy_n(static_cast<const char*>(sample[i].data()) + row * row_bytes, row_bytes,
                    static_cast<char*>(batch[i].data()) + filled * row_bytes);
      }
      filled = (filled + 1) % batch_size;
      if (filled == 0) batches.push_back(std::exchange(batch, {}));
    }
  }
  return batches;
}

class SampleCollector {
 public:
  SampleCollector(const Graph& graph, const std::vector<TensorInfo>& inputs, int64_t memory_bytes)
      : inputs_(inputs), allows_nan_(tests_for_nan(graph)), memory_bytes_(memory_bytes), samples_(memory_bytes) {}

  /// It may keep the tensors.
  void add(const TensorMap& given) {
    Tensors sample = at_place([&] { return text("sample {}", samples_.size() + 1); }, [&] { return checked(given); });
    for (const Tensor& tensor : sample) {
      hash_ = hash_text(text("{}{}", tensor.dtype(), bracketed(tensor.shape())), hash_);
      hash_ = hash_bytes(tensor.data(), tensor.size_bytes(), hash_);
    }
    note_batch_size(sample);
    samples_.push_back(std::move(sample));
  }

  Samples finish() {
    if (samples_.empty()) return {};
    const int count = samples_.size();
    const bool regroups = can_regroup_ && has_other_batch_size_;
    if (regroups) samples_ = regroup(samples_, inputs_[0].shape[0], SampleList(memory_bytes_));
    log(LogLevel::kInfo, "calibrating on {} sample{}{}", count, count == 1 ? "" : "s",
        regroups ? text(", regrouped into batches of {}", inputs_[0].shape[0]) : "");
    return {.inputs = std::move(samples_), .hash = hash_};
  }

 private:
  Tensors checked(const TensorMap& given) const {
    Tensors sample = in_graph_order(inputs_, given);
    for (int i = 0; i < count_of(sample); ++i) {
      const TensorInfo& input = inputs_[i];
      at_place([&] { return text("input {}", quote(input.name)); },
               [&] {
                 require_item_shape(input, given.at(input.name).shape());
                 sample[i] = convert_keeping_values(sample[i], input.dtype);
                 if (!allows_nan_) require_no_nan(sample[i]);
               });
    }
    return sample;
  }

  /// Samples can be regrouped if they differ only in their batch size, and the inputs have one fixed size for it.
  void note_batch_size(const Tensors& sample) {
    for (int i = 0; i < count_of(sample) && can_regroup_; ++i) {
      const Ints& shape = sample[i].shape();
      if (samples_.empty()) first_shapes_.push_back(shape);
      can_regroup_ = !shape.empty() && inputs_[i].shape[0] >= 1 && inputs_[i].shape[0] == inputs_[0].shape[0] &&
                     shape[0] >= 1 && shape[0] == sample[0].shape()[0] &&
                     std::equal(shape.begin() + 1, shape.end(), first_shapes_[i].begin() + 1);
      has_other_batch_size_ |= can_regroup_ && shape[0] != inputs_[i].shape[0];
    }
  }

  const std::vector<TensorInfo>& inputs_;
  bool allows_nan_;
  int64_t memory_bytes_;
  SampleList samples_;
  std::uint64_t hash_ = 0;
  std::vector<Ints> first_shapes_;
  bool can_regroup_ = true;
  bool has_other_batch_size_ = false;
};

/// What is not on the host is left for `in_graph_order` to refuse.
TensorMap host_copies(TensorMap sample) {
  for (auto& [name, tensor] : sample) {
    if (tensor.location().is_host()) tensor = Tensor::copy_of(tensor.dtype(), tensor.shape(), tensor.dense().data());
  }
  return sample;
}

}  // namespace

Samples calibration_samples(const Graph& graph, const std::vector<TensorInfo>& inputs, const BuildOptions& options) {
  if (!options.calibration && !options.calibration_stream) return {};
  if (options.calibration && options.calibration_stream)
    fail(Code::kInvalidArgument, "give the samples either as calibration or as calibration_stream");
  // Samples that come all at once are in memory already.
  SampleCollector collector(graph, inputs,
                            options.calibration ? std::numeric_limits<int64_t>::max() : SampleList::kUsualMemoryBytes);
  if (options.calibration) {
    for (const TensorMap& sample : options.calibration(inputs)) collector.add(sample);
  } else {
    options.calibration_stream(inputs, [&](const TensorMap& sample) { collector.add(host_copies(sample)); });
  }
  Samples samples = collector.finish();
  if (samples.inputs.empty() && !options.calibration_cache)
    fail(Code::kInvalidArgument, "the calibration data has no samples");
  samples.make_runner = runner_on(open_device("cpu", options.threads));
  return samples;
}

}  // namespace temper
