// Builders, with their configurations, profiles, calibrators and timing caches.
#include "values.h"

namespace temper::python {
namespace {

constexpr OptProfileSelector kEnds[] = {OptProfileSelector::kMIN, OptProfileSelector::kOPT, OptProfileSelector::kMAX};

struct PythonCalibrator final : Forwarding<IInt8Calibrator> {
  int32_t getBatchSize() const override {
    const nb::gil_scoped_acquire lock;
    return nb::cast<int32_t>(target.attr("get_batch_size")());
  }

  bool getBatch(void* bindings[], const char* names[], int32_t count) override {
    const nb::gil_scoped_acquire lock;
    const nb::object given = target.attr("get_batch")(std::vector(names, names + count));
    if (given.is_none() || nb::len(given) == 0) return false;
    if (nb::len(given) != count) throw std::invalid_argument("get_batch must give an address for each name");
    for (int index = 0; index < count; ++index) bindings[index] = nb::cast<Address>(given[index]).pointer;
    return true;
  }

  const void* readCalibrationCache(size_t& length) override {
    const nb::gil_scoped_acquire lock;
    const nb::object given = target.attr("read_calibration_cache")();
    if (given.is_none()) return nullptr;
    const Bytes bytes(given);
    length = bytes.size();
    return cache.assign(bytes.data(), length).data();
  }

  void writeCalibrationCache(const void* data, size_t length) override {
    const nb::gil_scoped_acquire lock;
    target.attr("write_calibration_cache")(nb::steal(PyMemoryView_FromObject(nb::bytes(data, length).ptr())));
  }

  CalibrationAlgoType getAlgorithm() override {
    const nb::gil_scoped_acquire lock;
    return nb::cast<CalibrationAlgoType>(target.attr("get_algorithm")());
  }

  bool checksCache() const override { return true; }

  std::string cache;
};

struct PythonMonitor final : Forwarding<IProgressMonitor> {
  void phaseStart(const char* phase, const char* parent, int32_t steps) override {
    const nb::gil_scoped_acquire lock;
    target.attr("phase_start")(phase, parent, steps);
  }
  bool stepComplete(const char* phase, int32_t step) override {
    const nb::gil_scoped_acquire lock;
    return static_cast<bool>(nb::bool_(target.attr("step_complete")(phase, step)));
  }
  void phaseFinish(const char* phase) override {
    const nb::gil_scoped_acquire lock;
    target.attr("phase_finish")(phase);
  }
};

/// Lets Ctrl-C end a build that has no monitor. One that has runs Python, which then sees the signal itself.
class Interruptions final : public IProgressMonitor {
 public:
  static ICudaEngine* build(IBuilder& builder, INetworkDefinition& network, IBuilderConfig& config) {
    Interruptions watch;
    IProgressMonitor* const own = config.getProgressMonitor();
    if (own == nullptr) config.setProgressMonitor(&watch);
    std::unique_ptr<ICudaEngine> engine;
    {
      const nb::gil_scoped_release unlocked;
      engine.reset(builder.buildEngineWithConfig(network, config));
    }
    config.setProgressMonitor(own);
    if (watch.raised_) std::rethrow_exception(watch.raised_);
    return engine.release();
  }

 private:
  void phaseStart(const char*, const char*, int32_t) override {}
  void phaseFinish(const char*) override {}
  bool stepComplete(const char*, int32_t) override {
    const nb::gil_scoped_acquire lock;
    if (PyErr_CheckSignals() != 0) raised_ = std::make_exception_ptr(nb::python_error());
    return !raised_;
  }

  std::exception_ptr raised_;
};

template <class Bound>
void bind_calibrator(nb::class_<Bound, INoCopy>& bound) {
  bound.def_prop_rw(
      "int8_calibrator", [](Bound& self) { return target_of(self.getInt8Calibrator()); },
      [](Bound& self, nb::handle given) {
        self.setInt8Calibrator(adapt<PythonCalibrator>(nb::find(self), given, self.getInt8Calibrator()));
      },
      nb::for_setter(nb::arg().none()));
}

void bind_profile(nb::module_& m) {
  using Bound = IOptimizationProfile;
  using Values = const std::vector<int64_t>&;
  nb::class_<Bound, INoCopy>(m, "IOptimizationProfile")
      .TEMPER_PROPERTY("extra_memory_target", ExtraMemoryTarget)
      .def("__bool__", &Bound::isValid)
      .def(
          "set_shape",
          [](Bound& self, const char* input, const Dims& min, const Dims& opt, const Dims& max) {
            if (min.nbDims != opt.nbDims || opt.nbDims != max.nbDims)
              throw nb::value_error("the shapes differ in rank");
            if (!self.setDimensions(input, kEnds[0], min) || !self.setDimensions(input, kEnds[1], opt) ||
                !self.setDimensions(input, kEnds[2], max))
              throw nb::value_error("a profile's sizes cannot be negative");
          },
          "input"_a, "min"_a, "opt"_a, "max"_a)
      .def(
          "get_shape",
          [](Bound& self, const char* input) {
            std::vector<Dims> shapes;
            for (const OptProfileSelector end : kEnds)
              if (const Dims dims = self.getDimensions(input, end); dims.nbDims >= 0) shapes.push_back(dims);
            return shapes;
          },
          "input"_a)
      .def(
          "set_shape_input",
          [](Bound& self, const char* input, Values min, Values opt, Values max) {
            for (int end = 0; Values values : {min, opt, max})
              self.setShapeValuesV2(input, kEnds[end++], values.data(), static_cast<int>(values.size()));
          },
          "input"_a, "min"_a, "opt"_a, "max"_a)
      .def(
          "get_shape_input",
          [](Bound& self, const char* input) {
            std::vector<std::vector<int64_t>> all;
            for (const OptProfileSelector end : kEnds)
              if (const int64_t* values = self.getShapeValuesV2(input, end))
                all.emplace_back(values, values + self.getNbShapeValues(input));
            return all;
          },
          "input"_a);
}

void bind_config(nb::module_& m) {
  nb::class_<ITimingCache, INoCopy>(m, "ITimingCache")
      .def("serialize", [](ITimingCache& self) { return host_memory(self.serialize()); })
      .def("combine", &ITimingCache::combine, "input_cache"_a, "ignore_mismatch"_a)
      .def("reset", &ITimingCache::reset);
  using Bound = IBuilderConfig;
  nb::class_<Bound, INoCopy> config(m, "IBuilderConfig");
  bind_calibrator(config);
  config.TEMPER_PROPERTY("flags", Flags)
      .TEMPER_PROPERTY("quantization_flags", QuantizationFlags)
      .TEMPER_PROPERTY("builder_optimization_level", BuilderOptimizationLevel)
      .TEMPER_PROPERTY("default_device_type", DefaultDeviceType)
      .TEMPER_PROPERTY("runtime_platform", RuntimePlatform)
      .TEMPER_PROPERTY("avg_timing_iterations", AvgTimingIterations)
      .TEMPER_PROPERTY("min_timing_iterations", MinTimingIterations)
      .TEMPER_PROPERTY("engine_capability", EngineCapability)
      .TEMPER_PROPERTY("DLA_core", DLACore)
      .TEMPER_PROPERTY("profiling_verbosity", ProfilingVerbosity)
      .TEMPER_PROPERTY("hardware_compatibility_level", HardwareCompatibilityLevel)
      .TEMPER_PROPERTY("max_aux_streams", MaxAuxStreams)
      .TEMPER_PROPERTY("max_num_tactics", MaxNbTactics)
      .TEMPER_PROPERTY("tiling_optimization_level", TilingOptimizationLevel)
      .TEMPER_PROPERTY("l2_limit_for_tiling", L2LimitForTiling)
      .TEMPER_PROPERTY("max_workspace_size", MaxWorkspaceSize)
      .def_prop_rw(
          "profile_stream", [](Bound& self) { return Address{self.getProfileStream()}; },
          [](Bound& self, Address stream) { self.setProfileStream(stream.stream()); })
      .def_prop_rw(
          "progress_monitor", [](Bound& self) { return target_of(self.getProgressMonitor()); },
          [](Bound& self, nb::handle given) {
            self.setProgressMonitor(adapt<PythonMonitor>(nb::find(self), given, self.getProgressMonitor()));
          },
          nb::for_setter(nb::arg().none()))
      .def_prop_ro("num_optimization_profiles", &Bound::getNbOptimizationProfiles)
      .def("set_flag", &Bound::setFlag, "flag"_a)
      .def("clear_flag", &Bound::clearFlag, "flag"_a)
      .def("get_flag", &Bound::getFlag, "flag"_a)
      .def("set_quantization_flag", &Bound::setQuantizationFlag, "flag"_a)
      .def("clear_quantization_flag", &Bound::clearQuantizationFlag, "flag"_a)
      .def("get_quantization_flag", &Bound::getQuantizationFlag, "flag"_a)
      .def("set_tactic_sources", &Bound::setTacticSources, "tactic_sources"_a)
      .def("get_tactic_sources", &Bound::getTacticSources)
      .def("set_memory_pool_limit", &Bound::setMemoryPoolLimit, "pool"_a, "pool_size"_a)
      .def("get_memory_pool_limit", &Bound::getMemoryPoolLimit, "pool"_a)
      .def("set_preview_feature", &Bound::setPreviewFeature, "feature"_a, "enable"_a)
      .def("get_preview_feature", &Bound::getPreviewFeature, "feature"_a)
      .def("can_run_on_DLA", &Bound::canRunOnDLA, "layer"_a)
      .def("set_device_type", &Bound::setDeviceType, "layer"_a, "device_type"_a)
      .def("get_device_type", &Bound::getDeviceType, "layer"_a)
      .def("add_optimization_profile", &Bound::addOptimizationProfile, "profile"_a)
      .def("set_calibration_profile", &Bound::setCalibrationProfile, "profile"_a)
      .def("get_calibration_profile", &Bound::getCalibrationProfile, kInside)
      .def(
          "create_timing_cache",
          [](Bound& self, nb::handle given) {
            const Bytes bytes(given);
            return self.createTimingCache(bytes.data(), bytes.size());
          },
          "serialized_timing_cache"_a)
      .def("set_timing_cache", &Bound::setTimingCache, "cache"_a, "ignore_mismatch"_a)
      .def("get_timing_cache",
           [](Bound& self) {
             return self.getTimingCache() != nullptr ? new ITimingCache(self.getTimingCache()->state) : nullptr;
           })
      .def("reset", &Bound::reset);
}

}  // namespace

void bind_builder(nb::module_& m) {
  bind_profile(m);
  bind_config(m);
  using Bound = IBuilder;
  nb::class_<Bound, INoCopy> builder(m, "Builder");
  bind_calibrator(builder);
  builder.def(
             "__init__", [](Bound* self, nb::handle logger) { new (self) Bound(logger_for(logger)); }, "logger"_a)
      .def_prop_ro("logger", [](Bound& self) { return target_of(self.getLogger()); })
      .def_prop_ro("platform_has_fast_fp16", &Bound::platformHasFastFp16)
      .def_prop_ro("platform_has_fast_int8", &Bound::platformHasFastInt8)
      .def_prop_ro("platform_has_tf32", &Bound::platformHasTf32)
      .def_prop_ro("num_DLA_cores", &Bound::getNbDLACores)
      .TEMPER_GPU_ALLOCATOR()
      .TEMPER_PROPERTY("max_batch_size", MaxBatchSize)
      .TEMPER_PROPERTY("max_threads", MaxThreads)
      .TEMPER_PROPERTY("max_workspace_size", MaxWorkspaceSize)
      .TEMPER_PROPERTY("fp16_mode", Fp16Mode)
      .TEMPER_PROPERTY("int8_mode", Int8Mode)
      .TEMPER_PROPERTY("refittable", Refittable)
      .TEMPER_PROPERTY("strict_type_constraints", StrictTypeConstraints)
      .def("create_network", &Bound::createNetworkV2, "flags"_a = 0)
      .def("create_builder_config", &Bound::createBuilderConfig)
      .def("create_optimization_profile", &Bound::createOptimizationProfile, kInside)
      .def("build_engine", Interruptions::build, "network"_a, "config"_a)
      .def("build_engine_with_config", Interruptions::build, "network"_a, "config"_a)
      .def(
          "build_serialized_network",
          [](Bound& self, INetworkDefinition& network, IBuilderConfig& config) {
            const std::unique_ptr<ICudaEngine> engine(Interruptions::build(self, network, config));
            return host_memory(engine ? engine->serialize() : nullptr);
          },
          "network"_a, "config"_a)
      .def("build_cuda_engine", &Bound::buildCudaEngine, "network"_a, WithoutGil())
      .def("is_network_supported", &Bound::isNetworkSupported, "network"_a, "config"_a)
      .def("get_plugin_registry", &Bound::getPluginRegistry, nb::rv_policy::reference)
      .def("reset", &Bound::reset);
}

}  // namespace temper::python
