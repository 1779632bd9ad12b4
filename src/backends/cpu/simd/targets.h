// Which targets Highway compiles for, and how one is chosen. It comes before any header of Highway's.
//
// The choice is ours, from an `InstructionSet`, so only Highway's headers are needed and not its library.
#pragma once

#include "backends/cpu/machine.h"

#define HWY_DISABLE_PCLMUL_AES

/// The object of that name in the namespace of the instruction set.
#if defined(__x86_64__) && defined(TEMPER_WITHOUT_AVX512)
#define TEMPER_FOR_INSTRUCTION_SET(set, name) \
  ((set) == InstructionSet::kAvx2 ? N_AVX2::name : HWY_STATIC_DISPATCH(name))
#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_SSE2))
#elif defined(__x86_64__)
#define TEMPER_FOR_INSTRUCTION_SET(set, name)      \
  ((set) == InstructionSet::kAvx512 ? N_AVX3::name \
   : (set) == InstructionSet::kAvx2 ? N_AVX2::name \
                                    : HWY_STATIC_DISPATCH(name))
#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2))
#else
#define TEMPER_FOR_INSTRUCTION_SET(set, name) ((void)(set), HWY_STATIC_DISPATCH(name))
#define HWY_COMPILE_ONLY_STATIC
// Vectors whose size is not known when compiling cannot be put in arrays.
#define HWY_DISABLED_TARGETS (HWY_ALL_SVE | HWY_RVV)
#endif
