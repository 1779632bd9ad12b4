// Attention a block of queries at a time, so that the scores never leave the cache.
#include <algorithm>
#include <cmath>

#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/panels.h"
#include "backends/cpu/simd/single_query.h"
#include "backends/cpu/tactics.h"
#include "support/interruption.h"

namespace temper::cpu {
namespace {

class AttentionLaunch final : public HostLaunch {
 public:
  AttentionLaunch(const Host& host, const AttentionProblem& problem, const Bindings& bindings)
      : host_(host),
        kernels_(gemm_kernels(host.instructions)),
        op_(problem.op),
        q_(operand(problem.q, bindings)),
        k_(operand(problem.k, bindings)),
        v_(operand(problem.v, bindings)),
        queries_(q_.view().shape[1]),
        heads_(q_.view().shape[2]),
        keys_(k_.view().shape[1]),
        key_panels_(kernels_, keys_, q_.view().shape[3]),
        value_panels_(kernels_, v_.view().shape[3], keys_),
        score_stride_(round_up(keys_ + 1, 16)) {
    if (problem.mask) mask_.emplace(operand(*problem.mask, bindings));
    if (problem.keep) keep_.emplace(*problem.keep, bindings);
    const int64_t all_heads = q_.view().shape[0] * heads_;
    const int64_t block_rows =
        std::clamp<int64_t>(host.level2_bytes / 16 / score_stride_, kernels_.tile_rows, kMostBlockRows);
    blocks_ = Partition::at_most(queries_, block_rows);
    // A head is only split, at the price of packing its keys and values again, to give every thread some tasks.
    parts_ = {blocks_.parts,
              host.threads() == 1 ? 1 : std::min(blocks_.parts, ceil_div(3 * host.threads(), all_heads))};
    task_count_ = all_heads * parts_.parts;
    if (queries_ > 1) {
      packed_keys_ = workspace_.add<float>(key_panels_.elements(), host.threads());
      packed_values_ = workspace_.add<float>(value_panels_.elements(), host.threads());
    }
    scores_ = workspace_.add<float>(blocks_.largest() * score_stride_, host.threads());
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    const Addresses all{q_.prepare(arguments),
                        k_.prepare(arguments),
                        v_.prepare(arguments),
                        mask_ ? mask_->prepare(arguments) : nullptr,
                        keep_ ? static_cast<const std::uint8_t*>(keep_->address(arguments)) : nullptr,
                        static_cast<float*>(arguments.outputs[0])};
    host_.pool.run(task_count_, [&](int64_t task, int thread) {
      const Addresses head = head_of(all, task / parts_.parts);
      const Scratch scratch{packed_keys_.in<float>(arguments.workspace, thread),
                            packed_values_.in<float>(arguments.workspace, thread),
                            scores_.in<float>(arguments.workspace, thread)};
      if (queries_ == 1) return attend_alone(head, scratch.scores);
      for (int64_t i = 0; i < key_panels_.count(); ++i)
        key_panels_.pack(i, head.k, k_.view().strides[1], 1, scratch.keys);
      for (int64_t i = 0; i < value_panels_.count(); ++i)
        value_panels_.pack(i, head.v, 1, v_.view().strides[1], scratch.values);
      for (int64_t block = parts_.begin(task % parts_.parts); block < parts_.end(task % parts_.parts); ++block) {
        poll_interruption();
        attend(head, scratch, blocks_.begin(block), blocks_.size(block));
      }
    });
  }

 private:
  static constexpr int64_t kMostBlockRows = 48;

  struct Addresses {
    const float* q;
    const float* k;
    const float* v;
    const float* mask;
    const std::uint8_t* keep;
    float* out;
  };
  struct Scratch {
    float* keys;
    float* values;
    float* scores;
  };

  FloatOperand operand(const View& view, const Bindings& bindings) {
    return {host_, BoundView(view, bindings), FloatOperand::Need::kAdjacentLastAxis, workspace_};
  }

  int64_t value_size() const { return v_.view().shape[3]; }

  Addresses head_of(const Addresses& all, int64_t index) const {
    const int64_t batch = index / heads_;
    const int64_t head = index % heads_;
    const auto offset = [&](const FloatOperand& operand) {
      const BoundView& view = operand.view();
      return batch * view.strides[0] + head / (heads_ / view.shape[2]) * view.strides[2];
    };
    return {all.q + offset(q_),
            all.k + offset(k_),
            all.v + offset(v_),
            mask_ ? all.mask + mask_->view().matrix_offset(index) : nullptr,
            keep_ ? all.keep + keep_->matrix_offset(index) : nullptr,
            all.out + (batch * queries_ * heads_ + head) * value_size()};
  }

  int64_t keys_seen_by(int64_t query) const {
    return op_.causal ? std::max<int64_t>(0, query + 1 + keys_ - queries_) : keys_;
  }

  /// Turns a query's scores into unnormalised softmax weights, and returns the factor that normalises them.
  float weigh(const Addresses& head, int64_t query, float* scores, int64_t count) const {
    if (keep_) {
      const std::uint8_t* keep = head.keep + query * keep_->strides[2];
      if (keep_->strides[3] == 1) {
        std::transform(scores, scores + count, keep, scores,
                       [](float x, std::uint8_t is_kept) { return is_kept != 0 ? x : 0; });
      } else if (count > 0 && *keep == 0) {
        std::fill_n(scores, count, 0.F);
      }
    }
    const float* mask = mask_ ? head.mask + query * mask_->view().strides[2] : nullptr;
    const float factor = exponentiate_(scores, count, static_cast<float>(op_.scale), mask);
    if (factor == 0 && op_.nan_rows == NanRows::kNan && keys_ > 0) return NAN;
    if (!std::isnan(factor) || op_.nan_rows != NanRows::kZero) return factor;
    std::fill_n(scores, count, 0.F);
    return 0;
  }

  /// For a decoder's single query.
  void attend_alone(const Addresses& head, float* scores) const {
    const SingleQueryKernels& kernels = single_query_kernels(host_.instructions);
    kernels.score(head.q, {keys_, head.k, k_.view().strides[1]}, q_.view().shape[3], scores);
    const float factor = weigh(head, 0, scores, keys_);
    kernels.mix(scores, {keys_, head.v, v_.view().strides[1]}, value_size(), head.out);
    for (float& element : std::span(head.out, value_size())) element *= factor;
  }

  void attend(const Addresses& head, const Scratch& scratch, int64_t first, int64_t rows) const {
    const int64_t depth = q_.view().shape[3];
    const int64_t query_stride = q_.view().strides[1];
    const int64_t keys = keys_seen_by(first + rows - 1);
    Panels(kernels_, std::min(keys_, round_up(keys, kernels_.panel_columns)), depth)
        .multiply({.rows = {rows, head.q + first * query_stride, query_stride},
                   .depth = depth,
                   .to = {scratch.scores, score_stride_}},
                  scratch.keys);

    std::array<float, kMostBlockRows> factors{};
    for (int64_t row = 0; row < rows; ++row) {
      float* scores = scratch.scores + row * score_stride_;
      const int64_t seen = keys_seen_by(first + row);
      factors[row] = weigh(head, first + row, scores, seen);
      std::fill(scores + seen, scores + keys, 0.F);
    }

    const Destination to{head.out + first * heads_ * value_size(), heads_ * value_size()};
    value_panels_.multiply({.rows = {rows, scratch.scores, score_stride_}, .depth = keys, .to = to}, scratch.values);
    const Slab out = Slab::of(to.data, to.row_stride);
    multiply_({out, {out, {Slab::of(factors.data(), 1).data, sizeof(float), true}}, rows, value_size()});
  }

  const Host& host_;
  const GemmKernels& kernels_;
  SoftmaxFunction exponentiate_ = softmax_kernel(host_.instructions);
  MapFunction multiply_ = find_map(host_.instructions, ScalarOp::kMul, DType::kF32);
  Attention op_;
  FloatOperand q_;
  FloatOperand k_;
  FloatOperand v_;
  std::optional<FloatOperand> mask_;
  std::optional<BoundView> keep_;
  int64_t queries_;
  int64_t heads_;
  int64_t keys_;
  Panels key_panels_;
  Panels value_panels_;
  int64_t score_stride_;
  Partition blocks_;
  Partition parts_;
  int64_t task_count_ = 0;
  Region packed_keys_;
  Region packed_values_;
  Region scores_;
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Host& host, const AttentionProblem& problem) : host_(host), problem_(problem) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<AttentionLaunch>(host_, problem_, bindings);
  }

 private:
  const Host& host_;
  const AttentionProblem& problem_;
};

class AttentionTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return "attention"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    if (problem.as<AttentionProblem>() == nullptr) return {};
    if (!takes_attention(problem.outputs[0].dtype)) return Proposal::decline("it needs f32");
    const double cycles =
        static_cast<double>(problem.flops().evaluate(context.typical)) / multiply_adds_per_cycle(host_);
    return {{{"", cycles / kCyclesPerUs / host_.threads()}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view /*config*/, const TacticContext& /*context*/,
                                  CodeCache& /*code*/) const override {
    TEMPER_CHECK(problem.as<AttentionProblem>() != nullptr && takes_attention(problem.outputs[0].dtype));
    return std::make_unique<AttentionKernel>(host_, *problem.as<AttentionProblem>());
  }
};

}  // namespace

bool takes_attention(DType dtype) { return dtype == DType::kF32; }

std::unique_ptr<Tactic> make_attention_tactic(const Host& host) { return std::make_unique<AttentionTactic>(host); }

}  // namespace temper::cpu
