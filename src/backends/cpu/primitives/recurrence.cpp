// A recurrence, step by step: threads share the panels of the weights, so that each keeps its own in its cache.
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/panels.h"
#include "backends/cpu/primitives/primitives.h"
#include "support/interruption.h"

namespace temper::cpu {
namespace {

void pack_recurrent_weights(const Panels& panels, const void* weights, int64_t hidden, float* packed) {
  for (int64_t i = 0; i < panels.count(); ++i) panels.pack(i, static_cast<const float*>(weights), hidden, 1, packed);
}

class RecurrenceLaunch final : public HostLaunch {
 public:
  /// `packed` is null unless the weights are constant.
  RecurrenceLaunch(const Host& host, const Recurrence& op, const Ints& x_shape, const float* packed)
      : host_(host),
        cell_(op.cell),
        steps_(x_shape[0]),
        batch_(x_shape[1]),
        width_(x_shape[2]),
        hidden_(width_ / op.gate_count()),
        state_size_(hidden_ * op.state_count()),
        panels_(gemm_kernels(host.instructions), width_, hidden_),
        packed_(packed),
        gates_(workspace_.add<float>(batch_ * width_)) {
    constexpr double kCyclesPerGate = 3;
    const auto gates = static_cast<double>(batch_ * width_);
    panel_tasks_ =
        split_into_tasks(host, panels_.count(), gates * static_cast<double>(hidden_) / multiply_adds_per_cycle(host));
    row_tasks_ = split_into_tasks(host, batch_, gates * kCyclesPerGate);
    if (packed == nullptr) repacked_ = workspace_.add<float>(panels_.elements());
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    const float* weights = packed_;
    if (weights == nullptr) {
      weights = repacked_.in<float>(arguments.workspace);
      pack_recurrent_weights(panels_, arguments.inputs[1], hidden_, repacked_.in<float>(arguments.workspace));
    }
    const Destination gates{gates_.in<float>(arguments.workspace), width_,
                            static_cast<const float*>(arguments.inputs[2])};
    const auto* x = static_cast<const float*>(arguments.inputs[0]);
    const auto* last = static_cast<const float*>(arguments.inputs[3]);
    auto* next = static_cast<float*>(arguments.outputs[0]);
    for (int64_t step = 0; step < steps_; ++step) {
      poll_interruption();
      project(last, weights, gates);
      host_.pool.run(row_tasks_.parts, [&](int64_t task, int /*thread*/) {
        const int64_t row = row_tasks_.begin(task);
        advance(x + row * width_, gates.data + row * width_, last + row * state_size_, next + row * state_size_,
                row_tasks_.size(task));
      });
      x += batch_ * width_;
      last = next;
      next += batch_ * state_size_;
    }
  }

 private:
  void project(const float* states, const float* weights, const Destination& gates) const {
    const GemmKernels& kernels = gemm_kernels(host_.instructions);
    host_.pool.run(panel_tasks_.parts, [&](int64_t task, int /*thread*/) {
      for (int64_t panel = panel_tasks_.begin(task); panel < panel_tasks_.end(task); ++panel) {
        kernels.multiply({.rows = {batch_, states, state_size_},
                          .depth = hidden_,
                          .panel = weights + panels_.offset(panel),
                          .columns = panels_.columns(panel),
                          .to = gates.at(0, panels_.first_column(panel))});
      }
    });
  }

  /// The cell, for that many rows. It works in `gates`, which holds the projection.
  void advance(const float* x, const float* gates, const float* last, const float* next, int64_t rows) const {
    using enum ScalarOp;
    const auto map = [&](ScalarOp op, const Slab& out, const Slab& a, const Slab& b = {}, int count = 1) {
      find_map(host_.instructions, op, DType::kF32)({out, {a, b}, rows, count * hidden_});
    };
    const auto input = [&](int gate) { return Slab::of(x + gate * hidden_, width_); };
    const auto gate = [&](int index) { return Slab::of(gates + index * hidden_, width_); };
    const Slab h = Slab::of(next, state_size_);
    if (cell_ == RecurrentCell::kLstm) {
      const Slab c = Slab::of(next + hidden_, state_size_);
      map(kAdd, gate(0), gate(0), input(0), 4);
      map(kSigmoid, gate(0), gate(0), {}, 3);
      map(kTanh, gate(3), gate(3));
      map(kMul, gate(3), gate(3), gate(0));
      map(kMul, c, gate(2), Slab::of(last + hidden_, state_size_));
      map(kAdd, c, c, gate(3));
      map(kTanh, h, c);
      map(kMul, h, h, gate(1));
    } else if (cell_ == RecurrentCell::kGru) {
      map(kAdd, gate(0), gate(0), input(0), 2);
      map(kSigmoid, gate(0), gate(0), {}, 2);
      map(kMul, gate(2), gate(2), gate(1));
      map(kAdd, gate(2), gate(2), input(2));
      map(kTanh, gate(2), gate(2));
      map(kMul, h, gate(0), Slab::of(last, state_size_));
      map(kSub, gate(0), splat(kOne), gate(0));
      map(kMul, gate(2), gate(2), gate(0));
      map(kAdd, h, h, gate(2));
    } else {
      map(kAdd, h, gate(0), input(0));
      map(cell_ == RecurrentCell::kTanh ? kTanh : kMax, h, h, splat(kZero));
    }
  }

  static constexpr float kZero = 0;
  static constexpr float kOne = 1;
  static Slab splat(const float& value) { return {Slab::of(&value, 0).data, 0, true}; }

  const Host& host_;
  RecurrentCell cell_;
  int64_t steps_;
  int64_t batch_;
  int64_t width_;
  int64_t hidden_;
  int64_t state_size_;
  Panels panels_;
  const float* packed_;
  Region gates_;
  Region repacked_;
  Partition panel_tasks_;
  Partition row_tasks_;
};

class RecurrenceKernel final : public Kernel {
 public:
  RecurrenceKernel(const Host& host, const Recurrence& op, const Problem& problem)
      : host_(host), op_(op), x_shape_(problem.inputs.at(0).shape) {
    const std::optional<Tensor>& weights = problem.constants.at(1);
    if (!weights) return;
    const Panels panels(gemm_kernels(host.instructions), weights->shape()[0], weights->shape()[1]);
    packed_ = Tensor::empty(DType::kF32, {panels.elements()});
    pack_recurrent_weights(panels, weights->data(), weights->shape()[1], static_cast<float*>(packed_->data()));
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
