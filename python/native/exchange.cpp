#include "exchange.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <optional>
#include <span>

#include "strings.h"
#include "temper/checksums.h"
#include "temper/pipelining.h"
#include "temper/temper.h"

namespace temper::python {
namespace {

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
};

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

/// The elements of a list or a tuple, which must outlive the result.
std::span<PyObject* const> items_of(nb::handle sequence) {
  if (!nb::isinstance<nb::list>(sequence) && !nb::isinstance<nb::tuple>(sequence))
    throw nb::type_error("tensors are given as a list or a tuple");
  return {PySequence_Fast_ITEMS(sequence.ptr()), static_cast<std::size_t>(PySequence_Fast_GET_SIZE(sequence.ptr()))};
}

class TensorReader {
 public:
  explicit TensorReader(nb::handle type) : type_(nb::borrow(type)), api_(&exchange_api_of(type)) {}

  /// Valid until the tensor changes. None for another object, or a tensor without strided memory.
  std::optional<dltensor> find(PyObject* object) const {
    if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(type_.ptr())) == 0) return std::nullopt;
    dltensor tensor;
    if (api_->dltensor_from_py_object(object, &tensor) != 0) {
      PyErr_Clear();
      return std::nullopt;
    }
    if (tensor.data == nullptr && std::ranges::count(shape_of(tensor), 0) == 0) return std::nullopt;
    return tensor;
  }

  dltensor read(PyObject* object) const {
    if (const std::optional<dltensor> tensor = find(object)) return *tensor;
    throw Error(ErrorCode::kInvalidArgument, "an engine needs tensors that are strided and have memory");
  }

 private:
  nb::object type_;
  const ExchangeApi* api_;
};

/// The layouts and addresses that some tensors had. A layout is a device, a type, a shape and strides.
class TensorSnapshot {
 public:
  TensorSnapshot(nb::handle type, nb::handle tensors) : reader_(type) {
    for (PyObject* const object : items_of(tensors)) {
      const dltensor tensor = reader_.read(object);
      entries_.push_back({address_of(tensor), tensor.device, tensor.dtype, tensor.ndim, sizes_.size()});
      for (const auto part : {shape_of(tensor), strides_of(tensor)})
        sizes_.insert(sizes_.end(), part.begin(), part.end());
    }
  }

  bool matches(nb::handle tensors) const { return compare(tensors, Addresses::kCompared); }
  bool matches_layouts(nb::handle tensors) const { return compare(tensors, Addresses::kIgnored); }

 private:
  enum class Addresses : bool { kIgnored, kCompared };
  struct Entry {
    void* address;
    nb::dlpack::device device;
    nb::dlpack::dtype dtype;
    std::int32_t rank;
    std::size_t first_size;
  };

  bool compare(nb::handle tensors, Addresses addresses) const {
    return std::ranges::equal(items_of(tensors), entries_, [&](PyObject* object, const Entry& entry) {
      const std::optional<dltensor> now = reader_.find(object);
      const std::span sizes = std::span(sizes_).subspan(entry.first_size, 2 * static_cast<std::size_t>(entry.rank));
      return now && (addresses == Addresses::kIgnored || address_of(*now) == entry.address) &&
             now->device.device_type == entry.device.device_type && now->device.device_id == entry.device.device_id &&
             now->dtype == entry.dtype && std::ranges::equal(shape_of(*now), sizes.first(entry.rank)) &&
             std::ranges::equal(strides_of(*now), sizes.last(entry.rank));
    });
  }

  TensorReader reader_;
  std::vector<Entry> entries_;
  Tensor::Sizes sizes_;  // The shape and then the strides of each.
};

/// Looks for a tensor along a path of attributes and items. It goes only through instances' dicts, dicts, lists and
/// tuples, so it runs no Python code.
class TensorFinder {
 public:
  using Step = std::pair<bool, nb::object>;  // Whether it is an attribute, and its name or key.

  /// A `root` of None stands for the scope that `find` is given.
  TensorFinder(nb::tuple exact_types, nb::object root, std::vector<Step> steps)
      : exact_types_(std::move(exact_types)), root_(std::move(root)), steps_(std::move(steps)) {}

  /// Or None.
  nb::object find(nb::handle scope) const {
    nb::object value = root_.is_none() ? nb::borrow(scope) : root_;
    for (const auto& [is_attribute, key] : steps_) {
      if (is_attribute) value = nb::steal(PyObject_GenericGetDict(value.ptr(), nullptr));
      if (value.is_valid()) value = item_of(value, key);
      if (!value.is_valid()) {
        PyErr_Clear();
        return nb::none();
      }
    }
    return std::ranges::count(items_of(exact_types_), value.type().ptr()) > 0 ? value : nb::none();
  }

 private:
  static nb::object item_of(nb::handle container, nb::handle key) {
    if (nb::isinstance<nb::dict>(container)) return nb::borrow(PyDict_GetItem(container.ptr(), key.ptr()));
    const bool is_sequence = PyList_CheckExact(container.ptr()) || PyTuple_CheckExact(container.ptr());
    return nb::steal(is_sequence ? PyObject_GetItem(container.ptr(), key.ptr()) : nullptr);
  }

  nb::tuple exact_types_;
  nb::object root_;
  std::vector<Step> steps_;
};

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// A context's inputs or outputs, in the caller's order.
class Ports {
 public:
  explicit Ports(const NamedTensors& views) : by_name_(views.begin(), views.end()) {
    for (const auto& [name, view] : views) in_order_.push_back(&by_name_.at(name));
  }
  Ports(const Ports&) = delete;
  Ports& operator=(const Ports&) = delete;
  ~Ports() = default;

  const TensorMap& by_name() const { return by_name_; }

  bool are_at(const TensorReader& reader, nb::handle tensors) const {
    return std::ranges::equal(items_of(tensors), in_order_, [&](PyObject* object, const Tensor* view) {
      return address_of(reader.read(object)) == view->data();
    });
  }

  /// Sets `has_moved` if any address is new.
  void move_to(const TensorReader& reader, nb::handle tensors, bool& has_moved) {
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

 private:
  TensorMap by_name_;
  std::vector<Tensor*> in_order_;
};

/// Binds a context to one set of tensors after another. The caller sees to it that they have the layouts of the views
/// that this began with, and keeps them alive.
class Binding {
 public:
  Binding(nb::handle context, nb::handle type, const NamedTensors& inputs, const NamedTensors& outputs)
      : owner_(nb::borrow(context)),
        context_(nb::cast<Context&>(context)),
        reader_(type),
        inputs_(inputs),
        outputs_(outputs) {}

  /// To be called when something else has bound the context.
  void invalidate() { is_outdated_ = true; }
  bool has_inputs(nb::handle inputs) const { return inputs_.are_at(reader_, inputs); }

  void bind(nb::handle inputs, nb::handle outputs) {
    inputs_.move_to(reader_, inputs, is_outdated_);
    outputs_.move_to(reader_, outputs, is_outdated_);
    if (is_outdated_) context_.bind(inputs_.by_name(), outputs_.by_name());
    is_outdated_ = false;
  }

  void enqueue(nb::handle inputs, nb::handle outputs, std::uintptr_t stream) {
    bind(inputs, outputs);
    const nb::gil_scoped_release unlocked;
    context_.enqueue(reinterpret_cast<void*>(stream));
  }

  /// Only if the context is ready, and the inputs are found and have those layouts. Gives them, or else None. The
  /// checksums are made to follow the work before the run.
  nb::object try_enqueue(nb::handle finders, nb::handle scope, const TensorSnapshot& layouts, nb::handle outputs,
                         std::uintptr_t stream, GpuChecksums* checksums) {
    if (!is_ready(context_, reinterpret_cast<void*>(stream))) return nb::none();
    nb::list inputs;
    for (const nb::handle finder : items_of(finders)) inputs.append(nb::cast<const TensorFinder&>(finder).find(scope));
    if (!layouts.matches_layouts(inputs)) return nb::none();
    if (checksums != nullptr) checksums->follow(reinterpret_cast<void*>(stream));
    enqueue(inputs, outputs, stream);
    return inputs;
  }

 private:
  nb::object owner_;
  Context& context_;
  TensorReader reader_;
  Ports inputs_;
  Ports outputs_;
  bool is_outdated_ = true;
};

}  // namespace

void bind_exchange(nb::module_& module) {
  nb::class_<TensorSnapshot>(module, "TensorSnapshot")
      .def(nb::init<nb::handle, nb::handle>())
      .def("matches", &TensorSnapshot::matches)
      .def("matches_layouts", &TensorSnapshot::matches_layouts);
  nb::class_<TensorFinder>(module, "TensorFinder")
      .def(nb::init<nb::tuple, nb::object, std::vector<TensorFinder::Step>>(), nb::arg(), nb::arg().none(), nb::arg())
      .def("find", &TensorFinder::find);
  nb::class_<Binding>(module, "Binding")
      .def(nb::init<nb::handle, nb::handle, const NamedTensors&, const NamedTensors&>())
      .def("invalidate", &Binding::invalidate)
      .def("has_inputs", &Binding::has_inputs)
      .def("bind", &Binding::bind)
      .def("enqueue", &Binding::enqueue)
      .def("try_enqueue", &Binding::try_enqueue, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none());
}

}  // namespace temper::python
