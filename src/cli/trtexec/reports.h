// What trtexec's `--dump` and `--export` flags print and write.
#pragma once

#include "cli/trtexec/flags.h"
#include "cli/trtexec/performance.h"

namespace temper::cli {

/// Its layers, its profiles and the weights that can be refitted.
void report_engine(const Flags& flags, const Engine& engine);

bool wants_outputs(const Flags& flags);
void report_outputs(const Flags& flags, const Engine& engine, const TensorMap& inputs);

void report_profile(const Flags& flags, const Engine& engine, const TensorMap& inputs);
void report_times(const Flags& flags, const Performance& times);

}  // namespace temper::cli
