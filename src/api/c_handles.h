// What the sources of the C API share: its handles, and turning failures into statuses.
#pragma once

#include <deque>

#include "api/state.h"
#include "support/boundary.h"
#include "temper/c_api.h"

namespace temper::c_api {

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

/// For `temper_last_error` on this thread. Null clears it.
void set_last_error(const Error* error) noexcept;

template <class Body>
temper_status status_of(Body&& body) noexcept {
  try {
    guarded(body);
    return TEMPER_OK;
  } catch (const Error& error) {
    set_last_error(&error);
    return static_cast<temper_status>(error.code());
  } catch (...) {  // Not even the message could be made.
    set_last_error(nullptr);
    return TEMPER_OUT_OF_MEMORY;
  }
}

template <class T>
T* required(T* pointer, std::string_view what) {
  if (pointer == nullptr) fail(Code::kInvalidArgument, "{} is NULL", what);
  return pointer;
}

/// Sets `*result` to a new handle around what `make` gives, or to null.
template <class Handle, class Make>
temper_status create(Handle** result, Make&& make) {
  return status_of([&] {
    *required(result, "the pointer for the result") = nullptr;
    *result = new Handle(make());
  });
}

/// `gpu` is where the tensors are that say that they are on it.
TensorMap views_of(const temper_tensor* tensors, size_t count, Location gpu);

}  // namespace temper::c_api

struct temper_options {
  temper::BuildOptions build;
  temper::LoadOptions load;
  // The name of an option that was set although that call does not have it.
  std::string not_for_build;
  std::string not_for_load;
  std::vector<temper::TensorMap> samples;
};

struct temper_engine {
  explicit temper_engine(const temper::Engine& loaded) : engine(loaded) {
    for (const temper::TensorInfo& input : engine.inputs()) inputs.add(input.name, input.dtype, input.shape);
    for (const temper::TensorInfo& output : engine.outputs()) outputs.add(output.name, output.dtype, output.shape);
    for (const temper::TensorInfo& state : engine.states()) states.add(state.name, state.dtype, state.shape);
  }
  temper::Engine engine;
  temper::c_api::TensorList inputs;
  temper::c_api::TensorList outputs;
  temper::c_api::TensorList states;
};

struct temper_context {
  explicit temper_context(temper::Context created) : context(std::move(created)) {}
  temper::Context context;
  temper::c_api::TensorList results;
};
