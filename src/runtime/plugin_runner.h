// One session's instance of one `PluginCall`, with the memory that it borrows.
#pragma once

#include <functional>

#include "backends/capture_probe.h"
#include "plugins/instance.h"
#include "runtime/growing_buffer.h"

namespace temper {

/// A plugin that was found for a node, which is known to be able to run it on some device.
struct ResolvedPlugin {
  const temper_plugin* plugin = nullptr;
  plugins::Settings settings;
  bool is_host_fallback = false;  ///< The engine is on a GPU, but the plugin only runs on the CPU.
};

/// Throws if the plugin is not loaded, or cannot serve that device.
ResolvedPlugin resolve_plugin(const Node& node, const Device& device);

enum class OutputSizes : bool { kKnown, kFromData };

class PluginRunner {
 public:
  PluginRunner(const Graph& graph, const Node& node, const ResolvedPlugin& resolved, Device& device, OutputSizes sizes);

  /// Accepts the shape of an output, or throws, and gives its memory on the device.
  using PlaceOutput = std::function<void*(int index, const Ints& shape, int64_t size_bytes)>;

  void run(const std::function<void*(ValueId)>& address_of, const PlaceOutput& place, const Bindings& bindings,
           Stream& stream);

  /// Whether a recording of `run` may take its place: the plugin is said to be capturable, it has passed a probe at
  /// these shapes, and it has seen no others since. On other shapes it may free memory that the recording uses.
  bool may_be_recorded(const Bindings& bindings) const;
  /// A recording is valid for as long as this stays the same.
  std::uint64_t shape_changes() const { return shape_changes_; }
  /// In the last run.
  int64_t output_bytes(int index) const { return outputs_[index].size_bytes(); }

 private:
  struct Operand {
    DType dtype = DType::kF32;
    std::string dtype_text;
    Ints shape;
    void* address = nullptr;  ///< On the device.
    Tensor host_copy;         ///< Only in a host fallback.
    temper_tensor view{};
    bool is_given = false;

    int64_t size_bytes() const { return checked_mul(checked_product(shape), dtype_size_bytes(dtype)); }
  };

  const temper_tensor& expose(Operand& operand) const;
  const temper_tensor* give_output(int index, const std::optional<Ints>& shape, const PlaceOutput& place,
                                   const Bindings& bindings);
  void* give_workspace(int64_t size_bytes, Stream& stream);
  bool has_last_shapes(const Bindings& bindings) const;
  void note_shapes(const Bindings& bindings, Stream& stream);
  void probe(const std::function<void(void*)>& enqueue, const PlaceOutput& place);

  const Graph* graph_;
  const Node* node_;
  Device* device_;
  bool is_host_fallback_;
  plugins::Instance instance_;
  std::vector<Operand> inputs_;
  std::vector<Operand> outputs_;
  GrowingBuffer workspace_;
  Tensor host_workspace_;

  bool is_capturable_;
  std::unique_ptr<CaptureProbe> probe_;  // For the shapes of the last run.
  std::uint64_t shape_changes_ = 0;
  int64_t finished_runs_ = 0;  // With those shapes.
  // The first run is not typical: it loads kernels, and may allocate. Probing and recording cost many runs, so this
  // doubles each time that a change of shape wastes them.
  int64_t runs_before_probing_ = 1;
};

}  // namespace temper
