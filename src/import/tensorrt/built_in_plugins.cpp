#include "import/built_in_plugins.h"

#include "import/detection/tensorrt.h"

namespace temper {

const LayerTable& built_in_plugins() {
  static const LayerTable all = [] {
    LayerTable table = tensorrt_plugins();
    for (LayerTable part :
         {arithmetic_plugins(), bert_plugins(), mask_rcnn_plugins(), region_plugins(), sampling_plugins()})
      table.merge(part);
    return table;
  }();
  return all;
}

Words built_in_versions(std::string_view name) {
  static const std::map<std::string_view, Words> kSeveral = {
      {"CropAndResizeDynamic", {"1", "2"}},
      // The other versions of these three are for interleaved INT8.
      {"CustomEmbLayerNormPluginDynamic", {"1", "2", "4", "6"}},
      {"CustomQKVToContextPluginDynamic", {"1", "2", "4", "5"}},
      {"CustomSkipLayerNormPluginDynamic", {"1", "2", "5", "6"}},
      {"DisentangledAttention_TRT", {"1", "2"}},
      {"InstanceNormalization_TRT", {"1", "2", "3"}},
      {"ModulatedDeformConv2d", {"1", "2"}},
      {"MultiscaleDeformableAttnPlugin_TRT", {"1", "2"}},
      {"ROIAlign_TRT", {"1", "2"}},
      {"Reorg_TRT", {"1", "2"}},
  };
  const auto found = kSeveral.find(name);
  return found == kSeveral.end() ? Words{"1"} : found->second;
}

}  // namespace temper
