#include "values.h"

#include <algorithm>
#include <map>
#include <sstream>

namespace temper::python {
namespace {

struct PythonGpuAllocator final : Forwarding<IGpuAllocator> {
  void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t stream) override {
    const nb::gil_scoped_acquire lock;
    return nb::cast<Address>(target.attr("allocate_async")(size, alignment, flags, Address{stream})).pointer;
  }
  // It is called by destructors, even while the interpreter shuts down.
  bool deallocateAsync(void* memory, cudaStream_t stream) override {
    if (Py_IsInitialized() == 0) return false;
    const nb::gil_scoped_acquire lock;
    try {
      return static_cast<bool>(nb::bool_(target.attr("deallocate_async")(Address{memory}, Address{stream})));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(target);
      return false;
    }
  }
};

struct PythonLogger final : Forwarding<ILogger> {
  void log(Severity severity, const char* message) override {
    const nb::gil_scoped_acquire lock;
    target.attr("log")(severity,
                       nb::steal(PyUnicode_DecodeUTF8(message, std::ssize(std::string_view(message)), "replace")));
  }
};

/// A caster declines instead of throwing.
bool succeeds(const std::function<void()>& body) noexcept {
  try {
    body();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

/// A caster for a result gives null with Python's error set.
nb::handle made_by(const std::function<nb::object()>& make) noexcept {
  try {
    return make().release();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return {};
}

std::vector<int64_t> integers_in(nb::handle sequence) {
  std::vector<int64_t> values;
  for (const nb::handle item : sequence) values.push_back(nb::cast<int64_t>(nb::int_(item)));
  if (values.size() > Dims::MAX_DIMS) throw nb::value_error("there are too many axes");
  return values;
}

}  // namespace

nb::object helper(const char* name) { return nb::module_::import_("temper.tensorrt._values").attr(name); }

void HeldWeights::give_to(ILayer* layer) const {
  if (layer != nullptr) layer->temperKeep(std::make_shared<nb::object>(owner));
}

Bytes::Bytes(nb::handle object) {
  if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_C_CONTIGUOUS) != 0) throw nb::python_error();
}

std::string path_text(nb::handle path) {
  const Bytes bytes(nb::module_::import_("os").attr("fsencode")(path));
  return {bytes.data(), bytes.size()};
}

nb::object weights_object(const Weights& weights) {
  return helper("weights_at")(weights.type, Address{const_cast<void*>(weights.values)}, weights.count);
}

nb::object host_memory(IHostMemory* memory) {
  const std::unique_ptr<IHostMemory> owned(memory);
  if (!owned) return nb::none();
  static char nothing;
  char* const data = owned->size() > 0 ? static_cast<char*>(owned->data()) : &nothing;
  return helper("IHostMemory")(
      nb::steal(PyMemoryView_FromMemory(data, static_cast<Py_ssize_t>(owned->size()), PyBUF_READ)));
}

ILogger& logger_for(nb::handle logger) {
  static auto* const all = new std::map<PyObject*, PythonLogger>;
  if (!nb::hasattr(logger, "log")) throw nb::type_error("the logger must be an ILogger");
  PythonLogger& adapter = (*all)[logger.ptr()];
  adapter.target = nb::borrow(logger);
  return adapter;
}

void keep_with(nb::handle owner, nb::handle kept) {
  nb::cpp_function([](nb::handle, nb::handle) {}, nb::keep_alive<1, 2>())(owner, kept);
}

IGpuAllocator* gpu_allocator_for(nb::handle allocator) {
  static auto* const all = new std::map<PyObject*, PythonGpuAllocator>;
  if (allocator.is_none()) return nullptr;
  if (!nb::hasattr(allocator, "allocate_async")) throw nb::type_error("the allocator must be an IGpuAllocator");
  PythonGpuAllocator& adapter = (*all)[allocator.ptr()];
  adapter.target = nb::borrow(allocator);
  return &adapter;
}

void for_each_enumerator(const char* text, const std::function<void(const char*, int)>& add) {
  std::istringstream list(text);
  std::string entry;
  for (int value = 0; std::getline(list, entry, ','); ++value) {
    std::string name;
    std::istringstream(entry) >> name;
    const size_t sign = entry.find('=');
    add(name.c_str() + 1, sign == std::string::npos ? value : std::stoi(entry.substr(sign + 1)));
  }
}

}  // namespace temper::python

namespace nanobind::detail {

using namespace temper::python;

bool read_value(handle source, Dims& dims) noexcept {
  return succeeds([&] {
    const std::vector<int64_t> sizes = integers_in(source);
    dims = {static_cast<int32_t>(sizes.size()), {}};
    std::ranges::copy(sizes, dims.d);
  });
}

bool read_value(handle source, Permutation& permutation) noexcept {
  permutation = {{0, 1, 2, 3, 4, 5, 6, 7}};
  return succeeds([&] { std::ranges::copy(integers_in(source), permutation.order); });
}

bool read_value(handle source, Address& address) noexcept {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return succeeds(
      [&] { address.pointer = source.is_none() ? nullptr : reinterpret_cast<void*>(cast<uintptr_t>(int_(source))); });
}

bool read_value(handle source, HeldWeights& held) noexcept {
  return succeeds([&] {
    held.owner = helper("as_weights")(source);
    held.weights = {cast<DataType>(held.owner.attr("dtype")), cast<Address>(held.owner.attr("_address")).pointer,
                    cast<int64_t>(held.owner.attr("size"))};
  });
}

handle write_value(const Dims& dims) noexcept {
  return made_by(
      [&] { return dims.nbDims < 0 ? helper("NoDims")() : helper("Dims")(std::vector(dims.d, dims.d + dims.nbDims)); });
}

handle write_value(const Permutation& permutation) noexcept {
  return made_by(
      [&] { return helper("Permutation")(std::vector(permutation.order, permutation.order + Dims::MAX_DIMS)); });
}

handle write_value(const Address& address) noexcept { return PyLong_FromVoidPtr(address.pointer); }

}  // namespace nanobind::detail
