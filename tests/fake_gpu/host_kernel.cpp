#include "fake_gpu/host_kernel.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>
#include <span>

#include "fake_gpu/platform.h"
#include "support/fail.h"
#include "support/os/library.h"

namespace temper::testing {
namespace {

constexpr std::size_t kWarp = 32;

struct Fibre {
  enum class State : std::uint8_t { kReady, kAtWarpBarrier, kAtBlockBarrier, kDone };
  State state = State::kDone;
  std::optional<Coroutine> coroutine;
  unsigned long long brought = 0;
};

// One block runs at a time in the whole process, since `__shared__` variables are static.
struct Machine {
  std::mutex mutex;
  ShimHooks hooks;
  const ShimKernel* kernel = nullptr;
  void** parameters = nullptr;
  std::array<Fibre, 1024> fibres;
  std::array<unsigned long long, kWarp> exchanged{};
} machine;

void yield(Fibre::State state) {
  Fibre& fibre = machine.fibres[machine.hooks.thread.x];
  fibre.state = state;
  fibre.coroutine->suspend();
}

void wait_for_block() { yield(Fibre::State::kAtBlockBarrier); }

const unsigned long long* exchange_in_warp(unsigned long long value) {
  machine.fibres[machine.hooks.thread.x].brought = value;
  yield(Fibre::State::kAtWarpBarrier);
  return machine.exchanged.data();
}

void start(Fibre& fibre) {
  // One that is done serves again. One that a failure has left in the middle of a kernel cannot.
  if (!fibre.coroutine || fibre.state != Fibre::State::kDone) {
    fibre.coroutine.emplace([] {
      while (true) {
        machine.kernel->run_thread(machine.parameters);
        yield(Fibre::State::kDone);
      }
    });
  }
  fibre.state = Fibre::State::kReady;
}

std::size_t count_in(std::span<Fibre> fibres, Fibre::State state) {
  return std::count_if(fibres.begin(), fibres.end(), [&](const Fibre& fibre) { return fibre.state == state; });
}

// Until each of its threads is done or at a barrier of the block.
void run_warp(std::size_t first) {
  const std::span<Fibre> warp(&machine.fibres[first], kWarp);
  while (true) {
    for (std::size_t lane = 0; lane < kWarp; ++lane) {
      machine.hooks.thread.x = first + lane;
      if (warp[lane].state != Fibre::State::kDone) warp[lane].coroutine->resume();
    }
    const std::size_t waiting = count_in(warp, Fibre::State::kAtWarpBarrier);
    if (waiting == 0) return;
    if (waiting < kWarp) fail(Code::kInternal, "only {} threads of a warp reached one of its exchanges", waiting);
    for (std::size_t lane = 0; lane < kWarp; ++lane) machine.exchanged[lane] = warp[lane].brought;
  }
}

void run_cooperating_block(std::size_t threads) {
  TEMPER_CHECK(threads % kWarp == 0);
  const std::span<Fibre> block(machine.fibres.data(), threads);
  for (Fibre& fibre : block) start(fibre);
  for (bool backwards = machine.hooks.block.x % 2 == 0; count_in(block, Fibre::State::kDone) < threads;
       backwards = !backwards) {
    for (std::size_t first = 0; first < threads; first += kWarp) run_warp(backwards ? threads - kWarp - first : first);
  }
}

}  // namespace

HostKernel::HostKernel(const std::string& source)
    : kernel_(reinterpret_cast<ShimKernel (*)()>(
          os::find_symbol(build_library(source + "\nSHIM_EXPORT\n"), "shim_kernel"))()),
      threads_cooperate_(source.find("__syncthreads") != std::string::npos) {
  *kernel_.hooks = &machine.hooks;
}

std::vector<std::size_t> HostKernel::parameter_bytes() const {
  std::vector<std::size_t> sizes;
  for (const unsigned long* size = kernel_.parameter_bytes; *size != 0; ++size) sizes.push_back(*size);
  return sizes;
}

void HostKernel::run(ShimIndex grid, unsigned block_threads, void** parameters) const {
  const std::scoped_lock lock(machine.mutex);
  machine.kernel = &kernel_;
  machine.parameters = parameters;
  ShimHooks& hooks = machine.hooks;
  hooks = {.block_size = {block_threads, 1, 1},
           .grid_size = grid,
           .wait_for_block = wait_for_block,
           .exchange_in_warp = exchange_in_warp};
  for (unsigned block = grid.x * grid.y; block-- > 0;) {
    hooks.block = {block % grid.x, block / grid.x, 0};
    if (threads_cooperate_) {
      run_cooperating_block(block_threads);
    } else {
      for (hooks.thread.x = 0; hooks.thread.x < block_threads; ++hooks.thread.x) kernel_.run_thread(parameters);
    }
  }
}

}  // namespace temper::testing
