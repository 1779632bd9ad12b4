// A merged decoder, as Optimum writes it: an `If` on an input, whose one branch starts a sequence and reads no state.
//
// The branches are taken apart, the states are given the form that suits the later runs, and the first run is made to
// write that form. Both branches then update the same buffers in place.
#pragma once

#include <optional>

#include "passes/state_forms.h"

namespace temper {

struct MergedDecoder {
  std::string flag;
  // Both have the model's ports. A state that `later` gives as an empty tensor, which is how Optimum says that an
  // encoder's keys and values stay as they are, is passed through instead.
  Graph first;
  Graph later;
  FormLimits limits;
};

/// The sizes of the states are settled in the result.
std::optional<MergedDecoder> split_merged_decoder(const Graph& graph, const StateNames& names);

/// `later` is the decoder's, with its `states`.
Graph join_merged_decoder(const MergedDecoder& decoder, const Graph& later, States& states);

}  // namespace temper
