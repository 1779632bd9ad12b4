// The part of cuDNN 9's graph interface that we call, and an owner for its descriptors. As with cuBLASLt, the vendor's
// headers are not needed to build, and a test compares these numbers where they are installed.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backends/cuda/gpu.h"

namespace temper::cuda::cudnn {

// NOLINTBEGIN(performance-enum-size): these are the library's ints.
enum class Kind : int {
  kPointwise = 0,
  kConvolution = 1,
  kEngine = 2,
  kEngineConfig = 3,
  kHeuristics = 4,
  kPlan = 5,
  kConvolutionOperation = 10,
  kPointwiseOperation = 13,
  kGraph = 15,
  kVariantPack = 16,
  kTensor = 17,
};

enum class Type : int {
  kHandle = 0,
  kDataType = 1,
  kBool = 2,
  kInt64 = 3,
  kFloat = 4,
  kPointer = 6,
  kConvolutionMode = 7,
  kHeuristicsMode = 8,
  kNumericalNote = 11,
  kPointwiseMode = 14,
  kDescriptor = 15,
  kBehaviourNote = 19,
};

enum Attribute : int {
  kPointwiseMode = 0,
  kPointwisePrecision = 1,
  kConvolutionPrecision = 100,
  kConvolutionMode = 101,
  kDilations = 102,
  kStrides = 103,
  kPadsAfter = 104,
  kPadsBefore = 105,
  kSpatialRank = 106,
  kHeuristicsMode = 200,
  kHeuristicsGraph = 201,
  kHeuristicsResults = 202,
  kConfigEngine = 300,
  kPlanHandle = 400,
  kPlanConfig = 401,
  kPlanWorkspaceBytes = 402,
  kConvolutionAlpha = 700,
  kConvolutionBeta = 701,
  kConvolutionSettings = 702,
  kConvolutionW = 703,
  kConvolutionX = 704,
  kConvolutionY = 705,
  kPointwiseSettings = 750,
  kPointwiseX = 751,
  kPointwiseB = 752,
  kPointwiseY = 753,
  kGraphHandle = 800,
  kGraphOperations = 801,
  kTensorAlignment = 900,
  kTensorType = 901,
  kTensorSizes = 902,
  kTensorStrides = 903,
  kTensorId = 906,
  kTensorIsVirtual = 907,
  kPackIds = 1000,
  kPackPointers = 1001,
  kPackWorkspace = 1003,
  kEngineNumericalNotes = 1303,
  kEngineBehaviourNotes = 1305,
};

enum DataType : int { kF32 = 0, kF16 = 2, kBF16 = 9 };
enum PointwiseMode : int { kAdd = 0, kRelu = 100 };
enum HeuristicsMode : int { kFallback = 2, kModeA = 3 };
enum NumericalNote : int { kTensorCore = 0, kDownConvertsInputs = 1, kReducedPrecisionSums = 2, kNondeterministic = 4 };
// NOLINTEND(performance-enum-size)
inline constexpr int kCrossCorrelation = 1;
inline constexpr int kCompilesAtRunTime = 0;

/// Setters chain. What the library refuses throws `kUnsupported`, and other failures `kDevice`. Copies share the
/// object.
class Descriptor {
 public:
  explicit Descriptor(Kind kind);

  template <class T>
  Descriptor& set(Attribute attribute, Type type, const T& value) {
    return set(attribute, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(Attribute attribute, Type type, int64_t count, const void* values);
  Descriptor& set(Attribute attribute, const Ints& values);
  /// Keeps the parts alive.
  Descriptor& set_parts(Attribute attribute, const std::vector<Descriptor>& parts);
  Descriptor& finalise();

  int64_t get_int(Attribute attribute) const;
  std::vector<int> get_notes(Attribute attribute, Type type) const;
  std::vector<Descriptor> get_parts(Attribute attribute, Kind kind, int most) const;
  void* raw() const { return object_.get(); }

 private:
  std::shared_ptr<void> object_;
  std::vector<Descriptor> parts_;
};

/// One for each GPU, for the life of the process. The library lets one thread use it at a time.
struct Handle {
  std::mutex mutex;
  void* raw = nullptr;

  static Handle& of(const Gpu& gpu);
  void execute(const Descriptor& plan, const Descriptor& pack, CUstream stream);
};

}  // namespace temper::cuda::cudnn
