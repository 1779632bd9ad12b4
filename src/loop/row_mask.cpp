#include "loop/row_mask.h"

namespace temper::loop {

std::optional<RowMask> find_row_mask(const Program& epilogue) {
  if (epilogue.parallel[0].extent != 1) return std::nullopt;
  std::optional<RowMask> mask;
  for (size_t i = 0; i < epilogue.stores.size(); ++i) {
    const Register stored = epilogue.stores[i].value;
    const bool is_checked = is_check(epilogue.code[stored]);
    const Instruction& select = epilogue.code[is_checked ? epilogue.code[stored].operands[0] : stored];
    if (select.kind != Instruction::Kind::kMap || select.op != ScalarOp::kSelect) return std::nullopt;
    const Instruction& condition = epilogue.code[select.operands[0]];
    const Instruction& fill = epilogue.code[select.operands[2]];
    if (condition.kind != Instruction::Kind::kLoad || !condition.operands.empty() || !condition.guards.empty() ||
        condition.index != epilogue.parallel[1].variable || (mask && mask->input != condition.buffer) ||
        fill.kind != Instruction::Kind::kConstant || (is_checked && fill.float_value != 0))
      return std::nullopt;
    if (!mask) mask = {condition.buffer, epilogue, epilogue};
    (is_checked ? mask->needed.code[stored].operands[0] : mask->needed.stores[i].value) = select.operands[1];
    mask->skipped.stores[i].value = select.operands[2];
  }
  return mask;
}

}  // namespace temper::loop
