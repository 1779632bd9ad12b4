// Tensors and layers. Their network owns them. A tensor's type and shape follow every change at once.
#pragma once
#pragma GCC system_header

#include <map>
#include <tuple>

#include "NvInferRuntime.h"

namespace temper {
namespace tensorrt {
struct TensorState;
struct LayerState;
struct Region;
}  // namespace tensorrt
}  // namespace temper

namespace nvinfer1 {

TEMPER_TRT_ENUM(LayerType, kCONVOLUTION, kCAST, kACTIVATION, kPOOLING, kLRN, kSCALE, kSOFTMAX, kDECONVOLUTION,
                kCONCATENATION, kELEMENTWISE, kPLUGIN, kUNARY, kPADDING, kSHUFFLE, kREDUCE, kTOPK, kGATHER,
                kMATRIX_MULTIPLY, kRAGGED_SOFTMAX, kCONSTANT, kIDENTITY, kPLUGIN_V2, kSLICE, kSHAPE, kPARAMETRIC_RELU,
                kRESIZE, kTRIP_LIMIT, kRECURRENCE, kITERATOR, kLOOP_OUTPUT, kSELECT, kFILL, kQUANTIZE, kDEQUANTIZE,
                kCONDITION, kCONDITIONAL_INPUT, kCONDITIONAL_OUTPUT, kSCATTER, kEINSUM, kASSERTION, kONE_HOT, kNON_ZERO,
                kGRID_SAMPLE, kNMS, kREVERSE_SEQUENCE, kNORMALIZATION, kPLUGIN_V3, kSQUEEZE, kUNSQUEEZE, kCUMULATIVE,
                kDYNAMIC_QUANTIZE, kATTENTION_INPUT, kATTENTION_OUTPUT, kROTARY_EMBEDDING, kKVCACHE_UPDATE, kMOE,
                kDIST_COLLECTIVE, kFULLY_CONNECTED = 100, kRNN_V2 = 101)
TEMPER_TRT_ENUM(ActivationType, kRELU, kSIGMOID, kTANH, kLEAKY_RELU, kELU, kSELU, kSOFTSIGN, kSOFTPLUS, kCLIP,
                kHARD_SIGMOID, kSCALED_TANH, kTHRESHOLDED_RELU, kGELU_ERF, kGELU_TANH)
TEMPER_TRT_ENUM(PaddingMode, kEXPLICIT_ROUND_DOWN, kEXPLICIT_ROUND_UP, kSAME_UPPER, kSAME_LOWER, kCAFFE_ROUND_DOWN = 4,
                kCAFFE_ROUND_UP = 5)
TEMPER_TRT_ENUM(PoolingType, kMAX, kAVERAGE, kMAX_AVERAGE_BLEND)
TEMPER_TRT_ENUM(ScaleMode, kUNIFORM, kCHANNEL, kELEMENTWISE)
TEMPER_TRT_ENUM(ElementWiseOperation, kSUM, kPROD, kMAX, kMIN, kSUB, kDIV, kPOW, kFLOOR_DIV, kAND, kOR, kXOR, kEQUAL,
                kGREATER, kLESS)
TEMPER_TRT_ENUM(UnaryOperation, kEXP, kLOG, kSQRT, kRECIP, kABS, kNEG, kSIN, kCOS, kTAN, kSINH, kCOSH, kASIN, kACOS,
                kATAN, kASINH, kACOSH, kATANH, kCEIL, kFLOOR, kERF, kNOT, kSIGN, kROUND, kISINF, kISNAN)
TEMPER_TRT_ENUM(ReduceOperation, kSUM, kPROD, kMAX, kMIN, kAVG, kNONE)
TEMPER_TRT_ENUM(GatherMode, kDEFAULT, kELEMENT, kND)
TEMPER_TRT_ENUM(ScatterMode, kELEMENT, kND)
TEMPER_TRT_ENUM(SampleMode, kSTRICT_BOUNDS, kWRAP, kCLAMP, kFILL, kREFLECT, kDEFAULT = 0)
TEMPER_TRT_ENUM(TopKOperation, kMAX, kMIN)
TEMPER_TRT_ENUM(MatrixOperation, kNONE, kTRANSPOSE, kVECTOR)
TEMPER_TRT_ENUM(InterpolationMode, kNEAREST, kLINEAR, kCUBIC)
TEMPER_TRT_ENUM(ResizeCoordinateTransformation, kALIGN_CORNERS, kASYMMETRIC, kHALF_PIXEL)
TEMPER_TRT_ENUM(ResizeSelector, kFORMULA, kUPPER)
TEMPER_TRT_ENUM(ResizeRoundMode, kHALF_UP, kHALF_DOWN, kFLOOR, kCEIL)
TEMPER_TRT_ENUM(LoopOutput, kLAST_VALUE, kCONCATENATE, kREVERSE)
TEMPER_TRT_ENUM(TripLimit, kCOUNT, kWHILE)
TEMPER_TRT_ENUM(FillOperation, kLINSPACE, kRANDOM_UNIFORM, kRANDOM_NORMAL)
TEMPER_TRT_ENUM(BoundingBoxFormat, kCORNER_PAIRS, kCENTER_SIZES)
TEMPER_TRT_ENUM(CumulativeOperation, kSUM)
TEMPER_TRT_ENUM(AttentionNormalizationOp, kNONE, kSOFTMAX)
TEMPER_TRT_ENUM(KVCacheMode, kLINEAR)
TEMPER_TRT_ENUM(RNNOperation, kRELU, kTANH, kLSTM, kGRU)
TEMPER_TRT_ENUM(RNNDirection, kUNIDIRECTION, kBIDIRECTION)
TEMPER_TRT_ENUM(RNNInputMode, kLINEAR, kSKIP)
TEMPER_TRT_ENUM(RNNGateType, kINPUT, kOUTPUT, kFORGET, kUPDATE, kRESET, kCELL, kHIDDEN)

using SliceMode = SampleMode;
using ResizeMode = InterpolationMode;

struct Permutation {
  int32_t order[Dims::MAX_DIMS];
};

class TENSORRTAPI ITensor : public INoCopy {
 public:
  void setName(const char* name) noexcept;
  const char* getName() const noexcept;
  /// Only an input's can be set.
  void setDimensions(const Dims& dims) noexcept;
  Dims getDimensions() const noexcept;
  /// Dimensions of inputs that have one name are equal.
  void setDimensionName(int32_t axis, const char* name) noexcept;
  const char* getDimensionName(int32_t axis) const noexcept;
  /// For an input or an output of the network.
  void setType(DataType type) noexcept;
  DataType getType() const noexcept;

  bool isNetworkInput() const noexcept;
  bool isNetworkOutput() const noexcept;
  /// Whether its values decide a shape.
  bool isShapeTensor() const noexcept;
  bool isExecutionTensor() const noexcept;

  /// With `BuilderFlag::kINT8` and no calibrator, ranges stand in for calibration.
  bool setDynamicRange(float min, float max) noexcept;
  bool dynamicRangeIsSet() const noexcept { return getDynamicRangeMax() >= getDynamicRangeMin(); }
  void resetDynamicRange() noexcept;
  float getDynamicRangeMin() const noexcept;
  float getDynamicRangeMax() const noexcept;

  /// They must allow `kLINEAR`, `kHWC` or `kDHWC`.
  TEMPER_TRT_SETTING(TensorFormats, AllowedFormats, 1)
  // These are kept, and have no effect.
  TEMPER_TRT_SETTING(TensorLocation, Location, )
  TEMPER_TRT_SETTING(bool, BroadcastAcrossBatch, false)

  /// Not part of the API.
  temper::tensorrt::TensorState* state = nullptr;
};

/// A parsed layer can be named, rewired and given a precision. Changing its other settings is an error at the build.
class TENSORRTAPI ILayer : public INoCopy {
 public:
  LayerType getType() const noexcept;
  void setName(const char* name) noexcept;
  const char* getName() const noexcept;
  void setMetadata(const char* metadata) noexcept;
  const char* getMetadata() const noexcept;

  int32_t getNbInputs() const noexcept;
  ITensor* getInput(int32_t index) const noexcept;
  void setInput(int32_t index, ITensor& tensor) noexcept;
  int32_t getNbOutputs() const noexcept;
  ITensor* getOutput(int32_t index) const noexcept;

  /// Floating-point precisions are obeyed. An integer one leaves the layer as the build would have it.
  void setPrecision(DataType type) noexcept;
  DataType getPrecision() const noexcept;
  bool precisionIsSet() const noexcept;
  void resetPrecision() noexcept;
  void setOutputType(int32_t index, DataType type) noexcept;
  DataType getOutputType(int32_t index) const noexcept;
  bool outputTypeIsSet(int32_t index) const noexcept;
  void resetOutputType(int32_t index) noexcept;

  // Not part of the API.
  /// Keeps it for as long as the network lives.
  void temperKeep(std::shared_ptr<const void> owner) noexcept;
  temper::tensorrt::LayerState* state = nullptr;

 protected:
  void changed() noexcept;
};

/// Axes before the channels are batches, and there need be none.
class IWindowLayer : public ILayer {
  TEMPER_TRT_SETTING(Dims, StrideNd, )
  TEMPER_TRT_SETTING(Dims, PrePadding, )
  TEMPER_TRT_SETTING(Dims, PostPadding, )
  TEMPER_TRT_SETTING(PaddingMode, PaddingMode, )
  bool setPaddingNd(Dims padding) noexcept { return setPrePadding(padding) && setPostPadding(padding); }
  Dims getPaddingNd() const noexcept { return getPrePadding(); }

  void setStride(DimsHW stride) noexcept { setStrideNd(stride); }
  DimsHW getStride() const noexcept { return planar(getStrideNd()); }
  void setPadding(DimsHW padding) noexcept { setPaddingNd(padding); }
  DimsHW getPadding() const noexcept { return planar(getPaddingNd()); }

 protected:
  static DimsHW planar(const Dims& dims) noexcept { return {dims.d[0], dims.d[1]}; }
};

/// Inputs 1 and 2 may give the kernel and the bias.
class IKernelLayer : public IWindowLayer {
  TEMPER_TRT_SETTING(int64_t, NbOutputMaps, 0)
  TEMPER_TRT_SETTING(int64_t, NbGroups, 1)
  TEMPER_TRT_SETTING(Dims, KernelSizeNd, )
  TEMPER_TRT_SETTING(Dims, DilationNd, )
  TEMPER_TRT_SETTING(Weights, KernelWeights, )
  TEMPER_TRT_SETTING(Weights, BiasWeights, )

  void setKernelSize(DimsHW size) noexcept { setKernelSizeNd(size); }
  DimsHW getKernelSize() const noexcept { return planar(getKernelSizeNd()); }
  void setDilation(DimsHW dilation) noexcept { setDilationNd(dilation); }
  DimsHW getDilation() const noexcept { return planar(getDilationNd()); }
};
class IConvolutionLayer : public IKernelLayer {};
class IDeconvolutionLayer : public IKernelLayer {};

class IPoolingLayer : public IWindowLayer {
  TEMPER_TRT_SETTING(PoolingType, PoolingType, )
  TEMPER_TRT_SETTING(Dims, WindowSizeNd, )
  TEMPER_TRT_SETTING(float, BlendFactor, 0)
  TEMPER_TRT_SETTING(bool, AverageCountExcludesPadding, true)

  void setWindowSize(DimsHW size) noexcept { setWindowSizeNd(size); }
  DimsHW getWindowSize() const noexcept { return planar(getWindowSizeNd()); }
};

/// It reads the last three axes, and gives [..., channels, 1, 1].
class IFullyConnectedLayer : public ILayer {
  TEMPER_TRT_SETTING(int64_t, NbOutputChannels, 0)
  TEMPER_TRT_SETTING(Weights, KernelWeights, )
  TEMPER_TRT_SETTING(Weights, BiasWeights, )
};

/// Its input is [..., steps, size]. Its outputs are that of every step, the last hidden states, and an LSTM's last
/// cells. States are [..., layers * directions, size], and `index` counts along that axis. A bias that is not set is
/// zero.
class IRNNv2Layer : public ILayer {
  TEMPER_TRT_SETTING(int32_t, LayerCount, 0)
  TEMPER_TRT_SETTING(int32_t, HiddenSize, 0)
  TEMPER_TRT_SETTING(int32_t, MaxSeqLength, 0)
  TEMPER_TRT_SETTING(RNNOperation, Operation, )
  TEMPER_TRT_SETTING(RNNInputMode, InputMode, )
  TEMPER_TRT_SETTING(RNNDirection, Direction, )
  int32_t getDataLength() const noexcept {
    const Dims dims = getInput(0)->getDimensions();
    return dims.nbDims > 0 ? int32_t(dims.d[dims.nbDims - 1]) : -1;
  }

  enum Input { kHidden = 1, kCell, kLengths };
  void setHiddenState(ITensor& first) noexcept { setInput(kHidden, first); }
  ITensor* getHiddenState() const noexcept { return getInput(kHidden); }
  void setCellState(ITensor& first) noexcept { setInput(kCell, first); }
  ITensor* getCellState() const noexcept { return getInput(kCell); }
  void setSequenceLengths(ITensor& lengths) noexcept { setInput(kLengths, lengths); }
  ITensor* getSequenceLengths() const noexcept { return getInput(kLengths); }

  /// `isW` means for the input, and not for the hidden state.
  void setWeightsForGate(int32_t index, RNNGateType gate, bool isW, Weights weights) noexcept {
    mWeights[Gate(index, gate, isW)] = weights;
    changed();
  }
  Weights getWeightsForGate(int32_t index, RNNGateType gate, bool isW) const noexcept {
    return find(mWeights, Gate(index, gate, isW));
  }
  void setBiasForGate(int32_t index, RNNGateType gate, bool isW, Weights bias) noexcept {
    mBiases[Gate(index, gate, isW)] = bias;
    changed();
  }
  Weights getBiasForGate(int32_t index, RNNGateType gate, bool isW) const noexcept {
    return find(mBiases, Gate(index, gate, isW));
  }

 private:
  using Gate = std::tuple<int32_t, RNNGateType, bool>;
  static Weights find(const std::map<Gate, Weights>& all, const Gate& gate) noexcept {
    return all.count(gate) != 0 ? all.at(gate) : Weights{};
  }

  std::map<Gate, Weights> mWeights;
  std::map<Gate, Weights> mBiases;
};

class IActivationLayer : public ILayer {
  TEMPER_TRT_SETTING(ActivationType, ActivationType, )
  TEMPER_TRT_SETTING(float, Alpha, 0)
  TEMPER_TRT_SETTING(float, Beta, 0)
};

class ILRNLayer : public ILayer {
  TEMPER_TRT_SETTING(int64_t, WindowSize, 1)
  TEMPER_TRT_SETTING(float, Alpha, 0)
  TEMPER_TRT_SETTING(float, Beta, 0)
  TEMPER_TRT_SETTING(float, K, 0)
};

/// `(x * scale + shift) ^ power`
class IScaleLayer : public ILayer {
  TEMPER_TRT_SETTING(ScaleMode, Mode, )
  TEMPER_TRT_SETTING(Weights, Shift, )
  TEMPER_TRT_SETTING(Weights, Scale, )
  TEMPER_TRT_SETTING(Weights, Power, )
  TEMPER_TRT_SETTING(int32_t, ChannelAxis, 0)
};

// Axes have one bit each.

class ISoftMaxLayer : public ILayer {
  TEMPER_TRT_SETTING(uint32_t, Axes, 0)
};

class IReduceLayer : public ILayer {
  TEMPER_TRT_SETTING(ReduceOperation, Operation, )
  TEMPER_TRT_SETTING(uint32_t, ReduceAxes, 0)
  TEMPER_TRT_SETTING(bool, KeepDimensions, false)
};

/// Input 1 may give K.
class ITopKLayer : public ILayer {
  TEMPER_TRT_SETTING(TopKOperation, Operation, )
  TEMPER_TRT_SETTING(int32_t, K, 1)
  TEMPER_TRT_SETTING(uint32_t, ReduceAxes, 0)
  TEMPER_TRT_SETTING(DataType, IndicesType, DataType::kINT32)
};

/// With groups, the scale and the bias have a value for each group or for each channel.
class INormalizationLayer : public ILayer {
  TEMPER_TRT_SETTING(float, Epsilon, 1e-5F)
  TEMPER_TRT_SETTING(uint32_t, Axes, 0)
  TEMPER_TRT_SETTING(int64_t, NbGroups, 1)
  /// Statistics are always in FP32.
  TEMPER_TRT_SETTING(DataType, ComputePrecision, )
};

class IConcatenationLayer : public ILayer {
  TEMPER_TRT_SETTING(int32_t, Axis, 0)
};

class IElementWiseLayer : public ILayer {
  TEMPER_TRT_SETTING(ElementWiseOperation, Operation, )
};

class IUnaryLayer : public ILayer {
  TEMPER_TRT_SETTING(UnaryOperation, Operation, )
};

class ICastLayer : public ILayer {
  TEMPER_TRT_SETTING(DataType, ToType, )
};

class IConstantLayer : public ILayer {
  TEMPER_TRT_SETTING(Weights, Weights, )
  TEMPER_TRT_SETTING(Dims, Dimensions, )
};

class IMatrixMultiplyLayer : public ILayer {
 public:
  void setOperation(int32_t index, MatrixOperation op) noexcept {
    mOperations[index != 0] = op;
    changed();
  }
  MatrixOperation getOperation(int32_t index) const noexcept { return mOperations[index != 0]; }
  void setTranspose(int32_t index, bool transpose) noexcept { setOperation(index, MatrixOperation(transpose)); }
  bool getTranspose(int32_t index) const noexcept { return getOperation(index) == MatrixOperation::kTRANSPOSE; }

 private:
  MatrixOperation mOperations[2]{};
};

class TENSORRTAPI IEinsumLayer : public ILayer {
 public:
  bool setEquation(const char* equation) noexcept;
  const char* getEquation() const noexcept;
};

/// It pads the last axes. A negative amount crops.
class IPaddingLayer : public ILayer {
  TEMPER_TRT_SETTING(Dims, PrePaddingNd, )
  TEMPER_TRT_SETTING(Dims, PostPaddingNd, )
  void setPrePadding(DimsHW padding) noexcept { setPrePaddingNd(padding); }
  void setPostPadding(DimsHW padding) noexcept { setPostPaddingNd(padding); }
  DimsHW getPrePadding() const noexcept { return {mPrePaddingNd.d[0], mPrePaddingNd.d[1]}; }
  DimsHW getPostPadding() const noexcept { return {mPostPaddingNd.d[0], mPostPaddingNd.d[1]}; }
};

/// A transpose, a reshape and a transpose. Input 1 may give the shape.
class IShuffleLayer : public ILayer {
  TEMPER_TRT_SETTING(Permutation, FirstTranspose, {0, 1, 2, 3, 4, 5, 6, 7})
  TEMPER_TRT_SETTING(Dims, ReshapeDimensions, -1, {})
  TEMPER_TRT_SETTING(Permutation, SecondTranspose, {0, 1, 2, 3, 4, 5, 6, 7})
  TEMPER_TRT_SETTING(bool, ZeroIsPlaceholder, true)
};

/// Inputs 1 to 5 may give the start, the size, the stride, the value to fill with, and the axes.
class ISliceLayer : public ILayer {
  TEMPER_TRT_SETTING(Dims, Start, )
  TEMPER_TRT_SETTING(Dims, Size, )
  TEMPER_TRT_SETTING(Dims, Stride, )
  TEMPER_TRT_SETTING(Dims, Axes, -1, {})
  TEMPER_TRT_SETTING(SampleMode, Mode, )
};

class IGatherLayer : public ILayer {
  TEMPER_TRT_SETTING(int32_t, GatherAxis, 0)
  TEMPER_TRT_SETTING(int32_t, NbElementWiseDims, 0)
  TEMPER_TRT_SETTING(GatherMode, Mode, )
};

class IScatterLayer : public ILayer {
  TEMPER_TRT_SETTING(ScatterMode, Mode, )
  TEMPER_TRT_SETTING(int32_t, Axis, 0)
};

/// The shape comes from input 1, or else from the dimensions or the scales, whichever were set last.
class IResizeLayer : public ILayer {
  TEMPER_TRT_SETTING(Dims, OutputDimensions, -1, {})
  TEMPER_TRT_SETTING(InterpolationMode, ResizeMode, )
  TEMPER_TRT_SETTING(ResizeCoordinateTransformation, CoordinateTransformation,
                     ResizeCoordinateTransformation::kASYMMETRIC)
  TEMPER_TRT_SETTING(ResizeSelector, SelectorForSinglePixel, )
  TEMPER_TRT_SETTING(ResizeRoundMode, NearestRounding, ResizeRoundMode::kFLOOR)
  TEMPER_TRT_SETTING(float, CubicCoeff, -0.75F)
  TEMPER_TRT_SETTING(bool, ExcludeOutside, false)

  void setScales(const float* scales, int32_t count) noexcept {
    mNbScales = scales != nullptr && count >= 0 && count <= Dims::MAX_DIMS ? count : -1;
    for (int32_t i = 0; i < mNbScales; ++i) mScales[i] = scales[i];
    setOutputDimensions({-1, {}});
  }
  int32_t getScales(int32_t size, float* scales) const noexcept {
    if (mOutputDimensions.nbDims >= 0 || (scales != nullptr && size < mNbScales)) return -1;
    for (int32_t i = 0; scales != nullptr && i < mNbScales; ++i) scales[i] = mScales[i];
    return mNbScales;
  }
  void setAlignCorners(bool align) noexcept { setCoordinateTransformation(ResizeCoordinateTransformation(!align)); }
  bool getAlignCorners() const noexcept {
    return mCoordinateTransformation == ResizeCoordinateTransformation::kALIGN_CORNERS;
  }

 private:
  int32_t mNbScales = -1;
  float mScales[Dims::MAX_DIMS]{};
};

class IGridSampleLayer : public ILayer {
  TEMPER_TRT_SETTING(InterpolationMode, InterpolationMode, InterpolationMode::kLINEAR)
  TEMPER_TRT_SETTING(bool, AlignCorners, false)
  TEMPER_TRT_SETTING(SampleMode, SampleMode, SampleMode::kFILL)
};

/// Inputs 0 to 2 may give the shape, alpha and beta.
class IFillLayer : public ILayer {
  TEMPER_TRT_SETTING(Dims, Dimensions, )
  TEMPER_TRT_SETTING(FillOperation, Operation, )
  TEMPER_TRT_SETTING(DataType, ToType, )

  void setAlpha(double alpha) noexcept { set(0, alpha, 0, false); }
  void setBeta(double beta) noexcept { set(1, beta, 0, false); }
  void setAlphaInt64(int64_t alpha) noexcept { set(0, static_cast<double>(alpha), alpha, true); }
  void setBetaInt64(int64_t beta) noexcept { set(1, static_cast<double>(beta), beta, true); }
  double getAlpha() const noexcept { return mReals[0]; }
  double getBeta() const noexcept { return mReals[1]; }
  int64_t getAlphaInt64() const noexcept { return mIsInt64[0] ? mIntegers[0] : static_cast<int64_t>(mReals[0]); }
  int64_t getBetaInt64() const noexcept { return mIsInt64[1] ? mIntegers[1] : static_cast<int64_t>(mReals[1]); }
  bool isAlphaBetaInt64() const noexcept { return mIsInt64[0] || mIsInt64[1]; }

 private:
  void set(int index, double real, int64_t integer, bool isInt64) noexcept {
    mReals[index] = real;
    mIntegers[index] = integer;
    mIsInt64[index] = isInt64;
    changed();
  }

  double mReals[2]{0, 1};
  int64_t mIntegers[2]{};
  bool mIsInt64[2]{};
};

/// Input 2 may give a zero point. A scale of the input's rank is for blocks.
class IQuantizationLayer : public ILayer {
  TEMPER_TRT_SETTING(int32_t, Axis, -1)
  TEMPER_TRT_SETTING(DataType, ToType, )
};
class IQuantizeLayer : public IQuantizationLayer {};
class IDequantizeLayer : public IQuantizationLayer {};

/// Gives the quantised blocks and their scales. Input 1 may give a scale for those scales.
class IDynamicQuantizeLayer : public IQuantizationLayer {
  TEMPER_TRT_SETTING(int32_t, BlockSize, 16)
  TEMPER_TRT_SETTING(DataType, ScaleType, DataType::kFP8)
};

class IOneHotLayer : public ILayer {
  TEMPER_TRT_SETTING(int32_t, Axis, -1)
};

class INonZeroLayer : public ILayer {
  TEMPER_TRT_SETTING(DataType, IndicesType, DataType::kINT32)
};

/// Inputs 3 and 4 may give the thresholds of overlap and score. It gives rows of (image, class, box), and their count.
class INMSLayer : public ILayer {
  TEMPER_TRT_SETTING(BoundingBoxFormat, BoundingBoxFormat, )
  TEMPER_TRT_SETTING(int32_t, TopKBoxLimit, 2000)
  TEMPER_TRT_SETTING(DataType, IndicesType, DataType::kINT32)
};

class IReverseSequenceLayer : public ILayer {
  TEMPER_TRT_SETTING(int32_t, BatchAxis, 1)
  TEMPER_TRT_SETTING(int32_t, SequenceAxis, 0)
};

class ICumulativeLayer : public ILayer {
  TEMPER_TRT_SETTING(CumulativeOperation, Operation, )
  TEMPER_TRT_SETTING(bool, Exclusive, false)
  TEMPER_TRT_SETTING(bool, Reverse, false)
};

/// Input 3 may give the positions.
class IRotaryEmbeddingLayer : public ILayer {
  TEMPER_TRT_SETTING(bool, Interleaved, false)
  TEMPER_TRT_SETTING(int32_t, RotaryEmbeddingDim, 0)
};

class IKVCacheUpdateLayer : public ILayer {
  TEMPER_TRT_SETTING(KVCacheMode, CacheMode, )
};

/// The scores are not scaled. A mask is added to them, or if it is boolean says which count.
class IAttention : public ILayer {
  TEMPER_TRT_SETTING(AttentionNormalizationOp, NormalizationOperation, AttentionNormalizationOp::kSOFTMAX)
  TEMPER_TRT_SETTING(bool, Causal, false)
  TEMPER_TRT_SETTING(bool, Decomposable, false)
  bool setMask(ITensor& mask) noexcept {
    setInput(3, mask);
    return getMask() == &mask;
  }
  ITensor* getMask() noexcept { return getInput(3); }
};

class TENSORRTAPI IAssertionLayer : public ILayer {
 public:
  void setMessage(const char* message) noexcept;
  const char* getMessage() const noexcept;
};

class IIdentityLayer : public ILayer {};
class IShapeLayer : public ILayer {};
class ISelectLayer : public ILayer {};
class IParametricReLULayer : public ILayer {};
class IRaggedSoftMaxLayer : public ILayer {};
class ISqueezeLayer : public ILayer {};
class IUnsqueezeLayer : public ILayer {};

/// It is also the type of a parsed layer for which TensorRT has none.
class IPluginLayer : public ILayer {};

class TENSORRTAPI IPluginV2Layer : public ILayer {
 public:
  IPluginV2& getPlugin() noexcept;
};

class TENSORRTAPI IPluginV3Layer : public ILayer {
 public:
  IPluginV3& getPlugin() noexcept;
};

// Control flow. A layer is inside a loop or a conditional if it depends on one of the layers that lead into that.

class ILoop;
class IIfConditional;

class TENSORRTAPI ILoopBoundaryLayer : public ILayer {
 public:
  ILoop* getLoop() const noexcept;
};

/// Input 0 is its first value, and input 1 the next.
class IRecurrenceLayer : public ILoopBoundaryLayer {};

class ITripLimitLayer : public ILoopBoundaryLayer {
  TEMPER_TRT_SETTING(TripLimit, TripLimit, )
};

class IIteratorLayer : public ILoopBoundaryLayer {
  TEMPER_TRT_SETTING(int32_t, Axis, 0)
  TEMPER_TRT_SETTING(bool, Reverse, false)
};

/// Input 1 gives the length of a concatenation, which is padded with zeros.
class ILoopOutputLayer : public ILoopBoundaryLayer {
  TEMPER_TRT_SETTING(LoopOutput, LoopOutput, )
  TEMPER_TRT_SETTING(int32_t, Axis, 0)
};

class TENSORRTAPI IIfConditionalBoundaryLayer : public ILayer {
 public:
  IIfConditional* getConditional() const noexcept;
};
class IConditionLayer : public IIfConditionalBoundaryLayer {};
class IIfConditionalInputLayer : public IIfConditionalBoundaryLayer {};
class IIfConditionalOutputLayer : public IIfConditionalBoundaryLayer {};

class TENSORRTAPI IRegion : public INoCopy {
 public:
  void setName(const char* name) noexcept;
  const char* getName() const noexcept;

  /// Not part of the API.
  temper::tensorrt::Region* state = nullptr;
};

class TENSORRTAPI ILoop : public IRegion {
 public:
  IRecurrenceLayer* addRecurrence(ITensor& initialValue) noexcept;
  ITripLimitLayer* addTripLimit(ITensor& tensor, TripLimit limit) noexcept;
  IIteratorLayer* addIterator(ITensor& tensor, int32_t axis = 0, bool reverse = false) noexcept;
  ILoopOutputLayer* addLoopOutput(ITensor& tensor, LoopOutput kind, int32_t axis = 0) noexcept;
};

class TENSORRTAPI IIfConditional : public IRegion {
 public:
  IConditionLayer* setCondition(ITensor& condition) noexcept;
  IIfConditionalInputLayer* addInput(ITensor& input) noexcept;
  IIfConditionalOutputLayer* addOutput(ITensor& ifTrue, ITensor& ifFalse) noexcept;
};

}  // namespace nvinfer1
