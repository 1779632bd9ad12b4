// Reading a framework's tensors through DLPack's C exchange API, which takes tens of nanoseconds for each and needs
// none of the framework's headers.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "temper/temper.h"

namespace temper::python {

/// The elements of a list or a tuple, which must outlive the result.
std::span<PyObject* const> items_of(nanobind::handle sequence);

struct ExchangeApi;

class TensorReader {
 public:
  explicit TensorReader(nanobind::handle type);

  /// Valid until the tensor changes. None for another object, or a tensor without strided memory.
  std::optional<nanobind::dlpack::dltensor> find(PyObject* object) const;
  nanobind::dlpack::dltensor read(PyObject* object) const;
  /// The framework's current stream on that GPU.
  std::uintptr_t current_stream(int gpu) const;

 private:
  nanobind::object type_;
  const ExchangeApi* api_;
};

/// The layouts and addresses that some tensors had. A layout is a device, a type, a shape and strides.
class TensorSnapshot {
 public:
  TensorSnapshot(nanobind::handle type, nanobind::handle tensors);

  bool matches(nanobind::handle tensors) const { return compare(tensors, Addresses::kCompared); }
  bool matches_layouts(nanobind::handle tensors) const { return compare(tensors, Addresses::kIgnored); }

 private:
  enum class Addresses : bool { kIgnored, kCompared };
  struct Entry {
    void* address;
    nanobind::dlpack::device device;
    nanobind::dlpack::dtype dtype;
    std::int32_t rank;
    std::size_t first_size;
  };

  bool compare(nanobind::handle tensors, Addresses addresses) const;

  TensorReader reader_;
  std::vector<Entry> entries_;
  Tensor::Sizes sizes_;  // The shape and then the strides of each.
};

/// Binds a context to one set of tensors after another. The caller sees to it that they have the layouts of the views
/// that this began with, and keeps them alive.
class Binding {
 public:
  using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

  Binding(nanobind::handle context, nanobind::handle type, const NamedTensors& inputs, const NamedTensors& outputs);

  Context& context() const { return context_; }
  const TensorReader& reader() const { return reader_; }

  /// To be called when something else has bound the context.
  void invalidate() { is_outdated_ = true; }
  bool has_inputs(nanobind::handle inputs) const { return inputs_.are_at(reader_, inputs); }
  void bind(nanobind::handle inputs, nanobind::handle outputs);
  void enqueue(nanobind::handle inputs, nanobind::handle outputs, std::uintptr_t stream);

 private:
  /// A context's inputs or outputs, in the caller's order.
  class Ports {
   public:
    explicit Ports(const NamedTensors& views);
    Ports(const Ports&) = delete;
    Ports& operator=(const Ports&) = delete;
    ~Ports() = default;

    const TensorMap& by_name() const { return by_name_; }
    bool are_at(const TensorReader& reader, nanobind::handle tensors) const;
    /// Sets `has_moved` if any address is new.
    void move_to(const TensorReader& reader, nanobind::handle tensors, bool& has_moved);

   private:
    TensorMap by_name_;
    std::vector<Tensor*> in_order_;
  };

  nanobind::object owner_;
  Context& context_;
  TensorReader reader_;
  Ports inputs_;
  Ports outputs_;
  bool is_outdated_ = true;
};

void bind_exchange(nanobind::module_& module);

}  // namespace temper::python
