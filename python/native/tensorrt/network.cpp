// Networks, their parsers, and the registry of plugins.
#include <nanobind/stl/optional.h>

#include "NvCaffeParser.h"
#include "NvOnnxParser.h"
#include "NvUffParser.h"
#include "values.h"

namespace temper::python {
namespace {

using Tensors = std::vector<ITensor*>;
using Held = const HeldWeights&;

int length_of(const Tensors& tensors) { return static_cast<int>(tensors.size()); }

template <class Layer>
Layer* holding(Layer* layer, std::initializer_list<HeldWeights> all) {
  for (const HeldWeights& held : all) held.give_to(layer);
  return layer;
}

/// What a creator made. It destroys that as the plugin asks.
struct PluginObject {
  std::shared_ptr<IPluginV2> v2;
  std::shared_ptr<IPluginV3> v3;
  nb::object fields;  // A plugin may point into them.
};

std::optional<PluginObject> create_plugin(IPluginCreatorInterface& creator, const char* name, nb::handle given,
                                          int phase) {
  PluginObject plugin{.fields = helper("stored_fields")(given)};
  std::vector<PluginField> fields;
  for (const nb::handle field : plugin.fields) {
    fields.emplace_back(nb::cast<const char*>(field[0]), nb::cast<Address>(field[1]).pointer,
                        nb::cast<PluginFieldType>(field[2]), nb::cast<int32_t>(field[3]));
  }
  const PluginFieldCollection collection{static_cast<int32_t>(fields.size()), fields.data()};
  if (std::string_view(creator.getInterfaceInfo().kind).ends_with("V3ONE")) {
    plugin.v3.reset(static_cast<IPluginCreatorV3One&>(creator).createPlugin(name, &collection, TensorRTPhase(phase)));
  } else if (IPluginV2* const made = static_cast<IPluginCreator&>(creator).createPlugin(name, &collection)) {
    plugin.v2.reset(made, [](IPluginV2* object) { object->destroy(); });
  }
  return plugin.v2 || plugin.v3 ? std::optional(plugin) : std::nullopt;
}

/// A creator's class is its author's, which Python does not know.
struct Creator {
  IPluginCreatorInterface* object;
};

void bind_plugins(nb::module_& m) {
  const auto second = [](const PluginObject& plugin) -> IPluginV2& {
    if (!plugin.v2) throw nb::attribute_error("the plugin is an IPluginV3");
    return *plugin.v2;
  };
  nb::class_<PluginObject>(m, "IPluginV2")
      .def_prop_ro("plugin_type", [=](const PluginObject& p) { return second(p).getPluginType(); })
      .def_prop_ro("plugin_version", [=](const PluginObject& p) { return second(p).getPluginVersion(); })
      .def_prop_ro("plugin_namespace", [=](const PluginObject& p) { return second(p).getPluginNamespace(); });
  nb::class_<Creator>(m, "IPluginCreator")
      .def_prop_ro("name", [](Creator& c) { return c.object->getPluginName(); })
      .def_prop_ro("plugin_version", [](Creator& c) { return c.object->getPluginVersion(); })
      .def_prop_ro("plugin_namespace", [](Creator& c) { return c.object->getPluginNamespace(); })
      .def_prop_ro(
          "field_names",
          [](Creator& c) {
            nb::object names = helper("PluginFieldCollection")();
            const PluginFieldCollection* const all = c.object->getFieldNames();
            for (int index = 0; all != nullptr && index < all->nbFields; ++index)
              names.attr("append")(helper("PluginField")(all->fields[index].name, nb::none(), all->fields[index].type));
            return names;
          })
      .def(
          "create_plugin",
          [](Creator& c, const char* name, nb::handle fields, int phase) {
            return create_plugin(*c.object, name, fields, phase);
          },
          "name"_a, "field_collection"_a, "phase"_a = 0);
  const auto all = [](IPluginRegistry& registry) {
    int32_t count = 0;
    IPluginCreatorInterface* const* const list = registry.getAllCreators(&count);
    std::vector<Creator> creators;
    for (int index = 0; index < count; ++index) creators.push_back({list[index]});
    return creators;
  };
  const auto find = [](IPluginRegistry& registry, const char* name, const char* version, const char* space) {
    IPluginCreatorInterface* const found = registry.getCreator(name, version, space);
    return found != nullptr ? std::optional(Creator{found}) : std::nullopt;
  };
  nb::class_<IPluginRegistry, INoCopy>(m, "IPluginRegistry")
      .def_prop_ro("plugin_creator_list", all)
      .def_prop_ro("all_creators", all)
      .def("get_plugin_creator", find, "type"_a, "version"_a, "plugin_namespace"_a = "")
      .def("get_creator", find, "name"_a, "version"_a = "1", "namespace"_a = "")
      .def(
          "load_library",
          [](IPluginRegistry& registry, nb::handle path) {
            void* const library = registry.loadLibrary(path_text(path).c_str());
            return library != nullptr ? nb::cast(Address{library}) : nb::none();
          },
          "plugin_path"_a)
      .def("deregister_library",
           [](IPluginRegistry& registry, Address library) { registry.deregisterLibrary(library.pointer); });
  m.def("get_plugin_registry", getPluginRegistry, nb::rv_policy::reference);
}

void bind_definition(nb::module_& m) {
  using Bound = INetworkDefinition;
  nb::class_<Bound, INoCopy> network(m, "INetworkDefinition");
  network.TEMPER_PROPERTY("name", Name)
      .def_prop_ro("flags", &Bound::getFlags)
      .def_prop_ro("has_implicit_batch_dimension", &Bound::hasImplicitBatchDimension)
      .def_prop_ro("num_inputs", &Bound::getNbInputs)
      .def_prop_ro("num_outputs", &Bound::getNbOutputs)
      .def_prop_ro("num_layers", &Bound::getNbLayers)
      .def("__len__", &Bound::getNbLayers)
      .def("__bool__", [](Bound&) { return true; })
      .def(
          "__getitem__",
          [](Bound& self, int index) {
            ILayer* const layer = self.getLayer(index < 0 ? index + self.getNbLayers() : index);
            return layer != nullptr ? layer : throw nb::index_error();
          },
          kInside)
      .def("get_flag", &Bound::getFlag, "flag"_a)
      .def("get_layer", &Bound::getLayer, "index"_a, kInside)
      .def("get_input", &Bound::getInput, "index"_a, kInside)
      .def("get_output", &Bound::getOutput, "index"_a, kInside)
      .def("add_input", &Bound::addInput, "name"_a, "dtype"_a, "shape"_a, kInside)
      .def("mark_output", &Bound::markOutput, "tensor"_a)
      .def("unmark_output", &Bound::unmarkOutput, "tensor"_a)
      .def("mark_output_for_shapes", &Bound::markOutputForShapes, "tensor"_a)
      .def("unmark_output_for_shapes", &Bound::unmarkOutputForShapes, "tensor"_a)
      .def("remove_tensor", &Bound::removeTensor, "tensor"_a)
      .def("mark_weights_refittable", &Bound::markWeightsRefittable, "name"_a)
      .def(
          "set_weights_name",
          [](Bound& self, Held held, const char* name) { return self.setWeightsName(held.weights, name); }, "weights"_a,
          "name"_a)
      .def("add_pooling_nd", &Bound::addPoolingNd, "input"_a, "type"_a, "window_size"_a, kInside)
      .def("add_pooling", &Bound::addPoolingNd, "input"_a, "type"_a, "window_size"_a, kInside)
      .def("add_attention", &Bound::addAttention, "query"_a, "key"_a, "value"_a, "norm_op"_a, "causal"_a, kInside)
      .def("add_rotary_embedding", &Bound::addRotaryEmbedding, "input"_a, "cos_cache"_a, "sin_cache"_a, "interleaved"_a,
           "rotary_embedding_dim"_a, kInside)
      .def("add_kv_cache_update", &Bound::addKVCacheUpdate, "cache"_a, "update"_a, "write_indices"_a, "cache_mode"_a,
           kInside)
      .def("add_rnn_v2", &Bound::addRNNv2, "input"_a, "layer_count"_a, "hidden_size"_a, "max_seq_length"_a, "op"_a,
           kInside)
      .def("add_activation", &Bound::addActivation, "input"_a, "type"_a, kInside)
      .def("add_parametric_relu", &Bound::addParametricReLU, "input"_a, "slopes"_a, kInside)
      .def("add_elementwise", &Bound::addElementWise, "input1"_a, "input2"_a, "op"_a, kInside)
      .def("add_unary", &Bound::addUnary, "input"_a, "op"_a, kInside)
      .def("add_select", &Bound::addSelect, "condition"_a, "then_input"_a, "else_input"_a, kInside)
      .def("add_identity", &Bound::addIdentity, "input"_a, kInside)
      .def("add_cast", &Bound::addCast, "input"_a, "to_type"_a, kInside)
      .def("add_quantize", &Bound::addQuantize, "input"_a, "scale"_a, "output_type"_a = DataType::kINT8, kInside)
      .def("add_dequantize", &Bound::addDequantize, "input"_a, "scale"_a, "output_type"_a = DataType::kFLOAT, kInside)
      .def("add_dynamic_quantize", &Bound::addDynamicQuantize, "input"_a, "axis"_a, "block_size"_a, "output_type"_a,
           "scale_type"_a, kInside)
      .def("add_reduce", &Bound::addReduce, "input"_a, "op"_a, "axes"_a, "keep_dims"_a, kInside)
      .def("add_cumulative", &Bound::addCumulative, "input"_a, "axis"_a, "op"_a, "exclusive"_a, "reverse"_a, kInside)
      .def("add_softmax", &Bound::addSoftMax, "input"_a, kInside)
      .def("add_ragged_softmax", &Bound::addRaggedSoftMax, "input"_a, "bounds"_a, kInside)
      .def("add_lrn", &Bound::addLRN, "input"_a, "window"_a, "alpha"_a, "beta"_a, "k"_a, kInside)
      .def("add_normalization", &Bound::addNormalization, "input"_a, "scale"_a, "bias"_a, "axesMask"_a, kInside)
      .def("add_normalization_v2", &Bound::addNormalization, "input"_a, "scale"_a, "bias"_a, "axesMask"_a, kInside)
      .def("add_topk", &Bound::addTopK, "input"_a, "op"_a, "k"_a, "axes"_a, "indices_type"_a = DataType::kINT32,
           kInside)
      .def("add_non_zero", &Bound::addNonZero, "input"_a, "indices_type"_a = DataType::kINT32, kInside)
      .def("add_nms", &Bound::addNMS, "boxes"_a, "scores"_a, "max_output_boxes_per_class"_a,
           "indices_type"_a = DataType::kINT32, kInside)
      .def("add_fill", &Bound::addFill, "shape"_a, "op"_a, "output_type"_a = DataType::kFLOAT, kInside)
      .def("add_shape", &Bound::addShape, "input"_a, kInside)
      .def("add_shuffle", &Bound::addShuffle, "input"_a, kInside)
      .def("add_squeeze", &Bound::addSqueeze, "input"_a, "axes"_a, kInside)
      .def("add_unsqueeze", &Bound::addUnsqueeze, "input"_a, "axes"_a, kInside)
      .def("add_slice", &Bound::addSlice, "input"_a, "start"_a, "shape"_a, "stride"_a, kInside)
      .def("add_padding_nd", &Bound::addPaddingNd, "input"_a, "pre_padding"_a, "post_padding"_a, kInside)
      .def("add_padding", &Bound::addPaddingNd, "input"_a, "pre_padding"_a, "post_padding"_a, kInside)
      .def("add_gather", &Bound::addGather, "input"_a, "indices"_a, "axis"_a, kInside)
      .def("add_gather_v2", &Bound::addGatherV2, "input"_a, "indices"_a, "mode"_a, kInside)
      .def("add_scatter", &Bound::addScatter, "data"_a, "indices"_a, "updates"_a, "mode"_a, kInside)
      .def("add_one_hot", &Bound::addOneHot, "indices"_a, "values"_a, "depth"_a, "axis"_a, kInside)
      .def("add_reverse_sequence", &Bound::addReverseSequence, "input"_a, "sequence_lens"_a, kInside)
      .def("add_resize", &Bound::addResize, "input"_a, kInside)
      .def("add_grid_sample", &Bound::addGridSample, "input"_a, "grid"_a, kInside)
      .def("add_loop", &Bound::addLoop, kInside)
      .def("add_if_conditional", &Bound::addIfConditional, kInside)
      .def("add_assertion", &Bound::addAssertion, "condition"_a, "message"_a, kInside)
      .def(
          "add_matrix_multiply",
          [](Bound& self, ITensor& a, MatrixOperation op_a, ITensor& b, MatrixOperation op_b) {
            return self.addMatrixMultiply(a, op_a, b, op_b);
          },
          "input0"_a, "op0"_a, "input1"_a, "op1"_a, kInside)
      .def(
          "add_concatenation",
          [](Bound& self, const Tensors& x) { return self.addConcatenation(x.data(), length_of(x)); }, "inputs"_a,
          kInside)
      .def(
          "add_einsum",
          [](Bound& self, const Tensors& x, const char* equation) {
            return self.addEinsum(x.data(), length_of(x), equation);
          },
          "inputs"_a, "equation"_a, kInside)
      .def(
          "add_constant",
          [](Bound& self, const Dims& shape, Held held) {
            return holding(self.addConstant(shape, held.weights), {held});
          },
          "shape"_a, "weights"_a, kInside)
      .def(
          "add_fully_connected",
          [](Bound& self, ITensor& x, int64_t count, Held kernel, Held bias) {
            return holding(self.addFullyConnected(x, count, kernel.weights, bias.weights), {kernel, bias});
          },
          "input"_a, "num_outputs"_a, "kernel"_a.none(), "bias"_a = nb::none(), kInside)
      .def(
          "add_plugin_v2",
          [](Bound& self, const Tensors& x, const PluginObject& plugin) {
            if (!plugin.v2) throw nb::type_error("the plugin is an IPluginV3, for add_plugin_v3");
            return holding(self.addPluginV2(x.data(), length_of(x), *plugin.v2), {{.owner = plugin.fields}});
          },
          "inputs"_a, "plugin"_a, kInside)
      .def(
          "add_plugin_v3",
          [](Bound& self, const Tensors& x, const Tensors& shapes, const PluginObject& plugin) {
            if (!plugin.v3) throw nb::type_error("the plugin is an IPluginV2, for add_plugin_v2");
            return holding(self.addPluginV3(x.data(), length_of(x), shapes.data(), length_of(shapes), *plugin.v3),
                           {{.owner = plugin.fields}});
          },
          "inputs"_a, "shape_inputs"_a, "plugin"_a, kInside);
  for (const std::string name :
       {"add_convolution", "add_convolution_nd", "add_deconvolution", "add_deconvolution_nd"}) {
    const bool is_transposed = name.starts_with("add_de");
    network.def(
        name.c_str(),
        [is_transposed](Bound& self, ITensor& x, int64_t maps, const Dims& size, Held kernel, Held bias) {
          return holding<ILayer>(
              is_transposed ? static_cast<ILayer*>(self.addDeconvolutionNd(x, maps, size, kernel.weights, bias.weights))
                            : self.addConvolutionNd(x, maps, size, kernel.weights, bias.weights),
              {kernel, bias});
        },
        "input"_a, "num_output_maps"_a, "kernel_shape"_a, "kernel"_a.none(), "bias"_a = nb::none(), kInside);
  }
  for (const char* name : {"add_scale", "add_scale_nd"}) {
    network.def(
        name,
        [](Bound& self, ITensor& x, ScaleMode mode, Held shift, Held scale, Held power, std::optional<int> axis) {
          return holding(axis ? self.addScaleNd(x, mode, shift.weights, scale.weights, power.weights, *axis)
                              : self.addScale(x, mode, shift.weights, scale.weights, power.weights),
                         {shift, scale, power});
        },
        "input"_a, "mode"_a, "shift"_a = nb::none(), "scale"_a = nb::none(), "power"_a = nb::none(),
        "channel_axis"_a = nb::none(), kInside);
  }
}

void bind_onnx_parser(nb::module_& m) {
  using nvonnxparser::IErrorList;
  nb::class_<IErrorList, INoCopy>(m, "ErrorList")
      .def_prop_ro("num_errors", &IErrorList::getNbErrors)
      .def("clear_errors", &IErrorList::clearErrors)
      .def(
          "get_error",
          [](IErrorList& list, int index) {
            const nvonnxparser::IParserError* const error = list.getError(index);
            if (error == nullptr) throw nb::index_error();
            return helper("ParserError")(nb::bytes(error->desc()), error->code(), error->node(),
                                         nb::bytes(error->nodeName()), nb::bytes(error->nodeOperator()));
          },
          "index"_a);
  using Bound = nvonnxparser::IParser;
  nb::class_<Bound, IErrorList>(m, "OnnxParser")
      .def(
          "__init__",
          [](Bound* self, INetworkDefinition& network, nb::handle logger) {
            new (self) Bound(network, logger_for(logger));
          },
          "network"_a, "logger"_a, nb::keep_alive<1, 2>())
      .def(
          "parse",
          [](Bound& self, nb::handle model, nb::handle path) {
            const Bytes bytes(model);
            const std::string place = path.is_none() ? "" : path_text(path);
            const nb::gil_scoped_release unlocked;
            return self.parse(bytes.data(), bytes.size(), place.c_str());
          },
          "model"_a, "path"_a = nb::none())
      .def(
          "parse_from_file",
          [](Bound& self, nb::handle model) {
            const std::string path = path_text(model);
            const nb::gil_scoped_release unlocked;
            return self.parseFromFile(path.c_str(), 0);
          },
          "model"_a)
      .def_prop_ro("num_subgraphs", &Bound::getNbSubgraphs)
      .def("is_subgraph_supported", &Bound::isSubgraphSupported, "index"_a)
      .def(
          "get_subgraph_nodes",
          [](Bound& self, int64_t index) {
            int64_t count = 0;
            const int64_t* const nodes = self.getSubgraphNodes(index, count);
            return std::vector(nodes, nodes + count);
          },
          "index"_a)
      .def("get_used_vc_plugin_libraries", [](Bound&) { return nb::list(); })
      .def("supports_operator", &Bound::supportsOperator, "op_name"_a)
      .def("get_layer_output_tensor", &Bound::getLayerOutputTensor, "name"_a, "i"_a, kInside)
      .TEMPER_PROPERTY("flags", Flags)
      .def("set_flag", &Bound::setFlag, "flag"_a)
      .def("clear_flag", &Bound::clearFlag, "flag"_a)
      .def("get_flag", &Bound::getFlag, "flag"_a);
}

/// A parser's table of blobs, whose own class is private.
struct BlobTable {
  const nvcaffeparser1::IBlobNameToTensor* blobs;
};

void bind_legacy_parsers(nb::module_& m) {
  using Caffe = nvcaffeparser1::ICaffeParser;
  const auto table = [](const nvcaffeparser1::IBlobNameToTensor* blobs) {
    return blobs != nullptr ? std::optional(BlobTable{blobs}) : std::nullopt;
  };
  nb::class_<BlobTable>(m, "IBlobNameToTensor")
      .def("find", [](BlobTable& self, const char* name) { return self.blobs->find(name); }, "name"_a, kInside);
  nb::class_<Caffe, INoCopy>(m, "CaffeParser")
      .def(nb::init<>())
      .def(
          "parse",
          [=](Caffe& self, nb::handle deploy, nb::handle model, INetworkDefinition& network, DataType type) {
            return table(
                self.parse(path_text(deploy).c_str(), model.is_none() ? "" : path_text(model).c_str(), network, type));
          },
          "deploy"_a, "model"_a.none(), "network"_a, "dtype"_a = DataType::kFLOAT, nb::keep_alive<0, 1>())
      .def(
          "parse_buffer",
          [=](Caffe& self, nb::handle deploy, nb::handle model, INetworkDefinition& network, DataType type) {
            const Bytes text(deploy);
            const Bytes weights(model);
            return table(self.parseBuffers(text.data(), text.size(), weights.data(), weights.size(), network, type));
          },
          "deploy_buffer"_a, "model_buffer"_a, "network"_a, "dtype"_a = DataType::kFLOAT, nb::keep_alive<0, 1>())
      .def(
          "parse_binary_proto",
          [](Caffe& self, nb::handle path) {
            const std::unique_ptr<nvcaffeparser1::IBinaryProtoBlob> blob(
                self.parseBinaryProto(path_text(path).c_str()));
            if (!blob) return nb::object(nb::none());
            const DimsNCHW dims = blob->getDimensions();
            return weights_object({DataType::kFLOAT, blob->getData(), dims.n() * dims.c() * dims.h() * dims.w()});
          },
          "filename"_a);
  using Uff = nvuffparser::IUffParser;
  nb::class_<Uff, INoCopy>(m, "UffParser")
      .def(nb::init<>())
      .def("register_input", &Uff::registerInput, "name"_a, "shape"_a, "order"_a = nvuffparser::UffInputOrder::kNCHW)
      .def("register_output", &Uff::registerOutput, "name"_a)
      .def(
          "parse",
          [](Uff& self, nb::handle file, INetworkDefinition& network, DataType type) {
            return self.parse(path_text(file).c_str(), network, type);
          },
          "file"_a, "network"_a, "weights_type"_a = DataType::kFLOAT)
      .def(
          "parse_buffer",
          [](Uff& self, nb::handle buffer, INetworkDefinition& network, DataType type) {
            const Bytes bytes(buffer);
            return self.parseBuffer(bytes.data(), bytes.size(), network, type);
          },
          "buffer"_a, "network"_a, "weights_type"_a = DataType::kFLOAT);
}

}  // namespace

void bind_network(nb::module_& m) {
  bind_plugins(m);
  bind_definition(m);
  bind_onnx_parser(m);
  bind_legacy_parsers(m);
}

}  // namespace temper::python
