#include "plugins/instance.h"

#include <exception>

#include "ir/ops/plugin_call.h"
#include "ir/rebuild.h"
#include "ir/text.h"

namespace temper::plugins {
namespace {

struct WrittenType {
  std::string dtype;
  std::vector<std::string> sizes;
};

std::string text_of(const char* given) {
  if (given == nullptr) fail(Code::kInvalidArgument, "it gave a null pointer for a string");
  return given;
}

/// The state behind one `temper_call`.
class Exchange : public temper_call {
 public:
  Exchange(const temper_plugin& plugin, Code code_of_failure, const RunServices* services = nullptr)
      : temper_call{plugin.user, on_fail, on_add_output, on_expand, on_output, on_workspace, nullptr},
        code_of_failure_(code_of_failure),
        services_(services) {}

  /// Calls into the plugin, and throws the first failure.
  template <class Body>
  void enter(Body body) {
    try {
      body();
    } catch (const std::exception& error) {  // The plugin threw across the C interface.
      on_fail(this, error.what());
    }
    if (failure_) std::rethrow_exception(failure_);
  }

  std::vector<WrittenType> outputs;
  std::optional<std::string> expansion;

 private:
  template <class Body>
  static auto serve(temper_call* call, Body body) noexcept -> decltype(body(std::declval<Exchange&>())) {
    auto& exchange = *static_cast<Exchange*>(call);
    try {
      return body(exchange);
    } catch (...) {
      if (!exchange.failure_) exchange.failure_ = std::current_exception();
      return decltype(body(exchange))();
    }
  }

  const RunServices& services() const {
    if (services_ == nullptr) temper::fail(Code::kInvalidArgument, "it asked for memory outside a run");
    return *services_;
  }

  static void on_fail(temper_call* call, const char* message) {
    serve(call, [&](Exchange& self) { throw Error(self.code_of_failure_, text_of(message)); });
  }

  static void on_add_output(temper_call* call, const temper_type* type) {
    serve(call, [&](Exchange& self) {
      WrittenType& output = self.outputs.emplace_back(WrittenType{text_of(type != nullptr ? type->dtype : nullptr)});
      for (int axis = 0; axis < type->rank; ++axis) output.sizes.push_back(text_of(type->sizes[axis]));
    });
  }

  static void on_expand(temper_call* call, const char* graph) {
    serve(call, [&](Exchange& self) { self.expansion = text_of(graph); });
  }

  static const temper_tensor* on_output(temper_call* call, std::int32_t index, const int64_t* shape,
                                        std::int32_t rank) {
    return serve(call, [&](Exchange& self) {
      return self.services().output(
          index, shape != nullptr ? std::optional(Ints(shape, shape + std::max(rank, 0))) : std::nullopt);
    });
  }

  static void* on_workspace(temper_call* call, int64_t size_bytes) {
    return serve(call, [&](Exchange& self) { return self.services().workspace(size_bytes); });
  }

  Code code_of_failure_;
  const RunServices* services_;
  std::exception_ptr failure_;
};

template <class Body>
decltype(auto) in_plugin(const temper_plugin& plugin, Body&& body) {
  return at_place([&] { return "plugin " + quote(plugin.name); }, body);
}

/// The symbols of the inputs, with their bounds, which text does not carry.
std::map<std::string, Dim> symbols_of(const Values& inputs) {
  std::map<std::string, Dim> symbols;
  for (const Value input : inputs) {
    for (const Dim& size : input.shape()) {
      size.for_each_symbol(
          [&](const Atom& symbol) { symbols.emplace(symbol.name, Dim::symbol(symbol.name, symbol.bounds)); });
    }
  }
  return symbols;
}

Values inline_expansion(Builder& b, const std::string& expansion, const Values& inputs) {
  std::string declarations;
  for (size_t i = 0; i < inputs.size(); ++i) declarations += text("x{}: {}; ", i, inputs[i].type());
  const Graph graph = at_place([] { return "its expansion"; }, [&] { return parse_graph(declarations + expansion); });
  if (graph.inputs.size() != inputs.size()) fail(Code::kInvalidModel, "its expansion declares inputs of its own");
  // Symbols that the expansion defines get new names, since it may be used many times.
  std::map<std::string, Dim> symbols = symbols_of(inputs);
  const auto rename = [&](const Atom& symbol) -> std::optional<Dim> {
    if (symbol.name.starts_with('@')) return std::nullopt;
    if (!symbols.contains(symbol.name)) symbols[symbol.name] = b.fresh_symbol(symbol.bounds);
    return symbols[symbol.name];
  };
  return b.inline_graph(substitute_symbols(graph, rename), inputs);
}

TensorType read_type(Builder& b, WrittenType written, const std::map<std::string, Dim>& symbols) {
  std::vector<bool> is_open;
  for (std::string& size : written.sizes) {
    is_open.push_back(size == "?");
    if (is_open.back()) size = "0";
  }
  const std::string source = written.dtype + bracketed(written.sizes);
  TensorType type = at_place([&] { return "output type " + quote(source); },
                             [&] { return parse_graph(text("y: {}; return", source)).input_types().at(0); });
  const auto known = [&](const Atom& symbol) {
    if (!symbols.contains(symbol.name)) fail(Code::kInvalidModel, "size {} is not from an input", quote(symbol.name));
    return symbols.at(symbol.name);
  };
  for (int axis = 0; axis < type.rank(); ++axis) {
    type.shape[axis] = is_open.at(axis) ? b.fresh_symbol() : type.dim(axis).substitute(known);
  }
  return type;
}

void describe(Exchange& call, const temper_plugin& plugin, void* state, const Values& inputs) {
  std::deque<std::string> texts;
  std::deque<std::vector<const char*>> shapes;
  std::vector<temper_type> types;
  for (const Value input : inputs) {
    std::vector<const char*>& sizes = shapes.emplace_back();
    for (const Dim& size : input.shape()) sizes.push_back(texts.emplace_back(size.str()).c_str());
    types.push_back({texts.emplace_back(dtype_name(input.dtype())).c_str(), input.rank(), sizes.data()});
  }
  call.enter([&] { plugin.describe(&call, state, types.data(), count_of(types)); });
}

}  // namespace

Instance::Instance(const temper_plugin& plugin, const Settings& settings)
    : plugin_(&plugin), settings_text_(print_settings(settings)) {
  std::vector<temper_field> values(plugin.fields, plugin.fields + plugin.field_count);
  for (temper_field& field : values) {
    std::visit([&](const auto& list) { field = {field.name, field.kind, std::ssize(list), list.data()}; },
               settings.at(field.name));
  }
  const auto destroy = [&plugin](void* state) {
    if (state != nullptr && plugin.destroy != nullptr) plugin.destroy(state);
  };
  Exchange call(plugin, Code::kInvalidModel);
  in_plugin(plugin, [&] { call.enter([&] { state_.reset(plugin.create(&call, values.data()), destroy); }); });
}

Values Instance::apply(Builder& b, const Values& inputs) const {
  return in_plugin(*plugin_, [&] {
    Exchange call(*plugin_, Code::kInvalidModel);
    describe(call, *plugin_, state_.get(), inputs);
    if (call.expansion) return inline_expansion(b, *call.expansion, inputs);
    PluginCall op{plugin_->name, plugin_->version, settings_text_, {}};
    const std::map<std::string, Dim> symbols = symbols_of(inputs);
    for (const WrittenType& output : call.outputs) op.results.push_back(read_type(b, output, symbols));
    return b.add_node(op, inputs);
  });
}

void Instance::run_cpu(std::span<const temper_tensor> inputs, const RunServices& services) const {
  Exchange call(*plugin_, Code::kInvalidArgument, &services);
  in_plugin(*plugin_,
            [&] { call.enter([&] { plugin_->run_cpu(&call, state_.get(), inputs.data(), count_of(inputs)); }); });
}

void Instance::run_cuda(std::span<const temper_tensor> inputs, const RunServices& services, void* stream) const {
  Exchange call(*plugin_, Code::kInvalidArgument, &services);
  call.stream = stream;
  in_plugin(*plugin_,
            [&] { call.enter([&] { plugin_->run_cuda(&call, state_.get(), inputs.data(), count_of(inputs)); }); });
}

}  // namespace temper::plugins
