// Plain typed loops for every operation and type that has no vector form.
#include "backends/cpu/loop/scalar_math.h"
#include "backends/cpu/loop/slab.h"
#include "backends/cpu/simd/index_maps.h"
#include "backends/cpu/simd/kernels.h"
#include "support/dtype.h"

namespace temper::cpu {
namespace {

template <class T, auto function>
void unary(const MapCall& call) {
  const int64_t columns = call.columns;
  const int64_t step = call.in[0].column_step();
  for (int64_t row = 0; row < call.rows; ++row) {
    const T* a = call.in[0].row<T>(row);
    auto* out = call.out.row<decltype(function(*a))>(row);
    for (int64_t i = 0; i < columns; ++i, a += step) out[i] = function(*a);
  }
}

template <class T, auto function>
void binary(const MapCall& call) {
  const int64_t columns = call.columns;
  const int64_t a_step = call.in[0].column_step();
  const int64_t b_step = call.in[1].column_step();
  for (int64_t row = 0; row < call.rows; ++row) {
    const T* a = call.in[0].row<T>(row);
    const T* b = call.in[1].row<T>(row);
    auto* out = call.out.row<decltype(function(*a, *b))>(row);
    for (int64_t i = 0; i < columns; ++i, a += a_step, b += b_step) out[i] = function(*a, *b);
  }
}

template <class T>
void select(const MapCall& call) {
  const auto [condition, yes, no] = call.in;
  for (int64_t row = 0; row < call.rows; ++row) {
    for (int64_t i = 0; i < call.columns; ++i) {
      const Slab& chosen = condition.row<uint8_t>(row)[i * condition.column_step()] != 0 ? yes : no;
      call.out.row<T>(row)[i] = chosen.row<T>(row)[i * chosen.column_step()];
    }
  }
}

template <class T, auto function>
void fold(const MapCall& call) {
  const int64_t step = call.in[0].column_step();
  for (int64_t row = 0; row < call.rows; ++row) {
    const T* a = call.in[0].row<T>(row);
    T result = a[0];
    for (int64_t i = 1; i < call.columns; ++i) result = function(result, a[i * step]);
    *call.out.row<T>(row) = result;
  }
}

template <class T>
MapFunction float_map(ScalarOp op) {
  using enum ScalarOp;
  switch (op) {
    case kFloor:
      return unary<T, [](T x) { return std::floor(x); }>;
    case kCeil:
      return unary<T, [](T x) { return std::ceil(x); }>;
    case kRound:
      return unary<T, [](T x) { return std::nearbyint(x); }>;
    case kSqrt:
      return unary<T, [](T x) { return std::sqrt(x); }>;
    case kRsqrt:
      return unary<T, [](T x) { return 1 / std::sqrt(x); }>;
    case kExp:
      return unary<T, [](T x) { return std::exp(x); }>;
    case kExpm1:
      return unary<T, [](T x) { return std::expm1(x); }>;
    case kLog:
      return unary<T, [](T x) { return std::log(x); }>;
    case kLog1p:
      return unary<T, [](T x) { return std::log1p(x); }>;
    case kSin:
      return unary<T, [](T x) { return std::sin(x); }>;
    case kCos:
      return unary<T, [](T x) { return std::cos(x); }>;
    case kTan:
      return unary<T, [](T x) { return std::tan(x); }>;
    case kAsin:
      return unary<T, [](T x) { return std::asin(x); }>;
    case kAcos:
      return unary<T, [](T x) { return std::acos(x); }>;
    case kAtan:
      return unary<T, [](T x) { return std::atan(x); }>;
    case kSinh:
      return unary<T, [](T x) { return std::sinh(x); }>;
    case kCosh:
      return unary<T, [](T x) { return std::cosh(x); }>;
    case kTanh:
      return unary<T, [](T x) { return std::tanh(x); }>;
    case kAsinh:
      return unary<T, [](T x) { return std::asinh(x); }>;
    case kAcosh:
      return unary<T, [](T x) { return std::acosh(x); }>;
    case kAtanh:
      return unary<T, [](T x) { return std::atanh(x); }>;
    case kErf:
      return unary<T, [](T x) { return std::erf(x); }>;
    case kSigmoid:
      return unary<T, scalar::sigmoid<T>>;
    case kGelu:
      return unary<T, scalar::gelu<T>>;
    case kGeluTanh:
      return unary<T, scalar::gelu_tanh<T>>;
    default:
      return nullptr;
  }
}

template <class T>
MapFunction integer_map(ScalarOp op) {
  using enum ScalarOp;
  switch (op) {
    case kNot:
      return unary<T, [](T a) -> T { return ~a; }>;
    case kAnd:
      return binary<T, [](T a, T b) -> T { return a & b; }>;
    case kOr:
      return binary<T, [](T a, T b) -> T { return a | b; }>;
    case kXor:
      return binary<T, [](T a, T b) -> T { return a ^ b; }>;
    case kShiftLeft:
      return binary<T, scalar::shift_left<T>>;
    case kShiftRight:
      return binary<T, scalar::shift_right<T>>;
    default:
      return nullptr;
  }
}

template <class T>
MapFunction typed_map(ScalarOp op) {
  using enum ScalarOp;
  switch (op) {
    case kNeg:
      return unary<T, scalar::negate<T>>;
    case kAbs:
      return unary<T, scalar::absolute<T>>;
    case kSign:
      return unary<T, scalar::sign<T>>;
    case kAdd:
      return binary<T, scalar::add<T>>;
    case kSub:
      return binary<T, scalar::subtract<T>>;
    case kMul:
      return binary<T, scalar::multiply<T>>;
    case kDiv:
      return binary<T, scalar::divide<T>>;
    case kRem:
      return binary<T, scalar::remainder<T>>;
    case kPow:
      return binary<T, scalar::power<T>>;
    case kMax:
      return binary<T, scalar::maximum<T>>;
    case kMin:
      return binary<T, scalar::minimum<T>>;
    case kEqual:
      return binary<T, [](T a, T b) { return a == b; }>;
    case kLess:
      return binary<T, [](T a, T b) { return a < b; }>;
    case kLessEqual:
      return binary<T, [](T a, T b) { return a <= b; }>;
    default:
      break;
  }
  if constexpr (std::is_floating_point_v<T>) {
    return float_map<T>(op);
  } else {
    return integer_map<T>(op);
  }
}

bool is_stored_only(DType dtype) { return is_narrow_float(dtype) || (is_integer(dtype) && bit_width(dtype) < 8); }

void cast_element_by_element(const MapCall& call) {
  const int64_t step = call.in[0].column_step();
  const bool from_float = is_float(call.from);
  for (int64_t row = 0; row < call.rows; ++row) {
    const std::byte* from = call.in[0].row<std::byte>(row);
    auto* to = call.out.row<std::byte>(row);
    for (int64_t i = 0; i < call.columns; ++i) {
      if (from_float) {
        store_double(call.to, to, i, load_as_double(call.from, from, i * step));
      } else {
        store_int(call.to, to, i, load_as_int(call.from, from, i * step));
      }
    }
  }
}

template <class From>
MapFunction cast_from(DType to) {
  if (to == DType::kBool) return unary<From, [](From x) { return x != 0; }>;
  return with_element_type(to, []<class To>(To) -> MapFunction { return unary<From, scalar::cast<To, From>>; });
}

}  // namespace

MapFunction find_map(InstructionSet set, ScalarOp op, DType dtype) {
  if (const MapFunction vectorised = map_kernels(set).map(op, dtype)) return vectorised;
  if (const MapFunction vectorised = index_kernels(set).map(op, dtype)) return vectorised;
  if (op == ScalarOp::kSelect) {
    return with_element_size(dtype_size_bytes(dtype), []<class T>(T) -> MapFunction { return select<T>; });
  }
  const MapFunction function = with_element_type(dtype, [&]<class T>(T) { return typed_map<T>(op); });
  if (function == nullptr) fail(Code::kInternal, "{} is not defined for {}", info(op).name, dtype);
  return function;
}

MapFunction find_cast(InstructionSet set, DType from, DType to) {
  if (const MapFunction vectorised = map_kernels(set).cast(from, to)) return vectorised;
  if (const MapFunction vectorised = index_kernels(set).cast(from, to)) return vectorised;
  if (is_stored_only(from) || is_stored_only(to)) return cast_element_by_element;
  return with_element_type(from, [&]<class From>(From) { return cast_from<From>(to); });
}

MapFunction find_fold(InstructionSet set, ScalarOp op, DType dtype) {
  if (dtype == DType::kF32) return map_kernels(set).fold(op);
  return with_element_type(dtype, [&]<class T>(T) {
    return with_combination<T>(op, []<auto function>() -> MapFunction { return fold<T, function>; });
  });
}

MapFunction find_index_map(Atom::Kind kind) {
  // The results are exact, so they do not depend on the instructions.
  const InstructionSet set = best_instruction_set();
  switch (kind) {
    case Atom::Kind::kFloorDiv:
      return index_kernels(set).floor_div;
    case Atom::Kind::kMod:
      return index_kernels(set).floor_mod;
    case Atom::Kind::kMin:
      return find_map(set, ScalarOp::kMin, DType::kI64);
    case Atom::Kind::kMax:
      return find_map(set, ScalarOp::kMax, DType::kI64);
    default:
      return binary<int64_t, [](int64_t a, int64_t b) { return a == 1 ? b : a; }>;
  }
}

}  // namespace temper::cpu
