/* The binary interface of plugins: operators of your own. `temper/plugin.h` makes it pleasant from C++.
 *
 * A plugin library exports `temper_plugins`, and needs no link to Temper. No exception may leave a function here: one
 * that fails says why with `fail`, and returns. A later release keeps accepting every earlier TEMPER_PLUGIN_ABI. */
#ifndef TEMPER_PLUGIN_ABI_H
#define TEMPER_PLUGIN_ABI_H

#include <stdint.h>

#include "temper/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TEMPER_PLUGIN_ABI 2

enum { TEMPER_FIELD_INTEGERS, TEMPER_FIELD_REALS, TEMPER_FIELD_TEXT };

/* `count` values of int64_t, of double or of char. One number is a list of one. */
typedef struct temper_field {
  const char* name;
  int32_t kind;
  int64_t count; /* In a declaration the values are the default, and -1 means that there is none. */
  const void* values;
} temper_field;

/* Each size is an expression as in docs/internals/graph-text.md, such as "3" or "2*batch". */
typedef struct temper_type {
  const char* dtype;
  int32_t rank;
  const char* const* sizes;
} temper_type;

/* The first argument of each function of a plugin. It, and all that it gives, is valid until that function returns. */
typedef struct temper_call temper_call;
struct temper_call {
  const void* user; /* The plugin's own `user` pointer. */
  void (*fail)(temper_call* call, const char* message);

  /* For `describe`, which calls the first once for each output or else the second once. A size "?" depends on the data.
   * An expansion is a graph as text, in which the inputs x0, x1 and so on are already declared. */
  void (*add_output)(temper_call* call, const temper_type* type);
  void (*expand)(temper_call* call, const char* graph);

  /* For `run_cpu` and `run_cuda`, which must ask for every output once, and fill it. `shape` is only needed if a size
   * depends on the data. The memory is the runtime's. NULL means that the call has failed, and should return. */
  const temper_tensor* (*output)(temper_call* call, int32_t index, const int64_t* shape, int32_t rank);
  void* (*workspace)(temper_call* call, int64_t size_bytes); /* Each call invalidates the previous workspace. */
  void* stream;                                              /* The cudaStream_t to enqueue on, without waiting. */
};

/* A promise that `run_cuda` only enqueues work on its stream, and the same work whenever it is given the same shapes
 * and addresses. That work may then become part of the engine's CUDA graph, which is replayed without calling the
 * plugin. */
enum { TEMPER_PLUGIN_CAPTURABLE = 1 };

/* It must stay valid for as long as the process lives. Each context has instances of its own, so an instance is only
 * ever used by one thread at a time. */
typedef struct temper_plugin {
  uint32_t abi; /* TEMPER_PLUGIN_ABI */
  int32_t field_count;
  const temper_field* fields;
  const char* name; /* The operator's type in models. */
  const char* version;
  const void* user;

  /* Gets a value for each declared field, in their order. */
  void* (*create)(temper_call* call, const temper_field* fields);
  void (*destroy)(void* instance); /* May be NULL. */
  void (*describe)(temper_call* call, void* instance, const temper_type* inputs, int32_t input_count);
  /* Tensors are dense. Either may be NULL; on a GPU, a plugin without `run_cuda` gets copies on the host. */
  void (*run_cpu)(temper_call* call, void* instance, const temper_tensor* inputs, int32_t input_count);
  void (*run_cuda)(temper_call* call, void* instance, const temper_tensor* inputs, int32_t input_count);
  uint32_t flags; /* TEMPER_PLUGIN_CAPTURABLE or 0. Since ABI 2. */
} temper_plugin;

/* What a plugin library defines: its plugins, and then NULL. */
TEMPER_PLUGIN_API const temper_plugin* const* temper_plugins(void);

/* These hold for the whole process. A plugin takes the place of an earlier one of the same name and version. */
TEMPER_API temper_status temper_register_plugin(const temper_plugin* plugin);
TEMPER_API temper_status temper_load_plugins(const char* library_path);
/* Unless 0, later contexts take every plugin to be TEMPER_PLUGIN_CAPTURABLE. Those for TensorRT cannot say so. */
TEMPER_API void temper_capture_all_plugins(int32_t is_enabled);

#ifdef __cplusplus
}
#endif

#endif
