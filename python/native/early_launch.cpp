#include "early_launch.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <exception>
#include <mutex>

#include "exchange.h"
#include "temper/checksums.h"
#include "temper/pipelining.h"

namespace temper::python {
namespace {

namespace nb = nanobind;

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

/// How often this thread has been through a `LaunchingGuard`. Its address tells the threads apart.
thread_local std::uint64_t guard_count = 0;

/// A run that Python has made ready, and that a guard may launch once. Whoever else uses the context withdraws it
/// first.
class EarlyRun {
 public:
  /// `inputs` are the places of the engine's inputs among the graph's arguments.
  EarlyRun(std::vector<std::size_t> inputs, std::optional<int> gpu) : inputs_(std::move(inputs)), gpu_(gpu) {}

  /// The run is for inputs with those layouts, while that stream is current. Its outputs are `spare`, or if that is
  /// None what `allocators` give. The checksums, unless None, are made to follow the work before it.
  void offer(nb::handle binding, nb::handle layouts, nb::object spare, nb::object allocators, std::uintptr_t stream,
             nb::handle checksums) {
    offer_.emplace(Offer{nb::cast<Binding*>(binding), nb::cast<const TensorSnapshot*>(layouts),
                         nb::cast<GpuChecksums*>(checksums), nb::make_tuple(binding, layouts, checksums),
                         std::move(spare), std::move(allocators), stream});
  }

  /// If the run was launched, gives its outputs, and whether that was for the call that this thread is now in. Throws
  /// what the launch did, which is the fault of an earlier run.
  std::optional<std::pair<nb::object, bool>> withdraw() {
    std::unique_lock lock(launching_, std::try_to_lock);
    if (!lock) {
      const nb::gil_scoped_release unlocked;
      lock.lock();
    }
    offer_.reset();
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
    if (!outputs_.is_valid()) return std::nullopt;
    return std::pair{std::exchange(outputs_, {}), call_ == current_call()};
  }

  /// Only once all earlier runs have ended. Nothing is gained before that, and any fault is then this run's own.
  void try_to_launch(std::span<const TensorFinder> finders, nb::handle scope) {
    const std::unique_lock lock(launching_, std::try_to_lock);
    if (!lock || !offer_) return;
    try {
      outputs_ = launch(*offer_, finders, scope);
      if (!outputs_.is_valid()) return;
      call_ = current_call();
    } catch (const nb::python_error&) {  // NOLINT(bugprone-empty-catch): out of memory. The call itself tries again.
    } catch (...) {
      error_ = PyErr_Occurred() != nullptr ? std::make_exception_ptr(nb::python_error()) : std::current_exception();
    }
    offer_.reset();
  }

 private:
  struct Offer {
    Binding* binding;
    const TensorSnapshot* layouts;
    GpuChecksums* checksums;
    nb::object owners;  // Of those three.
    nb::object spare;
    nb::object allocators;
    std::uintptr_t stream;
  };
  using CallId = std::pair<const void*, std::uint64_t>;

  static CallId current_call() { return {&guard_count, guard_count}; }

  /// Gives the outputs, or a null object if the call is not like the offer.
  nb::object launch(const Offer& offer, std::span<const TensorFinder> finders, nb::handle scope) const {
    void* const stream = reinterpret_cast<void*>(offer.stream);
    if (gpu_ && offer.binding->reader().current_stream(*gpu_) != offer.stream) return {};
    if (!is_ready(offer.binding->context(), stream)) return {};
    nb::list inputs;
    for (const std::size_t input : inputs_) inputs.append(finders[input].find(scope));
    if (!offer.layouts->matches_layouts(inputs)) return {};
    nb::object outputs = offer.spare.is_none() ? allocate(offer.allocators) : offer.spare;
    if (offer.checksums != nullptr) offer.checksums->follow(stream);
    offer.binding->enqueue(inputs, outputs, offer.stream);
    return outputs;
  }

  static nb::object allocate(nb::handle allocators) {
    nb::list outputs;
    for (const nb::handle allocator : items_of(allocators)) outputs.append(allocator());
    return outputs;
  }

  std::vector<std::size_t> inputs_;
  std::optional<int> gpu_;
  std::mutex launching_;  // A launch lets go of the GIL.
  std::optional<Offer> offer_;
  nb::object outputs_;  // Of a run that was launched.
  CallId call_;
  std::exception_ptr error_;
};

/// Launches the `early_run` of the variant that a call is likely to use.
class LaunchingGuard {
 public:
  /// There is a finder for each of the graph's arguments. `variants` are by the `id` of argument `owner`, or else 0.
  LaunchingGuard(std::vector<TensorFinder> finders, std::optional<std::size_t> owner, nb::dict variants)
      : finders_(std::move(finders)), owner_(owner), variants_(std::move(variants)) {}

  /// It always holds.
  bool check(nb::handle scope) const {
    ++guard_count;
    const nb::int_ owner(owner_ ? reinterpret_cast<std::uintptr_t>(finders_.at(*owner_).find(scope).ptr()) : 0);
    if (const nb::handle variant = PyDict_GetItem(variants_.ptr(), owner.ptr())) {
      const nb::object run = variant.attr(early_run_);
      nb::cast<EarlyRun&>(run).try_to_launch(finders_, scope);
    }
    return true;
  }

 private:
  std::vector<TensorFinder> finders_;
  std::optional<std::size_t> owner_;
  nb::dict variants_;
  nb::object early_run_ = nb::steal(PyUnicode_InternFromString("early_run"));
};

}  // namespace

void bind_early_launch(nb::module_& module) {
  nb::class_<TensorFinder>(module, "TensorFinder")
      .def(nb::init<nb::tuple, nb::object, std::vector<TensorFinder::Step>>(), nb::arg(), nb::arg().none(), nb::arg())
      .def("find", &TensorFinder::find);
  nb::class_<EarlyRun>(module, "EarlyRun")
      .def(nb::init<std::vector<std::size_t>, std::optional<int>>(), nb::arg(), nb::arg().none())
      .def("offer", &EarlyRun::offer, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none())
      .def("withdraw", &EarlyRun::withdraw);
  nb::class_<LaunchingGuard>(module, "LaunchingGuard")
      .def(nb::init<std::vector<TensorFinder>, std::optional<std::size_t>, nb::dict>(), nb::arg(), nb::arg().none(),
           nb::arg())
      .def("check", &LaunchingGuard::check);
}

}  // namespace temper::python
