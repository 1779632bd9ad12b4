// The smooth activations that follow GEMMs, under the terms of `kernels.h`.
#pragma once

#include "backends/cpu/loop/slab.h"

namespace temper::cpu {

struct ActivationKernels {
  MapFunction sigmoid;
  MapFunction silu;
  MapFunction gelu;
  MapFunction gelu_tanh;
};
const ActivationKernels& activation_kernels(InstructionSet set);

}  // namespace temper::cpu
