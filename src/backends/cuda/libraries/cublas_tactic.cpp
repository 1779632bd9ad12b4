// Matmul through cuBLASLt. It is column-major, so it is asked for the transpose: D = w x', with w as its A and x as its
// B.
#include <algorithm>
#include <bit>
#include <limits>

#include "backends/cuda/libraries/cublas_api.h"
#include "backends/cuda/libraries/library_tactic.h"
#include "backends/cuda/libraries/library_tactics.h"

namespace temper::cuda {
namespace {

using cublas::Object;
using Activation = SimpleEpilogue::Activation;

// What NVIDIA recommends for Hopper. A launch only reserves what its algorithm uses.
constexpr std::uint64_t kMaxWorkspaceBytes = 32 << 20;

const cublas::Api& api() {
  static const cublas::Api loaded = [] {
    const Library& library = open_library(LibraryId::kCublasLt);
    cublas::Api table{};
    library.load(table.create, "cublasLtCreate");
    library.load(table.status_text, "cublasLtGetStatusString");
    library.load(table.create_matmul, "cublasLtMatmulDescCreate");
    library.load(table.destroy_matmul, "cublasLtMatmulDescDestroy");
    library.load(table.set_matmul, "cublasLtMatmulDescSetAttribute");
    library.load(table.create_layout, "cublasLtMatrixLayoutCreate");
    library.load(table.destroy_layout, "cublasLtMatrixLayoutDestroy");
    library.load(table.set_layout, "cublasLtMatrixLayoutSetAttribute");
    library.load(table.create_preference, "cublasLtMatmulPreferenceCreate");
    library.load(table.destroy_preference, "cublasLtMatmulPreferenceDestroy");
    library.load(table.set_preference, "cublasLtMatmulPreferenceSetAttribute");
    library.load(table.suggest, "cublasLtMatmulAlgoGetHeuristic");
    library.load(table.matmul, "cublasLtMatmul");
    return table;
  }();
  return loaded;
}

void check(cublas::Status status) {
  if (status == 0) return;
  const bool is_refusal = status == cublas::kNotSupported || status == cublas::kInvalidValue;
  fail(is_refusal ? Code::kUnsupported : Code::kDevice, "cuBLASLt: {}", api().status_text(status));
}

/// One for each GPU, for the life of the process. Threads may share it.
Object handle_for(const Gpu& gpu) {
  static std::mutex mutex;
  static auto* const handles = new std::map<int, Object>;
  const std::lock_guard lock(mutex);
  Object& handle = (*handles)[gpu.ordinal()];
  if (handle == nullptr) {
    check(api().create(&handle));
    watch_for_exit();
  }
  return handle;
}

struct Release {
  cublas::Status (*destroy)(Object) = nullptr;
  void operator()(Object object) const {
    if (!process_is_exiting()) destroy(object);
  }
};
using CublasObject = std::unique_ptr<void, Release>;

template <class Create, class... Args>
CublasObject make_object(Create create, cublas::Status (*destroy)(Object), Args... args) {
  Object object = nullptr;
  check(create(&object, args...));
  return {object, {destroy}};
}

template <class Setter, class Attribute, class Value>
void set(Setter setter, const CublasObject& object, Attribute attribute, Value value) {
  check(setter(object.get(), attribute, static_cast<const void*>(&value), sizeof value));
}

std::optional<cublas::DataType> data_type(DType dtype) {
  switch (dtype) {
    case DType::kF32:
      return cublas::kF32;
    case DType::kF64:
      return cublas::kF64;
    case DType::kF16:
      return cublas::kF16;
    case DType::kBF16:
      return cublas::kBF16;
    case DType::kI8:
      return cublas::kI8;
    case DType::kI32:
      return cublas::kI32;
    default:
      return std::nullopt;
  }
}

/// The one stride that steps through all of a view's batch axes, if there is one.
std::optional<Dim> batch_stride(const View& view) {
  std::optional<Dim> stride;
  Dim count = 1;
  for (int axis = count_of(view.shape) - 3; axis >= 0; --axis) {
    if (view.shape[axis] == 1) continue;
    if (!stride) stride = view.strides[axis];
    if (view.strides[axis] != *stride * count) return std::nullopt;
    count *= view.shape[axis];
  }
  return stride.value_or(0);
}

/// A batch of column-major matrices.
struct Matrix {
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t batch_stride;
  int64_t offset = 0;
  bool is_depth_first = true;

  static Matrix of(const View& view, const Bindings& bindings) {
    const Ints sizes = evaluate(view.shape, bindings);
    const Ints strides = evaluate(view.strides, bindings);
    const size_t depth = sizes.size() - 1;
    const bool is_depth_first = strides[depth] == 1 || (sizes[depth] == 1 && strides[depth - 1] != 1);
    const size_t inner = is_depth_first ? depth : depth - 1;
    const size_t outer = is_depth_first ? depth - 1 : depth;
    if (sizes[depth] == 0) fail(Code::kUnsupported, "K is zero");
    return {view.dtype,
            sizes[inner],
            sizes[outer],
            sizes[outer] == 1 ? sizes[inner] : strides[outer],
            cuda::batch_stride(view)->evaluate(bindings),
            view.offset.evaluate(bindings),
            is_depth_first};
  }

  int64_t kept_size() const { return is_depth_first ? columns : rows; }

  std::uint32_t alignment_bytes() const {
    const auto all =
        static_cast<std::uint64_t>((offset | leading | batch_stride) * dtype_size_bytes(dtype) | kOperandAlignment);
    return 1U << std::countr_zero(all);
  }

  CublasObject describe(int64_t batch_count) const {
    if (std::max({rows, columns, leading, batch_count}) > std::numeric_limits<int>::max() || leading < rows ||
        batch_stride < 0)
      fail(Code::kUnsupported, "a matrix is too large, or has strides that the library does not take");
    CublasObject layout =
        make_object(api().create_layout, api().destroy_layout, *data_type(dtype), rows, columns, leading);
    set(api().set_layout, layout, cublas::kBatchCount, static_cast<int>(batch_count));
    set(api().set_layout, layout, cublas::kBatchStride, batch_stride);
    return layout;
  }
};

class CublasLaunch final : public Launch {
 public:
  CublasLaunch(const Gpu& gpu, const MatMulProblem& problem, const LibraryJob& job, const Bindings& bindings)
      : problem_(problem),
        epilogue_(job.epilogue.value_or(SimpleEpilogue{})),
        handle_(handle_for(gpu)),
        a_(Matrix::of(problem.w, bindings)),
        b_(Matrix::of(problem.x, bindings)) {
    const int64_t columns = a_.kept_size();
    const int64_t rows = b_.kept_size();
    const int64_t row_stride = job.epilogue ? epilogue_.output_row_stride.evaluate(bindings) : columns;
    const Matrix d{job.output_type, columns, rows, row_stride, rows * row_stride};
    const Matrix c = epilogue_.residual ? Matrix{job.output_type, columns, rows, columns, rows * columns} : d;
    const int64_t batch_count = element_count({problem.x.shape.begin(), problem.x.shape.end() - 2}).evaluate(bindings);

    describe_operation(job);
    const CublasObject preference = make_object(api().create_preference, api().destroy_preference);
    set(api().set_preference, preference, cublas::kMaxWorkspaceBytes, kMaxWorkspaceBytes);
    set(api().set_preference, preference, cublas::kReductionSchemes, cublas::kReduceInComputeType);
    const std::array<const Matrix*, 4> matrices = {&a_, &b_, &c, &d};
    for (int i = 0; i < 4; ++i) {
      layouts_[i] = matrices[i]->describe(batch_count);
      set(api().set_preference, preference, cublas::kAlignmentOfA + i, matrices[i]->alignment_bytes());
    }

    std::vector<cublas::Suggestion> suggestions(job.rank + 1);
    int count = 0;
    check(api().suggest(handle_, operation_.get(), layouts_[0].get(), layouts_[1].get(), layouts_[2].get(),
                        layouts_[3].get(), preference.get(), count_of(suggestions), suggestions.data(), &count));
    if (count <= job.rank) fail(Code::kUnsupported, "cuBLASLt suggests only {} algorithms", count);
    suggestion_ = suggestions.back();
    check(suggestion_.status);
  }

  int64_t workspace_bytes() const override { return static_cast<int64_t>(suggestion_.workspace_bytes); }

  void run(const Arguments& arguments, Stream& stream) override {
    if (epilogue_.bias) set(api().set_matmul, operation_, cublas::kBiasPointer, arguments.inputs[*epilogue_.bias]);
    void* const d = arguments.outputs[0];
    std::array<double, 2> scales{};  // Space for alpha and beta in any type.
    store_int(scale_type_, scales.data(), 0, 1);
    store_int(scale_type_, &scales[1], 0, epilogue_.residual ? 1 : 0);
    check(api().matmul(handle_, operation_.get(), scales.data(),
                       element_address(arguments.inputs[problem_.w.input], a_.dtype, a_.offset), layouts_[0].get(),
                       element_address(arguments.inputs[problem_.x.input], b_.dtype, b_.offset), layouts_[1].get(),
                       &scales[1], epilogue_.residual ? arguments.inputs[*epilogue_.residual] : d, layouts_[2].get(), d,
                       layouts_[3].get(), &suggestion_.algorithm, arguments.workspace, suggestion_.workspace_bytes,
                       native_stream(stream)));
  }

 private:
  void describe_operation(const LibraryJob& job) {
    scale_type_ = is_narrow_float(job.output_type) ? DType::kF32 : job.output_type;
    cublas::ComputeType compute =
        job.allow_tf32 && a_.dtype == DType::kF32 ? cublas::kComputeTf32 : cublas::kCompute32F;
    if (scale_type_ != DType::kF32) compute = scale_type_ == DType::kF64 ? cublas::kCompute64F : cublas::kCompute32I;
    operation_ = make_object(api().create_matmul, api().destroy_matmul, compute, *data_type(scale_type_));
    set(api().set_matmul, operation_, cublas::kOperationOfA, a_.is_depth_first ? cublas::kTransposed : cublas::kAsIs);
    set(api().set_matmul, operation_, cublas::kOperationOfB, b_.is_depth_first ? cublas::kAsIs : cublas::kTransposed);

    std::uint32_t flags = epilogue_.bias ? cublas::kBias : 0U;
    if (epilogue_.activation != Activation::kNone)
      flags |= epilogue_.activation == Activation::kRelu ? cublas::kRelu : cublas::kGeluTanh;
    set(api().set_matmul, operation_, cublas::kEpilogue, flags == 0 ? cublas::kNoEpilogue : flags);
    // cuBLASLt's heuristics depend on the bias's alignment, but run before its address is known.
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (epilogue_.bias)
      set(api().set_matmul, operation_, cublas::kBiasPointer, reinterpret_cast<void*>(kOperandAlignment));
  }

  const MatMulProblem& problem_;
  SimpleEpilogue epilogue_;
  Object handle_;
  Matrix a_;
  Matrix b_;
  DType scale_type_ = DType::kF32;
  CublasObject operation_;
  std::array<CublasObject, 4> layouts_;
  cublas::Suggestion suggestion_{};
};

class CublasTactic final : public LibraryTactic {
 public:
  using LibraryTactic::LibraryTactic;
  std::string_view name() const override { return "cublaslt"; }

 private:
  const Epilogue* epilogue_of(const Problem& problem) const override {
    const auto* matmul = problem.as<MatMulProblem>();
    return matmul != nullptr ? &matmul->epilogue : nullptr;
  }

  DType operand_type(const Problem& problem) const override { return problem.as<MatMulProblem>()->x.dtype; }

  std::string objection(const Problem& problem) const override {
    const MatMulProblem& matmul = *problem.as<MatMulProblem>();
    if (matmul.x.dtype != matmul.w.dtype || matmul.x.dtype == DType::kI32 || !data_type(matmul.x.dtype))
      return text("it does not multiply {} by {}", matmul.x.dtype, matmul.w.dtype);
    return batch_stride(matmul.x) && batch_stride(matmul.w) ? "" : "the batch axes have no common stride";
  }

  // The library's GELU is the tanh form. That is within 5e-4 of the exact one, which is a rounding step of a 16-bit
  // float.
  bool can_store_f32() const override { return true; }

  bool can_fuse(const Problem& problem, const SimpleEpilogue& epilogue) const override {
    const DType dtype = operand_type(problem);
    if (dtype == DType::kF64 || !is_float(dtype)) return !epilogue.bias && epilogue.activation == Activation::kNone;
    return epilogue.activation == Activation::kNone || epilogue.activation == Activation::kRelu ||
           epilogue.activation == Activation::kGeluTanh ||
           (epilogue.activation == Activation::kGelu && is_narrow_float(dtype));
  }

  std::unique_ptr<Launch> bind(const Problem& problem, const LibraryJob& job, const Bindings& bindings) const override {
    return std::make_unique<CublasLaunch>(gpu(), *problem.as<MatMulProblem>(), job, bindings);
  }
};

}  // namespace

std::unique_ptr<Tactic> make_cublas_tactic(const Gpu& gpu) {
  return std::make_unique<CublasTactic>(gpu, LibraryId::kCublasLt);
}

}  // namespace temper::cuda
