#include "temper/c_api.h"

#include <mutex>

#include "api/c_handles.h"
#include "plugins/registry.h"
#include "support/os/threads.h"
#include "support/user_allocator.h"
#include "temper/log.h"

namespace temper::c_api {
namespace {

const os::ThreadSlot last_errors([](void* error) { delete static_cast<Error*>(error); });

static_assert(static_cast<int>(Code::kInternal) == TEMPER_INTERNAL_ERROR);
static_assert(static_cast<int>(LogLevel::kError) == TEMPER_LOG_ERROR);

LoadOptions load_options(const char* device, int threads, std::uint32_t flags) {
  if ((flags & ~std::uint32_t{TEMPER_LOAD_STRICT | TEMPER_LOAD_IGNORE_PLANS}) != 0)
    fail(Code::kUnsupported, "this release does not know all of the flags {:#x}", flags);
  return {device != nullptr ? device : "auto", threads, (flags & TEMPER_LOAD_STRICT) != 0,
          (flags & TEMPER_LOAD_IGNORE_PLANS) != 0};
}

BuildOptions build_options(const temper_options* options) {
  if (options == nullptr) return {};
  if (!options->not_for_build.empty())
    fail(Code::kInvalidArgument, "{} is an option of a load, not of a build", quote(options->not_for_build));
  return options->build;
}

LoadOptions load_options(const temper_options* options) {
  if (options == nullptr) return {};
  if (!options->not_for_load.empty())
    fail(Code::kInvalidArgument, "{} is an option of a build, not of a load", quote(options->not_for_load));
  return options->load;
}

std::span<const std::byte> content_of(const void* bytes, size_t size, std::string_view what) {
  return {static_cast<const std::byte*>(required(bytes, what)), size};
}

/// What `temper_engine_allocate` has given out. Never destroyed, since a block may be freed while the process exits.
struct AllocatedBlocks {
  std::mutex mutex;
  std::map<void*, Tensor> by_address;
};

AllocatedBlocks& allocated_blocks() {
  static auto* const blocks = new AllocatedBlocks;
  return *blocks;
}

}  // namespace

void set_last_error(const Error* error) noexcept {
  const std::unique_ptr<Error> earlier(static_cast<Error*>(last_errors.get()));
  Error* const copy = error != nullptr ? new (std::nothrow) Error(*error) : nullptr;
  if (!last_errors.set(copy)) delete copy;
}

}  // namespace temper::c_api

using namespace temper;
using namespace temper::c_api;

const char* temper_version() { return version().data(); }

const char* temper_last_error() {
  const auto* error = static_cast<const Error*>(last_errors.get());
  return error != nullptr ? error->what() : "";
}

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
    return Engine::load(content_of(bytes, size, "the engine's content"), load_options(device, threads, flags));
  });
}

temper_status temper_engine_load_with(const char* path, const temper_options* options, temper_engine** engine) {
  return create(engine, [&] { return Engine::load(required(path, "the path"), load_options(options)); });
}

temper_status temper_engine_load_bytes_with(const void* bytes, size_t size, const temper_options* options,
                                            temper_engine** engine) {
  return create(engine,
                [&] { return Engine::load(content_of(bytes, size, "the engine's content"), load_options(options)); });
}

temper_status temper_engine_build(const char* path, const temper_options* options, temper_engine** engine) {
  return create(engine, [&] { return build(required(path, "the path"), build_options(options)); });
}

temper_status temper_engine_build_bytes(const void* bytes, size_t size, const temper_options* options,
                                        temper_engine** engine) {
  return create(engine, [&] { return build(content_of(bytes, size, "the model's content"), build_options(options)); });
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

temper_status temper_engine_allocate(const temper_engine* engine, temper_placement placement, size_t size,
                                     void** block) {
  return status_of([&] {
    *required(block, "the place for the block") = nullptr;
    const Engine& owner = required(engine, "the engine")->engine;
    if (placement != TEMPER_ON_DEVICE && placement != TEMPER_PINNED)
      fail(Code::kInvalidArgument, "{} is not a placement", static_cast<int>(placement));
    const Ints shape = {static_cast<int64_t>(size)};
    const Tensor memory =
        placement == TEMPER_PINNED ? owner.empty_pinned(DType::kU8, shape) : owner.empty_on_device(DType::kU8, shape);
    const std::scoped_lock lock(allocated_blocks().mutex);
    *block = allocated_blocks().by_address.emplace(memory.data(), memory).first->first;
  });
}

temper_status temper_free(void* block) {
  return status_of([&] {
    const std::scoped_lock lock(allocated_blocks().mutex);
    if (block != nullptr && allocated_blocks().by_address.erase(block) == 0)
      fail(Code::kInvalidArgument, "the block is not one of temper_engine_allocate's, or has been freed");
  });
}

temper_status temper_engine_activation_memory_size(const temper_engine* engine, int64_t* size) {
  return status_of([&] {
    *required(size, "the place for the size") =
        required(engine, "the engine")->engine.activation_memory_bytes().value_or(-1);
  });
}

temper_status temper_register_plugin(const temper_plugin* plugin) {
  return status_of([&] { plugins::add(plugin); });
}

void temper_capture_all_plugins(int32_t is_enabled) { plugins::capture_all(is_enabled != 0); }

temper_status temper_load_plugins(const char* library_path) {
  return status_of([&] { load_plugins(required(library_path, "the path")); });
}
