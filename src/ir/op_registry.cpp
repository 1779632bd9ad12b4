// The list of operators, and the one place where each is wrapped as an `Op`.
#include "ir/builder.h"
#include "ir/ops/choose_tokens.h"
#include "ir/ops/dft.h"
#include "ir/ops/paged_attention.h"
#include "ir/ops/partial_concat.h"
#include "ir/ops/plugin_call.h"
#include "ir/ops/quantized_weights.h"
#include "ir/ops/recurrence.h"
#include "ir/ops/run_count.h"

namespace temper {
namespace {

template <class T>
class HolderOf final : public Op::Holder {
 public:
  explicit HolderOf(T op) : Holder(T::kName), op_(std::move(op)) {}

  const void* address() const override { return &op_; }
  std::shared_ptr<Holder> clone() const override {
    return std::shared_ptr<Holder>(static_cast<Holder*>(new HolderOf(op_)));
  }
  Types infer(Inference& inference) const override { return op_.infer(inference); }
  bool is_composite() const override { return kIsComposite; }

  void visit([[maybe_unused]] const FieldVisitor& visitor) override {
    T::fields(op_, [&]<class Field>(std::string_view field_name, Field& field) {
      if constexpr (std::is_enum_v<Field> && !std::is_same_v<Field, DType>) {
        static_assert(sizeof(Field) == 1);
        visitor(field_name, EnumField{enum_names(field), reinterpret_cast<std::uint8_t*>(&field)});
      } else {
        visitor(field_name, &field);
      }
    });
  }

  Value expand([[maybe_unused]] Builder& builder, [[maybe_unused]] const Values& inputs) const override {
    if constexpr (kIsComposite) {
      return op_.expand(builder, inputs);
    } else {
      fail(Code::kInternal, "{} is not a composite", T::kName);
    }
  }

 private:
  static constexpr bool kIsComposite = requires { &T::expand; };
  T op_;
};

}  // namespace

template <class T>
std::shared_ptr<Op::Holder> Op::hold(T op) {
  return std::shared_ptr<Holder>(static_cast<Holder*>(new HolderOf<T>(std::move(op))));
}

// clang-format off
#define TEMPER_FOR_EACH_OP(X) \
  X(Constant) X(Dims) X(Iota) X(Map) X(Reshape) X(Concat) X(Reindex) X(Gather) X(Scatter) X(Reduce) X(Scan) X(Sort) \
  X(Suppress) X(Recurrence) X(ChooseTokens) \
  X(Transpose) X(Broadcast) X(Slice) \
  X(MatMul) X(Conv) X(ConvTranspose) X(Pool) X(Softmax) X(LayerNorm) X(RmsNorm) X(Attention) X(Quantize) X(Dequantize) \
  X(DequantizeWeights) X(QuantizedMatMul) X(SequenceAttention) X(PagedAttention) X(Dft) \
  X(ReadDim) X(If) X(Loop) X(PluginCall) X(RunCount) \
  X(Step) X(PartialConcat)
// clang-format on

#define TEMPER_INSTANTIATE(T) template std::shared_ptr<Op::Holder> Op::hold(T);
TEMPER_FOR_EACH_OP(TEMPER_INSTANTIATE)

const std::vector<Op>& Op::all() {
#define TEMPER_DEFAULT(T) Op(T{}),
  static const auto* const ops = new std::vector<Op>{TEMPER_FOR_EACH_OP(TEMPER_DEFAULT)};
  return *ops;
}

}  // namespace temper
