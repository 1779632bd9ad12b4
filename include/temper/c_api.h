/* Building, loading and running engines from C, and from any language that can call it. Its binary interface only
 * grows.
 *
 * A function that can fail returns a status, and `temper_last_error` then has the message. An engine is thread-safe;
 * a context is for one thread at a time. They may be released in any order. */
#ifndef TEMPER_C_API_H
#define TEMPER_C_API_H

#include <stddef.h>
#include <stdint.h>

#include "temper/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum temper_status {
  TEMPER_OK = 0,
  TEMPER_INVALID_MODEL = 1,
  TEMPER_UNSUPPORTED = 2,
  TEMPER_INVALID_ARGUMENT = 3,
  TEMPER_DAMAGED_ENGINE = 4,
  TEMPER_MISSING_PLUGIN = 5,
  TEMPER_OUT_OF_MEMORY = 6,
  TEMPER_DEVICE_ERROR = 7,
  TEMPER_FILE_ERROR = 8,
  TEMPER_CANCELLED = 9,
  TEMPER_INTERNAL_ERROR = 10
} temper_status;

typedef enum temper_log_level {
  TEMPER_LOG_DEBUG,
  TEMPER_LOG_INFO,
  TEMPER_LOG_WARNING,
  TEMPER_LOG_ERROR
} temper_log_level;

/* The flags of `temper_engine_load`, as in `temper::LoadOptions`. */
enum { TEMPER_LOAD_STRICT = 1, TEMPER_LOAD_IGNORE_PLANS = 2 };

typedef struct temper_options temper_options;
typedef struct temper_engine temper_engine;
typedef struct temper_context temper_context;

/* A view that owns no memory. A zero-initialised struct describes a dense host tensor. */
typedef struct temper_tensor {
  const char* name;
  const char* dtype; /* "f32", "f16", "i64", "bool" and so on. */
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In elements. NULL means dense and row-major. */
  void* data;
  int32_t is_on_gpu; /* Non-zero if `data` is on the engine's GPU. */
} temper_tensor;

TEMPER_API const char* temper_version(void);
/* The message of this thread's latest failure. It is valid until the next one. */
TEMPER_API const char* temper_last_error(void);

/* Messages from `least` upwards go to `callback`, from any thread but one at a time. NULL means standard error. */
TEMPER_API temper_status temper_set_logger(temper_log_level least,
                                           void (*callback)(temper_log_level level, const char* message, void* user),
                                           void* user);

typedef enum temper_memory_kind { TEMPER_MEMORY_HOST, TEMPER_MEMORY_GPU } temper_memory_kind;

/* Both functions are called from any thread. `gpu` is the ordinal of the GPU, whose context is current, or -1. */
typedef struct temper_allocator {
  /* Return NULL if memory has run out. `size` is never zero. */
  void* (*allocate)(size_t size, size_t alignment, int32_t gpu, void* user);
  /* No work of Temper's is using the block any more. */
  void (*release)(void* block, size_t size, int32_t gpu, void* user);
  void* user;
} temper_allocator;

/* From now on, weights, activations, workspaces and outputs of that kind come from a copy of `allocator`, in the whole
 * process. NULL means Temper's own. A block always goes back to the allocator that gave it. */
TEMPER_API temper_status temper_set_allocator(temper_memory_kind kind, const temper_allocator* allocator);

/* An option by name, as in temper/option_list.h. */
typedef struct temper_option_info {
  const char* name;
  const char* form;          /* Of its value, such as "fp32|tf32|fp16|bf16" or "KEY=TEXT". */
  const char* default_value; /* Empty if it has none. */
  const char* help;
  int32_t is_for_build;
  int32_t is_for_load;
} temper_option_info;

/* All of them. The list is never freed. */
TEMPER_API const temper_option_info* temper_option_list(size_t* count);

/* The options of a build or of a load, with their defaults. They are for one call at a time. */
TEMPER_API temper_status temper_options_create(temper_options** options);
TEMPER_API void temper_options_release(temper_options* options);
/* As `temper::set_option`: ("precision", "fp16"), ("dims[batch]", "1:8:32"), ("preprocessing.format", "bgr"). */
TEMPER_API temper_status temper_options_set(temper_options* options, const char* name, const char* value);
/* Copies one sample of calibration data: a tensor on the host for each input. */
TEMPER_API temper_status temper_options_add_sample(temper_options* options, const temper_tensor* inputs, size_t count);
/* A build calls `callback` often, on its own thread, and ends with TEMPER_CANCELLED if that returns zero. */
TEMPER_API temper_status temper_options_set_progress(temper_options* options,
                                                     int32_t (*callback)(const char* stage, int32_t done, int32_t total,
                                                                         void* user),
                                                     void* user);
/* Has builds use a copy of this timing cache, which may be empty, instead of a file. */
TEMPER_API temper_status temper_options_set_timing_cache(temper_options* options, const void* bytes, size_t size);
/* That copy, with what builds have added. It is valid until `options` is next used. */
TEMPER_API const void* temper_options_timing_cache(const temper_options* options, size_t* size);

/* Builds from a model of any supported format, or adds a tuned plan to an engine. `options` may be NULL. */
TEMPER_API temper_status temper_engine_build(const char* path, const temper_options* options, temper_engine** engine);
TEMPER_API temper_status temper_engine_build_bytes(const void* bytes, size_t size, const temper_options* options,
                                                   temper_engine** engine);
/* Replaces the file all at once. A model or its weights is never replaced. */
TEMPER_API temper_status temper_engine_save(const temper_engine* engine, const char* path);

TEMPER_API temper_status temper_engine_load_with(const char* path, const temper_options* options,
                                                 temper_engine** engine);
TEMPER_API temper_status temper_engine_load_bytes_with(const void* bytes, size_t size, const temper_options* options,
                                                       temper_engine** engine);
/* The same with the usual options. `device` is "auto", "cpu", "cuda" or "cuda:N"; NULL means "auto". Zero threads
 * means all. */
TEMPER_API temper_status temper_engine_load(const char* path, const char* device, int32_t threads, uint32_t flags,
                                            temper_engine** engine);
TEMPER_API temper_status temper_engine_load_bytes(const void* bytes, size_t size, const char* device, int32_t threads,
                                                  uint32_t flags, temper_engine** engine);
TEMPER_API void temper_engine_release(temper_engine* engine);

/* The names, types and shapes, with -1 for a size that is not fixed. They are valid as long as the engine. */
TEMPER_API const temper_tensor* temper_engine_inputs(const temper_engine* engine, size_t* count);
TEMPER_API const temper_tensor* temper_engine_outputs(const temper_engine* engine, size_t* count);
/* The model's inputs that a context feeds by itself. */
TEMPER_API const temper_tensor* temper_engine_states(const temper_engine* engine, size_t* count);

typedef enum temper_placement {
  TEMPER_ON_DEVICE,
  TEMPER_PINNED /* Host memory that a GPU reads and writes without a staging copy. */
} temper_placement;

/* A block that is aligned to 256 bytes, and may outlive the engine. For an engine on the CPU it is ordinary memory. */
TEMPER_API temper_status temper_engine_allocate(const temper_engine* engine, temper_placement placement, size_t size,
                                                void** block);
/* Takes such a block, once no run is using it, or NULL. */
TEMPER_API temper_status temper_free(void* block);
/* What `temper_context_set_activation_memory` needs for all inputs, or -1 if the profiles do not bound every size. */
TEMPER_API temper_status temper_engine_activation_memory_size(const temper_engine* engine, int64_t* size);

TEMPER_API temper_status temper_context_create(const temper_engine* engine, temper_context** context);
TEMPER_API void temper_context_release(temper_context* context);

/* Runs, and waits. `*outputs` gets all the engine's outputs, in its order. They are on the GPU if any input is, and
 * belong to the context until its next run. */
TEMPER_API temper_status temper_context_run(temper_context* context, const temper_tensor* inputs, size_t input_count,
                                            const temper_tensor** outputs);

/* Sets every input and every output for `temper_context_enqueue`. The memory stays the caller's. */
TEMPER_API temper_status temper_context_bind(temper_context* context, const temper_tensor* inputs, size_t input_count,
                                             const temper_tensor* outputs, size_t output_count);
/* Starts a run on a CUDA stream, and does not wait if all tensors are on the GPU. Repeating it allocates nothing. */
TEMPER_API temper_status temper_context_enqueue(temper_context* context, void* stream);
/* Waits for enqueued runs. A fault that one met, such as an index out of range, is reported here or by a later run. */
TEMPER_API temper_status temper_context_synchronize(temper_context* context);

/* From now on `allocate` gives the memory for each output that a run is not given, so that outputs need not be bound.
 * It is told the name, type and shape, and sets `data` and `is_on_gpu`; NULL means that there is no room. It is called
 * for empty outputs too. A NULL `allocate` ends that. */
TEMPER_API temper_status temper_context_set_output_allocator(
    temper_context* context, void (*allocate)(temper_tensor* output, size_t size, void* user), void* user);

/* What the next function needs for inputs of these shapes. Only their names and shapes are read. */
TEMPER_API temper_status temper_context_activation_memory_size(temper_context* context, const temper_tensor* inputs,
                                                               size_t input_count, int64_t* size);
/* As `Context::set_activation_memory`. The memory is on the engine's device, and stays the caller's. NULL means the
 * context's own again. */
TEMPER_API temper_status temper_context_set_activation_memory(temper_context* context, void* memory, size_t size);

/* Starts a new sequence: each state is zeros again, and empty along the axis on which it grows. */
TEMPER_API temper_status temper_context_reset_states(temper_context* context);

/* The paged KV cache of a network with temper::PagedAttention. `Context` in engine.h describes these. */
typedef struct temper_sequence_chunk {
  int64_t sequence;
  int64_t tokens;
} temper_sequence_chunk;
typedef struct temper_kv_cache_usage {
  int64_t block_tokens;
  int64_t block_bytes;
  int64_t blocks;
  int64_t free_blocks;
} temper_kv_cache_usage;
TEMPER_API temper_status temper_context_reserve_kv_cache(temper_context* context, int64_t tokens);
TEMPER_API temper_status temper_context_kv_cache_usage(const temper_context* context, temper_kv_cache_usage* usage);
TEMPER_API temper_status temper_context_open_sequence(temper_context* context, int64_t* sequence);
TEMPER_API temper_status temper_context_free_sequence(temper_context* context, int64_t sequence);
TEMPER_API temper_status temper_context_sequence_length(const temper_context* context, int64_t sequence,
                                                        int64_t* length);
TEMPER_API temper_status temper_context_truncate_sequence(temper_context* context, int64_t sequence, int64_t length);
TEMPER_API temper_status temper_context_set_sequences(temper_context* context, const temper_sequence_chunk* batch,
                                                      size_t count);

/* From any thread: makes the run in progress, if there is one, end soon with TEMPER_CANCELLED. */
TEMPER_API temper_status temper_context_cancel(temper_context* context);

#ifdef __cplusplus
}
#endif

#endif
