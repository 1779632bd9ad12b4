// Defining a network layer by layer, for a model that has weights but no file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "temper/engine.h"
#include "temper/error.h"
#include "temper/export.h"
#include "temper/tensor.h"

namespace temper {

class NetworkDefinition;

/// A model in memory. Layers are ONNX's operators or plugins, and tensors are known by name.
///
/// Each layer is checked as it is added, and its results have their types and shapes from then on. A call that throws
/// leaves the network as it was. Copies are independent, but share the weights.
class TEMPER_API Network {
 public:
  using Size = std::variant<std::int64_t, std::string>;  ///< Fixed, or the name of a variable dimension.
  /// A tensor is copied. A network is a `subgraph()`, as it stands when the layer is added.
  using Attribute = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>,
                                 std::vector<std::string>, Tensor, std::reference_wrapper<const Network>>;
  using Attributes = std::map<std::string, Attribute>;

  static constexpr int kDefaultOpset = 21;

  Network() : Network(kDefaultOpset) {}
  /// Operators have the meaning that they have in this version of ONNX's operator set.
  explicit Network(int opset);
  Network(const Network& other);
  Network& operator=(const Network& other);
  Network(Network&&) noexcept = default;
  Network& operator=(Network&&) noexcept = default;

  // Each of these returns the name of the new tensor, which is generated if none is given.
  std::string input(const std::string& name, DType dtype, const std::vector<Size>& shape);
  /// Shares the memory of a dense host tensor, which must not change until the last build. An engine has its own copy.
  /// A view without an owner is copied, since nothing keeps it alive.
  std::string weight(const Tensor& value, const std::string& name = "");
  /// The same, but a view without an owner is not copied: the caller keeps its memory alive until the last build.
  std::string borrow_weight(const Tensor& value, const std::string& name = "");
  /// `op` is "Conv", or "com.microsoft::FastGelu" in another domain. An input that is "" is an optional one left out.
  /// The layer has the name of its result.
  std::string add(const std::string& op, const std::vector<std::string>& inputs, const Attributes& attributes = {},
                  const std::string& name = "");
  /// For a layer with several results, which are named `name:0`, `name:1` and so on.
  std::vector<std::string> add_multiple(int count, const std::string& op, const std::vector<std::string>& inputs,
                                        const Attributes& attributes = {}, const std::string& name = "");

  void mark_output(const std::string& tensor);

  /// The type and the symbolic shape. Throws `kUnsupported` for a sequence, and for a rank that is not fixed.
  TensorInfo info(const std::string& tensor) const;

  /// An empty branch or body, for an attribute of an `If`, `Loop` or `Scan` of this network. Its layers can read this
  /// network's tensors, and its weights become this network's. Its inputs and outputs are matched by position.
  Network subgraph();

  /// Whether there is an operator or a plugin of that name.
  static bool supports(const std::string& op);
  /// The same without plugins. An operator takes precedence over a plugin of its name.
  static bool is_operator(const std::string& op);
  /// What adding this layer, with `result_count` results, would throw. Nothing is added.
  std::optional<Error> check(const std::string& op, const std::vector<std::string>& inputs,
                             const Attributes& attributes = {}, int result_count = 1) const;

  /// The name and the version of each plugin that is built in or loaded. The attribute `plugin_version` chooses one.
  static std::set<std::pair<std::string, std::string>> plugins();

  /// The network as an ONNX model, which can hold up to 2 GiB.
  std::vector<std::byte> serialize() const;

  /// For Temper's own use.
  NetworkDefinition& definition() const;

 private:
  explicit Network(std::shared_ptr<NetworkDefinition> definition) : definition_(std::move(definition)) {}

  std::shared_ptr<NetworkDefinition> definition_;  // Its subgraphs keep it alive too.
};

/// The layers that are left to compute with these profiles, and so can be given a precision. The others fold away.
TEMPER_API std::set<std::string> computed_layers(const Network& network, const std::vector<Profile>& profiles);

TEMPER_API Engine build(const Network& network, const BuildOptions& options = {});
/// `refit` with all the weights of another definition of the network.
TEMPER_API Engine refit_from(const Engine& engine, const Network& network);

}  // namespace temper
