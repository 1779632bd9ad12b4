// How TensorRT's values cross to Python. Shapes, weights and the interfaces that users implement are plain Python
// classes, in `temper.tensorrt._values`.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include <functional>
#include <string>
#include <vector>

#include "NvInfer.h"

namespace temper::python {

namespace nb = nanobind;
using namespace nb::literals;
using namespace nvinfer1;

/// For a result that its maker owns.
inline constexpr auto kInside = nb::rv_policy::reference_internal;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// A name from `temper.tensorrt._values`.
nb::object helper(const char* name);

/// A buffer or a stream: anything that `int` takes, or None.
struct Address {
  void* pointer = nullptr;
  cudaStream_t stream() const { return static_cast<cudaStream_t>(pointer); }
};

/// Weights, with the array that has their values.
struct HeldWeights {
  Weights weights{};
  nb::object owner;

  /// Keeps the array for as long as the layer's network lives.
  void give_to(ILayer* layer) const;
};

/// The bytes of any object with the buffer protocol.
class Bytes {
 public:
  explicit Bytes(nb::handle object);
  Bytes(const Bytes&) = delete;
  Bytes& operator=(const Bytes&) = delete;
  ~Bytes() { PyBuffer_Release(&view_); }

  const char* data() const { return static_cast<const char*>(view_.buf); }
  size_t size() const { return view_.len; }

 private:
  Py_buffer view_{};
};

std::string path_text(nb::handle path);
nb::object weights_object(const Weights& weights);
/// It takes the memory over. Null gives None.
nb::object host_memory(IHostMemory* memory);
/// One for each Python object. It is never freed, since whatever was made with it may log.
ILogger& logger_for(nb::handle logger);
/// The same, since whatever was made with it may allocate. None gives null.
IGpuAllocator* gpu_allocator_for(nb::handle allocator);

/// Passes the calls of an interface on to a Python object.
template <class Interface>
struct Forwarding : Interface {
  nb::object target;
};

/// The Python object behind an interface, or None.
template <class Interface>
nb::object target_of(Interface* interface) {
  return interface != nullptr ? static_cast<Forwarding<Interface>*>(interface)->target : nb::none();
}

/// Keeps `kept` for as long as `owner` lives.
void keep_with(nb::handle owner, nb::handle kept);

/// An adapter for `target` that lives as long as `owner`; or `current`, if that is one. None gives null.
template <class Adapter, class Interface>
Interface* adapt(nb::handle owner, nb::handle target, Interface* current) {
  if (target.is(target_of(current))) return current;
  if (target.is_none()) return nullptr;
  auto* const adapter = new Adapter;
  adapter->target = nb::borrow(target);
  keep_with(owner, nb::capsule(adapter, [](void* kept) noexcept { delete static_cast<Adapter*>(kept); }));
  return adapter;
}

/// Calls `add` with each name, without its `k`, and its value.
void for_each_enumerator(const char* text, const std::function<void(const char*, int)>& add);

template <class Enum>
nb::enum_<Enum> bind_enum(nb::handle scope, const char* name) {
  nb::enum_<Enum> bound(scope, name, nb::is_arithmetic());
  for_each_enumerator(enumeratorsOf(Enum{}),
                      [&](const char* key, int value) { bound.value(key, static_cast<Enum>(value)); });
  return bound;
}

void bind_layers(nb::module_& m);
void bind_network(nb::module_& m);
void bind_builder(nb::module_& m);
void bind_runtime(nb::module_& m);

}  // namespace temper::python

/// In a chain of definitions, where `Bound` is the class.
#define TEMPER_PROPERTY(name, Name) def_prop_rw(name, &Bound::get##Name, &Bound::set##Name)

/// The same for a `Builder` or a `Runtime`.
#define TEMPER_GPU_ALLOCATOR()                                                               \
  def_prop_rw(                                                                               \
      "gpu_allocator", [](Bound& self) { return target_of(self.getGpuAllocator()); },        \
      [](Bound& self, nb::handle given) { self.setGpuAllocator(gpu_allocator_for(given)); }, \
      nb::for_setter(nb::arg().none()))

/// A class with a chain of definitions.
#define TEMPER_CLASS(Class, Base, ...)              \
  {                                                 \
    using Bound = Class;                            \
    nb::class_<Class, Base>(m, #Class).__VA_ARGS__; \
  }

namespace nanobind::detail {

#define TEMPER_CASTER(Type, name)                                                                               \
  template <>                                                                                                   \
  struct type_caster<Type> {                                                                                    \
    NB_TYPE_CASTER(Type, const_name(name))                                                                      \
    bool from_python(handle source, auto, cleanup_list*) noexcept { return read_value(source, value); }         \
    static handle from_cpp(const Type& given, rv_policy, cleanup_list*) noexcept { return write_value(given); } \
  };

bool read_value(handle source, nvinfer1::Dims& dims) noexcept;
bool read_value(handle source, nvinfer1::Permutation& permutation) noexcept;
bool read_value(handle source, temper::python::Address& address) noexcept;
bool read_value(handle source, temper::python::HeldWeights& held) noexcept;
handle write_value(const nvinfer1::Dims& dims) noexcept;
handle write_value(const nvinfer1::Permutation& permutation) noexcept;
handle write_value(const temper::python::Address& address) noexcept;
inline handle write_value(const temper::python::HeldWeights& held) noexcept { return held.owner.inc_ref(); }

TEMPER_CASTER(nvinfer1::Dims, "Dims")
TEMPER_CASTER(nvinfer1::Permutation, "Permutation")
TEMPER_CASTER(temper::python::Address, "int")
TEMPER_CASTER(temper::python::HeldWeights, "Weights")

#undef TEMPER_CASTER

}  // namespace nanobind::detail
