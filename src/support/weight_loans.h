// Packing weights in place. Fresh pages cost more than the packing itself, so a kernel may borrow the memory of a
// weight that nothing else reads.
#pragma once

#include <vector>

#include "support/weight_block.h"

namespace temper {

/// While it lives, kernels that are compiled on this thread may borrow these weights of the block.
class WeightLoans {
 public:
  WeightLoans(WeightBlock& block, std::vector<Tensor> weights);
  WeightLoans(const WeightLoans&) = delete;
  WeightLoans& operator=(const WeightLoans&) = delete;
  ~WeightLoans();

  static bool offers(const Tensor& weight);
  /// Whether the caller may overwrite the weight. It then must, without failing, and in the way that `unpack` undoes.
  static bool borrow(const Tensor& weight, WeightBlock::Unpack unpack);

 private:
  WeightBlock& block_;
  std::vector<Tensor> weights_;
  WeightLoans* outer_;
};

}  // namespace temper
