#include "backends/cuda/stream/recording.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <limits>

#include "support/integers.h"
#include "support/log.h"

namespace temper::cuda {
namespace {

constexpr int kMostBranchingCalls = 2048;

// Independent calls can run as parallel branches, which fills the GPU better, but each fork and join costs time. So
// when there is a choice, the first replays take turns between the two graphs, which give the same results, and the
// faster one stays.
class GraphRecording final : public Recording {
 public:
  GraphRecording(const Gpu& gpu, std::vector<CapturedGraph> graphs) : graphs_(std::move(graphs)) {
    if (graphs_.size() == 1) return;
    for (int i = 0; i < kTrials; ++i) trials_.push_back({{gpu, Event::Timing::kOn}, {gpu, Event::Timing::kOn}});
  }

  void replay(Stream& any_stream) override {
    auto& stream = dynamic_cast<CudaStream&>(any_stream);
    const Gpu::Scope scope(stream.gpu());
    if (is_capturing(stream.gpu(), stream.native())) {
      graphs_[chosen_].embed_in(stream.native());
      return;
    }
    if (next_trial_ < count_of(trials_)) {
      run_trial(stream.native());
    } else {
      if (!trials_.empty() && trials_.back().end.has_happened()) choose();
      graphs_[chosen_].launch(stream.native());
    }
    stream.note_work();
  }

 private:
  static constexpr int kTrials = 8;
  struct Trial {
    Event start;
    Event end;
  };

  void run_trial(CUstream stream) {
    Trial& trial = trials_[next_trial_];
    trial.start.record(stream);
    graphs_[next_trial_ % 2].launch(stream);
    trial.end.record(stream);
    ++next_trial_;
  }

  void choose() {
    std::array<double, 2> best_ms{std::numeric_limits<double>::max(), std::numeric_limits<double>::max()};
    for (int i = 0; i < kTrials; ++i) {
      best_ms[i % 2] = std::min(best_ms[i % 2], trials_[i].end.milliseconds_since(trials_[i].start));
    }
    log(LogLevel::kDebug, "a run takes {:.4f} ms as a chain and {:.4f} ms with branches", best_ms[0], best_ms[1]);
    chosen_ = best_ms[1] < best_ms[0] ? 1 : 0;
    trials_.clear();
  }

  std::vector<CapturedGraph> graphs_;  // The chain, and perhaps the one with branches.
  std::vector<Trial> trials_;
  int next_trial_ = 0;
  int chosen_ = 0;
};

bool is_chain(const std::vector<std::vector<int>>& predecessors) {
  for (int call = 1; call < count_of(predecessors); ++call) {
    if (predecessors[call] != std::vector{call - 1}) return false;
  }
  return true;
}

void add_missing(const GraphNodes& nodes, GraphNodes& to) {
  for (CUgraphNode node : nodes) {
    if (std::find(to.begin(), to.end(), node) == to.end()) to.push_back(node);
  }
}

void enqueue_branches(CudaStream& stream, std::span<const Call> calls,
                      const std::vector<std::vector<int>>& predecessors) {
  std::vector<GraphNodes> ends(calls.size());
  std::vector<bool> is_awaited(calls.size());
  for (int call = 0; call < count_of(calls); ++call) {
    GraphNodes frontier;
    for (const int earlier : predecessors[call]) {
      add_missing(ends[earlier], frontier);
      is_awaited[earlier] = true;
    }
    set_capture_frontier(stream.gpu(), stream.native(), std::move(frontier));
    stream.run(calls.subspan(call, 1));
    ends[call] = capture_frontier(stream.gpu(), stream.native());
  }
  GraphNodes leaves;
  for (int call = 0; call < count_of(calls); ++call) {
    if (!is_awaited[call]) add_missing(ends[call], leaves);
  }
  set_capture_frontier(stream.gpu(), stream.native(), std::move(leaves));
}

}  // namespace

std::vector<std::vector<int>> direct_predecessors(std::span<const Call> calls) {
  TEMPER_CHECK(count_of(calls) <= kMostBranchingCalls);
  std::vector<std::bitset<kMostBranchingCalls>> ancestors(calls.size());
  std::vector<std::vector<int>> direct(calls.size());
  for (int call = 0; call < count_of(calls); ++call) {
    std::vector<int> latest_first(calls[call].after.begin(), calls[call].after.end());
    std::sort(latest_first.rbegin(), latest_first.rend());
    for (const int earlier : latest_first) {
      TEMPER_CHECK(earlier >= 0 && earlier < call);
      if (ancestors[call][earlier]) continue;
      direct[call].push_back(earlier);
      ancestors[call] |= ancestors[earlier];
      ancestors[call].set(earlier);
    }
  }
  return direct;
}

std::unique_ptr<Recording> make_recording(CudaStream& stream, std::span<const Call> calls) {
  std::vector<CapturedGraph> graphs;
  graphs.push_back(stream.capture([&] { stream.run(calls); }));
  if (can_shape_captures(stream.gpu()) && count_of(calls) <= kMostBranchingCalls) {
    const auto predecessors = direct_predecessors(calls);
    if (!is_chain(predecessors)) {
      graphs.push_back(stream.capture([&] { enqueue_branches(stream, calls, predecessors); }));
    }
  }
  return std::make_unique<GraphRecording>(stream.gpu(), std::move(graphs));
}

}  // namespace temper::cuda
