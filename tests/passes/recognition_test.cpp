#include <gtest/gtest.h>

#include "ir/ops.h"
#include "passes/expect.h"

namespace temper::testing {
namespace {

std::string of_x(std::string_view body) { return text("x: f32[n,8]; {}", body); }

TEST(RecogniseRmsNorm, TakesQuotientsAndReciprocalRoots) {
  const auto power = [](int count) { return text("p = add(div(reduce(mul(x, x), axes=[1]), {}), 0.25)", count); };
  const std::string norm = of_x("return rms_norm(x, axes=[1], epsilon=0.25)");
  expect_rewrite("recognise_rms_norm", of_x(power(8) + "; return div(x, sqrt(p))"), norm);
  expect_rewrite("recognise_rms_norm", of_x(power(8) + "; return mul(rsqrt(p), x)"), norm);
  expect_no_rewrite("recognise_rms_norm", of_x(power(7) + "; return div(x, sqrt(p))"));
}

TEST(RecogniseLayerNorm, NeedsTheMeanOverTheSameAxes) {
  const auto centred = [](int axis) {
    return text("x: f32[8,8]; return rms_norm(sub(x, div(reduce(x, axes=[{}]), 8)), axes=[1])", axis);
  };
  expect_rewrite("recognise_layer_norm", centred(1), "x: f32[8,8]; return layer_norm(x, axes=[1])");
  expect_no_rewrite("recognise_layer_norm", centred(0));
}

TEST(RecogniseLayerNorm, TakesAnOlderExportWithADynamicAxis) {
  expect_optimised(R"(x: f32[2,t]; count = cast(dims(shape=[], values=[t]), to=f32)
      mean = div(reduce(x, axes=[1]), count)
      variance = div(reduce(pow(sub(x, mean), 2), axes=[1]), count)
      return div(sub(x, mean), sqrt(add(1e-5, variance))))",
                   "layer_norm");
}

TEST(RecogniseSoftmax, TakesItInPieces) {
  expect_rewrite("recognise_softmax",
                 of_x("e = exp(sub(x, reduce(x, combine=max, axes=[1]))); return div(e, reduce(e, axes=[1]))"),
                 of_x("return softmax(x, axis=1)"));
  expect_no_rewrite("recognise_softmax", of_x("e = exp(x); return div(e, reduce(e, axes=[1]))"));
  expect_no_rewrite("recognise_softmax", of_x("return div(exp(x), reduce(x, axes=[1]))"));
  const auto shifted = [](int axis) {
    return of_x(text("return softmax(sub(x, reduce(x, combine=max, axes=[{}])), axis=1)", axis));
  };
  expect_rewrite("drop_softmax_shift", shifted(1), of_x("return softmax(x, axis=1)"));
  expect_no_rewrite("drop_softmax_shift", shifted(0));
}

TEST(RecogniseGelu, TakesTheHalfOnAnyFactor) {
  for (const char* product :
       {"mul(mul(x, g), 0.5)", "mul(mul(x, 0.5), g)", "mul(x, mul(g, 0.5))", "div(mul(g, x), 2)"}) {
    expect_rewrite("recognise_gelu", of_x(text("g = add(erf(div(x, 1.4142135)), 1); return {}", product)),
                   of_x("return gelu(x)"));
  }
  expect_no_rewrite("recognise_gelu", of_x("return mul(mul(x, add(erf(div(x, 1.5)), 1)), 0.5)"));
}

TEST(RecogniseGelu, TakesAnyArrangementOfTheCubic) {
  const auto gelu = [](std::string_view cubic) {
    return of_x(text("return mul(mul(0.5, x), add(1, tanh({})))", cubic));
  };
  expect_optimised(gelu("mul(0.7978845608, add(x, mul(0.044715, pow(x, 3))))"), "gelu_tanh");
  expect_optimised(gelu("mul(mul(x, 0.7978845608), add(1, mul(mul(0.044715, x), x)))"), "gelu_tanh");
  expect_optimised(gelu("mul(0.7978845608, x)"), "mul mul tanh add mul");
}

/// Self-attention over 2 heads of 4, in which `scores` goes from `q` and `k`, [n,2,t,4], to the weights `p`.
std::string attention_with(std::string_view scores, std::string_view other_inputs = "") {
  return text(R"(x: f32[n,t,8]; wq: f32[8,8]; wk: f32[8,8]; wv: f32[8,8]; wb: f32[1,1,8]; {}
      q = transpose(reshape(add(matmul(x, wq), wb), shape=[n,t,2,4]), order=[0,2,1,3])
      k = transpose(reshape(matmul(x, wk), shape=[n,t,2,4]), order=[0,2,1,3])
      v = transpose(reshape(matmul(x, wv), shape=[n,t,2,4]), order=[0,2,1,3])
      {}
      return reshape(transpose(matmul(p, transpose(v, order=[0,1,3,2])), order=[0,2,1,3]), shape=[n,t,8]))",
              other_inputs, scores);
}

constexpr std::string_view kProjections = "matmul add slice slice slice";

const Node& attention_in(const Graph& graph) {
  return *std::find_if(graph.nodes.begin(), graph.nodes.end(),
                       [](const Node& node) { return node.op.is<Attention>(); });
}

TEST(RecogniseAttention, TakesSplitScalesAZeroMaskAndTheNanGuard) {
  const Graph graph = expect_optimised(attention_with(R"(
      s = softmax(add(matmul(mul(q, 0.5), mul(k, 0.25)), broadcast(0, shape=[n,1,t,t])), axis=3)
      p = select(not(equal(s, s)), 0, s))"),
                                       text("{} attention", kProjections));
  EXPECT_EQ(attention_in(graph).op.as<Attention>()->scale, 0.125);
  EXPECT_EQ(attention_in(graph).op.as<Attention>()->nan_rows, NanRows::kZero);
  EXPECT_EQ(attention_in(graph).inputs.size(), 3);
}

TEST(RecogniseAttention, KeepsAMaskSmall) {
  const Graph graph =
      expect_optimised(attention_with("p = softmax(div(add(matmul(q, k), broadcast(m, shape=[n,2,t,t])), 2), axis=3)",
                                      "m: f32[n,1,1,t]"),
                       text("{} mul attention", kProjections));
  EXPECT_EQ(graph.type(attention_in(graph).inputs[3]).str(), "f32[n,1,1,t]");
}

TEST(RecogniseAttention, TakesAnyFillAndScoresOfAnySize) {
  for (const char* fill : {"-3e38", "-1e9", "-1e4", "5"}) {
    const Graph graph = expect_optimised(
        attention_with(text("p = softmax(select(m, {}, matmul(q, k)), axis=3)", fill), "m: bool[n,1,t,t]"),
        text("{} not:bool select attention", kProjections), {}, 1e5);
    EXPECT_EQ(attention_in(graph).inputs.size(), 5);
  }
}

TEST(RecogniseAttention, AppliesFillsAndSumsInTheModelsOrder) {
  expect_optimised(
      attention_with("p = softmax(select(a, add(mul(select(b, add(matmul(q, k), c), 2), 0.5), c), -1), axis=3)",
                     "a: bool[n,1,1,t]; b: bool[1,1,t,t]; c: f32[1,2,t,t]"),
      text("{} mul select add select and:bool attention", kProjections));
}

TEST(RecogniseAttention, LeavesScalesThatKeepTheProductsInRange) {
  expect_optimised(attention_with("p = softmax(matmul(mul(q, 1e-20), mul(k, 1e-20)), axis=3)"),
                   "matmul add slice slice slice attention", {}, 1e20);
}

TEST(RecogniseAttention, NegatesAMaskThatIsSubtracted) {
  expect_optimised(attention_with("p = softmax(sub(matmul(q, k), m), axis=3)", "m: f32[n,1,t,t]"),
                   text("{} neg attention", kProjections));
  expect_no_rewrite("recognise_attention",
                    attention_with("p = softmax(sub(m, matmul(q, k)), axis=3)", "m: f32[n,1,t,t]"));
}

TEST(RecogniseAttention, TakesHeadsThatAreFoldedIntoTheBatch) {
  expect_optimised(attention_with(R"(s = matmul(reshape(mul(q, 0.5), shape=[2*n,t,4]), reshape(k, shape=[2*n,t,4]))
      masked = reshape(add(reshape(s, shape=[n,2,t,t]), m), shape=[2*n,t,t])
      p = reshape(softmax(masked, axis=2), shape=[n,2,t,t]))",
                                  "m: f32[n,1,t,t]"),
                   text("{} attention", kProjections));
}

TEST(RecogniseAttention, TakesOneHeadOverOtherKeys) {
  expect_rewrite("recognise_attention",
                 "q: f32[2,4]; k: f32[5,4]; v: f32[5,3];"
                 "return matmul(softmax(matmul(q, k), axis=1), transpose(v, order=[1,0]))",
                 R"(q: f32[2,4]; k: f32[5,4]; v: f32[5,3]
      y = attention(transpose(reshape(q, shape=[1,1,2,4]), order=[0,2,1,3]), transpose(reshape(k, shape=[1,1,5,4]), order=[0,2,1,3]),
                    transpose(reshape(v, shape=[1,1,5,3]), order=[0,2,1,3]), nan_rows=nan)
      return reshape(transpose(y, order=[0,2,1,3]), shape=[2,3]))");
}

TEST(RecogniseAttention, LeavesWhatOnlyLooksLikeIt) {
  expect_no_rewrite("recognise_attention", attention_with("p = softmax(matmul(q, k), axis=2)"));
  expect_no_rewrite("recognise_attention", attention_with("p = softmax(matmul(q, k), axis=3)") + ", p");
  expect_no_rewrite("recognise_attention",
                    attention_with("s = softmax(matmul(q, k), axis=3); p = select(equal(s, s), s, 1)"));
}

TEST(RecogniseAttention, SharesCachedHeadsBetweenQueries) {
  const Graph graph = expect_optimised(R"(q: f32[1,1,6,4]; past: f32[1,2,t,4]; next: f32[1,2,1,4]
      cache = concat(past, next, axis=2)
      kv = reshape(broadcast(reshape(cache, shape=[1,2,1,t+1,4]), shape=[1,2,3,t+1,4]), shape=[1,6,t+1,4])
      p = softmax(matmul(transpose(q, order=[0,2,1,3]), kv), axis=3)
      return transpose(matmul(p, transpose(kv, order=[0,1,3,2])), order=[0,2,1,3]), cache)",
                                       "concat transpose attention");
  EXPECT_EQ(graph.type(attention_in(graph).inputs[1]).str(), "f32[1,t+1,2,4]");
}

TEST(RecogniseGroupedHeads, LeavesHeadsThatAreTiled) {
  expect_no_rewrite("recognise_grouped_heads", R"(q: f32[1,5,6,4]; k: f32[1,5,1,2,4]
      kv = reshape(broadcast(k, shape=[1,5,3,2,4]), shape=[1,5,6,4]); return attention(q, kv, kv))");
}

TEST(AttentionMask, BecomesCausalAtAnyLength) {
  constexpr std::string_view kInputs = "q: f32[1,t,1,4]; past: f32[1,p,1,4]; k = concat(past, q, axis=1)";
  const auto masked = [&](std::string_view comparison) {
    return text(R"({}; query = add(iota(shape=[t,1]), dims(shape=[], values=[p])); key = iota(shape=[1,p+t], axis=1)
                   return attention(q, k, k, select(reshape({}(query, key), shape=[1,1,t,p+t]), -inf, 0)))",
                kInputs, comparison);
  };
  expect_rewrite("recognise_causal_mask", masked("less"), text("{}; return attention(q, k, k, causal=true)", kInputs));
  expect_no_rewrite("recognise_causal_mask", masked("less_equal"));
}

TEST(AttentionMask, BecomesCausalHoweverTheTriangleIsSpelled) {
  const auto masked = [](std::string_view mask) {
    return text(
        R"(q: f32[1,t,1,4]; ones = select(less_equal(iota(shape=[1,t], axis=1), iota(shape=[t,1])), f32[]{{1}}, 0)
                   return attention(q, q, q, reshape({}, shape=[1,1,t,t])))",
        mask);
  };
  constexpr std::string_view kCausal = "q: f32[1,t,1,4]; return attention(q, q, q, causal=true)";
  expect_rewrite("recognise_causal_mask", masked("select(equal(ones, 0), f32[]{-inf}, 0)"), kCausal);
  expect_rewrite("recognise_causal_mask", masked("mul(sub(1, ones), -3.4e38)"), kCausal);
  expect_rewrite("recognise_causal_mask", masked("log(ones)"), kCausal);
  expect_no_rewrite("recognise_causal_mask", masked("select(equal(ones, 1), f32[]{-inf}, 0)"));
  expect_no_rewrite("recognise_causal_mask", masked("mul(sub(1, ones), -1e4)"));
}

TEST(AttentionMask, BecomesCausalWhenItIsCutFromAStoredTriangle) {
  const auto masked = [](int first_row) {
    return text(R"(q: f32[1,2,1,4]; stored = bool[1,1,3,3]{{1,0,0,1,1,0,1,1,1}}
                   corner = slice(stored, starts=[0,0,{},0], steps=[1,1,1,1], shape=[1,1,2,2])
                   return attention(q, q, q, select(corner, f32[]{{0}}, -inf)))",
                first_row);
  };
  expect_rewrite("recognise_causal_mask", masked(0), "q: f32[1,2,1,4]; return attention(q, q, q, causal=true)");
  expect_no_rewrite("recognise_causal_mask", masked(1));
}

TEST(AttentionMask, BecomesCausalOrGoes) {
  constexpr std::string_view kInputs = "q: f32[1,2,1,4]; k: f32[1,3,1,4]";
  const auto masked = [&](std::string_view mask) {
    return text("{}; return attention(q, k, k, f32[1,1,2,3]{{{}}})", kInputs, mask);
  };
  expect_rewrite("recognise_causal_mask", masked("0,0,-inf,0,0,0"),
                 text("{}; return attention(q, k, k, causal=true)", kInputs));
  expect_no_rewrite("recognise_causal_mask", masked("0,-inf,-inf,0,0,-inf"));
  expect_no_rewrite("recognise_causal_mask", masked("0,0,-1e9,0,0,0"));
  const auto filled = [&](std::string_view keep) {
    return text("{}; return attention(q, k, k, f32[1,1,2,3]{{0,0,-inf,0,0,0}}, bool[1,1,2,3]{{{}}})", kInputs, keep);
  };
  expect_rewrite("recognise_causal_mask", filled("1,1,0,1,1,1"),
                 text("{}; return attention(q, k, k, causal=true)", kInputs));
  expect_no_rewrite("recognise_causal_mask", filled("1,1,0,0,1,1"));
  expect_rewrite("shrink_attention_mask", masked("0,0,0,0,0,0"), text("{}; return attention(q, k, k)", kInputs));
  expect_no_rewrite("shrink_attention_mask", masked("0,0,0,0,0,1"));
}

}  // namespace
}  // namespace temper::testing
