#include "api/c_handles.h"
#include "support/dtype.h"

namespace temper::c_api {
namespace {

Ints shape_of(const temper_tensor& tensor) {
  if (tensor.rank < 0) fail(Code::kInvalidArgument, "its rank is {}", tensor.rank);
  return tensor.rank == 0 ? Ints() : Ints(required(tensor.shape, "its shape"), tensor.shape + tensor.rank);
}

Tensor view_of(const temper_tensor& tensor, Location gpu) {
  const std::optional<DType> dtype = parse_dtype(required(tensor.dtype, "its dtype"));
  if (!dtype) fail(Code::kInvalidArgument, "{} is not an element type", quote(tensor.dtype));
  if (tensor.is_on_gpu != 0 && gpu.is_host())
    fail(Code::kInvalidArgument, "it is on a GPU, but the engine is on the CPU");
  const Ints shape = shape_of(tensor);
  if (checked_product(shape) != 0) required(tensor.data, "its data");
  return Tensor::view(*dtype, shape, tensor.data, tensor.is_on_gpu != 0 ? gpu : Location(),
                      tensor.strides != nullptr ? Ints(tensor.strides, tensor.strides + tensor.rank) : Ints());
}

Location location_of(const Context& context) { return context.state().engine().device().location(); }

Tensor ask_for_output(void (*allocate)(temper_tensor*, size_t, void*), void* user, const TensorInfo& output,
                      int64_t size_bytes, Location gpu) {
  TensorList described;
  described.add(output.name, output.dtype, output.shape);
  temper_tensor answer = *described.get(nullptr);
  allocate(&answer, size_bytes, user);
  if (answer.data == nullptr) return {};
  const temper_tensor bytes = {output.name.c_str(), "u8", 1, &size_bytes, nullptr, answer.data, answer.is_on_gpu};
  return views_of(&bytes, 1, gpu).begin()->second;
}

}  // namespace

TensorMap views_of(const temper_tensor* tensors, size_t count, Location gpu) {
  TensorMap views;
  for (size_t index = 0; index < count; ++index) {
    const temper_tensor& tensor = required(tensors, "a list of tensors")[index];
    const char* const name = required(tensor.name, "a tensor's name");
    views[name] = at_place([&] { return "tensor " + quote(name); }, [&] { return view_of(tensor, gpu); });
  }
  return views;
}

}  // namespace temper::c_api

using namespace temper;
using namespace temper::c_api;

temper_status temper_context_create(const temper_engine* engine, temper_context** context) {
  return create(context, [&] { return required(engine, "the engine")->engine.create_context(); });
}

void temper_context_release(temper_context* context) { delete context; }

temper_status temper_context_run(temper_context* context, const temper_tensor* inputs, size_t input_count,
                                 const temper_tensor** outputs) {
  return status_of([&] {
    *required(outputs, "the pointer for the outputs") = nullptr;
    Context& runner = required(context, "the context")->context;
    const TensorMap results = runner.run(views_of(inputs, input_count, location_of(runner)));
    context->results = {};  // Released only now, since an earlier result may have been an input.
    for (const TensorInfo& output : runner.state().engine().outputs)
      context->results.add(output.name, results.at(output.name));
    *outputs = context->results.get(nullptr);
  });
}

temper_status temper_context_bind(temper_context* context, const temper_tensor* inputs, size_t input_count,
                                  const temper_tensor* outputs, size_t output_count) {
  return status_of([&] {
    Context& runner = required(context, "the context")->context;
    runner.bind(views_of(inputs, input_count, location_of(runner)),
                views_of(outputs, output_count, location_of(runner)));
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

temper_status temper_context_reserve_kv_cache(temper_context* context, int64_t tokens) {
  return status_of([&] { required(context, "the context")->context.reserve_kv_cache(tokens); });
}

temper_status temper_context_kv_cache_usage(const temper_context* context, temper_kv_cache_usage* usage) {
  return status_of([&] {
    const KvCacheUsage found = required(context, "the context")->context.kv_cache_usage();
    *required(usage, "the place for the usage") = {found.block_tokens, found.block_bytes, found.blocks,
                                                   found.free_blocks};
  });
}

temper_status temper_context_open_sequence(temper_context* context, int64_t* sequence) {
  return status_of([&] {
    required(sequence, "the place for the sequence");
    *sequence = required(context, "the context")->context.open_sequence();
  });
}

temper_status temper_context_free_sequence(temper_context* context, int64_t sequence) {
  return status_of([&] { required(context, "the context")->context.free_sequence(sequence); });
}

temper_status temper_context_sequence_length(const temper_context* context, int64_t sequence, int64_t* length) {
  return status_of([&] {
    *required(length, "the place for the length") = required(context, "the context")->context.sequence_length(sequence);
  });
}

temper_status temper_context_truncate_sequence(temper_context* context, int64_t sequence, int64_t length) {
  return status_of([&] { required(context, "the context")->context.truncate_sequence(sequence, length); });
}

temper_status temper_context_set_sequences(temper_context* context, const temper_sequence_chunk* batch, size_t count) {
  return status_of([&] {
    std::vector<SequenceChunk> chunks;
    for (size_t index = 0; index < count; ++index)
      chunks.push_back({required(batch, "the batch")[index].sequence, batch[index].tokens});
    required(context, "the context")->context.set_sequences(chunks);
  });
}

temper_status temper_context_set_output_allocator(temper_context* context,
                                                  void (*allocate)(temper_tensor*, size_t, void*), void* user) {
  return status_of([&] {
    Context& runner = required(context, "the context")->context;
    const auto forward = [=, gpu = location_of(runner)](const TensorInfo& output, int64_t size_bytes) {
      return ask_for_output(allocate, user, output, size_bytes, gpu);
    };
    runner.set_output_allocator(allocate != nullptr ? forward : OutputAllocator());
  });
}

temper_status temper_context_activation_memory_size(temper_context* context, const temper_tensor* inputs,
                                                    size_t input_count, int64_t* size) {
  return status_of([&] {
    ShapeMap shapes;
    for (size_t index = 0; index < input_count; ++index) {
      const temper_tensor& input = required(inputs, "a list of tensors")[index];
      const char* const name = required(input.name, "a tensor's name");
      shapes[name] = at_place([&] { return "tensor " + quote(name); }, [&] { return shape_of(input); });
    }
    *required(size, "the place for the size") =
        required(context, "the context")->context.activation_memory_bytes(shapes);
  });
}

temper_status temper_context_set_activation_memory(temper_context* context, void* memory, size_t size) {
  return status_of([&] {
    Context& runner = required(context, "the context")->context;
    if (memory == nullptr) return runner.set_activation_memory(std::nullopt);
    runner.set_activation_memory(Tensor::view(DType::kU8, {static_cast<int64_t>(size)}, memory, location_of(runner)));
  });
}
