#include "runtime/session.h"

#include <gmock/gmock.h>

#include "backends/cpu/cpu_device.h"
#include "ir/text.h"
#include "plan/planner.h"
#include "runtime/bound_segment.h"
#include "support/tensors.h"
#include "testing/errors.h"
#include "testing/run_graph.h"

namespace temper {
namespace {

using ::testing::HasSubstr;
using Outputs = std::vector<std::optional<Tensor>>;

std::shared_ptr<Executable> compile(std::string_view source) {
  const std::shared_ptr<Device> cpu = open_cpu_device(1);
  return std::make_shared<Executable>(
      std::make_shared<Plan>(make_plan(parse_graph(source), *cpu, {.tuning_budget_seconds = 0})), cpu);
}

Tensor ints(const Ints& values) { return tensor_of_ints(DType::kI64, {std::ssize(values)}, values); }
Tensor scalar(int64_t value, DType dtype = DType::kI64) { return tensor_of_ints(dtype, {}, {value}); }

std::string error_of_run(Session& session, const Tensors& inputs, Outputs outputs = Outputs(1)) {
  return testing::error_of([&] { session.run(inputs, outputs); });
}

Ints run(Session& session, const Tensors& inputs) {
  Outputs outputs(1);
  session.run(inputs, outputs);
  return to_ints(outputs[0].value());
}

TEST(Session, ReusesTheMemoryOfValuesThatOutliveTheirSegments) {
  // Each running sum is needed after the next size has been read.
  std::string source = "x0: i64[4]; count: i64[]";
  for (int i = 0; i < 6; ++i) {
    source += text(
        "; sums{0} = scan(x{0}); read{0} = read_dim(count, symbol=k{0});"
        "x{1} = add(sums{0}, reduce(iota(shape=[k{0}]), axes=[0]))",
        i, i + 1);
  }
  const std::shared_ptr<Executable> executable = compile(source + "; return x6");
  const auto is_kept_sum = [](const Storage& each) {
    return each.kind == Storage::Kind::kKept && each.size_bytes == 32;
  };
  EXPECT_LE(std::ranges::count_if(executable->main().storages, is_kept_sum), 3);
  Session session(executable);
  const Tensors inputs = {ints({1, 2, 3, 4}), scalar(3)};
  EXPECT_EQ(run(session, inputs), to_ints(evaluate_graph(parse_graph(source + "; return x6"), inputs)[0]));
}

TEST(Session, NamesTheInputThatIsWrongAndStaysUsable) {
  Session session(compile("symbol n in [1,3]; x: i64[n]; y: i64[n]; return add(x, y) as \"z\""));
  EXPECT_THAT(error_of_run(session, {ints({1}), ints({1, 2})}),
              HasSubstr("input \"y\" has shape [2], but the engine takes [n], where n is 1 as in input \"x\""));
  EXPECT_THAT(error_of_run(session, {ints({1, 2, 3, 4}), ints({1, 2, 3, 4})}), HasSubstr("where n is 1 to 3"));
  EXPECT_THAT(error_of_run(session, {scalar(1), ints({1})}), HasSubstr("input \"x\" has shape []"));
  EXPECT_THAT(error_of_run(session, {ints({1}), convert(ints({1}), DType::kF32)}),
              HasSubstr("input \"y\" has type f32, but the engine needs i64"));
  EXPECT_THAT(error_of_run(session, {ints({1}), ints({1})}, {ints({0, 0})}),
              HasSubstr("the buffer for output \"z\" has shape [2], but the output has [1]"));
  EXPECT_EQ(run(session, {ints({1, 2}), ints({10, 20})}), (Ints{11, 22}));
}

TEST(Session, OneBufferMayBeBothInputAndOutput) {
  Session session(compile("x: i64[3]; return slice(x, shape=[3], starts=[2], steps=[-1])"));
  const Tensor state = ints({1, 2, 3});
  Outputs outputs = {state};
  session.run(Tensors{state}, outputs);
  EXPECT_EQ(to_ints(state), (Ints{3, 2, 1}));
}

TEST(Session, ReadsStridedInputs) {
  Session session(compile("x: i64[2,2]; return neg(x)"));
  EXPECT_EQ(run(session, {ints({1, 2, 3, 4}).reshaped({2, 2}).permuted(std::array{1, 0})}), (Ints{-1, -3, -2, -4}));
}

TEST(Session, ServesMoreShapesThanItRemembers) {
  std::vector<Bindings> sizes;
  for (int round = 0; round < 200; ++round) sizes.push_back({{"n", (round * 37 + 5) % 90}});
  testing::expect_matches_reference(open_cpu_device(1), "x: f32[n,4]; return scan(exp(x), axis=0)", {.sizes = sizes});
}

TEST(Session, ASizeFromDataIsCheckedAndUnknownBeforehand) {
  Session session(compile("k: i64[]; r = read_dim(k, symbol=count); return iota(shape=[count])"));
  EXPECT_EQ(run(session, {scalar(3)}), (Ints{0, 1, 2}));
  EXPECT_EQ(run(session, {scalar(0)}), Ints{});
  EXPECT_THAT(error_of_run(session, {scalar(-2)}), HasSubstr("is -2, but must be at least 0"));
  EXPECT_EQ(session.output_shapes(std::vector<Ints>(1)), std::vector<Ints>{{-1}});
}

TEST(Session, BranchesMayGiveDifferentSizes) {
  Session session(compile(R"(c: bool[]; x: i64[2]
      y = if(c, x, results=[i64[m]], then={ a: i64[2]; return concat(a, a) }, else={ b: i64[2]; return b })
      return neg(y))"));
  EXPECT_EQ(run(session, {scalar(1, DType::kBool), ints({1, 2})}), (Ints{-1, -2, -1, -2}));
  EXPECT_EQ(run(session, {scalar(0, DType::kBool), ints({1, 2})}), (Ints{-1, -2}));
}

TEST(Session, LoopsGrowTheirStateCollectAndMayNotRunAtAll) {
  for (const int trips : {0, 1, 40}) {
    testing::expect_matches_reference(open_cpu_device(1), R"(n: i64[]; x: i64[2]
        last, all = loop(n, true, x, x, state_count=1, results=[i64[m], i64[trips,1]], body={
          i: i64[]; s: i64[length]; c: i64[2]
          return less(i, 30), concat(s, add(c, i)), reduce(s, axes=[0])
        })
        return last, all)",
                                      {.inputs = Tensors{scalar(trips), ints({3, 4})}});
  }
}

// Whatever shares memory with an earlier call must be ordered after it, directly or through others.
TEST(BoundSegment, OrdersCallsThatShareMemory) {
  const auto executable = compile(R"(x: f32[64]
      a = scan(scan(scan(x))); b = scan(scan(scan(x, combine=max))); return scan(add(a, b)))");
  const Routine& routine = executable->main();
  BoundSegment bound(routine, routine.segments[0], {});
  const Tensor memory = Tensor::zeros(DType::kF32, {64 * std::ssize(routine.storages)});
  std::vector<void*> addresses;
  for (size_t i = 0; i < routine.storages.size(); ++i) addresses.push_back(&memory.elements<float>()[64 * i]);
  const Memory arena = executable->device().allocate(bound.arena().size_bytes);
  bound.run(*executable->device().create_stream(), addresses, arena.get());

  std::vector<std::set<int>> earlier;
  const auto has = [](std::span<void* const> list, void* item) {
    return std::find(list.begin(), list.end(), item) != list.end();
  };
  for (const Call& call : bound.calls()) {
    std::set<int> before(call.after.begin(), call.after.end());
    for (const int direct : call.after) before.insert(earlier[direct].begin(), earlier[direct].end());
    for (int other = 0; other < count_of(earlier); ++other) {
      const Arguments& theirs = bound.calls()[other].arguments;
      const bool conflicts = has(call.arguments.inputs, theirs.outputs[0]) ||
                             has(theirs.inputs, call.arguments.outputs[0]) ||
                             theirs.outputs[0] == call.arguments.outputs[0];
      EXPECT_TRUE(!conflicts || before.contains(other)) << earlier.size() << " and " << other;
    }
    earlier.push_back(before);
  }
  EXPECT_TRUE(earlier.front().empty());
  EXPECT_EQ(earlier.back().size(), earlier.size() - 1);
}

}  // namespace
}  // namespace temper
