#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "backends/cpu/loop/slab.h"
#include "backends/cpu/primitives/primitives.h"

namespace temper::cpu {
namespace {

/// One row's logits and its thread's scratch memory. Whole groups are stored, filled up with minus infinity.
class TokenDraw {
 public:
  static constexpr int64_t kGroup = ChooseTokens::kGroup;

  struct Scratch {
    std::span<float> weights;
    std::span<float> by_group;
    std::span<std::int32_t> candidates;
  };

  TokenDraw(InstructionSet set, std::span<const float> logits, const Scratch& scratch,
            const ChooseTokens::Settings& settings, int64_t key)
      : set_(set), logits_(logits), scratch_(scratch), settings_(settings), key_(key) {}

  int64_t token() {
    fold_groups(ScalarOp::kMax, logits_);
    peak_ = -std::numeric_limits<float>::infinity();
    for (const float largest : scratch_.by_group) {
      if (std::isnan(largest)) return ChooseTokens::kNoToken;
      peak_ = std::max(peak_, largest);
    }
    if (!std::isfinite(peak_)) return ChooseTokens::kNoToken;
    return settings_.top_k >= 1 ? among_top_k() : among_all();
  }

 private:
  void fold_groups(ScalarOp op, std::span<const float> values) const {
    find_fold(set_, op, DType::kF32)({Slab::of(scratch_.by_group.data(), 1),
                                      {Slab::of(values.data(), kGroup)},
                                      std::ssize(scratch_.by_group),
                                      kGroup});
  }

  float weight_of(int64_t token) const { return std::exp((logits_[token] - peak_) * settings_.inverse_temperature); }

  /// In the order of their ranks. None is below the k-th largest of the groups' maxima.
  std::span<const std::int32_t> top_k() const {
    const std::span<float> maxima = scratch_.by_group;
    const auto k = static_cast<size_t>(std::min(settings_.top_k, static_cast<float>(logits_.size())));
    float floor = std::numeric_limits<float>::lowest();
    if (k <= maxima.size()) {
      const std::span<float> largest = scratch_.weights.first(k);
      std::ranges::partial_sort_copy(maxima, largest, std::greater());
      floor = std::max(floor, largest.back());
    }
    size_t count = 0;
    for (int64_t group = 0; group < std::ssize(maxima); ++group)
      for (int64_t token = group * kGroup; maxima[group] >= floor && token < (group + 1) * kGroup; ++token)
        if (logits_[token] >= floor) scratch_.candidates[count++] = static_cast<std::int32_t>(token);
    const std::span<std::int32_t> found = scratch_.candidates.first(count);
    const std::span<std::int32_t> best = found.first(std::min(k, count));
    std::ranges::partial_sort(found, found.begin() + std::ssize(best), [&](std::int32_t a, std::int32_t b) {
      return logits_[a] != logits_[b] ? logits_[a] > logits_[b] : a < b;
    });
    return best;
  }

  int64_t among_top_k() const {
    const std::span<const std::int32_t> ranked = top_k();
    double total = 0;
    for (const std::int32_t token : ranked) total += weight_of(token);
    double likelier = 0;
    std::pair<float, int64_t> best = {0, -ranked[0]};  // A speed, and minus the token, so that the first wins a tie.
    for (const std::int32_t token : ranked) {
      const float weight = weight_of(token);
      if ((likelier > 0 && likelier >= settings_.top_p * total) || weight < settings_.min_p) break;
      best = std::max(best, {weight / ChooseTokens::race_time(key_, token), -token});
      likelier += weight;
    }
    return -best.second;
  }

  int64_t winner_of(std::span<const float> weights, int64_t first_number) const {
    int64_t winner = 0;
    float fastest = 0;
    for (int64_t place = 0; place < std::ssize(weights); ++place) {
      const float speed = weights[place] > 0 ? weights[place] / ChooseTokens::race_time(key_, first_number + place) : 0;
      if (speed <= fastest) continue;
      winner = place;
      fastest = speed;
    }
    return winner;
  }

  /// Leaves each group's own in `by_group`.
  double total_weight() const {
    fold_groups(ScalarOp::kAdd, scratch_.weights);
    return std::accumulate(scratch_.by_group.begin(), scratch_.by_group.end(), 0.0);
  }

  int64_t among_all() const {
    const std::span<float> weights = scratch_.weights;
    std::ranges::transform(logits_, weights.begin(), [peak = peak_, scale = settings_.inverse_temperature](float x) {
      return (x - peak) * scale;
    });
    const Slab all = Slab::of(weights.data(), 0);
    find_map(set_, ScalarOp::kExp, DType::kF32)({all, {all}, 1, std::ssize(weights)});
    const double total = total_weight();
    for (int64_t numbers = 0;; numbers += ChooseTokens::kNumbersPerDraw) {
      const int64_t first = winner_of(scratch_.by_group, numbers + kGroup) * kGroup;
      const int64_t drawn = first + winner_of(weights.subspan(first, kGroup), numbers);
      const float weight = weights[drawn];
      if (settings_.top_p >= 1 && weight >= settings_.min_p) return drawn;
      std::ranges::transform(logits_, weights, weights.begin(),
                             [pivot = logits_[drawn]](float x, float each) { return x > pivot ? each : 0; });
      const double likelier = total_weight();
      const bool is_rejected = likelier >= settings_.top_p * total || weight < settings_.min_p;
      if (!(is_rejected && likelier > 0 && weight > 0)) return drawn;
    }
  }

  InstructionSet set_;
  std::span<const float> logits_;
  Scratch scratch_;
  ChooseTokens::Settings settings_;
  int64_t key_;
  float peak_ = 0;
};

class ChooseTokensLaunch final : public HostLaunch {
 public:
  ChooseTokensLaunch(const Host& host, const Operands& inputs)
      : host_(host),
        dtype_(inputs[ChooseTokens::kLogits].dtype),
        size_(inputs[ChooseTokens::kLogits].shape[1]),
        padded_(round_up(size_, ChooseTokens::kGroup)),
        edit_count_(inputs[ChooseTokens::kEdits].shape[0]),
        tasks_(split_into_tasks(host, inputs[ChooseTokens::kLogits].shape[0],
                                static_cast<double>(inputs[ChooseTokens::kLogits].element_count()))),
        widen_(host.instructions, dtype_, DType::kF32),
        logits_(workspace_.add<float>(padded_, host.threads())),
        weights_(workspace_.add<float>(padded_, host.threads())),
        by_group_(workspace_.add<float>(padded_ / ChooseTokens::kGroup, host.threads())),
        candidates_(workspace_.add<std::int32_t>(padded_, host.threads())) {}

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    host_.pool.run(tasks_.parts, [&](int64_t task, int thread) {
      for (int64_t row = tasks_.begin(task); row < tasks_.end(task); ++row)
        static_cast<int64_t*>(arguments.outputs[0])[row] = choose(arguments, row, thread);
    });
  }

 private:
  int64_t choose(const Arguments& arguments, int64_t row, int thread) const {
    const auto& settings = static_cast<const ChooseTokens::Settings*>(arguments.inputs[ChooseTokens::kSettings])[row];
    const auto size = static_cast<size_t>(padded_);
    const std::span logits(logits_.in<float>(arguments.workspace, thread), size);
    const TokenDraw::Scratch scratch{{weights_.in<float>(arguments.workspace, thread), size},
                                     {by_group_.in<float>(arguments.workspace, thread), size / ChooseTokens::kGroup},
                                     {candidates_.in<std::int32_t>(arguments.workspace, thread), size}};
    const auto* given = static_cast<const std::byte*>(arguments.inputs[ChooseTokens::kLogits]);
    widen_(given + row * size_ * dtype_size_bytes(dtype_), logits.data(), size_);
    std::ranges::fill(logits.subspan(size_), -std::numeric_limits<float>::infinity());
    if (edit_count_ > 0) penalise(arguments, row, settings, logits);
    const int64_t key = static_cast<const int64_t*>(arguments.inputs[ChooseTokens::kKeys])[row];
    return std::min(TokenDraw(host_.instructions, logits, scratch, settings, key).token(), size_ - 1);
  }

  void penalise(const Arguments& arguments, int64_t row, const ChooseTokens::Settings& settings,
                std::span<float> logits) const {
    const int64_t last = static_cast<const int64_t*>(arguments.inputs[ChooseTokens::kLast])[row];
    bool is_last_done = last < 0 || last >= size_;
    const auto* edits = static_cast<const ChooseTokens::Edit*>(arguments.inputs[ChooseTokens::kEdits]);
    for (const ChooseTokens::Edit& edit : std::span(edits, edit_count_)) {
      if (!(edit.row == static_cast<float>(row) && edit.token >= 0 && edit.token < static_cast<float>(size_))) continue;
      const auto token = static_cast<int64_t>(edit.token);
      logits[token] = ChooseTokens::penalised(logits[token], settings, edit.bias, edit.count, token == last);
      is_last_done |= token == last;
    }
    if (!is_last_done) logits[last] = ChooseTokens::penalised(logits[last], settings, 0, -1, true);
  }

  const Host& host_;
  DType dtype_;
  int64_t size_;
  int64_t padded_;
  int64_t edit_count_;
  Partition tasks_;
  Converter widen_;
  Region logits_;
  Region weights_;
  Region by_group_;
  Region candidates_;
};

}  // namespace

std::unique_ptr<Launch> bind_choose_tokens(const Host& host, const Operands& inputs) {
  return std::make_unique<ChooseTokensLaunch>(host, inputs);
}

}  // namespace temper::cpu
