// Running a tile program.
#include <algorithm>
#include <cstring>

#include "backends/cpu/loop/access.h"
#include "backends/cpu/loop/checks.h"
#include "backends/cpu/loop/tile_program.h"
#include "support/interruption.h"

namespace temper::cpu {
namespace {

using OpKind = TileOp::Kind;

constexpr uint64_t kZero = 0;
constexpr uint64_t kOne = 1;
constexpr uint64_t kTilesBetweenPolls = 256;

Slab uniform(const uint64_t& bits) { return {Slab::of(&bits, 0).data, 0, true}; }

bool transposes(const Walk& walk, TileSize size) {
  return walk.is_linear() && walk.per_row == 1 && walk.per_column != 1 && size.rows > 1;
}

/// The scratch memory holds the values' elements, a slab for each value, a position on each axis, and then guards.
class TileRunner {
 public:
  TileRunner(const TileProgram& program, const Arguments& arguments, std::byte* scratch)
      : program_(program),
        tiling_(program.tiling),
        arguments_(arguments),
        elements_(scratch),
        slabs_(reinterpret_cast<Slab*>(scratch + program.values_bytes)),
        position_(reinterpret_cast<int64_t*>(slabs_ + program.values.size())),
        guards_(reinterpret_cast<Walk*>(position_ + tiling_.axis_count())) {}

  void run_tiles(int64_t begin, int64_t end) {
    std::fill_n(position_, tiling_.axis_count(), 0);
    int64_t rest = begin;
    for (int axis = tiling_.parallel_count - 1; rest != 0; --axis) {
      position_[axis] = rest % tiling_.steps_along(axis) * tiling_.step(axis);
      rest /= tiling_.steps_along(axis);
    }
    measure_tile();
    for (int64_t tile = begin; tile < end; ++tile) {
      run_ops();
      advance(0, tiling_.parallel_count);
    }
  }

  void run_block(const OutputBlock& block) {
    position_[0] = block.batch;
    for (int64_t row = 0; row < block.rows; row += tiling_.rows) {
      for (int64_t column = 0; column < block.columns; column += tiling_.columns) {
        position_[1] = block.first_row + row;
        position_[2] = block.first_column + column;
        tile_ = {std::min(tiling_.rows, block.rows - row), std::min(tiling_.columns, block.columns - column)};
        accumulator_ = {block.values.row<std::byte>(row), block.values.row_stride_bytes};
        accumulator_column_ = column;
        run_ops();
      }
    }
  }

 private:
  void measure_tile() {
    const auto length = [&](int axis) {
      return axis == kNoAxis ? 1 : std::min(tiling_.step(axis), tiling_.extents[axis] - position_[axis]);
    };
    tile_ = {length(tiling_.row_axis), length(tiling_.column_axis)};
  }

  /// Moves to the next tile along these axes. After the last, it is back at the first and gives false.
  bool advance(int first_axis, int end_axis) {
    if (++tiles_done_ % kTilesBetweenPolls == 0) poll_interruption();
    int axis = end_axis - 1;
    for (; axis >= first_axis; --axis) {
      position_[axis] += tiling_.step(axis);
      if (position_[axis] < tiling_.extents[axis]) break;
      position_[axis] = 0;
    }
    measure_tile();
    return axis >= first_axis;
  }

  void run_ops() {
    const TileOp* pass_begin = nullptr;
    for (const TileOp *op = program_.ops.data(), *end = op + program_.ops.size(); op != end; ++op) {
      switch (op->kind) {
        case OpKind::kConstant:
          slabs_[op->result] = uniform(op->constant_bits);
          break;
        case OpKind::kIndex:
          index(*op);
          break;
        case OpKind::kInRange:
          in_range(*op);
          break;
        case OpKind::kLoad:
          load(*op);
          break;
        case OpKind::kAccumulator:
          read_accumulator(*op);
          break;
        case OpKind::kMap:
          map(*op);
          break;
        case OpKind::kSelect:
          select(*op);
          break;
        case OpKind::kFold:
          call(*op, own_slab(op->result));
          break;
        case OpKind::kAccumulate:
          call(*op, slabs_[op->result]);
          break;
        case OpKind::kStore:
          store(*op);
          break;
        case OpKind::kCheck:
          check(*op);
          break;
        case OpKind::kBeginPass:
          pass_begin = op;
          break;
        case OpKind::kEndPass:
          if (advance(tiling_.parallel_count, tiling_.axis_count())) op = pass_begin;
          break;
      }
    }
  }

  int64_t element_bytes(TileValueId value) const { return program_.values[value].element_bytes; }

  const Slab& own_slab(TileValueId id) {
    const TileValue& value = program_.values[id];
    const int64_t row_bytes = value.element_bytes * (value.spread.columns ? tile_.columns : 1);
    return slabs_[id] = {elements_ + value.offset_bytes, value.spread.rows ? row_bytes : 0, !value.spread.columns};
  }

  const Slab& borrow(const TileOp& op, void* buffer, int64_t first_element, int64_t row_stride_bytes) {
    return slabs_[op.result] = {static_cast<std::byte*>(buffer) + first_element * element_bytes(op.result),
                                op.spread.rows ? row_stride_bytes : 0, !op.spread.columns};
  }

  // What varies only from row to row is stored densely, and is worked on as a single row.
  bool is_turned(const TileOp& op) const {
    return op.spread.rows && !op.spread.columns &&
           (op.kind != OpKind::kAccumulate || program_.values[op.result].spread.rows);
  }
  TileSize size_of(const TileOp& op) const {
    if (is_turned(op)) return {1, tile_.rows};
    return {op.spread.rows ? tile_.rows : 1, op.spread.columns ? tile_.columns : 1};
  }
  Slab oriented(const TileOp& op, const Slab& slab) const {
    return is_turned(op) ? Slab{slab.data, 0, slab.row_stride_bytes == 0} : slab;
  }

  Walk walk(const TileOp& op, const Address& address) const {
    Walk walk{address.offset};
    for (int axis = 0; axis < tiling_.axis_count(); ++axis) walk.first += address.strides[axis] * position_[axis];
    if (op.spread.rows) walk.per_row = address.strides[tiling_.row_axis];
    if (op.spread.columns) walk.per_column = address.strides[tiling_.column_axis];
    if (is_turned(op)) std::swap(walk.per_row, walk.per_column);
    if (address.extra == kNoValue) return walk;
    walk.extra = oriented(op, slabs_[address.extra]);
    if (program_.values[address.extra].spread == Spread{}) return {walk.at(0, 0), walk.per_row, walk.per_column};
    return walk;
  }

  std::span<const Walk> guards(const TileOp& op) {
    for (size_t i = 0; i < op.guards.size(); ++i) guards_[i] = walk(op, op.guards[i]);
    return {guards_, op.guards.size()};
  }

  void in_range(const TileOp& op) {
    const std::span<const Walk> walks = guards(op);
    const Truth verdict = judge_guards(walks, size_of(op));
    if (verdict == Truth::kUnknown) return test_guards(walks, size_of(op), oriented(op, own_slab(op.result)));
    slabs_[op.result] = uniform(provably(verdict) ? kOne : kZero);
  }

  // Scratch memory may be reused while the result still lives, so only what lies outside it is passed on as it is.
  void select(const TileOp& op) {
    const Slab& condition = slabs_[op.operands[0]];
    if (condition.is_splat && condition.row_stride_bytes == 0) {
      const Slab& chosen = slabs_[op.operands[*condition.row<uint8_t>(0) != 0 ? 1 : 2]];
      if (static_cast<uint64_t>(chosen.data - elements_) >= static_cast<uint64_t>(program_.values_bytes)) {
        slabs_[op.result] = chosen;
        return;
      }
    }
    call(op, own_slab(op.result));
  }

  void index(const TileOp& op) {
    const Walk from = walk(op, *op.address);
    const Slab to = oriented(op, own_slab(op.result));
    const TileSize size = size_of(op);
    for (int64_t row = 0; row < size.rows; ++row) {
      auto* out = to.row<uint64_t>(row);
      if (from.is_linear_in_rows()) {
        uint64_t next = from.at(row, 0);
        for (int64_t i = 0; i < size.columns; ++i, next += from.per_column) out[i] = next;
      } else {
        uint64_t next = from.first + row * from.per_row;
        const auto* extra = from.extra.row<uint64_t>(row);
        for (int64_t i = 0; i < size.columns; ++i, next += from.per_column) out[i] = next + extra[i];
      }
    }
  }

  void load(const TileOp& op) {
    const Truth verdict = op.guards.empty() ? Truth::kYes : judge_guards(guards(op), size_of(op));
    if (provably_not(verdict)) {
      slabs_[op.result] = uniform(kZero);
      return;
    }
    const std::span<const Walk> open_guards(guards_, provably(verdict) ? 0 : op.guards.size());
    const Walk from = walk(op, *op.address);
    void* buffer = arguments_.inputs[op.buffer];
    const int64_t bytes = element_bytes(op.result);
    if (open_guards.empty() && from.is_linear() && (from.per_column == 1 || op.spread == Spread{})) {
      borrow(op, buffer, from.first, is_turned(op) ? bytes : from.per_row * bytes);
      return;
    }
    const TileSize size = size_of(op);
    const Slab to = oriented(op, own_slab(op.result));
    const bool has_kernels = open_guards.empty() && bytes == 4;
    if (has_kernels && transposes(from, size)) {
      program_.movement->transpose(static_cast<float*>(buffer) + from.first, from.per_column, size.columns, size.rows,
                                   to.data, size.columns);
    } else if (has_kernels && !from.is_linear_in_rows() && from.per_column == 0) {
      program_.movement->gather({buffer, op.buffer_count, from.first, from.per_row, from.extra.row<int64_t>(0),
                                 from.extra.row_stride_bytes / int64_t{sizeof(int64_t)}, to.data, size.columns,
                                 size.rows, size.columns});
    } else {
      load_tile(buffer, from, open_guards, bytes, size, to);
    }
  }

  void read_accumulator(const TileOp& op) {
    if (!is_turned(op)) {
      borrow(op, accumulator_.data, accumulator_column_, accumulator_.row_stride_bytes);
      return;
    }
    const int64_t bytes = element_bytes(op.result);
    load_tile(accumulator_.data, {accumulator_column_, 0, accumulator_.row_stride_bytes / bytes}, {}, bytes,
              size_of(op), oriented(op, own_slab(op.result)));
  }

  void store(const TileOp& op) {
    const TileValueId value = op.operands[0];
    const Slab from = oriented(op, slabs_[value]);
    const Walk to = walk(op, *op.address);
    const TileSize size = size_of(op);
    void* buffer = arguments_.outputs[op.buffer];
    if (element_bytes(value) != 4 || from.is_splat || !transposes(to, size))
      return store_tile(from, element_bytes(value), size, buffer, to);
    program_.movement->transpose(from.data, from.row_stride_bytes / 4, size.rows, size.columns,
                                 static_cast<float*>(buffer) + to.first, to.per_column);
  }

  void check(const TileOp& op) {
    const TileSize size = size_of(op);
    MapCall call{.rows = size.rows, .columns = size.columns};
    for (size_t i = 0; i < op.operands.size(); ++i) call.in[i] = oriented(op, slabs_[op.operands[i]]);
    run_check(op.check, op.check_number, call, arguments_.status);
  }

  void map(const TileOp& op) {
    if (!op.address) return call(op, own_slab(op.result));
    const Walk to = walk(op, *op.address);
    call(op, borrow(op, arguments_.outputs[op.buffer], to.first, to.per_row * element_bytes(op.result)));
  }

  void call(const TileOp& op, const Slab& out) {
    const TileSize size = size_of(op);
    const auto runs_on = [&](TileValueId value, const Slab& slab) {
      return slab.row_stride_bytes == (slab.is_splat ? 0 : size.columns * element_bytes(value));
    };
    MapCall call{oriented(op, out), {}, size.rows, size.columns, op.from, op.to};
    bool is_one_run = op.kind != OpKind::kFold && !out.is_splat && runs_on(op.result, out);
    for (size_t i = 0; i < op.operands.size(); ++i) {
      call.in[i] = oriented(op, slabs_[op.operands[i]]);
      is_one_run = is_one_run && runs_on(op.operands[i], call.in[i]);
    }
    if (is_one_run) call.columns *= std::exchange(call.rows, 1);
    op.function(call);
  }

  const TileProgram& program_;
  const Tiling& tiling_;
  const Arguments& arguments_;
  std::byte* elements_;
  Slab* slabs_;
  int64_t* position_;
  Walk* guards_;
  TileSize tile_;
  Slab accumulator_;
  int64_t accumulator_column_ = 0;
  uint64_t tiles_done_ = 0;
};

}  // namespace

int64_t TileProgram::scratch_bytes() const {
  size_t guards = 0;
  for (const TileOp& op : ops) guards = std::max(guards, op.guards.size());
  return values_bytes + static_cast<int64_t>(values.size() * sizeof(Slab) + tiling.extents.size() * sizeof(int64_t) +
                                             guards * sizeof(Walk));
}

void TileProgram::run_tiles(int64_t begin, int64_t end, const Arguments& arguments, std::byte* scratch) const {
  TileRunner(*this, arguments, scratch).run_tiles(begin, end);
}

void TileProgram::run_as_epilogue(const OutputBlock& block, const Arguments& arguments, std::byte* scratch) const {
  TileRunner(*this, arguments, scratch).run_block(block);
}

}  // namespace temper::cpu
