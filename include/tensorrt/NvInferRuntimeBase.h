// TensorRT's API over Temper: values, and the interfaces that a program implements to observe or supply something.
//
// All these headers are C++14. No function throws: a failure goes to the logger and comes back as false or null.
// Objects keep alive what they need of each other, so they may be deleted or destroyed in any order.
// Virtual functions have no `noexcept`, so that overrides may have it or not.
#pragma once
#pragma GCC system_header

#include <cstddef>
#include <cstdint>
#include <memory>

#include "NvInferVersion.h"

#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#else
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
#endif

struct cublasContext;
struct cudnnContext;

#define TENSORRTAPI __attribute__((visibility("default")))
#define TRTNOEXCEPT
#define TRT_DEPRECATED
#define TRT_DEPRECATED_API
#define TRT_DEPRECATED_ENUM
#define TRT_NODISCARD

/// An enum, with the text of its enumerators. Those with a value of their own come last: they are aliases, or are of
/// releases before 10.
#define TEMPER_TRT_ENUM(Name, ...)           \
  enum class Name : int32_t { __VA_ARGS__ }; \
  constexpr const char* enumeratorsOf(Name) { return #__VA_ARGS__; }

/// A value with its setter and getter.
#define TEMPER_TRT_SETTING(Type, Name, ...)           \
 private:                                             \
  Type m##Name{__VA_ARGS__};                          \
                                                      \
 public:                                              \
  Type get##Name() const noexcept { return m##Name; } \
  bool set##Name(Type value) noexcept {               \
    m##Name = value;                                  \
    changed();                                        \
    return true;                                      \
  }

namespace nvinfer1 {

using char_t = char;
using AsciiChar = char;
using InterfaceKind = const char*;

/// The number of enumerators.
template <class Enum>
constexpr int32_t EnumMax() noexcept {
  int32_t count = 1;
  const char* text = enumeratorsOf(Enum{});
  for (; *text != '\0' && *text != '='; ++text) count += *text == ',' ? 1 : 0;
  return *text == '=' ? count - 1 : count;
}

TEMPER_TRT_ENUM(DataType, kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8, kBF16, kINT64, kINT4, kFP4, kE8M0)
TEMPER_TRT_ENUM(TensorFormat, kLINEAR, kCHW2, kHWC8, kCHW4, kCHW16, kCHW32, kDHWC8, kCDHW32, kHWC, kDLA_LINEAR,
                kDLA_HWC4, kHWC16, kDHWC, kNCHW = 0, kNC2HW2 = 1, kNHWC8 = 2)
TEMPER_TRT_ENUM(TensorIOMode, kNONE, kINPUT, kOUTPUT)
TEMPER_TRT_ENUM(TensorLocation, kDEVICE, kHOST)
TEMPER_TRT_ENUM(APILanguage, kCPP, kPYTHON)
TEMPER_TRT_ENUM(AllocatorFlag, kRESIZABLE)
TEMPER_TRT_ENUM(SeekPosition, kSET, kCUR, kEND)
TEMPER_TRT_ENUM(ErrorCode, kSUCCESS, kUNSPECIFIED_ERROR, kINTERNAL_ERROR, kINVALID_ARGUMENT, kINVALID_CONFIG,
                kFAILED_ALLOCATION, kFAILED_INITIALIZATION, kFAILED_EXECUTION, kFAILED_COMPUTATION, kINVALID_STATE,
                kUNSUPPORTED_STATE)

/// An engine that was built otherwise may have a type that TensorRT lacks: this plus its `temper::DType`.
constexpr int32_t kFirstForeignType = 64;

// Each has one bit for each enumerator.
using TensorFormats = uint32_t;
using AllocatorFlags = uint32_t;

/// A size of -1 is not known yet. A rank of -1 means that there is no shape, as after an error.
class Dims64 {
 public:
  static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  int64_t d[MAX_DIMS];
};
using Dims = Dims64;
using Dims32 = Dims64;

/// The values are the caller's, and must stay as they are until the engine is built.
class Weights {
 public:
  DataType type;
  const void* values;
  int64_t count;
};

class InterfaceInfo {
 public:
  InterfaceKind kind;
  int32_t major;
  int32_t minor;
};

class IVersionedInterface {
 public:
  virtual ~IVersionedInterface() = default;
  virtual APILanguage getAPILanguage() const { return APILanguage::kCPP; }
  virtual InterfaceInfo getInterfaceInfo() const { return {"", 1, 0}; }
};

class ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };
  virtual ~ILogger() = default;
  virtual void log(Severity severity, const char* message) = 0;
};
constexpr const char* enumeratorsOf(ILogger::Severity) { return "kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE"; }

/// It gets errors as well as the logger. It is the caller's: its references are not counted.
class IErrorRecorder : public IVersionedInterface {
 public:
  using ErrorDesc = const char*;
  using RefCount = int32_t;
  static constexpr size_t kMAX_DESC_LENGTH = 127;

  virtual int32_t getNbErrors() const = 0;
  virtual ErrorCode getErrorCode(int32_t index) const = 0;
  virtual ErrorDesc getErrorDesc(int32_t index) const = 0;
  virtual bool hasOverflowed() const = 0;
  virtual void clear() = 0;
  virtual bool reportError(ErrorCode code, ErrorDesc description) = 0;
  virtual RefCount incRefCount() = 0;
  virtual RefCount decRefCount() = 0;
};

/// It supplies the activations of contexts on a GPU. Override one function of each group.
class IGpuAllocator : public IVersionedInterface {
 public:
  virtual void* allocate(uint64_t, uint64_t, AllocatorFlags) { return nullptr; }
  virtual void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t) {
    return allocate(size, alignment, flags);
  }
  virtual void* reallocate(void*, uint64_t, uint64_t) { return nullptr; }

  virtual void free(void*) {}
  virtual bool deallocate(void* memory) {
    this->free(memory);
    return true;
  }
  virtual bool deallocateAsync(void* memory, cudaStream_t) { return deallocate(memory); }
};
class IGpuAsyncAllocator : public IGpuAllocator {};

class IOutputAllocator : public IVersionedInterface {
 public:
  virtual void* reallocateOutput(const char*, void*, uint64_t, uint64_t) { return nullptr; }
  virtual void* reallocateOutputAsync(const char* name, void* current, uint64_t size, uint64_t alignment,
                                      cudaStream_t) {
    return reallocateOutput(name, current, size, alignment);
  }
  virtual void notifyShape(const char* name, const Dims& dims) = 0;
};

class IProfiler {
 public:
  virtual ~IProfiler() = default;
  virtual void reportLayerTime(const char* layerName, float ms) = 0;
};

class IStreamReader : public IVersionedInterface {
 public:
  virtual int64_t read(void* destination, int64_t nbBytes) = 0;
};

class IStreamReaderV2 : public IVersionedInterface {
 public:
  virtual int64_t read(void* destination, int64_t nbBytes, cudaStream_t stream) = 0;
  virtual bool seek(int64_t offset, SeekPosition where) = 0;
};

class IStreamWriter : public IVersionedInterface {
 public:
  virtual int64_t write(const void* data, int64_t nbBytes) = 0;
};

/// What all objects that Temper makes have in common.
class INoCopy {
 public:
  INoCopy(const INoCopy&) = delete;
  INoCopy& operator=(const INoCopy&) = delete;
  virtual ~INoCopy() = default;

 protected:
  INoCopy() = default;
  void changed() noexcept {}
};

/// An object that the caller owns.
class IOwned : public INoCopy {
 public:
  void destroy() noexcept { delete this; }
};

/// One that reports errors. Those that it makes start with its logger and its recorder.
class IReporting : public IOwned {
 public:
  ILogger* getLogger() const noexcept { return mLogger; }
  TEMPER_TRT_SETTING(IErrorRecorder*, ErrorRecorder, nullptr)

 protected:
  explicit IReporting(ILogger* logger, IErrorRecorder* recorder = nullptr)
      : mErrorRecorder(recorder), mLogger(logger) {}

 private:
  ILogger* mLogger;
};

class IHostMemory : public IOwned {
 public:
  IHostMemory(std::shared_ptr<void> data, size_t size) : mData(std::move(data)), mSize(size) {}
  void* data() const noexcept { return mData.get(); }
  size_t size() const noexcept { return mSize; }
  DataType type() const noexcept { return DataType::kINT8; }

 private:
  std::shared_ptr<void> mData;
  size_t mSize;
};

/// The one that was last given to a builder or a runtime, for plugins to write to.
TENSORRTAPI ILogger* getLogger() noexcept;

}  // namespace nvinfer1

using nvinfer1::getLogger;

extern "C" {
TENSORRTAPI int32_t getInferLibVersion() noexcept;
inline int32_t getInferLibMajorVersion() noexcept { return NV_TENSORRT_MAJOR; }
inline int32_t getInferLibMinorVersion() noexcept { return NV_TENSORRT_MINOR; }
inline int32_t getInferLibPatchVersion() noexcept { return NV_TENSORRT_PATCH; }
inline int32_t getInferLibBuildVersion() noexcept { return NV_TENSORRT_BUILD; }
}
