/* Building and saving engines from C. The conventions are those of temper/c_api.h. */
#ifndef TEMPER_C_BUILD_H
#define TEMPER_C_BUILD_H

#include "temper/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  TEMPER_BUILD_STRICT = 1,  /* Fail for want of the GPU or of one of its libraries, instead of being slower. */
  TEMPER_BUILD_UNTUNED = 2, /* Time no candidates. */
  TEMPER_BUILD_NO_TIMING_CACHE = 4
};

/* The sizes of a dimension that the model names. */
typedef struct temper_dim_range {
  const char* name;
  int64_t min;
  int64_t opt;
  int64_t max;
} temper_dim_range;

/* An output that becomes an input of a context's next run. A `*` stands for the same text in both names. */
typedef struct temper_state_names {
  const char* output;
  const char* input;
} temper_state_names;

/* As in `temper::BuildOptions`. Zero and NULL mean the default. Later releases only add members at the end. */
typedef struct temper_build_options {
  size_t struct_size; /* Set it to `sizeof(temper_build_options)`. */
  const char* device;
  int32_t threads;
  uint32_t flags;
  const char* precision; /* "fp32", "tf32", "fp16" or "bf16". */
  const char* weights;   /* The second file of formats that have one. */
  const temper_dim_range* dims;
  size_t dim_count;
  const temper_state_names* states;
  size_t state_count;
  double time_budget_seconds;
} temper_build_options;

/* Builds from a model of any supported format, or adds a tuned plan to an engine. `options` may be NULL. */
TEMPER_API temper_status temper_engine_build(const char* path, const temper_build_options* options,
                                             temper_engine** engine);
TEMPER_API temper_status temper_engine_build_bytes(const void* bytes, size_t size, const temper_build_options* options,
                                                   temper_engine** engine);

/* Replaces the file all at once. A model or its weights is never replaced. */
TEMPER_API temper_status temper_engine_save(const temper_engine* engine, const char* path);

#ifdef __cplusplus
}
#endif

#endif
