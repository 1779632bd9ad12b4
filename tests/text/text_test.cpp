#include "ir/text.h"

#include <fstream>
#include <numeric>

#include "ir/builder.h"
#include "support/tensors.h"
#include "testing/errors.h"

namespace temper {
namespace {

using testing::fails_with;

std::string reprint(const std::string& source, bool with_names = true) {
  return print_graph(parse_graph(source), {.with_names = with_names});
}

Tensor round_trip(const Tensor& tensor) {
  Builder b;
  b.output("y", b.constant(tensor));
  const Graph graph = parse_graph(print_graph(b.finish()));
  return *graph.constant(graph.outputs[0].value);
}

void expect_error(const std::string& source, const std::string& words) {
  EXPECT_THAT([&] { parse_graph(source); }, fails_with(Code::kInvalidModel, words)) << source.substr(0, 80);
}

constexpr const char* kEverything = R"(symbol $0 in [-inf,9]
symbol "batch size" in [1,64]
"in:0\x01\"": f32["batch size",h,8,3]
"return": i64[]
%0 as "return": bool[]
check(mod(h,2), "{} is odd", h)
%1 = f32[1,1,1,3]{0.1,-0,inf}
%2 = conv("in:0\x01\"", %1, strides=[1,2], dilations=[1,1], pads_before=[0,0], pads_after=[0,1]) from ["a","b/c"]
%3 = read_dim("return", symbol=$0)
%4 = cast(%2, to=f16)
%5 = if(%0, %4, then={
  x: f16["batch size",h,5,1]
  %0 = neg(x)
  return %0 as ""
}, else={
  x: f16["batch size",h,5,1]
  return x as ""
}, results=[f16["batch size",h,5,1]])
%6 = reindex(%5, shape=[2*h], index=[0,floordiv(@0,2),4,0])
return %6 as "y", %3 as "y"
)";

TEST(GraphText, PrintsWhatItParsed) { EXPECT_EQ(reprint(kEverything), kEverything); }

TEST(GraphText, NestedCallsAndBareNumbersBecomeNodes) {
  EXPECT_EQ(reprint("x: i8[n]; y = max(neg(x), 0) from [l] // a comment\n return y, select(less(x, y), 1, x)"),
            R"(x: i8[n]
%0 = neg(x) from ["l"]
%1 = i8[]{0} from ["l"]
%2 = max(%0, %1) from ["l"]
%3 = less(x, %2)
%4 = i8[]{1}
%5 = select(%3, %4, x)
return %2 as "y", %5 as "output1"
)");
}

TEST(GraphText, WithoutNamesEqualGraphsPrintAlike) {
  EXPECT_EQ(reprint("a: f32[2]; two = f32[]{2}; t = mul(a, two) from [l]; return add(t, two) as z", false),
            reprint("b: f32[2]; return add(mul(b, 2), 2)", false));
}

TEST(GraphText, EveryNarrowFloatKeepsItsBits) {
  for (const DType dtype : all_dtypes()) {
    if (!is_narrow_float(dtype)) continue;
    Ints patterns(int64_t{1} << bit_width(dtype));
    std::iota(patterns.begin(), patterns.end(), 0);
    const Tensor bits =
        tensor_of_ints(bit_width(dtype) > 8 ? DType::kU16 : DType::kU8, {std::ssize(patterns)}, patterns);
    const Tensor tensor = Tensor::copy_of(dtype, bits.shape(), bits.data());
    EXPECT_TRUE(identical(round_trip(tensor), tensor)) << dtype_name(dtype);
  }
}

TEST(GraphText, WideElementsKeepTheirBits) {
  std::vector<std::uint64_t> bits = {0, 1, 0x8000000000000000, 0x7ff0000000000001, 0x7f800001ffc00000};
  while (bits.size() < 2000) bits.push_back(bits.back() * 6364136223846793005U + 1);
  for (const DType dtype : {DType::kF32, DType::kF64, DType::kI64, DType::kU64, DType::kI8}) {
    const Tensor tensor = Tensor::copy_of(dtype, {2000}, bits.data());
    EXPECT_TRUE(identical(round_trip(tensor), tensor)) << dtype_name(dtype);
  }
}

TEST(GraphText, LargeTensorsAreNumberedWeights) {
  const Tensor weight = random_tensor(DType::kF16, {5, 4}, 1);
  const Graph graph = parse_graph("return f16[5,4]#7", [&](int64_t number, DType dtype, const Ints& shape) {
    EXPECT_TRUE(number == 7 && dtype == DType::kF16 && shape == weight.shape());
    return weight;
  });
  EXPECT_EQ(print_graph(graph, {[](const Tensor&) { return 3; }, false}), "%0 = f16[5,4]#3\nreturn %0\n");
}

TEST(GraphText, ErrorsGiveTheirPlaceAndCause) {
  expect_error("x: f32[2]\nreturn  add(x, y)", "line 2, column 16: \"y\" is not defined");
  expect_error("x: f33[2]", "line 1, column 4: expected an element type");
  expect_error("x: f32[2]; x = neg(x); return x", "defined twice");
  expect_error("x: f32[2]; return flip(x)", "no operator \"flip\"");
  expect_error("x: f32[2]; return softmax(x, axes=[0])", "no field \"axes\"");
  expect_error("x: f32[2]; return reduce(x, combine=mean)", "one of sum");
  expect_error("x: u8[2]; return add(x, 256)", "256 does not fit in u8");
  expect_error("return f32[1000000000000]{1}", "has 1 elements");
  expect_error("return f32[99]#0", "without weights");
  expect_error("x: f32[n]; symbol n in [1,2]; return x", "after it was first named");
  expect_error("x: f32[2]", "expected \"return\"");
}

TEST(GraphText, OnlyAnIndexNamesPositions) {
  EXPECT_NO_THROW(parse_graph("x: f32[n]; return reindex(x, shape=[n], index=[n-1-@0])"));
  for (const char* source : {"x: f32[@0]; return x", "x: f32[2*\"@n\"]; return x", "symbol @0 in [1,2]; return",
                             "x: f32[n]; return reindex(x, index=[@0], shape=[@0])",
                             "x: f32[n]; return slice(x, shape=[1], starts=[@0], steps=[1])",
                             "x: i64[]; return read_dim(x, symbol=@0)", "check(@0, \"\"); return"})
    expect_error(source, "is a position");
}

TEST(GraphText, NestingAndExpansionAreBounded) {
  const auto repeated = [](const std::string& part) { return join(std::vector(10000, part), ""); };
  expect_error("return " + repeated("neg("), "nests deeper");
  expect_error("return " + repeated("step(body={ return "), "nests deeper");
  expect_error("x: f32[" + repeated("-("), "nests deeper");
  std::string product = "1";
  for (int i = 0; i < 40; ++i) product += text("*(a{0}+b{0})", i);
  EXPECT_THROW(parse_graph("x: f32[" + product + "]; return x"), Error);
}

TEST(GraphText, DamagedTextOnlyThrowsErrors) {
  const std::string source = kEverything;
  for (size_t place = 0; place < source.size(); ++place) {
    for (const char* replacement : {"", "\"", "\\", "9", "-", "}"}) {
      try {
        parse_graph(std::string(source).replace(place, 1, replacement));
      } catch (const Error& error) {
        EXPECT_NE(error.code(), Code::kInternal) << error.what();
      }
    }
  }
}

TEST(Text, TheGraphsInTheManualParse) {
  std::ifstream page("docs/internals/graph-text.md");
  std::string block;
  int graphs = 0;
  for (std::string line; std::getline(page, line);) {
    block = line.starts_with("```") ? "" : block + line + '\n';
    if (!line.starts_with("return ")) continue;
    verify(parse_graph(block, [](int64_t, DType dtype, const Ints& shape) { return Tensor::zeros(dtype, shape); }));
    ++graphs;
  }
  EXPECT_GT(graphs, 0);
}

}  // namespace
}  // namespace temper
