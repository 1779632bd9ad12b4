// Writing a plugin in C++. This header is all it needs: a plugin library does not link to Temper.
//
//   struct Scale {
//     static constexpr auto kName = "Scale";
//     static constexpr auto kVersion = "1";
//     double factor = 1;
//     void fields(temper::plugin::Fields& fields) { fields("factor", factor); }
//     std::string expand(const temper::plugin::Types&) const { return "return mul(x0, " + ... + ")"; }
//   };
//   TEMPER_PLUGINS(Scale)
//
// Instead of `expand` it may have `Types infer(const Types&)` with `run_cpu(Call&)`, `run_cuda(Call&)` or both.
// `static constexpr bool kCapturable = true` makes the promise TEMPER_PLUGIN_CAPTURABLE.
// Whatever a member throws becomes an error that names the plugin.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "temper/plugin_abi.h"

namespace temper::plugin {

/// The size of an axis: a number, or an expression over the model's dynamic dimensions.
struct Size {
  Size(std::int64_t value) : text(std::to_string(value)) {}  // NOLINT(google-explicit-constructor)
  explicit Size(std::string expression) : text(std::move(expression)) {}
  /// A size that depends on the data, and is known only at run time.
  static Size from_data() { return Size("?"); }

  std::string text;
};

inline Size operator+(const Size& a, const Size& b) { return Size("(" + a.text + ")+(" + b.text + ")"); }
inline Size operator-(const Size& a, const Size& b) { return Size("(" + a.text + ")-(" + b.text + ")"); }
inline Size operator*(const Size& a, const Size& b) { return Size("(" + a.text + ")*(" + b.text + ")"); }
/// Rounds down.
inline Size operator/(const Size& a, const Size& b) { return Size("floordiv(" + a.text + "," + b.text + ")"); }

struct Type {
  std::string dtype;  ///< "f32", "f16", "i64", "bool" and so on.
  std::vector<Size> shape;
};
using Types = std::vector<Type>;

/// A dense tensor in the runtime's memory, which is the GPU's in `run_cuda`.
template <class T>
struct View {
  std::span<const std::int64_t> shape;
  std::span<T> elements;
};

class Call {
 public:
  Call(temper_call& call, std::span<const temper_tensor> inputs) : call_(&call), inputs_(inputs) {}

  std::span<const temper_tensor> inputs() const { return inputs_; }
  /// `T` must be the type of the elements.
  template <class T>
  View<const T> input(std::size_t index) const {
    if (index >= inputs_.size()) throw std::out_of_range("there is no input " + std::to_string(index));
    return view<const T>(inputs_[index]);
  }
  /// Once for each output. It needs a shape if a size depends on the data.
  template <class T>
  View<T> output(int index, const std::vector<std::int64_t>& shape = {}) {
    return view<T>(
        *given(call_->output(call_, index, shape.empty() ? nullptr : shape.data(), static_cast<int>(shape.size()))));
  }
  /// Scratch memory until the next request, or the end of the run.
  void* workspace(std::int64_t size_bytes) { return given(call_->workspace(call_, size_bytes)); }
  /// The `cudaStream_t`.
  void* stream() const { return call_->stream; }

 private:
  template <class T>
  static T* given(T* pointer) {
    // The runtime records the cause.
    if (pointer == nullptr) throw std::runtime_error("the runtime refused a request");
    return pointer;
  }

  template <class T>
  static View<T> view(const temper_tensor& tensor) {
    const std::span<const std::int64_t> shape(tensor.shape, tensor.rank);
    std::size_t count = 1;
    for (const std::int64_t size : shape) count *= size;
    return {shape, {static_cast<T*>(tensor.data), count}};
  }

  temper_call* call_;
  std::span<const temper_tensor> inputs_;
};

/// Ties members to fields of the layer. A member's first value is the default. It may be a number, a vector of numbers
/// or a string.
class Fields {
 public:
  template <class T>
  void operator()(const char* name, T& member) {
    if (given_ != nullptr) {
      read(*given_++, member);
    } else {
      declare(name, member);
    }
  }

  /// For a field that every layer must have.
  template <class T>
  void required(const char* name, T& member) {
    (*this)(name, member);
    if (given_ == nullptr) declared_.back().count = -1;
  }

 private:
  template <class Plugin>
  friend class Adapter;

  template <class T>
  using Wide = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;

  void declare(const char* name, const std::string& value) {
    const auto kept = std::make_shared<std::string>(value);
    declared_.push_back({name, TEMPER_FIELD_TEXT, std::ssize(*kept), kept->data()});
    defaults_.push_back(kept);
  }
  template <class T>
  void declare(const char* name, const std::vector<T>& values) {
    const auto kept = std::make_shared<std::vector<Wide<T>>>(values.begin(), values.end());
    declared_.push_back(
        {name, std::is_integral_v<T> ? TEMPER_FIELD_INTEGERS : TEMPER_FIELD_REALS, std::ssize(*kept), kept->data()});
    defaults_.push_back(kept);
  }
  template <class T>
  void declare(const char* name, const T& value) {
    declare(name, std::vector<T>{value});
  }

  static void read(const temper_field& field, std::string& member) {
    member.assign(static_cast<const char*>(field.values), field.count);
  }
  template <class T>
  static void read(const temper_field& field, std::vector<T>& member) {
    const auto* values = static_cast<const Wide<T>*>(field.values);
    member.assign(values, values + field.count);
  }
  template <class T>
  static void read(const temper_field& field, T& member) {
    if (field.count != 1) throw std::invalid_argument(std::string("field ") + field.name + " must be one value");
    member = static_cast<T>(*static_cast<const Wide<T>*>(field.values));
  }

  const temper_field* given_ = nullptr;
  std::vector<temper_field> declared_;
  std::vector<std::shared_ptr<void>> defaults_;
};

/// `Plugin` behind the C interface.
template <class Plugin>
class Adapter {
 public:
  /// For `temper_register_plugin`.
  static const temper_plugin* get() {
    static const auto* const adapter = new Adapter;  // Engines may outlive static objects.
    return &adapter->table_;
  }

 private:
  Adapter() {
    Plugin defaults;
    visit_fields(defaults, fields_);
    table_ = {TEMPER_PLUGIN_ABI,
              static_cast<int>(fields_.declared_.size()),
              fields_.declared_.data(),
              Plugin::kName,
              Plugin::kVersion,
              nullptr,
              create,
              destroy,
              describe,
              nullptr,
              nullptr,
              0};
    if constexpr (requires { requires Plugin::kCapturable; }) table_.flags = TEMPER_PLUGIN_CAPTURABLE;
    if constexpr (requires { &Plugin::run_cpu; }) table_.run_cpu = run<&Plugin::run_cpu>;
    if constexpr (requires { &Plugin::run_cuda; }) table_.run_cuda = run<&Plugin::run_cuda>;
  }

  static void visit_fields([[maybe_unused]] Plugin& plugin, [[maybe_unused]] Fields& fields) {
    if constexpr (requires { plugin.fields(fields); }) plugin.fields(fields);
  }

  template <class Body>
  static void guarded(temper_call* call, Body body) noexcept {
    try {
      body();
    } catch (const std::exception& error) {
      call->fail(call, error.what());
    } catch (...) {
      call->fail(call, "it threw something that is not a std::exception");
    }
  }

  static void* create(temper_call* call, const temper_field* values) {
    std::unique_ptr<Plugin> plugin;
    guarded(call, [&] {
      plugin = std::make_unique<Plugin>();
      Fields fields;
      fields.given_ = values;
      visit_fields(*plugin, fields);
    });
    return plugin.release();
  }

  static void destroy(void* instance) { delete static_cast<Plugin*>(instance); }

  static void describe(temper_call* call, void* instance, const temper_type* inputs, std::int32_t input_count) {
    guarded(call, [&] {
      Types types;
      for (const temper_type& input : std::span(inputs, input_count)) {
        types.push_back({input.dtype, {}});
        for (const char* size : std::span(input.sizes, input.rank)) types.back().shape.emplace_back(std::string(size));
      }
      Plugin& plugin = *static_cast<Plugin*>(instance);
      if constexpr (requires { &Plugin::expand; }) {
        call->expand(call, std::string(plugin.expand(types)).c_str());
      } else {
        for (const Type& output : plugin.infer(types)) add_output(call, output);
      }
    });
  }

  static void add_output(temper_call* call, const Type& output) {
    std::vector<const char*> sizes;
    sizes.reserve(output.shape.size());
    for (const Size& size : output.shape) sizes.push_back(size.text.c_str());
    const temper_type type{output.dtype.c_str(), static_cast<int>(sizes.size()), sizes.data()};
    call->add_output(call, &type);
  }

  template <auto kMember>
  static void run(temper_call* call, void* instance, const temper_tensor* inputs, std::int32_t input_count) {
    guarded(call, [&] {
      Call arguments(*call, std::span(inputs, input_count));
      (static_cast<Plugin*>(instance)->*kMember)(arguments);
    });
  }

  Fields fields_;
  temper_plugin table_{};
};

template <class... Plugins>
const temper_plugin* const* list() {
  static const temper_plugin* const plugins[] = {Adapter<Plugins>::get()..., nullptr};
  return plugins;
}

}  // namespace temper::plugin

/// Makes these classes the plugins of the library that is being compiled.
#define TEMPER_PLUGINS(...) \
  extern "C" const temper_plugin* const* temper_plugins() { return ::temper::plugin::list<__VA_ARGS__>(); }
