#include <gmock/gmock.h>

#include "passes/expect.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

TEST(MergeTransposes, ComposesOrdersInnerFirst) {
  expect_rewrite("merge_transposes",
                 "x: f32[n,3,5]; t = transpose(x, order=[1,0,2]); return transpose(t, order=[0,2,1])",
                 "x: f32[n,3,5]; return transpose(x, order=[1,2,0])");
  expect_no_rewrite("merge_transposes", "x: f32[3,3]; return transpose(x, order=[1,0])");
}

TEST(ReshapeBeforeTranspose, MergesAndSplitsNeighbours) {
  expect_rewrite("reshape_before_transpose",
                 "x: f32[n,h,5,6]; return reshape(transpose(x, order=[0,3,1,2]), shape=[n,2,3,1,5*h])",
                 "x: f32[n,h,5,6]; return transpose(reshape(x, shape=[n,5*h,2,3,1]), order=[0,2,3,4,1])");
  expect_no_rewrite("reshape_before_transpose",
                    "x: f32[n,4,6]; return reshape(transpose(x, order=[0,2,1]), shape=[n,24])");
}

TEST(MergeTransposesAcrossReshape, LeavesOneForAShuffle) {
  const auto shuffle = [](std::string_view shape) {
    return text("x: f32[5,2,3]; return transpose(reshape(transpose(x, order=[2,1,0]), shape={}), order=[1,0])", shape);
  };
  expect_rewrite("merge_transposes_across_reshape", shuffle("[6,5]"),
                 "x: f32[5,2,3]; return reshape(transpose(x, order=[0,2,1]), shape=[5,6])");
  expect_no_rewrite("merge_transposes_across_reshape", shuffle("[5,6]"));
}

TEST(TransposeAsReshape, NeedsAxesOfSizeOne) {
  expect_rewrite("transpose_as_reshape", "x: f32[n,1,4]; return transpose(x, order=[0,2,1])",
                 "x: f32[n,1,4]; return reshape(x, shape=[n,4,1])");
  expect_no_rewrite("transpose_as_reshape", "x: f32[n,4]; return transpose(x, order=[1,0])");
}

/// `middle` goes from `a`, which is [n,4,6,6], to `b`, between two convolutions as an importer writes them.
void expect_between_convs(std::string_view middle, std::string_view expected) {
  expect_optimised(
      text(R"(x: f32[n,6,6,2]; w1: f32[4,1,1,2]; w2: f32[3,1,1,4]; wc: f32[1,4,1,1]; w3: f32[4,1,1,4]; w4: f32[4,4]
                           a = transpose(conv(x, w1), order=[0,3,1,2])
                           {}
                           return conv(transpose(b, order=[0,2,3,1]), w2))",
           middle),
      text("conv {} conv", expected));
}

TEST(Layout, PassesMapsAndResiduals) {
  expect_between_convs(
      "r = max(add(a, wc), 0); b = add(r, transpose(conv(transpose(r, order=[0,2,3,1]), w3), order=[0,3,1,2]))",
      "add max conv add");
}

TEST(Layout, PassesSlicesAndConcats) {
  expect_between_convs(
      "b = concat(exp(slice(a, shape=[n,1,6,6], starts=[0,3,0,0], steps=[1,1,1,1])),"
      "slice(a, shape=[n,3,6,6], starts=[0,0,0,5], steps=[1,1,1,-1]), axis=1)",
      "slice exp slice concat");
}

TEST(Layout, PassesResizes) {
  expect_between_convs("b = reindex(a, shape=[n,4,12,6], index=[@0,@1,floordiv(@2,2),@3])", "reindex");
  expect_between_convs("b = gather(a, i64[1,4,1,1]{3,1,0,0}, i64[1,1,1,3]{0,5,2}, shape=[n,4,6,3], from=[0,-1,2,-1])",
                       "gather");
  expect_between_convs(
      "b = reshape(broadcast(reshape(a, shape=[n,4,6,1,6,1]), shape=[n,4,6,2,6,2]), shape=[n,4,12,12])", "broadcast");
}

TEST(Layout, PassesReductionsAndNorms) {
  expect_between_convs("b = scan(softmax(layer_norm(a, axes=[1,3]), axis=1), axis=2)", "layer_norm softmax scan");
  expect_between_convs(
      "s = reshape(reduce(a, axes=[2,3]), shape=[n,4]); b = mul(a, reshape(sigmoid(matmul(s, w4)), shape=[n,4,1,1]))",
      "reduce matmul sigmoid mul");
}

TEST(Layout, PassesAGroupNorm) {
  expect_between_convs("b = mul(reshape(layer_norm(reshape(a, shape=[n,2,72]), axes=[2]), shape=[n,4,6,6]), wc)",
                       "layer_norm mul");
  // Only the norm's reshape tells that the sum with an embedding is better off channels-last.
  expect_optimised(R"(x: f32[2,6,6,4]; t: f32[2,4]; w: f32[4,3,3,4]; wb: f32[1,1,1,4]
    a = add(transpose(add(conv(x, w), wb), order=[0,3,1,2]), reshape(t, shape=[2,4,1,1]))
    b = reshape(layer_norm(reshape(a, shape=[2,2,32]), axes=[2]), shape=[2,4,4,4])
    return conv(transpose(exp(b), order=[0,2,3,1]), w))",
                   "conv add add layer_norm exp conv");
  expect_no_rewrite("normalise_before_flattening",
                    "x: f32[2,5,4]; return layer_norm(reshape(transpose(x, order=[0,2,1]), shape=[2,5,4]), axes=[2])");
}

TEST(Layout, LeavesOneTransposeForAChannelShuffle) {
  expect_between_convs(R"(s = reshape(transpose(reshape(a, shape=[n,2,2,6,6]), order=[0,2,1,3,4]), shape=[n,4,6,6])
                          b = add(exp(s), mul(s, s)))",
                       "transpose exp mul add");
}

TEST(Layout, PassesLinearLayersThatPutTheSequenceFirst) {
  expect_optimised(R"(x: f32[n,t,4]; w1: f32[4,4]; w2: f32[4,4]; wb: f32[1,4]
      h = tanh(matmul(transpose(x, order=[1,0,2]), w1))
      y = reshape(add(matmul(reshape(h, shape=[n*t,4]), w2), wb), shape=[t,n,4])
      return add(transpose(y, order=[1,0,2]), x))",
                   "matmul tanh matmul add add");
  expect_no_rewrite("matmul_before_transpose",
                    "x: f32[2,4,3]; w: f32[5,4]; return matmul(transpose(x, order=[0,2,1]), w)");
  expect_no_rewrite("unflatten_linear_layer",
                    "x: f32[2,3,4]; w: f32[4,4]; return reshape(matmul(reshape(x, shape=[6,4]), w), shape=[2,6,2])");
}

TEST(Layout, PassesABlockThatIsChannelsLastAlready) {
  expect_between_convs(
      "m = matmul(layer_norm(transpose(add(a, wc), order=[0,2,3,1]), axes=[3]), w4);"
      "b = add(transpose(tanh(m), order=[0,3,1,2]), a)",
      "add layer_norm matmul tanh add");
}

TEST(Layout, KeepsATransposeThatIsReal) {
  expect_between_convs("b = add(a, transpose(a, order=[0,1,3,2]))", "transpose add");
}

constexpr std::string_view kImageToImage = R"(x: f32[n,2,4,5]; w: f32[2,1,1,2]
    y = add(transpose(conv(transpose(mul(x, 2), order=[0,2,3,1]), w), order=[0,3,1,2]), x); return y)";

TEST(Layout, LeavesTransposesAtThePorts) { expect_optimised(kImageToImage, "transpose mul conv transpose add"); }

TEST(Ports, BecomeChannelsLastAndNarrow) {
  const Graph before = graph_with_weights(kImageToImage);
  const Graph after =
      optimise(before, {.float_type = DType::kF16, .io_float_type = DType::kF16, .channels_last_ports = {"x", "y"}});
  EXPECT_EQ(outline(after), "mul:f16 conv:f16 add:f16");
  const auto as_port = [](const Tensor& tensor) {
    return convert(tensor.permuted(Axes{0, 2, 3, 1}).dense(), DType::kF16);
  };
  const Tensors inputs = random_inputs(before);
  EXPECT_LT(relative_error(evaluate_graph(after, {as_port(inputs[0])})[0], as_port(evaluate_graph(before, inputs)[0])),
            3e-3);
}

TEST(Ports, MustExistAndBeImages) {
  using ::testing::HasSubstr, ::testing::ThrowsMessage;
  const Graph graph = graph_with_weights("x: f32[2,3]; return exp(x) as \"y\"");
  EXPECT_THAT(
      [&] { optimise(graph, {.channels_last_ports = {"z"}}); },
      ThrowsMessage<Error>(HasSubstr(R"("z" cannot be made channels-last: the inputs and outputs are "x", "y")")));
  EXPECT_THAT([&] { optimise(graph, {.channels_last_ports = {"x"}}); },
              ThrowsMessage<Error>(HasSubstr(R"("x" is f32[2,3], but channels-last needs)")));
}

}  // namespace
}  // namespace temper::testing
