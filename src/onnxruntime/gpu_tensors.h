// GPU memory for ONNX Runtime, whose CPU-only builds have none: an allocator and copies. These objects last as long as
// the process, since tensors may outlive every session. They touch a GPU only when they are first used.
#pragma once

#include <cstdint>

#include "onnxruntime/ort_api.h"

namespace temper::ort {

inline constexpr std::uint32_t kNvidiaVendorId = 0x10DE;

/// `CU_STREAM_PER_THREAD`. Its work follows that of the default stream, where programs such as PyTorch fill tensors,
/// and is independent of other threads' runs.
void* per_thread_stream();

/// Its `Info` describes the memory as ONNX Runtime's CUDA provider does, so the two share tensors without a copy.
OrtAllocator& gpu_allocator(int ordinal);
OrtDataTransferImpl& gpu_data_transfer();

/// Between dense tensors of one size, wherever they are. It waits for the end.
void copy_tensor(const Tensor& from, const Tensor& to, void* stream);

}  // namespace temper::ort
