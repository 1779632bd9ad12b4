// The parameters of the plugins for detectors.
#pragma once
#pragma GCC system_header

#include "NvInferRuntimeCommon.h"

namespace nvinfer1 {
namespace plugin {

struct Quadruple {
  int32_t data[4];
};

enum class CodeTypeSSD : int32_t { CORNER, CENTER_SIZE, CORNER_SIZE, TF_CENTER };
using CodeType_t = CodeTypeSSD;

struct PriorBoxParameters {
  float *minSize, *maxSize, *aspectRatios;
  int32_t numMinSize, numMaxSize, numAspectRatios;
  bool flip, clip;
  float variance[4];
  int32_t imgH, imgW;
  float stepH, stepW;
  float offset;
};

struct DetectionOutputParameters {
  bool shareLocation, varianceEncodedInTarget;
  int32_t backgroundLabelId, numClasses, topK, keepTopK;
  float confidenceThreshold, nmsThreshold;
  CodeTypeSSD codeType;
  int32_t inputOrder[3];  ///< All zeros means offsets, scores and priors, as before it was a parameter.
  bool confSigmoid, isNormalized;
  bool isBatchAgnostic{true};
};

struct NMSParameters {
  bool shareLocation;
  int32_t backgroundLabelId, numClasses, topK, keepTopK;
  float scoreThreshold, iouThreshold;
  bool isNormalized;
};

}  // namespace plugin
}  // namespace nvinfer1
