#include <gtest/gtest.h>

#ifdef TEMPER_HAS_VENDOR_HEADERS
#include <cublasLt.h>
#include <cudnn_graph.h>

#include "backends/cuda/libraries/cublas_api.h"
#include "backends/cuda/libraries/cudnn_api.h"

#define EXPECT_SAME(ours, theirs) EXPECT_EQ(static_cast<int>(ours), static_cast<int>(theirs))

namespace temper::cuda {
namespace {

TEST(VendorHeaders, AgreeWithOurCublasDeclarations) {
  EXPECT_SAME(sizeof(cublas::Suggestion), sizeof(cublasLtMatmulHeuristicResult_t));
  EXPECT_SAME(offsetof(cublas::Suggestion, status), offsetof(cublasLtMatmulHeuristicResult_t, state));
  EXPECT_SAME(cublas::kNotSupported, CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_SAME(cublas::kInvalidValue, CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_SAME(cublas::kF32, CUDA_R_32F);
  EXPECT_SAME(cublas::kF64, CUDA_R_64F);
  EXPECT_SAME(cublas::kF16, CUDA_R_16F);
  EXPECT_SAME(cublas::kI8, CUDA_R_8I);
  EXPECT_SAME(cublas::kI32, CUDA_R_32I);
  EXPECT_SAME(cublas::kBF16, CUDA_R_16BF);
  EXPECT_SAME(cublas::kCompute32F, CUBLAS_COMPUTE_32F);
  EXPECT_SAME(cublas::kCompute64F, CUBLAS_COMPUTE_64F);
  EXPECT_SAME(cublas::kCompute32I, CUBLAS_COMPUTE_32I);
  EXPECT_SAME(cublas::kComputeTf32, CUBLAS_COMPUTE_32F_FAST_TF32);
  EXPECT_SAME(cublas::kAsIs, CUBLAS_OP_N);
  EXPECT_SAME(cublas::kTransposed, CUBLAS_OP_T);
  EXPECT_SAME(cublas::kNoEpilogue, CUBLASLT_EPILOGUE_DEFAULT);
  EXPECT_SAME(cublas::kRelu, CUBLASLT_EPILOGUE_RELU);
  EXPECT_SAME(cublas::kBias, CUBLASLT_EPILOGUE_BIAS);
  EXPECT_SAME(cublas::kGeluTanh, CUBLASLT_EPILOGUE_GELU);
  EXPECT_SAME(cublas::kOperationOfA, CUBLASLT_MATMUL_DESC_TRANSA);
  EXPECT_SAME(cublas::kOperationOfB, CUBLASLT_MATMUL_DESC_TRANSB);
  EXPECT_SAME(cublas::kEpilogue, CUBLASLT_MATMUL_DESC_EPILOGUE);
  EXPECT_SAME(cublas::kBiasPointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  EXPECT_SAME(cublas::kBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
  EXPECT_SAME(cublas::kBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
  EXPECT_SAME(cublas::kMaxWorkspaceBytes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
  EXPECT_SAME(cublas::kReductionSchemes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
  EXPECT_SAME(cublas::kAlignmentOfA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
  EXPECT_SAME(cublas::kReduceInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
}

// The library refuses a wrong attribute or kind outright. These are the numbers that could be wrong without a word.
TEST(VendorHeaders, AgreeWithOurCudnnDeclarations) {
  EXPECT_SAME(cudnn::Kind::kPlan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  EXPECT_SAME(cudnn::Kind::kTensor, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  EXPECT_SAME(cudnn::Kind::kVariantPack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  EXPECT_SAME(cudnn::Type::kDescriptor, CUDNN_TYPE_BACKEND_DESCRIPTOR);
  EXPECT_SAME(cudnn::Type::kBehaviourNote, CUDNN_TYPE_BEHAVIOR_NOTE);
  EXPECT_SAME(cudnn::Type::kNumericalNote, CUDNN_TYPE_NUMERICAL_NOTE);
  EXPECT_SAME(cudnn::kPadsBefore, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
  EXPECT_SAME(cudnn::kPadsAfter, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
  EXPECT_SAME(cudnn::kEngineNumericalNotes, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE);
  EXPECT_SAME(cudnn::kEngineBehaviourNotes, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE);
  EXPECT_SAME(cudnn::kF16, CUDNN_DATA_HALF);
  EXPECT_SAME(cudnn::kBF16, CUDNN_DATA_BFLOAT16);
  EXPECT_SAME(cudnn::kRelu, CUDNN_POINTWISE_RELU_FWD);
  EXPECT_SAME(cudnn::kModeA, CUDNN_HEUR_MODE_A);
  EXPECT_SAME(cudnn::kFallback, CUDNN_HEUR_MODE_FALLBACK);
  EXPECT_SAME(cudnn::kTensorCore, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  EXPECT_SAME(cudnn::kDownConvertsInputs, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS);
  EXPECT_SAME(cudnn::kReducedPrecisionSums, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION);
  EXPECT_SAME(cudnn::kNondeterministic, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  EXPECT_SAME(cudnn::kCrossCorrelation, CUDNN_CROSS_CORRELATION);
  EXPECT_SAME(cudnn::kCompilesAtRunTime, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
}

}  // namespace
}  // namespace temper::cuda
#else
TEST(VendorHeaders, AgreeWithOurDeclarations) { GTEST_SKIP() << "the headers of cuBLASLt and cuDNN are not installed"; }
#endif
