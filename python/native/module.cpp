// `temper._native`: the C++ API, one to one. The Python package makes it pleasant; `_native.pyi` has the types.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "early_launch.h"
#include "exchange.h"
#include "network.h"
#include "strings.h"
#include "temper/checksums.h"
#include "temper/pipelining.h"
#include "temper/temper.h"
#include "tensors.h"

namespace temper::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

void translate_error(const std::exception_ptr& exception, void* error_type) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kCancelled && PyErr_Occurred() != nullptr) return;  // By a signal's handler.
    const nb::handle type(static_cast<PyObject*>(error_type));
    PyErr_SetObject(type.ptr(), type(std::string(error.what()), error_code_name(error.code())).ptr());
  }
}

/// Calls `use` with the path, or with the content of a bytes object, and without the GIL.
template <class Use>
auto with_source(nb::handle source, Use&& use) {
  if (nb::isinstance<nb::bytes>(source)) {
    const auto bytes = nb::borrow<nb::bytes>(source);
    const std::span content(static_cast<const std::byte*>(bytes.data()), bytes.size());
    const nb::gil_scoped_release unlocked;
    return use(content);
  }
  const auto path = nb::cast<std::filesystem::path>(source);
  const nb::gil_scoped_release unlocked;
  return use(path);
}

template <class Use>
auto with_network(nb::handle source, Use&& use) {
  const auto& network = nb::cast<const Network&>(source);
  const nb::gil_scoped_release unlocked;
  return use(network);
}

/// Ctrl-C, or an exception from `progress` or `calibration`, stops the build and is then raised.
template <class Build>
auto interruptibly(nb::handle source, BuildOptions options, nb::handle progress, nb::handle calibration,
                   const Build& make) {
  std::exception_ptr raised;
  if (!calibration.is_none()) {
    options.calibration_stream = [&](const std::vector<TensorInfo>& inputs, const AddSample& add) {
      const nb::gil_scoped_acquire locked;
      try {
        for (const nb::handle each : calibration(std::vector(inputs))) {
          const auto sample = nb::cast<TensorMap>(each);  // Its arrays are let go of under the GIL.
          const nb::gil_scoped_release unlocked;
          add(sample);
        }
      } catch (const nb::python_error&) {
        raised = std::current_exception();
        throw Error(ErrorCode::kCancelled, "the calibration data could not be read");
      }
    };
  }
  options.progress = [&](std::string_view stage, int done, int total) {
    const nb::gil_scoped_acquire locked;
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      return progress.is_none() || !progress(stage, done, total).is(Py_False);
    } catch (const nb::python_error&) {
      raised = std::current_exception();
      return false;
    }
  };
  try {
    const auto use = [&](const auto& model) { return make(Source(model), options); };
    return nb::isinstance<Network>(source) ? with_network(source, use) : with_source(source, use);
  } catch (const Error&) {
    if (raised) std::rethrow_exception(raised);
    throw;
  }
}

Engine build_engine(nb::handle source, const BuildOptions& options, nb::handle progress, nb::handle calibration) {
  return interruptibly(source, options, progress, calibration,
                       [](const Source& model, const BuildOptions& all) { return build(model, all); });
}

Engine build_or_load(nb::handle source, const BuildOptions& options, nb::handle progress, nb::handle calibration) {
  return interruptibly(source, options, progress, calibration, [&](const Source& file, const BuildOptions& all) {
    if (!file.is_engine()) return build(file, all);
    const Engine engine = load(file, {all.device, all.threads, all.strict});
    require_compatible(engine, all);
    return engine;
  });
}

Verification verify_engine(const Engine& engine, const std::vector<TensorMap>& steps, const TensorMap& expected,
                           std::optional<double> tolerance, nb::handle source, const BuildOptions& options) {
  if (!source.is_none()) {
    return interruptibly(source, options, nb::none(), nb::none(), [&](const Source& model, const BuildOptions& all) {
      return verify(engine, steps, {model, all, expected, tolerance});
    });
  }
  const nb::gil_scoped_release unlocked;
  return verify(engine, steps, {std::nullopt, options, expected, tolerance});
}

TensorMap with_missing_inputs(const Engine& engine, TensorMap inputs) {
  add_missing_inputs(engine, {}, inputs);
  return inputs;
}

template <class Options>
void bind_option_struct(nb::module_& module, const char* name, const std::vector<OptionInfo>& (*list)()) {
  nb::class_<Options>(module, name)
      .def(nb::init())
      .def_static("list", list, nb::rv_policy::copy)
      .def("set", [](Options& options, const std::string& option, const std::string& value) {
        set_option(options, option, value);
      });
}

void bind_options(nb::module_& module) {
  nb::enum_<Precision>(module, "Precision")
      .value("fp32", Precision::kFP32)
      .value("tf32", Precision::kTF32)
      .value("fp16", Precision::kFP16)
      .value("bf16", Precision::kBF16);
  nb::enum_<Layout>(module, "Layout")
      .value("row_major", Layout::kRowMajor)
      .value("channels_last", Layout::kChannelsLast);
  nb::enum_<LogLevel>(module, "LogLevel")
      .value("debug", LogLevel::kDebug)
      .value("info", LogLevel::kInfo)
      .value("warning", LogLevel::kWarning)
      .value("error", LogLevel::kError);

  nb::class_<Range>(module, "Range").def_ro("min", &Range::min).def_ro("opt", &Range::opt).def_ro("max", &Range::max);
  nb::class_<Profile>(module, "Profile").def_ro("dims", &Profile::dims);

  nb::enum_<OptionInfo::Kind>(module, "OptionKind")
      .value("switch", OptionInfo::Kind::kSwitch)
      .value("single", OptionInfo::Kind::kValue)
      .value("list", OptionInfo::Kind::kList)
      .value("map", OptionInfo::Kind::kMap);
  nb::class_<OptionInfo>(module, "OptionInfo")
      .def_ro("name", &OptionInfo::name)
      .def_ro("kind", &OptionInfo::kind)
      .def_ro("default_value", &OptionInfo::default_value)
      .def_ro("flag", &OptionInfo::flag);
  bind_option_struct<BuildOptions>(module, "BuildOptions", build_option_list);
  bind_option_struct<LoadOptions>(module, "LoadOptions", load_option_list);
}

/// Ctrl-C stops its runs. Only the main thread handles signals, so no other takes the GIL to ask.
Context create_context(const Engine& engine) {
  const auto main_thread =
      nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  Context context = engine.create_context();
  context.set_cancellation_check([main_thread] {
    if (PyThread_get_thread_ident() != main_thread) return false;
    const nb::gil_scoped_acquire locked;
    return PyErr_CheckSignals() != 0;
  });
  return context;
}

/// The allocator is lent for this run only, since the garbage collector cannot see what a context holds.
TensorMap run_context(Context& context, const TensorMap& inputs, TensorMap outputs,
                      std::optional<std::uintptr_t> stream, nb::handle allocate) {
  std::exception_ptr raised;
  const auto ask = [&](const TensorInfo& output, std::int64_t /*size_bytes*/) {
    const nb::gil_scoped_acquire locked;
    try {
      return nb::cast<Tensor>(allocate(TensorInfo(output)));
    } catch (const nb::python_error&) {
      raised = std::current_exception();
      throw Error(ErrorCode::kCancelled, "the output allocator failed");
    }
  };
  if (!allocate.is_none()) context.set_output_allocator(ask);
  const std::unique_ptr<Context, void (*)(Context*)> lent(&context,
                                                          [](Context* each) { each->set_output_allocator({}); });
  try {
    const nb::gil_scoped_release unlocked;
    context.run(inputs, outputs, stream ? std::optional(reinterpret_cast<void*>(*stream)) : std::nullopt);
  } catch (const Error&) {
    if (raised) std::rethrow_exception(raised);
    throw;
  }
  return outputs;
}

Engine refit_from_source(const Engine& engine, nb::handle source, const std::optional<std::filesystem::path>& weights) {
  if (nb::isinstance<Network>(source))
    return with_network(source, [&](const Network& network) { return refit_from(engine, network); });
  return with_source(source, [&](const auto& model) { return refit_from(engine, model, weights); });
}

nb::bytes serialize(const Engine& engine) {
  const std::vector<std::byte> bytes = [&] {
    const nb::gil_scoped_release unlocked;
    return engine.serialize();
  }();
  return nb::bytes(bytes.data(), bytes.size());
}

void bind_reports(nb::module_& module) {
  nb::class_<TrialInfo>(module, "TrialInfo")
      .def_ro("tactic", &TrialInfo::tactic)
      .def_ro("config", &TrialInfo::config)
      .def_ro("time_us", &TrialInfo::time_us)
      .def_ro("rejected", &TrialInfo::rejected);
  nb::class_<StepInfo>(module, "StepInfo")
      .def_ro("kind", &StepInfo::kind)
      .def_ro("layers", &StepInfo::layers)
      .def_ro("tactic", &StepInfo::tactic)
      .def_ro("config", &StepInfo::config)
      .def_ro("precision", &StepInfo::precision)
      .def_ro("layout", &StepInfo::layout)
      .def_ro("inputs", &StepInfo::inputs)
      .def_ro("outputs", &StepInfo::outputs)
      .def_ro("sources", &StepInfo::sources)
      .def_ro("trials", &StepInfo::trials)
      .def_ro("flops", &StepInfo::flops)
      .def_ro("traffic_bytes", &StepInfo::traffic_bytes)
      .def_ro("live_bytes", &StepInfo::live_bytes)
      .def_ro("kernel_count", &StepInfo::kernel_count)
      .def_ro("time_us", &StepInfo::time_us);
  nb::class_<PlanInfo>(module, "PlanInfo").def_ro("steps", &PlanInfo::steps);
  nb::class_<MemoryInfo>(module, "MemoryInfo")
      .def_ro("weight_bytes", &MemoryInfo::weight_bytes)
      .def_ro("activation_bytes", &MemoryInfo::activation_bytes)
      .def_ro("state_bytes", &MemoryInfo::state_bytes)
      .def_ro("largest_activation_bytes", &MemoryInfo::largest_activation_bytes)
      .def_ro("host_copy_bytes", &MemoryInfo::host_copy_bytes);
  nb::enum_<OutputCheck::Verdict>(module, "Verdict")
      .value("passed", OutputCheck::Verdict::kPassed)
      .value("failed", OutputCheck::Verdict::kFailed)
      .value("all_nan", OutputCheck::Verdict::kAllNan)
      .value("empty", OutputCheck::Verdict::kEmpty);
  nb::class_<OutputCheck>(module, "OutputCheck")
      .def_ro("name", &OutputCheck::name)
      .def_ro("shape", &OutputCheck::shape)
      .def_ro("expected_shape", &OutputCheck::expected_shape)
      .def_ro("error", &OutputCheck::error)
      .def_ro("verdict", &OutputCheck::verdict);
  nb::class_<LayerCheck>(module, "LayerCheck")
      .def_ro("layers", &LayerCheck::layers)
      .def_ro("op", &LayerCheck::op)
      .def_ro("dtype", &LayerCheck::dtype)
      .def_ro("error", &LayerCheck::error)
      .def_ro("reference_peak", &LayerCheck::reference_peak);
  nb::class_<Verification>(module, "Verification")
      .def_ro("passed", &Verification::passed)
      .def_ro("tolerance", &Verification::tolerance)
      .def_ro("reference", &Verification::reference)
      .def_ro("outputs", &Verification::outputs)
      .def_ro("states", &Verification::states)
      .def_ro("steps", &Verification::steps)
      .def_ro("run_error", &Verification::run_error)
      .def_ro("first_overflow", &Verification::first_overflow)
      .def_ro("first_divergence", &Verification::first_divergence)
      .def_ro("layers_to_widen", &Verification::layers_to_widen);
  nb::class_<StoredPlanInfo>(module, "StoredPlanInfo")
      .def_ro("device_fingerprint", &StoredPlanInfo::device_fingerprint)
      .def_ro("profile", &StoredPlanInfo::profile)
      .def_ro("tuned_for", &StoredPlanInfo::tuned_for);
  nb::class_<Peaks>(module, "Peaks")
      .def(nb::init<double, double, double>())
      .def_ro("flops_per_us", &Peaks::flops_per_us)
      .def_ro("bytes_per_us", &Peaks::bytes_per_us)
      .def_ro("empty_step_us", &Peaks::empty_step_us)
      .def("floor_us", [](const Peaks& peaks, std::int64_t flops, std::int64_t traffic_bytes) {
        return peaks.floor_us({.flops = flops, .traffic_bytes = traffic_bytes});
      });
  nb::class_<SystemInfo::Gpu>(module, "GpuInfo")
      .def_ro("name", &SystemInfo::Gpu::name)
      .def_ro("architecture", &SystemInfo::Gpu::architecture)
      .def_ro("memory_bytes", &SystemInfo::Gpu::memory_bytes);
  nb::class_<SystemInfo::Library>(module, "LibraryInfo")
      .def_ro("name", &SystemInfo::Library::name)
      .def_ro("path", &SystemInfo::Library::path)
      .def_ro("version", &SystemInfo::Library::version)
      .def_ro("is_usable", &SystemInfo::Library::is_usable)
      .def_ro("failure", &SystemInfo::Library::failure);
  nb::class_<SystemInfo>(module, "SystemInfo")
      .def_ro("cpu_name", &SystemInfo::cpu_name)
      .def_ro("cpu_fingerprint", &SystemInfo::cpu_fingerprint)
      .def_ro("gpus", &SystemInfo::gpus)
      .def_ro("gpu_failure", &SystemInfo::gpu_failure)
      .def_ro("libraries", &SystemInfo::libraries)
      .def_ro("timing_cache", &SystemInfo::timing_cache);
  nb::class_<TacticCheck>(module, "TacticCheck")
      .def_ro("tactic", &TacticCheck::tactic)
      .def_prop_ro("verdict", [](const TacticCheck& check) { return verdict_name(check.verdict); })
      .def_ro("detail", &TacticCheck::detail);
  nb::class_<SelfTest>(module, "SelfTest")
      .def_ro("passed", &SelfTest::passed)
      .def_ro("checks", &SelfTest::checks)
      .def_ro("report", &SelfTest::report);
}

SelfTest run_self_test(const std::string& device, const std::vector<std::string>& tactics,
                       const std::filesystem::path& command) {
  return self_test({device, tactics, command, [](std::string_view /*stage*/, int /*done*/, int /*total*/) {
                      const nb::gil_scoped_acquire locked;
                      return PyErr_CheckSignals() == 0;
                    }});
}

void set_context_sequences(Context& context, const std::vector<std::pair<std::int64_t, std::int64_t>>& batch) {
  std::vector<SequenceChunk> chunks;
  for (const auto& [sequence, tokens] : batch) chunks.push_back({sequence, tokens});
  context.set_sequences(chunks);
}

void bind_checksums(nb::module_& module) {
  nb::class_<GpuChecksums>(module, "GpuChecksums")
      .def(nb::init<int, const std::vector<Tensor>&>(), WithoutGil())
      .def("follow", [](GpuChecksums& sums, std::uintptr_t stream) { sums.follow(reinterpret_cast<void*>(stream)); })
      .def("have_changed", &GpuChecksums::have_changed, WithoutGil())
      .def("compute", [](GpuChecksums& sums) {
        const std::vector<std::uint64_t> results = [&] {
          const nb::gil_scoped_release unlocked;
          return sums.compute();
        }();
        return nb::bytes(results.data(), results.size() * sizeof(std::uint64_t));
      });
}

void bind_engine(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_ro("dtype", &TensorInfo::dtype)
      .def_ro("shape", &TensorInfo::shape)
      .def_ro("dim_names", &TensorInfo::dim_names)
      .def_ro("layout", &TensorInfo::layout);
  nb::class_<KvCacheUsage>(module, "KvCacheUsage")
      .def_ro("block_tokens", &KvCacheUsage::block_tokens)
      .def_ro("block_bytes", &KvCacheUsage::block_bytes)
      .def_ro("blocks", &KvCacheUsage::blocks)
      .def_ro("free_blocks", &KvCacheUsage::free_blocks);
  nb::class_<Context>(module, "Context")
      .def("run", run_context, "inputs"_a, "outputs"_a, "stream"_a.none(), "allocate"_a = nb::none())
      .def("bind", &Context::bind)
      .def(
          "enqueue", [](Context& context, std::uintptr_t stream) { context.enqueue(reinterpret_cast<void*>(stream)); },
          WithoutGil())
      .def("start_run", start_run, WithoutGil())
      .def("finish_run", finish_run, WithoutGil())
      .def("synchronize", &Context::synchronize, WithoutGil())
      .def("cancel", &Context::cancel)
      .def("reset_states", &Context::reset_states)
      .def("read_states", &Context::read_states, WithoutGil())
      .def("write_states", &Context::write_states, WithoutGil())
      .def("reserve_kv_cache", &Context::reserve_kv_cache, WithoutGil())
      .def("kv_cache_usage", &Context::kv_cache_usage)
      .def("open_sequence", &Context::open_sequence)
      .def("free_sequence", &Context::free_sequence)
      .def("sequence_length", &Context::sequence_length)
      .def("truncate_sequence", &Context::truncate_sequence)
      .def("set_sequences", set_context_sequences)
      .def("activation_memory_bytes", &Context::activation_memory_bytes, WithoutGil())
      .def("set_activation_memory", &Context::set_activation_memory, "memory"_a.none(), WithoutGil())
      .def("output_shapes", &Context::output_shapes, WithoutGil());
  nb::class_<Engine>(module, "Engine")
      .def("save", &Engine::save, WithoutGil())
      .def("serialize", serialize)
      .def_prop_ro("inputs", &Engine::inputs)
      .def_prop_ro("outputs", &Engine::outputs)
      .def_prop_ro("states", &Engine::states)
      .def_prop_ro("metadata", &Engine::metadata)
      .def_prop_ro("profiles", &Engine::profiles)
      .def_prop_ro("precision", &Engine::precision)
      .def_prop_ro("device", &Engine::device)
      .def_prop_ro("is_refittable", &Engine::is_refittable)
      .def_prop_ro("weights", &Engine::weights)
      .def_prop_ro("obstacle_to_batching", &obstacle_to_batching)
      .def("with_missing_inputs", with_missing_inputs)
      .def("describe_plan", describe_plan)
      .def("describe_memory", describe_memory)
      .def("stored_plans", stored_plans)
      .def("portable_graph_text", portable_graph_text, WithoutGil())
      .def("plan_graph_text", plan_graph_text, WithoutGil())
      .def("measure_peaks", measure_peaks, WithoutGil())
      .def("activation_memory_bytes", &Engine::activation_memory_bytes, WithoutGil())
      .def("empty_on_device", &Engine::empty_on_device, WithoutGil())
      .def("empty_pinned", &Engine::empty_pinned, WithoutGil())
      .def(
          "time_steps",
          [](const Engine& engine, const TensorMap& inputs) { return Profiler(engine, inputs).time_steps(); },
          WithoutGil())
      .def(
          "time_runs_ms",
          [](const Engine& engine, const TensorMap& inputs, int count) {
            return Profiler(engine, inputs).time_runs_ms(count);
          },
          WithoutGil())
      .def("refit", refit, WithoutGil())
      .def("refit_from", refit_from_source, "model"_a, "weights"_a.none())
      .def("create_context", create_context);

  module.def("build", build_engine, "source"_a, "options"_a, "progress"_a.none(), "calibration"_a.none());
  module.def("open", build_or_load, "source"_a, "options"_a, "progress"_a.none(), "calibration"_a.none());
  module.def("make_up_steps",
             [](const Engine& engine, const TensorMap& first) { return make_up_steps(engine, {}, first); });
  module.def("verify", verify_engine, "engine"_a, "steps"_a, "expected"_a, "tolerance"_a.none(), "source"_a.none(),
             "options"_a);
  module.def("load", [](nb::handle source, const LoadOptions& options) {
    return with_source(source, [&](const auto& file) { return Engine::load(file, options); });
  });
  module.def("describe_system", describe_system, WithoutGil());
  module.def("self_test", run_self_test, WithoutGil());
}

}  // namespace
}  // namespace temper::python

NB_MODULE(_native, module) {
  namespace nb = nanobind;
  using namespace temper;

  nb::set_leak_warnings(false);  // An engine that lives until the interpreter exits is no fault.
  nb::object error_type = nb::module_::import_("temper._error").attr("Error");
  nb::register_exception_translator(python::translate_error, error_type.release().ptr());
  python::bind_tensors(module);
  python::bind_options(module);
  python::bind_network(module);
  python::bind_reports(module);
  python::bind_engine(module);
  python::bind_checksums(module);
  python::bind_exchange(module);
  python::bind_early_launch(module);
  module.def("set_log_level", set_log_level);
  module.def("version", version);
}
