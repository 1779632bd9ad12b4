// What stands behind a `ParsedModel`.
#pragma once

#include "import/format.h"
#include "import/network/definition.h"
#include "temper/parsed_model.h"

namespace temper {

class ParsedModel::State : public std::enable_shared_from_this<State> {
 public:
  State(std::string bytes, std::optional<std::filesystem::path> path, std::optional<std::filesystem::path> weights);

  Ports ports(const Part& part) const;
  void add_layer(NetworkDefinition& network, int index, const std::string& name, const Names& inputs,
                 const Names& results) const;
  void add_whole(NetworkDefinition& network, const Part& part, const std::map<std::string, std::string>& inputs,
                 const Names& results) const;

  std::optional<onnx::ModelDef> onnx_model;
  std::vector<Layer> layers;
  TensorMap weights;
  std::map<std::string, std::string> metadata;

 private:
  void list_onnx_layers();
  void list_caffe_layers();
  Graph import(const Part& part, ImportOptions options) const;

  std::string bytes_;  // Empty for ONNX.
  std::optional<std::filesystem::path> path_;
  std::optional<std::filesystem::path> weights_path_;
  std::vector<const onnx::NodeDef*> nodes_;  // By layer.
};

}  // namespace temper
