// Defining a network layer by layer, for a model that has weights but no file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "temper/export.h"
#include "temper/tensor.h"

namespace temper {

/// Layers are ONNX's operators as of opset 21, or plugins, and tensors are known by name. Faults in a layer are
/// reported, with its name, by `build(network.serialize())`.
class TEMPER_API Network {
 public:
  using Size = std::variant<std::int64_t, std::string>;  ///< Fixed, or the name of a variable dimension.
  using Attribute =
      std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>, Tensor>;
  using Attributes = std::map<std::string, Attribute>;

  // Each of these returns the name of the new tensor. One is made up if none is given.
  std::string input(const std::string& name, DType dtype, const std::vector<Size>& shape);
  /// Copies a host tensor.
  std::string weight(const Tensor& value, const std::string& name = "");
  /// An input that is "" is an optional one left out. The layer has the name of its result.
  std::string add(const std::string& op, const std::vector<std::string>& inputs, const Attributes& attributes = {},
                  const std::string& name = "");
  /// For a layer with several results, which are named `name:0`, `name:1` and so on.
  std::vector<std::string> add_multiple(int count, const std::string& op, const std::vector<std::string>& inputs,
                                        const Attributes& attributes = {}, const std::string& name = "");

  void mark_output(const std::string& tensor);

  /// The name and the version of each plugin that is built in or loaded. The attribute `plugin_version` chooses one.
  static std::set<std::pair<std::string, std::string>> plugins();

  /// The network as a model that `build` reads. It can hold up to 2 GiB.
  std::vector<std::byte> serialize() const;

 private:
  std::string free_name(const std::string& wanted, const std::string& stem) const;
  void require_known(const std::string& tensor) const;
  void add_layer(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
                 const Attributes& attributes, const std::vector<std::string>& results);

  std::set<std::string> names_;
  std::string graph_;  // Encoded already.
};

}  // namespace temper
