#include <cmath>

#include "cpu/on_each_width.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

TEST_ON_EACH_WIDTH(Primitives);

TEST_P(Primitives, ScatterCombinesInOrderAndDropsWhatIsOutOfRange) {
  for (const char* combine : {"replace", "sum", "max"}) {
    check(text("x: f32[7,20]; u: f32[30,20]; i: i64[30,1]; return scatter(x, u, i, from=[-1,1], combine={})", combine));
    check(text("x: f16[5,8]; u: f16[4,9]; i: i32[4,9]; return scatter(x, u, i, from=[0,-1], combine={})", combine));
  }
}

TEST_P(Primitives, RecurrenceRunsEachCell) {
  for (const auto& [cell, gates, states] : {std::tuple{"lstm", 4, 2}, {"gru", 3, 1}, {"tanh", 1, 1}, {"relu", 1, 1}}) {
    const std::string graph = text(
        "x: f32[t,n,{0}]; w: f32[{0},21]; bias: f32[{0}]; h: f32[n,{1}];"
        "return recurrence(x, w, bias, h, cell={2})",
        21 * gates, 21 * states, cell);
    check(graph, {.sizes = {{{"t", 3}, {"n", 300}}, {{"t", 0}, {"n", 1}}}, .weights = {"w"}});
    check(graph, {.sizes = {{{"t", 4}, {"n", 1}}}});
  }
}

TEST_P(Primitives, ScanRunsAlongAnyAxis) {
  check("x: f32[4,30,19]; return scan(x, combine=sum, axis=1), scan(x, combine=max, axis=2)");
  check("x: bf16[3,300]; i: i64[5,1]; return scan(x, combine=sum, axis=1), scan(i, combine=product, axis=0)");
}

TEST_P(Primitives, SortIsStableInBothDirections) {
  check(
      "x: i8[5,400]; return sort(x, count=400), sort(x, count=3, descending=true), sort(x, count=90, descending=true)");
  check("x: f32[8]; return sort(x, count=8), sort(x, count=8, descending=true)",
        {.inputs = Tensors{tensor_of_doubles(DType::kF32, {8}, {0.0, NAN, -0.0, -INFINITY, 2, -NAN, -2, 0.0})}});
}

TEST_P(Primitives, SuppressKeepsTheBestBoxOfEachLabel) {
  check(
      "corner: f32[3,80,2]; labels: i32[3,80]; boxes = concat(corner, add(corner, 1), axis=2);"
      "return suppress(boxes, sub(div(labels, 3), 1), 0.3, limit=20)");
}

TEST_P(Primitives, ScatterSharesItsPlacesAmongThreads) {
  check("x: f32[7,33]; u: f32[900,33]; i: i64[900,1]; return scatter(x, u, i, from=[-1,1], combine=sum)");
  check("x: i16[50,8]; u: i16[41,3,300]; i: u8[41,3,300]; return scatter(x, u, i, from=[0,-1])");
  check("x: f32[6,4]; u: f32[n,3]; i: i32[n,3]; j: i64[n,1]; return scatter(x, u, i, j, from=[-1,-1], combine=max)",
        {.sizes = {{{"n", 200}}, {{"n", 1}}, {{"n", 0}}}});
}

TEST_P(Primitives, RecurrenceSharesItsUnitsAmongThreads) {
  check("x: f32[3,n,903]; w: f32[903,301]; bias: f32[903]; h: f32[n,301]; return recurrence(x, w, bias, h, cell=gru)",
        {.sizes = {{{"n", 1}}, {{"n", 5}}}, .weights = {"w"}});
}

TEST_P(Primitives, ScanRunsOnLongNarrowAndWideInputs) {
  check("x: i32[a,b,c]; return scan(x, combine=sum, axis=1)", {.sizes = {{{"a", 2}, {"b", 33001}, {"c", 1}},
                                                                         {{"a", 1}, {"b", 32000}, {"c", 1}},
                                                                         {{"a", 7}, {"b", 50}, {"c", 3}},
                                                                         {{"a", 1}, {"b", 9}, {"c", 2100}}}});
}

TEST_P(Primitives, SortSelectsAndOrdersAtEveryScale) {
  const std::vector<Bindings> sizes = {{{"n", 300}, {"k", 300}}, {{"n", 4100}, {"k", 4000}}, {{"n", 700}, {"k", 16}},
                                       {{"n", 3000}, {"k", 70}}, {{"n", 33000}, {"k", 20}},  {{"n", 64}, {"k", 9}}};
  // Nearly every f16 and i64 ties with others.
  for (const char* dtype : {"f16", "i64", "f64"})
    check(text("x: {}[2,n]; pad: bool[k]; return sort(x, count=k, descending=true)", dtype), {.sizes = sizes});
  check("return sort(iota(shape=[5000], axis=0), count=40, descending=true)");
}

TEST_P(Primitives, DftAgreesWithItsMatrix) {
  std::vector<Bindings> sizes;
  for (const int length : {1, 2, 7, 11, 60, 127, 210, 256}) sizes.push_back({{"n", length}});
  check("x: f32[3,n,2]; return dft(x, length=n, count=n), dft(x, length=n, count=n, parts=1, is_inverse=true)",
        {.sizes = sizes});
  check("x: f64[2,n,1]; return dft(x, length=n+4, count=n)", {.sizes = sizes, .tolerance = 1e-13});
  check("x: f16[2,30,1]; return dft(x, length=48, count=25)");
}

}  // namespace
}  // namespace temper::cpu
