/* The states that a context carries from run to run, from C. The conventions are those of temper/c_api.h. */
#ifndef TEMPER_C_STATES_H
#define TEMPER_C_STATES_H

#include "temper/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As `temper_engine_inputs`, for the model's inputs that a context feeds by itself. */
TEMPER_API const temper_tensor* temper_engine_states(const temper_engine* engine, size_t* count);

/* Starts a new sequence: each state is zeros again, and empty along the axis on which it grows. */
TEMPER_API temper_status temper_context_reset_states(temper_context* context);

#ifdef __cplusplus
}
#endif

#endif
