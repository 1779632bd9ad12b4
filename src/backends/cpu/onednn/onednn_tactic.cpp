// Matmuls and convolutions through oneDNN, which has kernels for VNNI, AMX and BF16 instructions, for transposed
// convolutions and for small groups.
//
// It adds a bias itself. Any other epilogue is a separate pass, since oneDNN's activations turn NaN into numbers.
#include <algorithm>

#include "backends/cpu/gemm/conv_geometry.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/onednn/descriptions.h"
#include "backends/cpu/tactics.h"
#include "support/host_memory.h"

namespace temper::cpu {
namespace onednn {
namespace {

bool is_only_bias(const Epilogue& epilogue) {
  const std::optional<SimpleEpilogue>& simple = epilogue.simple;
  return simple && !simple->residual && simple->activation == SimpleEpilogue::Activation::kNone &&
         simple->output_row_stride == epilogue.program.parallel[2].extent;
}

/// oneDNN allocates in every run, so it has to win clearly. On plain f32 GEMMs both it and our kernels are near the
/// processor's peak, and a smaller lead than this is another program disturbing the timing.
double handicap_for(const Problem& problem) {
  const auto* conv = problem.as<ConvProblem>();
  const bool is_plain = conv == nullptr || (conv->groups == 1 && !conv->is_transposed);
  return is_plain && GemmOperands::of(problem).x.dtype == DType::kF32 ? 2 : 1.2;
}

dnnl::memory placeholder(const dnnl::memory::desc& desc) { return {desc, engine(), DNNL_MEMORY_NONE}; }

struct Compiled {
  const Host& host;
  GemmOperands gemm;
  std::optional<int> bias;
  std::optional<loop::Program> separate_pass;
  dnnl::primitive_desc description;
  dnnl::primitive primitive;
  Memory packed_weights;
};

class OnednnLaunch final : public HostLaunch {
 public:
  OnednnLaunch(const Compiled& compiled, const Bindings& bindings)
      : compiled_(compiled), session_(compiled.host.pool), x_(compiled.gemm.x, {}), w_(compiled.gemm.w, {}) {
    const dnnl::primitive_desc& description = compiled.description;
    source_ = add(DNNL_ARG_SRC, description.src_desc(0));
    weights_ = add(DNNL_ARG_WEIGHTS, description.weights_desc(0));
    result_ = add(DNNL_ARG_DST, description.dst_desc(0));
    scratchpad_ = add(DNNL_ARG_SCRATCHPAD, description.scratchpad_desc());
    if (compiled.bias) bias_ = add(DNNL_ARG_BIAS, description.weights_desc(1));
    scratch_ = workspace_.add(size_of(description.scratchpad_desc()));
    if (!compiled.separate_pass) return;
    sums_ = workspace_.add(size_of(description.dst_desc(0)));
    epilogue_.emplace(compiled.host, loop::specialise(*compiled.separate_pass, bindings), workspace_);
    epilogue_inputs_.resize(compiled.separate_pass->inputs.size());
  }

  std::span<const std::byte> packed_weights() const override {
    if (!compiled_.packed_weights) return {};
    return {static_cast<const std::byte*>(compiled_.packed_weights.get()),
            compiled_.description.weights_desc(0).get_size()};
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    void* const result = epilogue_ ? sums_.in(arguments.workspace) : arguments.outputs[0];
    with_onednn(compiled_.host.pool, [&] {
      source_.set_data_handle(x_.address(arguments));
      weights_.set_data_handle(compiled_.packed_weights ? compiled_.packed_weights.get() : w_.address(arguments));
      result_.set_data_handle(result);
      scratchpad_.set_data_handle(scratch_.in(arguments.workspace));
      if (compiled_.bias) bias_.set_data_handle(arguments.inputs[*compiled_.bias]);
      session_.run(compiled_.primitive, arguments_);
    });
    if (!epilogue_) return;
    *std::copy(arguments.inputs.begin(), arguments.inputs.end(), epilogue_inputs_.begin()) = result;
    epilogue_->run({epilogue_inputs_, arguments.outputs, arguments.workspace, arguments.status});
  }

 private:
  static int64_t size_of(const dnnl::memory::desc& desc) { return static_cast<int64_t>(desc.get_size()); }

  dnnl::memory add(int role, const dnnl::memory::desc& desc) {
    dnnl::memory memory = placeholder(desc);
    arguments_.push_back({role, memory.get()});
    return memory;
  }

  const Compiled& compiled_;
  Session session_;
  BoundView x_;
  BoundView w_;
  dnnl::memory source_;
  dnnl::memory weights_;
  dnnl::memory result_;
  dnnl::memory scratchpad_;
  dnnl::memory bias_;
  std::vector<dnnl_exec_arg_t> arguments_;
  Region scratch_;
  Region sums_;
  std::optional<ParallelLoop> epilogue_;
  std::vector<void*> epilogue_inputs_;
};

/// The part of a step that oneDNN does.
struct Form {
  bool is_complete;
  DType result;
  std::optional<int> bias;
  Description description;
};

/// Throws `kUnsupported` if oneDNN has no good code for it. That is found without generating any.
Form choose_form(const Problem& problem) {
  const auto [x, w, epilogue] = GemmOperands::of(problem);
  // oneDNN adds a bias to integers in f32.
  const bool is_complete = is_only_bias(epilogue) && !(is_integer(x.dtype) && epilogue.simple->bias);
  const DType sums = is_integer(x.dtype) ? DType::kI32 : DType::kF32;
  const DType result = is_complete ? problem.outputs[0].dtype : sums;
  const std::optional<int> bias = is_complete ? epilogue.simple->bias : std::nullopt;
  Description description = describe(problem, result, bias.has_value());
  // Its reference code is very slow, and only its batch-reduce kernels keep sums of integers out of f32.
  const std::string_view implementation = description.primitive.impl_info_str();
  if (implementation.find("ref") != std::string_view::npos ||
      (is_integer(x.dtype) && implementation.find("brg") == std::string_view::npos)) {
    fail(Code::kUnsupported, "oneDNN offers only {}", implementation);
  }
  return {is_complete, result, bias, std::move(description)};
}

void reorder(ThreadPool& pool, const dnnl::memory& from, const dnnl::memory& to) {
  Session(pool).run(dnnl::reorder(from, to), {{DNNL_ARG_FROM, from.get()}, {DNNL_ARG_TO, to.get()}});
}

class OnednnKernel final : public Kernel {
 public:
  OnednnKernel(const Host& host, const Problem& problem) : compiled_{host, GemmOperands::of(problem)} {
    const auto [x, w, epilogue] = compiled_.gemm;
    const Form form = choose_form(problem);
    const Description& description = form.description;
    compiled_.bias = form.bias;
    if (!form.is_complete) compiled_.separate_pass = epilogue.as_separate_pass(form.result);
    compiled_.description = description.primitive;
    compiled_.primitive = dnnl::primitive(description.primitive);
    if (is_fixed_constant(problem, w)) pack(*problem.constants[w.input], description.given_weights);
  }

  bool reads_input(int input) const override {
    const auto [x, w, epilogue] = compiled_.gemm;
    return !(input == w.input && compiled_.packed_weights && is_only_use(w, x, epilogue));
  }

  std::function<void(void*)> unpacker(int /*input*/) const override { return unpack_; }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return with_onednn(compiled_.host.pool, [&] { return std::make_unique<OnednnLaunch>(compiled_, bindings); });
  }

 private:
  void pack(const Tensor& constant, const dnnl::memory::desc& given) {
    const dnnl::memory::desc wanted = compiled_.description.weights_desc(0);
    compiled_.packed_weights = allocate_host(static_cast<int64_t>(wanted.get_size()));
    const int64_t offset_bytes = compiled_.gemm.w.offset.value() * dtype_size_bytes(constant.dtype());
    reorder(compiled_.host.pool, {given, engine(), static_cast<std::byte*>(constant.data()) + offset_bytes},
            {wanted, engine(), compiled_.packed_weights.get()});

    const bool is_reversible = static_cast<bool>(
        dnnl::reorder::primitive_desc(engine(), wanted, engine(), given, dnnl::primitive_attr(), /*allow_empty=*/true));
    if (!is_reversible || !visits_each_once(BoundView(compiled_.gemm.w, {}), constant.element_count())) return;
    unpack_ = [given, wanted, packed = compiled_.packed_weights](void* to) {
      ThreadPool alone(1);
      with_onednn(alone, [&] { reorder(alone, {wanted, engine(), packed.get()}, {given, engine(), to}); });
    };
  }

  std::function<void(void*)> unpack_;
  Compiled compiled_;
};

bool has_instructions(dnnl::cpu_isa isa) {
  const auto wanted = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

/// How many times as many multiplications a cycle as in f32 the processor does in that type, if oneDNN can use it.
std::optional<double> speed_of(DType x, DType w) {
  using enum dnnl::cpu_isa;
  if (x == DType::kF32) return 1;
  if (x == DType::kBF16 && has_instructions(avx512_core_bf16)) return has_instructions(avx512_core_amx) ? 6 : 1.5;
  if (x == DType::kF16 && has_instructions(avx512_core_amx_fp16)) return 6;
  // Without VNNI, it saturates sums of pairs to 16 bits.
  const bool has_vnni = has_instructions(avx512_core_vnni) || has_instructions(avx2_vnni);
  if ((x == DType::kU8 || x == DType::kI8) && w == DType::kI8 && has_vnni)
    return has_instructions(avx512_core_amx) ? 10 : 3;
  return std::nullopt;
}

bool is_fixed_and_not_empty(const View& view) {
  return static_sizes(view.shape) && static_sizes(view.strides) && view.offset.is_constant() &&
         element_count(view.shape) != 0;
}

/// Empty if there is none.
std::string find_obstacle(const Problem& problem) {
  const auto [x, w, epilogue] = GemmOperands::of(problem);
  if (!is_fixed_and_not_empty(x) || !is_fixed_and_not_empty(w))
    return "it would have to generate code for each new size";
  if (!speed_of(x.dtype, w.dtype)) return text("this processor has no instructions for {} times {}", x.dtype, w.dtype);
  const auto* conv = problem.as<ConvProblem>();
  // It makes signed activations unsigned, and corrects for that in f32.
  constexpr int64_t kExactSignedDepth = (1 << 24) / (255 * 128);
  const Dim depth = conv != nullptr ? element_count({w.shape.begin() + 1, w.shape.end()}) : w.shape.back();
  if (x.dtype == DType::kI8 && depth.value() > kExactSignedDepth) return "at so long a K, its sums would not be exact";
  if (conv == nullptr) {
    const auto is_plain = [](const View& view) {
      const BoundView bound(view, {});
      for (int axis = 0; axis < bound.rank(); ++axis) {
        if (bound.shape[axis] > 1 && bound.strides[axis] < (axis < bound.rank() - 2 ? 0 : 1)) return false;
      }
      return true;
    };
    return is_plain(x) && is_plain(w) ? "" : "a matrix is reversed or broadcast";
  }
  if (!is_fixed_constant(problem, w)) return "the weights are not constant";
  if (conv->window.rank() < 1 || conv->window.rank() > ConvGeometry::kMostAxes)
    return "it needs one to three spatial axes";
  if (!static_sizes(conv->window.pads_before) || !static_sizes(conv->window.pads_after))
    return "the padding is not fixed";
  for (const ConvAxis& axis : ConvGeometry(*conv, {}).axes) {
    const int64_t reach = (axis.kernel - 1) * axis.dilation;
    const int64_t least_after = conv->is_transposed ? 1 - axis.stride : 0;
    if (axis.pad_before < 0 || axis.pad_after < least_after || std::max(axis.pad_before, axis.pad_after) > reach) {
      return "the padding is negative, or wider than the kernel";
    }
  }
  return "";
}

class OnednnTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return "onednn"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    if (problem.as<ConvProblem>() == nullptr && problem.as<MatMulProblem>() == nullptr) return {};
    if (std::string obstacle = find_obstacle(problem); !obstacle.empty()) return Proposal::decline(std::move(obstacle));
    // An untuned plan takes a proposal without compiling it.
    try {
      with_onednn(host_.pool, [&] { choose_form(problem); });
    } catch (const Error& error) {
      if (error.code() != Code::kUnsupported) throw;
      return Proposal::decline(error.what());
    }
    constexpr double kCallUs = 3;
    constexpr double kShareOfPeak = 0.7;
    const auto [x, w, epilogue] = GemmOperands::of(problem);
    const double rate = 2 * multiply_adds_per_cycle(host_) * kShareOfPeak * *speed_of(x.dtype, w.dtype);
    const double cycles = static_cast<double>(problem.flops().evaluate(context.typical)) / rate +
                          static_cast<double>(problem.traffic_bytes().evaluate(context.typical)) / kMemoryBytesPerCycle;
    const double estimate_us = kCallUs + cycles / kCyclesPerUs / host_.threads();
    const double handicap = handicap_for(problem);
    return {{{"", estimate_us * (x.dtype == DType::kF32 ? handicap : 1), handicap}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view /*config*/, const TacticContext& /*context*/,
                                  CodeCache& /*code*/) const override {
    if (const std::string obstacle = find_obstacle(problem); !obstacle.empty())
      fail(Code::kUnsupported, "oneDNN: {}", obstacle);
    return with_onednn(host_.pool, [&] { return std::make_unique<OnednnKernel>(host_, problem); });
  }
};

}  // namespace
}  // namespace onednn

std::unique_ptr<Tactic> make_onednn_tactic(const Host& host) { return std::make_unique<onednn::OnednnTactic>(host); }

}  // namespace temper::cpu
