#include "exchange.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "strings.h"

namespace temper::python {

namespace nb = nanobind;
using nb::dlpack::dltensor;

/// `DLPackExchangeAPI`, as far as we use it. Its layout is fixed within a major version, and its tensors have strides.
struct ExchangeApi {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const ExchangeApi* previous;
  void* managed_tensor_allocator;
  void* managed_tensor_from_py_object;
  void* managed_tensor_to_py_object;
  int (*dltensor_from_py_object)(void* object, dltensor* out);
  int (*current_work_stream)(std::int32_t device_type, std::int32_t device_id, void** out);
};

namespace {

const ExchangeApi& exchange_api_of(nb::handle type) {
  const auto* api = static_cast<const ExchangeApi*>(
      PyCapsule_GetPointer(type.attr("__dlpack_c_exchange_api__").ptr(), "dlpack_exchange_api"));
  if (api == nullptr) throw nb::python_error();
  while (api != nullptr && api->major_version != 1) api = api->previous;
  if (api == nullptr || api->dltensor_from_py_object == nullptr)
    throw Error(ErrorCode::kUnsupported, "these tensors do not have version 1 of DLPack's C exchange API");
  return *api;
}

void* address_of(const dltensor& tensor) { return static_cast<std::byte*>(tensor.data) + tensor.byte_offset; }
std::span<const std::int64_t> shape_of(const dltensor& tensor) { return {tensor.shape, tensor.shape + tensor.ndim}; }
std::span<const std::int64_t> strides_of(const dltensor& tensor) {
  return {tensor.strides, tensor.strides + tensor.ndim};
}

}  // namespace

std::span<PyObject* const> items_of(nb::handle sequence) {
  if (!nb::isinstance<nb::list>(sequence) && !nb::isinstance<nb::tuple>(sequence))
    throw nb::type_error("tensors are given as a list or a tuple");
  return {PySequence_Fast_ITEMS(sequence.ptr()), static_cast<std::size_t>(PySequence_Fast_GET_SIZE(sequence.ptr()))};
}

TensorReader::TensorReader(nb::handle type) : type_(nb::borrow(type)), api_(&exchange_api_of(type)) {}

std::optional<dltensor> TensorReader::find(PyObject* object) const {
  if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(type_.ptr())) == 0) return std::nullopt;
  dltensor tensor;
  if (api_->dltensor_from_py_object(object, &tensor) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  if (tensor.data == nullptr && std::ranges::count(shape_of(tensor), 0) == 0) return std::nullopt;
  return tensor;
}

dltensor TensorReader::read(PyObject* object) const {
  if (const std::optional<dltensor> tensor = find(object)) return *tensor;
  throw Error(ErrorCode::kInvalidArgument, "an engine needs tensors that are strided and have memory");
}

std::uintptr_t TensorReader::current_stream(int gpu) const {
  void* stream = nullptr;
  if (api_->current_work_stream(nb::device::cuda::value, gpu, &stream) != 0) throw nb::python_error();
  return reinterpret_cast<std::uintptr_t>(stream);
}

TensorSnapshot::TensorSnapshot(nb::handle type, nb::handle tensors) : reader_(type) {
  for (PyObject* const object : items_of(tensors)) {
    const dltensor tensor = reader_.read(object);
    entries_.push_back({address_of(tensor), tensor.device, tensor.dtype, tensor.ndim, sizes_.size()});
    for (const auto part : {shape_of(tensor), strides_of(tensor)})
      sizes_.insert(sizes_.end(), part.begin(), part.end());
  }
}

bool TensorSnapshot::compare(nb::handle tensors, Addresses addresses) const {
  return std::ranges::equal(items_of(tensors), entries_, [&](PyObject* object, const Entry& entry) {
    const std::optional<dltensor> now = reader_.find(object);
    const std::span sizes = std::span(sizes_).subspan(entry.first_size, 2 * static_cast<std::size_t>(entry.rank));
    return now && (addresses == Addresses::kIgnored || address_of(*now) == entry.address) &&
           now->device.device_type == entry.device.device_type && now->device.device_id == entry.device.device_id &&
           now->dtype == entry.dtype && std::ranges::equal(shape_of(*now), sizes.first(entry.rank)) &&
           std::ranges::equal(strides_of(*now), sizes.last(entry.rank));
  });
}

Binding::Ports::Ports(const NamedTensors& views) : by_name_(views.begin(), views.end()) {
  for (const auto& [name, view] : views) in_order_.push_back(&by_name_.at(name));
}

bool Binding::Ports::are_at(const TensorReader& reader, nb::handle tensors) const {
  return std::ranges::equal(items_of(tensors), in_order_, [&](PyObject* object, const Tensor* view) {
    return address_of(reader.read(object)) == view->data();
  });
}

void Binding::Ports::move_to(const TensorReader& reader, nb::handle tensors, bool& has_moved) {
  const auto objects = items_of(tensors);
  if (objects.size() != in_order_.size()) throw Error(ErrorCode::kInvalidArgument, "the number of tensors is wrong");
  for (std::size_t i = 0; i < objects.size(); ++i) {
    Tensor& view = *in_order_[i];
    void* const address = address_of(reader.read(objects[i]));
    if (address == view.data()) continue;
    has_moved = true;
    view = Tensor::view(view.dtype(), view.shape(), address, view.location(), view.strides_elements());
  }
}

Binding::Binding(nb::handle context, nb::handle type, const NamedTensors& inputs, const NamedTensors& outputs)
    : owner_(nb::borrow(context)),
      context_(nb::cast<Context&>(context)),
      reader_(type),
      inputs_(inputs),
      outputs_(outputs) {}

void Binding::bind(nb::handle inputs, nb::handle outputs) {
  inputs_.move_to(reader_, inputs, is_outdated_);
  outputs_.move_to(reader_, outputs, is_outdated_);
  if (is_outdated_) context_.bind(inputs_.by_name(), outputs_.by_name());
  is_outdated_ = false;
}

void Binding::enqueue(nb::handle inputs, nb::handle outputs, std::uintptr_t stream) {
  bind(inputs, outputs);
  const nb::gil_scoped_release unlocked;
  context_.enqueue(reinterpret_cast<void*>(stream));
}

void bind_exchange(nb::module_& module) {
  nb::class_<TensorSnapshot>(module, "TensorSnapshot")
      .def(nb::init<nb::handle, nb::handle>())
      .def("matches", &TensorSnapshot::matches)
      .def("matches_layouts", &TensorSnapshot::matches_layouts);
  nb::class_<Binding>(module, "Binding")
      .def(nb::init<nb::handle, nb::handle, const Binding::NamedTensors&, const Binding::NamedTensors&>())
      .def("invalidate", &Binding::invalidate)
      .def("has_inputs", &Binding::has_inputs)
      .def("bind", &Binding::bind)
      .def("enqueue", &Binding::enqueue);
}

}  // namespace temper::python
