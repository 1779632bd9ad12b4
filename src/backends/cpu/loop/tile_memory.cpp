#include "backends/cpu/loop/tile_memory.h"

#include <map>

#include "backends/cpu/workspace.h"

namespace temper::cpu {
namespace {

std::vector<TileValueId> values_used(const TileOp& op) {
  std::vector<TileValueId> used = op.operands;
  used.push_back(op.result);
  if (op.address) used.push_back(op.address->extra);
  for (const Address& guard : op.guards) used.push_back(guard.extra);
  std::erase(used, kNoValue);
  return used;
}

struct Lifetime {
  int first = -1;
  int last = -1;
};

std::vector<Lifetime> find_lifetimes(const TileProgram& program) {
  std::vector<Lifetime> lifetimes(program.values.size());
  int pass_begin = 0;
  for (int i = 0; i < count_of(program.ops); ++i) {
    const TileOp& op = program.ops[i];
    for (const TileValueId value : values_used(op)) {
      if (lifetimes[value].first < 0) lifetimes[value].first = i;
      lifetimes[value].last = i;
    }
    if (op.kind == TileOp::Kind::kBeginPass) pass_begin = i;
    if (op.kind != TileOp::Kind::kEndPass) continue;
    // A value defined before a reduction loop is read in every iteration, so it stays live until the loop ends.
    for (Lifetime& lifetime : lifetimes) {
      if (lifetime.first < pass_begin && lifetime.last > pass_begin) lifetime.last = i;
    }
  }
  return lifetimes;
}

}  // namespace

void assign_scratch_memory(TileProgram& program) {
  const std::vector<Lifetime> lifetimes = find_lifetimes(program);
  std::multimap<int, std::pair<int64_t, int64_t>> live;  // By last use: the size and the offset.
  std::map<int64_t, Ints> free_offsets;                  // By size.
  // Values are numbered in the order of their first use.
  for (int i = 0; i < count_of(program.values); ++i) {
    for (; !live.empty() && live.begin()->first < lifetimes[i].first; live.erase(live.begin())) {
      free_offsets[live.begin()->second.first].push_back(live.begin()->second.second);
    }
    TileValue& value = program.values[i];
    const int64_t elements =
        (value.spread.rows ? program.tiling.rows : 1) * (value.spread.columns ? program.tiling.columns : 1);
    const int64_t size_bytes = round_up(elements * value.element_bytes, kCacheLineBytes);
    Ints& offsets = free_offsets[size_bytes];
    if (offsets.empty()) offsets.push_back(std::exchange(program.values_bytes, program.values_bytes + size_bytes));
    value.offset_bytes = offsets.back();
    offsets.pop_back();
    live.emplace(lifetimes[i].last, std::pair(size_bytes, value.offset_bytes));
  }
}

}  // namespace temper::cpu
