// The sizes of a plugin's outputs, as expressions in the text that Temper's plugins use.
#pragma once

#include <deque>
#include <optional>

#include "tensorrt/plugins/user_plugin.h"

namespace temper::tensorrt {

class Expressions final : public IExprBuilder {
 public:
  const IDimensionExpr* constant(int64_t value) noexcept override;
  const IDimensionExpr* operation(DimensionOperation op, const IDimensionExpr& first,
                                  const IDimensionExpr& second) noexcept override;
  const IDimensionExpr* declareSizeTensor(int32_t output, const IDimensionExpr& opt,
                                          const IDimensionExpr& upper) noexcept override;

  DimsExprs read(std::span<const std::string> sizes);
  /// Throws if the plugin gave no proper shape.
  void write(const DimsExprs& shape, PluginTensor& tensor) const;

 private:
  struct Expression final : IDimensionExpr {
    bool isConstant() const noexcept override { return value.has_value(); }
    int64_t getConstantValue() const noexcept override { return value.value_or(INT64_MIN); }
    bool isSizeTensor() const noexcept override { return size_output >= 0; }

    std::string text;
    std::optional<int64_t> value;
    int size_output = -1;
    bool mixes_size_tensors = false;
  };

  Expression* add(std::string written);

  std::deque<Expression> all_;
};

/// Nothing unless it is a number.
std::optional<int64_t> number_in(std::string_view size);

}  // namespace temper::tensorrt
