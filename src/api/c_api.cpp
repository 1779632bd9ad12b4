#include "temper/c_api.h"

#include <array>
#include <deque>

#include "api/state.h"
#include "plugins/registry.h"
#include "support/boundary.h"
#include "support/dtype.h"
#include "support/option_names.h"
#include "support/user_allocator.h"
#include "temper/c_build.h"
#include "temper/c_states.h"
#include "temper/devices.h"
#include "temper/log.h"

namespace temper {
namespace {

static_assert(static_cast<int>(Code::kInternal) == TEMPER_INTERNAL_ERROR);
static_assert(static_cast<int>(LogLevel::kError) == TEMPER_LOG_ERROR);

/// Descriptions, and the storage that they point into.
class TensorList {
 public:
  void add(const std::string& name, DType dtype, const Ints& shape) {
    list_.push_back({.name = texts_.emplace_back(name).c_str(),
                     .dtype = texts_.emplace_back(dtype_name(dtype)).c_str(),
                     .rank = count_of(shape),
                     .shape = sizes_.emplace_back(shape).data()});
  }
  void add(const std::string& name, const Tensor& tensor) {
    add(name, tensor.dtype(), tensor.shape());
    if (!tensor.is_dense()) list_.back().strides = sizes_.emplace_back(tensor.strides_elements()).data();
    list_.back().data = tensors_.emplace_back(tensor).data();
    list_.back().is_on_gpu = tensor.location().is_host() ? 0 : 1;
  }

  const temper_tensor* get(size_t* count) const {
    if (count != nullptr) *count = list_.size();
    return list_.data();
  }

 private:
  std::vector<temper_tensor> list_;
  std::deque<std::string> texts_;
  std::deque<Ints> sizes_;
  std::vector<Tensor> tensors_;
};

thread_local std::optional<Error> last_error;

template <class Body>
temper_status status_of(Body&& body) noexcept {
  try {
    guarded(body);
    return TEMPER_OK;
  } catch (const Error& error) {
    last_error = error;
    return static_cast<temper_status>(error.code());
  } catch (...) {  // Not even the message could be made.
    last_error.reset();
    return TEMPER_OUT_OF_MEMORY;
  }
}

template <class T>
T* required(T* pointer, std::string_view what) {
  if (pointer == nullptr) fail(Code::kInvalidArgument, "{} is NULL", what);
  return pointer;
}

Tensor view_of(const temper_tensor& tensor, Location gpu) {
  const std::optional<DType> dtype = parse_dtype(required(tensor.dtype, "its dtype"));
  if (!dtype) fail(Code::kInvalidArgument, "{} is not an element type", quote(tensor.dtype));
  if (tensor.rank < 0) fail(Code::kInvalidArgument, "its rank is {}", tensor.rank);
  if (tensor.is_on_gpu != 0 && gpu.is_host())
    fail(Code::kInvalidArgument, "it is on a GPU, but the engine is on the CPU");
  const Ints shape = tensor.rank == 0 ? Ints() : Ints(required(tensor.shape, "its shape"), tensor.shape + tensor.rank);
  if (checked_product(shape) != 0) required(tensor.data, "its data");
  return Tensor::view(*dtype, shape, tensor.data, tensor.is_on_gpu != 0 ? gpu : Location(),
                      tensor.strides != nullptr ? Ints(tensor.strides, tensor.strides + tensor.rank) : Ints());
}

TensorMap views_of(const temper_tensor* tensors, size_t count, const Context& context) {
  TensorMap views;
  for (size_t index = 0; index < count; ++index) {
    const temper_tensor& tensor = required(tensors, "a list of tensors")[index];
    const char* const name = required(tensor.name, "a tensor's name");
    views[name] = at_place([&] { return "tensor " + quote(name); },
                           [&] { return view_of(tensor, context.state().engine->device().location()); });
  }
  return views;
}

LoadOptions load_options(const char* device, int threads, std::uint32_t flags) {
  if ((flags & ~std::uint32_t{TEMPER_LOAD_STRICT | TEMPER_LOAD_IGNORE_PLANS}) != 0)
    fail(Code::kUnsupported, "this release does not know all of the flags {:#x}", flags);
  return {device != nullptr ? device : "auto", threads, (flags & TEMPER_LOAD_STRICT) != 0,
          (flags & TEMPER_LOAD_IGNORE_PLANS) != 0};
}

Precision precision_named(std::string_view name) {
  for (size_t index = 0; index < kPrecisionNames.size(); ++index)
    if (kPrecisionNames[index] == name) return static_cast<Precision>(index);
  fail(Code::kInvalidArgument, "the precision is {}, but must be one of {}", quote(name), join(kPrecisionNames, ", "));
}

BuildOptions build_options(const temper_build_options* given) {
  BuildOptions options;
  if (given == nullptr) return options;
  if (given->struct_size != sizeof(*given))
    fail(given->struct_size > sizeof(*given) ? Code::kUnsupported : Code::kInvalidArgument,
         "the options have a struct_size of {}, but this release knows {}", given->struct_size, sizeof(*given));
  if ((given->flags & ~std::uint32_t{TEMPER_BUILD_STRICT | TEMPER_BUILD_UNTUNED | TEMPER_BUILD_NO_TIMING_CACHE}) != 0)
    fail(Code::kUnsupported, "this release does not know all of the flags {:#x}", given->flags);
  if (given->device != nullptr) options.device = given->device;
  if ((given->flags & TEMPER_BUILD_STRICT) != 0) options.device = strict_build_device(options.device);
  options.threads = given->threads;
  if (given->precision != nullptr) options.precision = precision_named(given->precision);
  if (given->weights != nullptr) options.weights = given->weights;
  if (given->dim_count > 0) options.profiles.resize(1);
  for (size_t index = 0; index < given->dim_count; ++index) {
    const temper_dim_range& dim = required(given->dims, "the list of dimensions")[index];
    options.profiles[0].dims[required(dim.name, "a dimension's name")] = {dim.min, dim.opt, dim.max};
  }
  for (size_t index = 0; index < given->state_count; ++index) {
    const temper_state_names& names = required(given->states, "the list of states")[index];
    options.states[required(names.output, "a state's output")] = required(names.input, "a state's input");
  }
  if (given->time_budget_seconds != 0) options.time_budget_seconds = given->time_budget_seconds;
  if ((given->flags & TEMPER_BUILD_UNTUNED) != 0) options.time_budget_seconds = 0;
  options.use_timing_cache = (given->flags & TEMPER_BUILD_NO_TIMING_CACHE) == 0;
  return options;
}

/// Sets `*result` to a new handle around what `make` gives, or to null.
template <class Handle, class Make>
temper_status create(Handle** result, Make&& make) {
  return status_of([&] {
    *required(result, "the place for the result") = nullptr;
    *result = new Handle(make());
  });
}

}  // namespace
}  // namespace temper

using namespace temper;

struct temper_engine {
  explicit temper_engine(const Engine& loaded) : engine(loaded) {
    for (const TensorInfo& input : engine.inputs()) inputs.add(input.name, input.dtype, input.shape);
    for (const TensorInfo& output : engine.outputs()) outputs.add(output.name, output.dtype, output.shape);
    for (const TensorInfo& state : engine.states()) states.add(state.name, state.dtype, state.shape);
  }
  Engine engine;
  TensorList inputs;
  TensorList outputs;
  TensorList states;
};

struct temper_context {
  explicit temper_context(Context created) : context(std::move(created)) {}
  Context context;
  TensorList results;
};

const char* temper_version() { return version().data(); }

const char* temper_last_error() { return last_error ? last_error->what() : ""; }

temper_status temper_set_logger(temper_log_level least, void (*callback)(temper_log_level, const char*, void*),
                                void* user) {
  const auto forward = [=](LogLevel level, std::string_view message) {
    callback(static_cast<temper_log_level>(level), std::string(message).c_str(), user);
  };
  return status_of([&] {
    set_log_handler(callback != nullptr ? forward : LogHandler());
    set_log_level(static_cast<LogLevel>(least));
  });
}

temper_status temper_set_allocator(temper_memory_kind kind, const temper_allocator* allocator) {
  return status_of([&] {
    if (kind != TEMPER_MEMORY_HOST && kind != TEMPER_MEMORY_GPU)
      fail(Code::kInvalidArgument, "{} is not a kind of memory", static_cast<int>(kind));
    set_user_allocator(kind == TEMPER_MEMORY_HOST ? Location::Kind::kHost : Location::Kind::kCuda, allocator);
  });
}

temper_status temper_engine_load(const char* path, const char* device, int32_t threads, uint32_t flags,
                                 temper_engine** engine) {
  return create(engine, [&] { return Engine::load(required(path, "the path"), load_options(device, threads, flags)); });
}

temper_status temper_engine_load_bytes(const void* bytes, size_t size, const char* device, int32_t threads,
                                       uint32_t flags, temper_engine** engine) {
  return create(engine, [&] {
    const std::span content(static_cast<const std::byte*>(required(bytes, "the engine's content")), size);
    return Engine::load(content, load_options(device, threads, flags));
  });
}

temper_status temper_engine_build(const char* path, const temper_build_options* options, temper_engine** engine) {
  return create(engine, [&] { return build(required(path, "the path"), build_options(options)); });
}

temper_status temper_engine_build_bytes(const void* bytes, size_t size, const temper_build_options* options,
                                        temper_engine** engine) {
  return create(engine, [&] {
    const std::span content(static_cast<const std::byte*>(required(bytes, "the model's content")), size);
    return build(content, build_options(options));
  });
}

temper_status temper_engine_save(const temper_engine* engine, const char* path) {
  return status_of([&] { required(engine, "the engine")->engine.save(required(path, "the path")); });
}

void temper_engine_release(temper_engine* engine) { delete engine; }

const temper_tensor* temper_engine_inputs(const temper_engine* engine, size_t* count) {
  if (count != nullptr) *count = 0;
  return engine != nullptr ? engine->inputs.get(count) : nullptr;
}

const temper_tensor* temper_engine_outputs(const temper_engine* engine, size_t* count) {
  if (count != nullptr) *count = 0;
  return engine != nullptr ? engine->outputs.get(count) : nullptr;
}

const temper_tensor* temper_engine_states(const temper_engine* engine, size_t* count) {
  if (count != nullptr) *count = 0;
  return engine != nullptr ? engine->states.get(count) : nullptr;
}

temper_status temper_context_create(const temper_engine* engine, temper_context** context) {
  return create(context, [&] { return required(engine, "the engine")->engine.create_context(); });
}

void temper_context_release(temper_context* context) { delete context; }

temper_status temper_context_run(temper_context* context, const temper_tensor* inputs, size_t input_count,
                                 const temper_tensor** outputs) {
  return status_of([&] {
    *required(outputs, "the place for the outputs") = nullptr;
    Context& runner = required(context, "the context")->context;
    const TensorMap results = runner.run(views_of(inputs, input_count, runner));
    context->results = {};  // Only now, since an earlier result may have been an input.
    for (const TensorInfo& output : runner.state().engine->outputs)
      context->results.add(output.name, results.at(output.name));
    *outputs = context->results.get(nullptr);
  });
}

temper_status temper_context_bind(temper_context* context, const temper_tensor* inputs, size_t input_count,
                                  const temper_tensor* outputs, size_t output_count) {
  return status_of([&] {
    Context& runner = required(context, "the context")->context;
    runner.bind(views_of(inputs, input_count, runner), views_of(outputs, output_count, runner));
  });
}

temper_status temper_context_enqueue(temper_context* context, void* stream) {
  return status_of([&] { required(context, "the context")->context.enqueue(stream); });
}

temper_status temper_context_synchronize(temper_context* context) {
  return status_of([&] { required(context, "the context")->context.synchronize(); });
}

temper_status temper_context_cancel(temper_context* context) {
  return status_of([&] { required(context, "the context")->context.cancel(); });
}

temper_status temper_context_reset_states(temper_context* context) {
  return status_of([&] { required(context, "the context")->context.reset_states(); });
}

temper_status temper_register_plugin(const temper_plugin* plugin) {
  return status_of([&] { plugins::add(plugin); });
}

temper_status temper_load_plugins(const char* library_path) {
  return status_of([&] { load_plugins(required(library_path, "the path")); });
}
