// A recurrence, step by step. If the weights fit one core's cache, threads share the batch and never wait for each
// other. Otherwise they share the hidden units, so that each keeps its own weights in its cache, and meet once a step.
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/primitives/primitives.h"
#include "backends/cpu/simd/movement.h"
#include "backends/cpu/simd/recurrent_step.h"
#include "support/interruption.h"

namespace temper::cpu {
namespace {

/// The weights, with all gates of a block of units side by side.
struct RecurrentBlocks {
  InstructionSet instructions;
  RecurrentKernel kernel;
  int64_t gates;
  int64_t hidden;

  RecurrentBlocks(const Host& host, const Recurrence& op, int64_t hidden_size)
      : instructions(host.instructions),
        kernel(recurrent_kernel(host.instructions, op.cell)),
        gates(op.gate_count()),
        hidden(hidden_size) {}

  int64_t count() const { return ceil_div(hidden, kernel.block_units); }
  int64_t elements() const { return hidden * gates * kernel.block_units; }

  void pack(const void* weights, float* packed) const {
    const int64_t units = kernel.block_units;
    std::fill_n(packed + (count() - 1) * elements(), elements(), 0.F);
    for (int64_t block = 0; block < count(); ++block) {
      for (int64_t gate = 0; gate < gates; ++gate) {
        const float* rows = static_cast<const float*>(weights) + (gate * hidden + block * units) * hidden;
        movement_kernels(instructions)
            .transpose(rows, hidden, std::min(units, hidden - block * units), hidden,
                       packed + block * elements() + gate * units, gates * units);
      }
    }
  }
};

class RecurrenceLaunch final : public HostLaunch {
 public:
  /// `packed` is null unless the weights are constant.
  RecurrenceLaunch(const Host& host, const Recurrence& op, const Ints& x_shape, const float* packed)
      : host_(host),
        steps_(x_shape[0]),
        batch_(x_shape[1]),
        width_(x_shape[2]),
        blocks_(host, op, width_ / op.gate_count()),
        state_size_(blocks_.hidden * op.state_count()),
        packed_(packed) {
    const int64_t weight_count = blocks_.count() * blocks_.elements();
    // Fewer than two rows cannot keep the arithmetic units busy, and the cell is worth about 40 terms.
    const double step_cycles = static_cast<double>(std::max<int64_t>(batch_, 2) * width_) *
                               static_cast<double>(blocks_.hidden + 40) / multiply_adds_per_cycle(host);
    const auto share = [&](int64_t count, double cycles) {
      return Partition{count, std::min<int64_t>(split_into_tasks(host, count, cycles).parts, host.threads())};
    };
    block_tasks_ = share(blocks_.count(), step_cycles);
    row_tasks_ = share(batch_, step_cycles * static_cast<double>(steps_));
    const bool fits = weight_count * int64_t{sizeof(float)} <= host.level2_bytes;
    shares_rows_ = row_tasks_.parts >= block_tasks_.parts && (fits || batch_ >= 16 * row_tasks_.parts);
    if (packed == nullptr) repacked_ = workspace_.add<float>(weight_count);
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    const float* weights = packed_;
    if (weights == nullptr) {
      weights = repacked_.in<float>(arguments.workspace);
      blocks_.pack(arguments.inputs[1], repacked_.in<float>(arguments.workspace));
    }
    if (shares_rows_) {
      return host_.pool.run(row_tasks_.parts, [&](int64_t task, int /*thread*/) {
        for (int64_t step = 0; step < steps_; ++step) {
          poll_interruption();
          advance(operands(arguments, step, row_tasks_.begin(task), row_tasks_.size(task)), weights, step, 0,
                  blocks_.count());
        }
      });
    }
    for (int64_t step = 0; step < steps_; ++step) {
      host_.pool.run(block_tasks_.parts, [&](int64_t task, int /*thread*/) {
        advance(operands(arguments, step, 0, batch_), weights, step, block_tasks_.begin(task), block_tasks_.size(task));
      });
    }
  }

 private:
  RecurrentStep operands(const Arguments& arguments, int64_t step, int64_t first_row, int64_t rows) const {
    float* next = static_cast<float*>(arguments.outputs[0]) + (step * batch_ + first_row) * state_size_;
    return {.rows = rows,
            .hidden = blocks_.hidden,
            .bias = static_cast<const float*>(arguments.inputs[2]),
            .x = static_cast<const float*>(arguments.inputs[0]) + (step * batch_ + first_row) * width_,
            .last = step == 0 ? static_cast<const float*>(arguments.inputs[3]) + first_row * state_size_
                              : next - batch_ * state_size_,
            .next = next};
  }

  /// Every other step takes the blocks backwards, and so starts with those that are still in the cache.
  void advance(RecurrentStep work, const float* weights, int64_t step, int64_t first_block, int64_t count) const {
    const auto block_at = [&](int64_t i) { return first_block + (step % 2 == 0 ? i : count - 1 - i); };
    for (int64_t i = 0; i < count; ++i) {
      work.first_unit = block_at(i) * blocks_.kernel.block_units;
      work.weights = weights + block_at(i) * blocks_.elements();
      work.next_weights = weights + block_at(std::min(i + 1, count - 1)) * blocks_.elements();
      blocks_.kernel.step(work);
    }
  }

  const Host& host_;
  int64_t steps_;
  int64_t batch_;
  int64_t width_;
  RecurrentBlocks blocks_;
  int64_t state_size_;
  const float* packed_;
  Region repacked_;
  Partition block_tasks_;
  Partition row_tasks_;
  bool shares_rows_ = false;
};

class RecurrenceKernel final : public Kernel {
 public:
  RecurrenceKernel(const Host& host, const Recurrence& op, const Problem& problem)
      : host_(host), op_(op), x_shape_(problem.inputs.at(0).shape) {
    const std::optional<Tensor>& weights = problem.constants.at(1);
    if (!weights) return;
    const RecurrentBlocks blocks(host, op, weights->shape()[1]);
    packed_ = Tensor::empty(DType::kF32, {blocks.count() * blocks.elements()});
    blocks.pack(weights->data(), static_cast<float*>(packed_->data()));
  }

  bool reads_input(int input) const override { return input != 1 || !packed_; }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<RecurrenceLaunch>(host_, op_, evaluate(x_shape_, bindings),
                                              packed_ ? static_cast<const float*>(packed_->data()) : nullptr);
  }

 private:
  const Host& host_;
  Recurrence op_;
  Shape x_shape_;
  std::optional<Tensor> packed_;
};

}  // namespace

std::unique_ptr<Kernel> compile_recurrence(const Host& host, const Recurrence& op, const Problem& problem) {
  return std::make_unique<RecurrenceKernel>(host, op, problem);
}

}  // namespace temper::cpu
