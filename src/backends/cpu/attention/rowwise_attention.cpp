// Attention for a few queries, each with a whole row of scores. Keys and values are read in place, or else widened a
// block at a time for all the queries.
#include <algorithm>
#include <array>

#include "backends/cpu/attention/attention_launches.h"
#include "backends/cpu/simd/single_query.h"

namespace temper::cpu {
namespace {

class RowwiseLaunch final : public HostLaunch {
 public:
  RowwiseLaunch(const Host& host, AttentionOperands operands)
      : host_(host),
        in_(std::move(operands)),
        groups_(Partition::at_most(in_.queries(), kMostRowwiseQueries)),
        key_blocks_(Partition::at_most(in_.keys(), in_.k.is_f32() && in_.queries() == 1 ? in_.keys() : kBlockKeys)),
        score_stride_(round_up(in_.keys() + 1, 16)),
        q_(add(groups_.largest() * in_.q.columns())),
        scores_(add(groups_.largest() * score_stride_)),
        results_(add((groups_.largest() + 1) * in_.v.columns())),
        staging_(
            add(std::max(in_.keys(), in_.k.is_f32() ? 0 : kBlockKeys * std::max(in_.k.columns(), in_.v.columns())))) {}

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    host_.pool.run(in_.batch * in_.heads * groups_.parts, [&](int64_t task, int thread) {
      const int64_t group = task % groups_.parts;
      attend(arguments, thread, task / groups_.parts, groups_.begin(group), groups_.size(group));
    });
  }

 private:
  static constexpr int64_t kBlockKeys = 32;

  Region add(int64_t elements) { return workspace_.add<float>(elements, host_.threads()); }

  /// Turns a query's scores into unnormalised weights, and returns the factor that normalises them.
  float weigh(const Arguments& arguments, int64_t head, int64_t query, float* scores, float* staging) const {
    const int64_t seen = std::max<int64_t>(0, in_.last_key_of(query) + 1);
    const auto row_of = [&](const HeadMatrices& mask) {
      return mask.read(arguments, mask.matrix_of(head), {query, 1, 0, seen}, staging).first;
    };
    if (in_.keep) {
      std::transform(scores, scores + seen, row_of(*in_.keep), scores,
                     [](float x, float is_kept) { return is_kept != 0 ? x : 0; });
    }
    const float factor = in_.factor_for(
        exponentiate_(scores, seen, static_cast<float>(in_.op.scale), in_.mask ? row_of(*in_.mask) : nullptr));
    std::fill(scores + (factor == 0 ? 0 : seen), scores + in_.keys(), 0.F);
    return factor;
  }

  void attend(const Arguments& arguments, int thread, int64_t head, int64_t first_query, int64_t queries) const {
    const int64_t depth = in_.q.columns();
    const int64_t size = in_.v.columns();
    auto* const scores = scores_.in<float>(arguments.workspace, thread);
    auto* const results = results_.in<float>(arguments.workspace, thread);
    auto* const staging = staging_.in<float>(arguments.workspace, thread);
    const auto rows_of = [&](const HeadMatrices& matrices, int64_t block) {
      return matrices.read(arguments, matrices.matrix_of(head),
                           {key_blocks_.begin(block), key_blocks_.size(block), 0, matrices.columns()}, staging);
    };

    const Rows q = in_.q.read(arguments, in_.q.matrix_of(head), {first_query, queries, 0, depth},
                              q_.in<float>(arguments.workspace, thread));
    for (int64_t block = 0; block < key_blocks_.parts; ++block) {
      const Rows keys = rows_of(in_.k, block);
      for (int64_t i = 0; i < queries; ++i)
        kernels_.score(q.first + i * q.stride, keys, depth, scores + i * score_stride_ + key_blocks_.begin(block));
    }
    std::array<float, kMostRowwiseQueries> factors{};
    for (int64_t i = 0; i < queries; ++i)
      factors[i] = weigh(arguments, head, first_query + i, scores + i * score_stride_, staging);

    float* const part = results + queries * size;
    for (int64_t block = 0; block < key_blocks_.parts; ++block) {
      const int64_t first_key = key_blocks_.begin(block);
      Rows values = rows_of(in_.v, block);
      for (int64_t i = 0; i < queries; ++i) {
        float* const result = results + i * size;
        values.count =
            std::clamp<int64_t>(in_.last_key_of(first_query + i) + 1 - first_key, 0, key_blocks_.size(block));
        kernels_.mix(scores + i * score_stride_ + first_key, values, size, block == 0 ? result : part);
        if (block > 0) add_({Slab::of(result, 0), {Slab::of(result, 0), Slab::of(part, 0)}, 1, size});
      }
    }
    const Slab all = Slab::of(results, size);
    multiply_({all, {all, {Slab::of(factors.data(), 1).data, sizeof(float), true}}, queries, size});
    in_.store(arguments, head, first_query, {queries, results, size});
  }

  const Host& host_;
  const SingleQueryKernels& kernels_ = single_query_kernels(host_.instructions);
  SoftmaxFunction exponentiate_ = softmax_kernel(host_.instructions);
  MapFunction add_ = find_map(host_.instructions, ScalarOp::kAdd, DType::kF32);
  MapFunction multiply_ = find_map(host_.instructions, ScalarOp::kMul, DType::kF32);
  AttentionOperands in_;
  Partition groups_;  // Of queries.
  Partition key_blocks_;
  int64_t score_stride_;
  Region q_;
  Region scores_;
  Region results_;
  Region staging_;
};

}  // namespace

std::unique_ptr<Launch> make_rowwise_attention(const Host& host, AttentionOperands operands) {
  return std::make_unique<RowwiseLaunch>(host, std::move(operands));
}

}  // namespace temper::cpu
