// Runtimes, engines, contexts, inspectors and refitters.
#include <nanobind/stl/pair.h>

#include "NvOnnxParser.h"
#include "values.h"

namespace temper::python {
namespace {

using Names = std::vector<const char*>;

struct PythonProfiler final : Forwarding<IProfiler> {
  void reportLayerTime(const char* layer, float ms) override {
    const nb::gil_scoped_acquire lock;
    target.attr("report_layer_time")(layer, ms);
  }
};

struct PythonAllocator final : Forwarding<IOutputAllocator> {
  void* reallocateOutputAsync(const char* name, void* current, uint64_t size, uint64_t alignment,
                              cudaStream_t stream) override {
    const nb::gil_scoped_acquire lock;
    return nb::cast<Address>(
               target.attr("reallocate_output_async")(name, Address{current}, size, alignment, Address{stream}))
        .pointer;
  }
  void notifyShape(const char* name, const Dims& dims) override {
    const nb::gil_scoped_acquire lock;
    target.attr("notify_shape")(name, dims);
  }
};

/// An index, or a name.
int binding_of(const ICudaEngine& engine, nb::handle key) {
  const int index =
      nb::isinstance<nb::str>(key) ? engine.getBindingIndex(nb::cast<const char*>(key)) : nb::cast<int>(nb::int_(key));
  if (index < 0 || index >= engine.getNbBindings()) throw nb::index_error("the engine has no such binding");
  return index;
}

/// As long as the longest list that a context may read.
std::vector<void*> bindings_of(const IExecutionContext& context, const std::vector<Address>& given,
                               bool is_by_profile) {
  const size_t count = context.getEngine().getNbIOTensors();
  std::vector<void*> bindings(is_by_profile && given.size() <= count ? context.getOptimizationProfile() * count : 0);
  for (const Address& address : given) bindings.push_back(address.pointer);
  bindings.resize(std::max<size_t>(bindings.size(), context.getEngine().getNbBindings()));
  return bindings;
}

std::vector<Dims> profile_shapes(const ICudaEngine& engine, const char* name, int profile) {
  return {engine.getProfileShape(name, profile, OptProfileSelector::kMIN),
          engine.getProfileShape(name, profile, OptProfileSelector::kOPT),
          engine.getProfileShape(name, profile, OptProfileSelector::kMAX)};
}

void bind_engine(nb::module_& m) {
  TEMPER_CLASS(ISerializationConfig, INoCopy,
               TEMPER_PROPERTY("flags", Flags)
                   .def("set_flag", &Bound::setFlag)
                   .def("clear_flag", &Bound::clearFlag)
                   .def("get_flag", &Bound::getFlag));
  using Bound = ICudaEngine;
  nb::class_<Bound, INoCopy>(m, "ICudaEngine")
      .def(
          "create_execution_context",
          [](Bound& self, ExecutionContextAllocationStrategy strategy) {
            return self.createExecutionContext(strategy);
          },
          "strategy"_a = ExecutionContextAllocationStrategy::kSTATIC)
      .def("create_execution_context_without_device_memory", &Bound::createExecutionContextWithoutDeviceMemory)
      .def("create_engine_inspector", &Bound::createEngineInspector)
      .def("create_serialization_config", &Bound::createSerializationConfig)
      .def("serialize", [](Bound& self) { return host_memory(self.serialize()); })
      .def("serialize_with_config",
           [](Bound& self, ISerializationConfig& config) { return host_memory(self.serializeWithConfig(config)); })
      .def_prop_ro("name", &Bound::getName)
      .def_prop_ro("num_layers", &Bound::getNbLayers)
      .def_prop_ro("refittable", &Bound::isRefittable)
      .def_prop_ro("num_optimization_profiles", &Bound::getNbOptimizationProfiles)
      .def_prop_ro("has_implicit_batch_dimension", &Bound::hasImplicitBatchDimension)
      .def_prop_ro("max_batch_size", &Bound::getMaxBatchSize)
      .def_prop_ro("profiling_verbosity", &Bound::getProfilingVerbosity)
      .def_prop_ro("tactic_sources", &Bound::getTacticSources)
      .def_prop_ro("hardware_compatibility_level", &Bound::getHardwareCompatibilityLevel)
      .def_prop_ro("engine_capability", &Bound::getEngineCapability)
      .def_prop_ro("num_aux_streams", &Bound::getNbAuxStreams)
      .def_prop_ro("device_memory_size", &Bound::getDeviceMemorySizeV2)
      .def_prop_ro("device_memory_size_v2", &Bound::getDeviceMemorySizeV2)
      .def_prop_ro("streamable_weights_size", &Bound::getStreamableWeightsSize)
      .def_prop_ro("weight_streaming_scratch_memory_size", &Bound::getWeightStreamingScratchMemorySize)
      .TEMPER_PROPERTY("weight_streaming_budget_v2", WeightStreamingBudgetV2)
      .def("get_weight_streaming_automatic_budget", &Bound::getWeightStreamingAutomaticBudget)
      .def("get_device_memory_size_for_profile", &Bound::getDeviceMemorySizeForProfileV2, "profile_index"_a)
      .def("get_device_memory_size_for_profile_v2", &Bound::getDeviceMemorySizeForProfileV2, "profile_index"_a)
      .def("get_engine_stat", &Bound::getEngineStat, "stat"_a)
      .def_prop_ro("num_io_tensors", &Bound::getNbIOTensors)
      .def("get_tensor_name", &Bound::getIOTensorName, "index"_a)
      .def("get_tensor_mode", &Bound::getTensorIOMode, "name"_a)
      .def("get_tensor_shape", &Bound::getTensorShape, "name"_a)
      .def("get_tensor_dtype", &Bound::getTensorDataType, "name"_a)
      .def("get_tensor_location", &Bound::getTensorLocation, "name"_a)
      .def("is_shape_inference_io", &Bound::isShapeInferenceIO, "name"_a)
      .def("is_debug_tensor", &Bound::isDebugTensor, "name"_a)
      .def("get_tensor_format", &Bound::getTensorFormat, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_format_desc", &Bound::getTensorFormatDesc, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_vectorized_dim", &Bound::getTensorVectorizedDim, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_components_per_element", &Bound::getTensorComponentsPerElement, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_bytes_per_component", &Bound::getTensorBytesPerComponent, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_profile_shape", profile_shapes, "name"_a, "profile_index"_a)
      .def(
          "get_tensor_profile_values",
          [](Bound& self, int profile, const char* name) {
            const Dims shape = self.getTensorShape(name);
            std::vector<std::vector<int64_t>> all;
            for (int end = 0; end < EnumMax<OptProfileSelector>(); ++end) {
              if (const int64_t* values = self.getProfileTensorValuesV2(name, profile, OptProfileSelector(end)))
                all.emplace_back(values, values + (shape.nbDims == 0 ? 1 : shape.d[0]));
            }
            return all;
          },
          "profile_index"_a, "name"_a)
      .def_prop_ro("num_bindings", &Bound::getNbBindings)
      .def("__len__", &Bound::getNbBindings)
      .def("__getitem__",
           [](Bound& self, nb::handle key) {
             if (nb::isinstance<nb::str>(key)) return nb::cast(self.getBindingIndex(nb::cast<const char*>(key)));
             const int index = nb::cast<int>(key);
             return nb::cast(
                 self.getBindingName(binding_of(self, nb::int_(index < 0 ? index + self.getNbBindings() : index))));
           })
      .def("get_binding_index", &Bound::getBindingIndex, "name"_a)
      .def("get_binding_name", &Bound::getBindingName, "index"_a)
      .def("binding_is_input", [](Bound& self, nb::handle key) { return self.bindingIsInput(binding_of(self, key)); })
      .def("is_shape_binding", [](Bound& self, nb::handle key) { return self.isShapeBinding(binding_of(self, key)); })
      .def("get_binding_shape",
           [](Bound& self, nb::handle key) { return self.getBindingDimensions(binding_of(self, key)); })
      .def("get_binding_dtype",
           [](Bound& self, nb::handle key) { return self.getBindingDataType(binding_of(self, key)); })
      .def("get_location", [](Bound& self, nb::handle key) { return self.getLocation(binding_of(self, key)); })
      .def(
          "get_profile_shape",
          [](Bound& self, int profile, nb::handle key) {
            return profile_shapes(self, self.tensorOf(binding_of(self, key)), profile);
          },
          "profile_index"_a, "binding"_a);
}

void bind_context(nb::module_& m) {
  using Bound = IExecutionContext;
  using Addresses = const std::vector<Address>&;
  nb::class_<Bound, INoCopy>(m, "IExecutionContext")
      .def_prop_ro("engine", &Bound::getEngine)
      .TEMPER_PROPERTY("name", Name)
      .TEMPER_PROPERTY("active_optimization_profile", OptimizationProfile)
      .TEMPER_PROPERTY("enqueue_emits_profile", EnqueueEmitsProfile)
      .TEMPER_PROPERTY("debug_sync", DebugSync)
      .TEMPER_PROPERTY("persistent_cache_limit", PersistentCacheLimit)
      .TEMPER_PROPERTY("nvtx_verbosity", NvtxVerbosity)
      .def_prop_rw(
          "profiler", [](Bound& self) { return target_of(self.getProfiler()); },
          [](Bound& self, nb::handle given) {
            self.setProfiler(adapt<PythonProfiler>(nb::find(self), given, self.getProfiler()));
          },
          nb::for_setter(nb::arg().none()))
      .def("report_to_profiler", &Bound::reportToProfiler, WithoutGil())
      .def(
          "set_optimization_profile_async",
          [](Bound& self, int profile, Address) { return self.setOptimizationProfile(profile); }, "profile_index"_a,
          "stream_handle"_a.none())
      .def("set_input_shape", &Bound::setInputShape, "name"_a, "shape"_a)
      .def("get_tensor_shape", &Bound::getTensorShape, "name"_a)
      .def("get_tensor_strides", &Bound::getTensorStrides, "name"_a)
      .def("set_binding_shape", &Bound::setBindingDimensions, "binding"_a, "shape"_a)
      .def("get_binding_shape", &Bound::getBindingDimensions, "binding"_a)
      .def("get_strides", &Bound::getStrides, "binding"_a)
      .def_prop_ro("all_binding_shapes_specified", &Bound::allInputDimensionsSpecified)
      .def_prop_ro("all_shape_inputs_specified", &Bound::allInputShapesSpecified)
      .def("infer_shapes",
           [](Bound& self) {
             Names names(self.getEngine().getNbIOTensors());
             const int count = self.inferShapes(static_cast<int>(names.size()), names.data());
             if (count < 0) throw std::runtime_error("the shapes of the inputs do not fit; the logger has the reason");
             names.resize(count);
             return names;
           })
      .def(
          "set_tensor_address",
          [](Bound& self, const char* name, Address memory) { return self.setTensorAddress(name, memory.pointer); },
          "name"_a, "memory"_a.none())
      .def(
          "get_tensor_address",
          [](Bound& self, const char* name) { return Address{self.getOutputTensorAddress(name)}; }, "name"_a)
      .def(
          "set_output_allocator",
          [](Bound& self, const char* name, nb::handle given) {
            return self.setOutputAllocator(
                name, adapt<PythonAllocator>(nb::find(self), given, self.getOutputAllocator(name)));
          },
          "name"_a, "output_allocator"_a.none())
      .def(
          "get_output_allocator",
          [](Bound& self, const char* name) { return target_of(self.getOutputAllocator(name)); }, "name"_a)
      .def("get_max_output_size", &Bound::getMaxOutputSize, "name"_a)
      .def(
          "set_device_memory",
          [](Bound& self, Address memory, int64_t size) { self.setDeviceMemoryV2(memory.pointer, size); },
          "memory"_a.none(), "size"_a)
      .def_prop_rw(
          "device_memory", [](Bound&) { return nb::none(); },
          [](Bound& self, Address memory) { self.setDeviceMemory(memory.pointer); })
      .def("update_device_memory_size_for_shapes", &Bound::updateDeviceMemorySizeForShapes)
      .def("get_input_consumed_event", [](Bound& self) { return Address{self.getInputConsumedEvent()}; })
      .def(
          "set_aux_streams", [](Bound&, Addresses) {}, "aux_streams"_a)
      .def(
          "set_input_consumed_event",
          [](Bound& self, Address event) {
            return self.setInputConsumedEvent(static_cast<cudaEvent_t>(event.pointer));
          },
          "event"_a)
      .def(
          "execute_async_v3", [](Bound& self, Address stream) { return self.enqueueV3(stream.stream()); },
          "stream_handle"_a.none(), WithoutGil())
      .def(
          "execute_v2",
          [](Bound& self, Addresses given) { return self.executeV2(bindings_of(self, given, false).data()); },
          "bindings"_a, WithoutGil())
      .def(
          "execute",
          [](Bound& self, int batch, Addresses given) {
            return self.execute(batch, bindings_of(self, given, false).data());
          },
          "batch_size"_a = 1, "bindings"_a, WithoutGil())
      .def(
          "execute_async_v2",
          [](Bound& self, Addresses given, Address stream, Address consumed) {
            auto* event = static_cast<cudaEvent_t>(consumed.pointer);
            return self.enqueueV2(bindings_of(self, given, true).data(), stream.stream(), &event);
          },
          "bindings"_a, "stream_handle"_a.none(), "input_consumed"_a = nb::none(), WithoutGil())
      .def(
          "execute_async",
          [](Bound& self, int batch, Addresses given, Address stream, Address consumed) {
            auto* event = static_cast<cudaEvent_t>(consumed.pointer);
            return self.enqueue(batch, bindings_of(self, given, true).data(), stream.stream(), &event);
          },
          "batch_size"_a = 1, "bindings"_a, "stream_handle"_a = nb::none(), "input_consumed"_a = nb::none(),
          WithoutGil());

  nb::class_<IEngineInspector, INoCopy>(m, "EngineInspector")
      .def_prop_rw("execution_context", &IEngineInspector::getExecutionContext, &IEngineInspector::setExecutionContext,
                   nb::for_getter(nb::rv_policy::reference), nb::for_setter(nb::keep_alive<1, 2>()))
      .def("get_layer_information", &IEngineInspector::getLayerInformation, "layer_index"_a, "format"_a)
      .def("get_engine_information", &IEngineInspector::getEngineInformation, "format"_a);
}

void bind_refitters(nb::module_& m) {
  using Bound = IRefitter;
  using Held = const HeldWeights&;
  nb::class_<Bound, INoCopy>(m, "Refitter")
      .def(
          "__init__",
          [](Bound* self, ICudaEngine& engine, nb::handle logger) { new (self) Bound(engine, logger_for(logger)); },
          "engine"_a, "logger"_a)
      .TEMPER_PROPERTY("max_threads", MaxThreads)
      .TEMPER_PROPERTY("weights_validation", WeightsValidation)
      .def(
          "set_weights",
          [](Bound& self, const char* layer, WeightsRole role, Held held) {
            return self.setWeights(layer, role, held.weights);
          },
          "layer_name"_a, "role"_a, "weights"_a)
      .def(
          "set_named_weights",
          [](Bound& self, const char* name, Held held, TensorLocation location) {
            return self.setNamedWeights(name, held.weights, location);
          },
          "name"_a, "weights"_a, "location"_a = TensorLocation::kHOST)
      .def("unset_named_weights", &Bound::unsetNamedWeights, "weights_name"_a)
      .def(
          "get_named_weights",
          [](Bound& self, const char* name) { return helper("Weights")(weights_object(self.getNamedWeights(name))); },
          "weights_name"_a)
      .def(
          "get_weights_prototype",
          [](Bound& self, const char* name) {
            const Weights prototype = self.getWeightsPrototype(name);
            return helper("Weights")(prototype.type, 0, prototype.count);
          },
          "weights_name"_a)
      .def("get_all_weights",
           [](Bound& self) {
             Names names(self.getAllWeights(0, nullptr));
             self.getAllWeights(static_cast<int>(names.size()), names.data());
             return names;
           })
      .def("get_all",
           [](Bound& self) {
             Names layers(self.getAll(0, nullptr, nullptr));
             std::vector<WeightsRole> roles(layers.size());
             self.getAll(static_cast<int>(layers.size()), layers.data(), roles.data());
             return std::pair(layers, roles);
           })
      .def("get_missing_weights", [](Bound&) { return nb::list(); })
      .def("get_missing", [](Bound&) { return nb::make_tuple(nb::list(), nb::list()); })
      .def("refit_cuda_engine", &Bound::refitCudaEngine, WithoutGil())
      .def(
          "refit_cuda_engine_async", [](Bound& self, Address) { return self.refitCudaEngine(); }, "stream_handle"_a,
          WithoutGil());
  using Reader = nvonnxparser::IParserRefitter;
  nb::class_<Reader, nvonnxparser::IErrorList>(m, "OnnxParserRefitter")
      .def(
          "__init__",
          [](Reader* self, Bound& refitter, nb::handle logger) { new (self) Reader(refitter, logger_for(logger)); },
          "refitter"_a, "logger"_a)
      .def(
          "refit_from_file",
          [](Reader& self, nb::handle model) { return self.refitFromFile(path_text(model).c_str()); }, "model"_a)
      .def(
          "refit_from_bytes",
          [](Reader& self, nb::handle model, nb::handle path) {
            const Bytes bytes(model);
            return self.refitFromBytes(bytes.data(), bytes.size(), path.is_none() ? "" : path_text(path).c_str());
          },
          "model"_a, "path"_a = nb::none());
}

}  // namespace

void bind_runtime(nb::module_& m) {
  bind_engine(m);
  bind_context(m);
  bind_refitters(m);
  using Bound = IRuntime;
  nb::class_<Bound, INoCopy>(m, "Runtime")
      .def(
          "__init__", [](Bound* self, nb::handle logger) { new (self) Bound(logger_for(logger)); }, "logger"_a)
      .def_prop_ro("logger", [](Bound& self) { return target_of(self.getLogger()); })
      .def_prop_ro("num_DLA_cores", &Bound::getNbDLACores)
      .TEMPER_GPU_ALLOCATOR()
      .TEMPER_PROPERTY("DLA_core", DLACore)
      .TEMPER_PROPERTY("max_threads", MaxThreads)
      .TEMPER_PROPERTY("engine_host_code_allowed", EngineHostCodeAllowed)
      .TEMPER_PROPERTY("tempfile_control_flags", TempfileControlFlags)
      .def("get_plugin_registry", &Bound::getPluginRegistry, nb::rv_policy::reference)
      .def(
          "deserialize_cuda_engine",
          [](Bound& self, nb::handle given) {
            const Bytes bytes(helper("engine_bytes")(given));
            const nb::gil_scoped_release unlocked;
            return self.deserializeCudaEngine(bytes.data(), bytes.size());
          },
          "serialized_engine"_a);
}

}  // namespace temper::python
