// The steps of an engine's plan, in the JSON that TensorRT's tools read.
#include "tensorrt/runtime/context_state.h"

namespace temper::tensorrt {

struct InspectorState {
  std::shared_ptr<EngineState> engine;
  std::string answer;
};

namespace {

std::string json_string(std::string_view value) {
  std::string result = "\"";
  for (const char letter : value) {
    const bool is_plain = static_cast<unsigned char>(letter) >= ' ' && letter != '"' && letter != '\\';
    result += is_plain ? std::string(1, letter) : text("\\u{:04x}", static_cast<int>(letter));
  }
  return result + '"';
}

/// A type is such as "f32[batch,10]". A size that is not fixed is -1.
std::string tensors_json(const std::vector<std::string>& types, const std::string& layout) {
  std::vector<std::string> tensors;
  for (const std::string& type : types) {
    std::vector<std::string> sizes;
    int depth = 0;
    const size_t open = std::min(type.find('['), type.size());
    for (const char letter : type.substr(open)) {
      depth += letter == '(' ? 1 : letter == ')' ? -1 : 0;
      if (letter == '[' || (letter == ',' && depth == 0)) {
        sizes.emplace_back();
      } else if (letter != ']') {
        sizes.back() += letter;
      }
    }
    std::erase(sizes, "");
    for (std::string& size : sizes)
      if (size.find_first_not_of("0123456789") != std::string::npos) size = "-1";
    const std::map<std::string, std::string> names = {{"f32", "Float"}, {"f16", "Half"}, {"bf16", "BFloat16"},
                                                      {"i8", "Int8"},   {"u8", "UInt8"}, {"i32", "Int32"},
                                                      {"i64", "Int64"}, {"bool", "Bool"}};
    const std::string dtype = type.substr(0, open);
    tensors.push_back(
        text(R"({{"Name": {}, "Location": "Device", "Dimensions": [{}], "Format/Datatype": {}, "Layout": {}}})",
             json_string(type), join(sizes, ", "), json_string(names.contains(dtype) ? names.at(dtype) : dtype),
             json_string(layout)));
  }
  return "[" + join(tensors, ", ") + "]";
}

std::string step_text(const StepInfo& step, LayerInformationFormat format, bool is_detailed) {
  const std::string name = step_name(step);
  if (format == LayerInformationFormat::kONELINE) {
    if (!is_detailed) return name;
    return text("Name: {}, LayerType: {}, Inputs: {}, Outputs: {}, Precision: {}, TacticName: {}, TacticValue: {}",
                name, step.kind, bracketed(step.inputs), bracketed(step.outputs), step.precision, step.tactic,
                step.config);
  }
  if (!is_detailed) return json_string(name);
  return text(R"({{"Name": {}, "LayerType": {}, "Inputs": {}, "Outputs": {}, "Precision": {}, "TacticName": {}, )"
              R"("TacticValue": {}, "StreamId": 0, "Metadata": ""}})",
              json_string(name), json_string(step.kind), tensors_json(step.inputs, step.layout),
              tensors_json(step.outputs, step.layout), json_string(step.precision), json_string(step.tactic),
              json_string(step.config));
}

std::vector<std::string> step_texts(const EngineState& engine, const IExecutionContext* context,
                                    LayerInformationFormat format) {
  const bool is_detailed = engine.number(kVerbosityKey, 0) == static_cast<int>(ProfilingVerbosity::kDETAILED);
  std::vector<std::string> texts;
  for (const StepInfo& step :
       describe_plan(engine.engine(), context != nullptr ? context->getOptimizationProfile() : 0).steps)
    texts.push_back(step_text(step, format, is_detailed));
  return texts;
}

}  // namespace
}  // namespace temper::tensorrt

namespace nvinfer1 {

IEngineInspector::IEngineInspector(const ICudaEngine& engine)
    : IReporting(engine.getLogger(), engine.getErrorRecorder()),
      mState(std::make_shared<InspectorState>(InspectorState{engine.state})) {}

const char* IEngineInspector::getLayerInformation(int32_t layer, LayerInformationFormat format) const noexcept {
  return attempt<const char*>(this, nullptr, [&] {
    const std::vector<std::string> texts = step_texts(*mState->engine, getExecutionContext(), format);
    if (layer < 0 || layer >= std::ssize(texts))
      fail(Code::kInvalidArgument, "there is no layer {}; the engine has {}", layer, texts.size());
    return (mState->answer = texts[layer]).c_str();
  });
}

const char* IEngineInspector::getEngineInformation(LayerInformationFormat format) const noexcept {
  return attempt<const char*>(this, nullptr, [&] {
    const std::vector<std::string> layers = step_texts(*mState->engine, getExecutionContext(), format);
    std::vector<std::string> bindings = mState->engine->binding_names;
    if (format == LayerInformationFormat::kONELINE) {
      mState->answer = text("Layers:\n{}\n\nBindings:\n{}\n", join(layers, "\n"), join(bindings, "\n"));
    } else {
      for (std::string& name : bindings) name = json_string(name);
      mState->answer =
          text("{{\"Layers\": [\n{}\n],\n\"Bindings\": [{}]}}\n", join(layers, ",\n"), join(bindings, ", "));
    }
    return mState->answer.c_str();
  });
}

}  // namespace nvinfer1
