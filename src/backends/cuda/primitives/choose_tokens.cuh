// From logits to tokens. One pass over the whole GPU finds each group's largest logit and its total weight. Then a
// block takes a row, and reads again only the groups that can still matter. Where the order of a sum is not fixed, it
// is of integers, so results repeat exactly.
#pragma once

#include "backends/cuda/device/math.cuh"
#include "backends/cuda/device/thread_group.cuh"
#include "backends/cuda/primitives/logits.cuh"

constexpr int kListed = 256;      // The most candidates that are ranked by comparing all pairs.
constexpr int kCollected = 2048;  // The most that are selected from in shared memory.
constexpr int kTokenBits = 24;
constexpr u32 kTokenMask = (1 << kTokenBits) - 1;
static_assert(kChoiceThreads == 32 * 32 && kGroup == 32, "");

// ---- Entries: a value and its place as one integer, which is larger for a larger value, and then for an earlier
// place.

DEVICE u64 entry_of(f32 value, int place) {
  const u32 bits = value == 0 ? 0 : bit_cast<u32>(value);
  return u64(bits >> 31 != 0 ? ~bits : bits | 0x80000000) << kTokenBits | (kTokenMask - place);
}
DEVICE int place_of(u64 entry) { return kTokenMask - (u32(entry) & kTokenMask); }
DEVICE f32 value_of(u64 entry) {
  const u32 key = u32(entry >> kTokenBits);
  return bit_cast<f32>(key >> 31 != 0 ? key & 0x7fffffff : ~key);
}

/// In fixed point. The weights of a whole vocabulary add up to less than 2^63.
DEVICE u64 mass_of(f32 weight) { return u64(weight * f32(u64(1) << 38)); }

struct Shared {
  u64 slots[kCollected];
  u64 masses[kListed];
  u32 sums[2][256];  // By digit, in two halves: only 32-bit atomics are native to shared memory.
  u64 partial[32];
  u64 found;
  u64 mass;
  u32 listed;
};

template <class T, class Combine>
DEVICE T across_warp(T value, Combine combine) {
  reduce_in_group<32, 1, 32, 1>(&value, nullptr, combine);
  return value;
}

class Draw {
 public:
  DEVICE Draw(Shared& shared, Logits logits, const GroupSummary* groups, const Settings& settings, u64 key)
      : shared_(shared), logits_(logits), groups_(groups), settings_(settings), key_(key) {}

  /// Every thread of the block gets it.
  DEVICE int token() {
    u64 mine = 0;  // No more than the entry of some logit in this thread's groups.
    for_each_group([&](int group, GroupSummary summary) {
      mine = greater(mine, entry_of(summary.largest, group * kGroup + kGroup - 1));
    });
    const u64 best = largest_in_block(mine);
    peak_ = value_of(best);
    if (!(fabsf(peak_) < infinity())) return -1;
    if (!(settings_.top_k >= 1)) return among_all();
    const int k = int(lesser(settings_.top_k, f32(kVocabulary)));
    if (k > 1) return among_top_k(k, mine);
    const int member = place_of(best) - threadIdx.x % kGroup;
    return place_of(across_warp(entry_of(logits_[member], member), Larger()));
  }

 private:
  struct Larger {
    DEVICE u64 operator()(u64 a, u64 b) const { return greater(a, b); }
  };

  template <class T, class Combine>
  DEVICE T across_block(T value, Combine combine) {
    T* const partial = reinterpret_cast<T*>(shared_.partial);
    value = across_warp(value, combine);
    __syncthreads();
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    return across_warp(partial[threadIdx.x % 32], combine);
  }
  DEVICE u64 largest_in_block(u64 value) { return across_block(value, Larger()); }
  template <class T>
  DEVICE T sum_in_block(T value) {
    return across_block(value, [](T a, T b) { return a + b; });
  }

  template <class Visit>
  DEVICE void for_each_group(Visit visit) const {
    constexpr int kInFlight = 4;
    for (int first = threadIdx.x; first < kGroups; first += kInFlight * kChoiceThreads) {
      GroupSummary queue[kInFlight];
      FOR_EACH(i, kInFlight) queue[i] = groups_[lesser(first + i * kChoiceThreads, kGroups - 1)];
      const int end = lesser(first + kInFlight * kChoiceThreads, kGroups);
      // Not unrolled: this code runs once, so its length is time.
      _Pragma("unroll 1") for (int group = first; group < end; group += kChoiceThreads) {
        visit(group, queue[0]);
        FOR_EACH(i, kInFlight - 1) queue[i] = queue[i + 1];
      }
    }
  }

  /// The finite logits whose entries are `floor` or more, in no fixed order.
  template <class Visit>
  DEVICE void for_each_entry(u64 floor, Visit visit) const {
    const f32 least = fmaxf(value_of(floor), -3.40282347e38f);  // The lowest floors stand for NaNs.
    for_each_group([&](int group, GroupSummary summary) {
      if (entry_of(summary.largest, group * kGroup) < floor) return;
      f32 values[kGroup];
      logits_.load(group, values);
      u32 members = 0;
      FOR_EACH(i, kGroup) members |= values[i] >= least ? 1u << i : 0;
      for (; members != 0; members &= members - 1) {
        const int token = group * kGroup + __ffs(members) - 1;
        if (const u64 entry = entry_of(logits_[token], token); entry >= floor) visit(entry);
      }
    });
  }

  DEVICE f32 weight_of(f32 logit) const { return quick_exp((logit - peak_) * settings_.inverse_temperature); }
  DEVICE u64 runner(f32 weight, u64 number, int place) const {
    return entry_of(weight > 0 ? weight / race_time(key_, number) : 0, place);
  }

  // ---- With top-k

  DEVICE u64 runner_of(u64 entry) const {
    const f32 weight = weight_of(value_of(entry));
    return weight >= settings_.min_p ? runner(weight, place_of(entry), place_of(entry)) : 0;
  }

  /// A token is in the nucleus if those before it have less mass than this.
  DEVICE u64 nucleus_budget(u64 total) const { return greater(u64(ceil(f64(settings_.top_p) * f64(total))), u64(1)); }

  DEVICE int among_top_k(int k, u64 mine) {
    if (threadIdx.x == 0) shared_.listed = 0;
    u64 floor = k <= kListed ? floor_for(k, mine) : floor_of_groups(k);
    for_each_entry(floor, [&](u64 entry) {
      const u32 slot = atomicAdd(&shared_.listed, 1u);
      if (slot < kCollected) shared_.slots[slot] = entry;
      if (slot < kListed) shared_.masses[slot] = mass_of(weight_of(value_of(entry)));
    });
    __syncthreads();
    const u32 count = shared_.listed;
    if (count <= kListed) return among_listed(k);

    const auto for_each_candidate = [&](u64 least, auto visit) {
      if (count > kCollected) return for_each_entry(least, visit);
      for (u32 slot = threadIdx.x; slot < count; slot += kChoiceThreads)
        if (const u64 entry = shared_.slots[slot]; entry >= least) visit(entry);
    };
    floor = greater(floor, last_within(for_each_candidate, floor, k, false));
    if (settings_.top_p < 1) {
      u64 total = 0;
      for_each_candidate(floor, [&](u64 entry) { total += mass_of(weight_of(value_of(entry))); });
      floor = greater(floor, last_within(for_each_candidate, floor, nucleus_budget(sum_in_block(total)), true));
    }
    u64 fastest = 0;
    for_each_candidate(floor, [&](u64 entry) { fastest = greater(fastest, runner_of(entry)); });
    return place_of(largest_in_block(fastest));
  }

  /// An entry that at least `k` reach, or else zero: the k-th largest of the groups' maxima.
  DEVICE u64 floor_of_groups(int k) {
    const auto for_each_maximum = [&](u64 least, auto visit) {
      for_each_group([&](int group, GroupSummary summary) {
        if (const u64 entry = entry_of(summary.largest, group * kGroup + kGroup - 1); entry >= least) visit(entry);
      });
    };
    return last_within(for_each_maximum, 0, k, false);
  }

  /// An entry that at least `k` reach, and usually few more: the k-th largest of the maxima of `kListed` parts.
  DEVICE u64 floor_for(int k, u64 mine) {
    shared_.slots[threadIdx.x] = mine;
    if (threadIdx.x == 0) shared_.found = 0;
    __syncthreads();
    if (threadIdx.x < kListed) {
      FOR_EACH(i, kChoiceThreads / kListed) mine = greater(mine, shared_.slots[i * kListed + threadIdx.x]);
      shared_.slots[threadIdx.x] = mine;
    }
    __syncthreads();
    if (threadIdx.x < kListed && mine != 0) {
      int rank = 0;
      _Pragma("unroll 16") for (int other = 0; other < kListed; ++other) rank += shared_.slots[other] > mine;
      if (rank == k - 1) shared_.found = mine;
    }
    __syncthreads();
    return shared_.found;
  }

  DEVICE int among_listed(int k) {
    const int count = shared_.listed;
    const bool is_listed = threadIdx.x < count;
    const u64 entry = shared_.slots[threadIdx.x];
    int rank = 0;
    u64 likelier = 0;
    if (is_listed) {
      _Pragma("unroll 8") for (int other = 0; other < count; ++other) {
        const bool is_before = shared_.slots[other] > entry;
        rank += is_before;
        likelier += is_before ? shared_.masses[other] : 0;
      }
      if (rank == lesser(k, count) - 1) shared_.mass = likelier + shared_.masses[threadIdx.x];
    }
    __syncthreads();
    const bool runs = is_listed && rank < k && likelier < nucleus_budget(shared_.mass);
    return place_of(largest_in_block(runs ? runner_of(entry) : 0));
  }

  /// A radix select: the entry at which the count, or the mass, of those from the top reaches `budget`, or else zero.
  template <class ForEach>
  DEVICE u64 last_within(ForEach for_each, u64 floor, u64 budget, bool is_by_mass) const {
    u64 prefix = 0;
    u64 before = 0;
    _Pragma("unroll 1") for (int shift = kTokenBits + 24; shift >= 0; shift -= 8) {
      if (threadIdx.x < 512) shared_.sums[threadIdx.x / 256][threadIdx.x % 256] = 0;
      __syncthreads();
      for_each(greater(floor, prefix), [&](u64 entry) {
        const u64 digit = (entry - prefix) >> shift;
        if (digit >= 256) return;
        const u64 amount = is_by_mass ? mass_of(weight_of(value_of(entry))) : 1;
        const u32 low = atomicAdd(&shared_.sums[0][digit], u32(amount));
        const u32 high = u32((amount + low) >> 32);
        if (high != 0) atomicAdd(&shared_.sums[1][digit], high);
      });
      __syncthreads();
      if (threadIdx.x < 32) find_digit(prefix, shift, before, budget);
      __syncthreads();
      prefix = shared_.found;
      before = shared_.mass;
    }
    return prefix;
  }

  /// One warp's. A lane has eight digits, from the top down.
  DEVICE void find_digit(u64 prefix, int shift, u64 before, u64 budget) const {
    const int top = 255 - 8 * threadIdx.x;
    u64 sums[8];
    u64 own = 0;
    FOR_EACH(i, 8) own += sums[i] = u64(shared_.sums[1][top - i]) << 32 | shared_.sums[0][top - i];
    u64 through = own;
    FOR_EACH(i, 5)
    if (const u64 earlier = __shfl_up_sync(~0u, through, 1 << i); threadIdx.x >= 1 << i) through += earlier;
    u64 above = before + through - own;
    FOR_EACH(i, 8) {
      if (above < budget && (above + sums[i] >= budget || top == i)) {
        shared_.found = prefix + (u64(top - i) << shift);
        shared_.mass = above;
      }
      above += sums[i];
    }
  }

  // ---- Without it

  DEVICE f32 weight_above(int group, f32 pivot) const {
    f32 values[kGroup];
    logits_.load(group, values);
    f32 total = 0;
    FOR_EACH(i, kGroup) total += values[i] > pivot ? weight_of(values[i]) : 0;
    return total;
  }

  /// Each pass judges the last draw while it makes the next.
  DEVICE int among_all() {
    int drawn = 0;
    f32 pivot = -infinity();
    f32 total = 0;
    for (u64 numbers = 0;; numbers += u64(1) << 24) {
      f32 likelier = 0;
      u64 fastest = 0;
      for_each_group([&](int group, GroupSummary summary) {
        if (!(summary.largest > pivot)) return;
        const f32 weight = numbers == 0 ? summary.total * weight_of(summary.largest) : weight_above(group, pivot);
        likelier += weight;
        fastest = greater(fastest, runner(weight, numbers + kGroup + group, group));
      });
      likelier = sum_in_block(likelier);
      if (numbers == 0) {
        total = likelier;
      } else if (!(likelier > 0 && (likelier >= settings_.top_p * total || weight_of(pivot) < settings_.min_p))) {
        return drawn;
      }
      const int lane = threadIdx.x % kGroup;
      const int member = lesser(place_of(largest_in_block(fastest)), kGroups - 1) * kGroup + lane;
      const f32 logit = logits_[member];
      drawn = place_of(across_warp(runner(logit > pivot ? weight_of(logit) : 0, numbers + lane, member), Larger()));
      const f32 chosen = value_of_lane(logit, drawn % kGroup);
      if (!(chosen > pivot) || (settings_.top_p >= 1 && weight_of(chosen) >= settings_.min_p)) return drawn;
      pivot = chosen;
    }
  }

  Shared& shared_;
  Logits logits_;
  const GroupSummary* groups_;
  Settings settings_;
  u64 key_;
  f32 peak_ = 0;
};

DEVICE GroupSummary summarise(const f32 (&values)[kGroup], const Settings& settings) {
  GroupSummary summary = {-infinity(), 0};
  FOR_EACH(i, kGroup) summary.largest = fmaxf(summary.largest, values[i] == values[i] ? values[i] : infinity());
  if (!(settings.top_k >= 1)) {
    FOR_EACH(i, kGroup) summary.total += quick_exp((values[i] - summary.largest) * settings.inverse_temperature);
  }
  return summary;
}

extern "C" __global__ void __launch_bounds__(kChoiceThreads)
    KERNEL_NAME(const Element* given, const Settings* all_settings, const u64* keys, const i64* last, const Edit* edits,
                i64* tokens, GroupSummary* summaries, f32* edited, const i64 rows, const i64 edit_count,
                const ChoicePhase phase) {
  __shared__ Shared shared;
  release_dependents();
  grid_dependency_wait();

  if (phase == ChoicePhase::kEdit) {
    const i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index >= edit_count) return;
    const Edit edit = edits[index];
    if (!(edit.row >= 0 && edit.row < f32(rows) && edit.token >= 0 && edit.token < f32(kVocabulary))) return;
    const i64 row = i64(edit.row);
    const i64 token = i64(edit.token);
    edited[row * kGroups * kGroup + token] = penalised(widen(given[row * kVocabulary + token]), all_settings[row],
                                                       edit.bias, edit.count, token == last[row]);
    return;
  }

  const i64 row = blockIdx.x;
  const Settings settings = all_settings[row];
  f32* const edited_row = edited != nullptr ? edited + row * kGroups * kGroup : nullptr;
  const Logits logits = {given + row * kVocabulary, phase == ChoicePhase::kWiden ? nullptr : edited_row};
  summaries += row * kGroups;
  if (phase == ChoicePhase::kChoose) {
    const int token = Draw(shared, logits, summaries, settings, keys[row]).token();
    if (threadIdx.x == 0) tokens[row] = lesser(token, kVocabulary - 1);
    return;
  }

  const int group = blockIdx.y * blockDim.x + threadIdx.x;
  if (group >= kGroups) return;
  f32 values[kGroup];
  logits.load(group, values);
  if (phase == ChoicePhase::kSummarise) {
    summaries[group] = summarise(values, settings);
    return;
  }
  FOR_EACH(i, kGroup / 4) {
    reinterpret_cast<Pack<f32, 4>*>(edited_row + group * kGroup)[i] = {
        {values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]}};
  }
  if (const i64 token = last[row]; token >= 0 && token < kVocabulary && token / kGroup == group)
    edited_row[token] = penalised(logits[int(token)], settings, 0, -1, true);
}
