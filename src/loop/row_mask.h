// An epilogue that stores `select(needed[row], value, constant)`. Its kernel need not compute the other rows.
#pragma once

#include <optional>

#include "loop/program.h"

namespace temper::loop {

/// Such a GEMM is tuned for sequences of this length, which start with that many needed rows.
inline constexpr int64_t kTypicalSequence = 384;
inline constexpr int64_t kTypicalNeededRows = 240;

struct RowMask {
  int input = 0;    ///< A dense bool for each row.
  Program needed;   ///< The epilogue of a row that is needed.
  Program skipped;  ///< That of any other: it only stores constants.
};

/// Nothing unless every store of the epilogue has that form, with one mask, and there is one batch.
std::optional<RowMask> find_row_mask(const Program& epilogue);

}  // namespace temper::loop
