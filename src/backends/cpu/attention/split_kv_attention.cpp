// Attention for one query and many keys, which takes as long as reading the keys and values does. So the heads that
// share those are computed together, and threads take spans of keys, whose softmaxes are then merged in order.
#include <algorithm>
#include <cmath>

#include "backends/cpu/attention/attention_launches.h"
#include "backends/cpu/simd/paged_attention.h"
#include "backends/cpu/simd/single_query.h"
#include "support/interruption.h"

namespace temper::cpu {
namespace {

int64_t heads_that_share_keys(const AttentionOperands& in) {
  int64_t count = 1;
  while (count < in.heads && in.k.matrix_of(count) == 0 && in.v.matrix_of(count) == 0) ++count;
  return count;
}

class SplitKvLaunch final : public HostLaunch {
 public:
  SplitKvLaunch(const Host& host, AttentionOperands operands)
      : host_(host),
        in_(std::move(operands)),
        group_(heads_that_share_keys(in_)),
        spans_(ceil_div(in_.keys(), kSplitKvSpan)),
        all_heads_(in_.batch * in_.heads),
        queries_(workspace_.add<float>(group_ * in_.q.columns(), host.threads())),
        weights_(workspace_.add<float>(group_ * kWeightStride, host.threads())),
        staging_(workspace_.add<float>(std::max(kSplitKvSpan, kBlockRows * std::max(in_.k.columns(), in_.v.columns())),
                                       host.threads())),
        softmaxes_(workspace_.add<PartialSoftmax>(checked_mul(all_heads_, spans_))),
        sums_(workspace_.add<float>(checked_mul(all_heads_ * spans_, in_.v.columns()))) {}

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    // The groups of a span are neighbours, as they are in a cache that has its positions first.
    const int64_t groups = in_.heads / group_;
    const int64_t count = in_.batch * spans_ * groups;
    const int64_t cycles_each = kSplitKvSpan * (in_.k.columns() + in_.v.columns());
    for_each(count, cycles_each, [&](int64_t index, int thread) {
      poll_interruption();
      const int64_t first_head = index / groups / spans_ * in_.heads + index % groups * group_;
      attend(arguments, thread, first_head, index / groups % spans_);
    });
    for_each(all_heads_, spans_ * in_.v.columns(), [&](int64_t head, int /*thread*/) { finish(arguments, head); });
  }

 private:
  static constexpr int64_t kBlockRows = 32;
  static constexpr int64_t kWeightStride = kSplitKvSpan + 16;

  template <class Body>
  void for_each(int64_t count, int64_t cycles_each, const Body& body) const {
    const Partition tasks = split_into_tasks(host_, count, static_cast<double>(count * cycles_each));
    host_.pool.run(tasks.parts, [&](int64_t task, int thread) {
      for (int64_t index = tasks.begin(task); index < tasks.end(task); ++index) body(index, thread);
    });
  }

  PartialSoftmax& softmax_of(const Arguments& arguments, int64_t head, int64_t span) const {
    return softmaxes_.in<PartialSoftmax>(arguments.workspace)[span * all_heads_ + head];
  }
  float* sum_of(const Arguments& arguments, int64_t head, int64_t span) const {
    return sums_.in<float>(arguments.workspace) + (span * all_heads_ + head) * in_.v.columns();
  }

  PartialSoftmax weigh(const Arguments& arguments, int64_t head, int64_t first_key, std::span<float> products,
                       float* staging) const {
    const auto row_of = [&](const HeadMatrices& mask) {
      return mask.read(arguments, mask.matrix_of(head), {0, 1, first_key, std::ssize(products)}, staging).first;
    };
    const auto scale = static_cast<float>(in_.op.scale);
    if (in_.keep) {
      std::transform(products.begin(), products.end(), row_of(*in_.keep), products.begin(),
                     [](float x, float is_kept) { return is_kept != 0 ? x : 0; });
    }
    if (in_.mask) {
      std::transform(products.begin(), products.end(), row_of(*in_.mask), products.begin(),
                     [scale](float x, float mask) { return x * scale + mask; });
    }
    return kernels_.weigh(products.data(), 0, std::ssize(products), in_.mask ? 1 : scale, 0);
  }

  void attend(const Arguments& arguments, int thread, int64_t first_head, int64_t span) const {
    const int64_t first_key = span * kSplitKvSpan;
    const int64_t keys = std::min(kSplitKvSpan, in_.keys() - first_key);
    const int64_t depth = in_.q.columns();
    auto* const queries = queries_.in<float>(arguments.workspace, thread);
    auto* const weights = weights_.in<float>(arguments.workspace, thread);
    auto* const staging = staging_.in<float>(arguments.workspace, thread);
    const auto block_of = [&](const HeadMatrices& matrices, int64_t at) {
      return matrices.read(arguments, matrices.matrix_of(first_head),
                           {first_key + at, std::min(kBlockRows, keys - at), 0, matrices.columns()}, staging);
    };

    for (int64_t i = 0; i < group_; ++i)
      in_.q.copy(arguments, in_.q.matrix_of(first_head + i), {0, 1, 0, depth}, queries + i * depth);
    for (int64_t at = 0; at < keys; at += kBlockRows)
      score_group_({group_, queries, depth}, block_of(in_.k, at), depth, {weights + at, kWeightStride});
    for (int64_t i = 0; i < group_; ++i) {
      softmax_of(arguments, first_head + i, span) =
          weigh(arguments, first_head + i, first_key, std::span(weights + i * kWeightStride, keys), staging);
    }
    for (int64_t at = 0; at < keys; at += kBlockRows) {
      const Rows values = block_of(in_.v, at);
      kernels_.multiply({.rows = group_,
                         .columns = in_.v.columns(),
                         .depth = values.count,
                         .a = weights + at,
                         .a_stride = kWeightStride,
                         .b = values.first,
                         .b_stride = values.stride,
                         .c = sum_of(arguments, first_head, span),
                         .c_stride = in_.v.columns(),
                         .adds = at > 0,
                         .next_b = values.first + (first_key + at + 2 * kBlockRows <= in_.keys() && in_.v.is_f32()
                                                       ? kBlockRows * values.stride
                                                       : 0)});
    }
  }

  void finish(const Arguments& arguments, int64_t head) const {
    const int64_t size = in_.v.columns();
    PartialSoftmax all = softmax_of(arguments, head, 0);
    const std::span sum(sum_of(arguments, head, 0), size);
    for (int64_t span = 1; span < spans_; ++span)
      kernels_.merge(softmax_of(arguments, head, span), sum_of(arguments, head, span), size, all, sum.data());
    const float factor = in_.factor_for(all.total == 0 ? 0 : 1 / all.total);
    for (float& element : sum) element = factor == 0 ? 0 : element * factor;
    in_.store(arguments, head, 0, {1, sum.data(), size});
  }

  const Host& host_;
  const PagedAttentionKernels& kernels_ = paged_attention_kernels(host_.instructions);
  decltype(SingleQueryKernels::score_group) score_group_ = single_query_kernels(host_.instructions).score_group;
  AttentionOperands in_;
  int64_t group_;
  int64_t spans_;
  int64_t all_heads_;
  Region queries_;
  Region weights_;
  Region staging_;
  Region softmaxes_;  // [span, head], as the sums are.
  Region sums_;
};

}  // namespace

std::unique_ptr<Launch> make_split_kv_attention(const Host& host, AttentionOperands operands) {
  return std::make_unique<SplitKvLaunch>(host, std::move(operands));
}

}  // namespace temper::cpu
