// Matmuls and convolutions through oneDNN, which has kernels for VNNI, AMX and BF16 instructions, for transposed
// convolutions and for small groups.
//
// It adds a bias itself. Any other epilogue is a separate pass, since oneDNN's activations turn NaN into numbers.
#include <algorithm>

#include "backends/cpu/gemm/conv_geometry.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/onednn/descriptions.h"
#include "backends/cpu/onednn/ladder.h"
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

/// oneDNN allocates in every run, so it has to win clearly. On plain GEMMs of f32, or of bf16 on AMX, both it and our
/// kernels are near the processor's peak, and a smaller lead than this is another program disturbing the timing.
double handicap_for(const Host& host, const Problem& problem) {
  const auto [x, w, epilogue] = GemmOperands::of(problem);
  const auto* conv = problem.as<ConvProblem>();
  const bool is_plain = conv == nullptr || (conv->groups == 1 && !conv->is_transposed);
  const bool has_tiles = x.dtype == DType::kBF16 && host.tiles != nullptr && is_fixed_constant(problem, w);
  return is_plain && (x.dtype == DType::kF32 || has_tiles) ? 2 : 1.2;
}

dnnl::memory placeholder(const dnnl::memory::desc& desc) { return {desc, engine(), DNNL_MEMORY_NONE}; }

/// The part of a step that oneDNN does.
struct Form {
  bool is_complete;
  DType result;
  std::optional<int> bias;
  dnnl::memory::desc given_weights;
  /// The item counts that oneDNN has good code for, on one layout of the weights, and that code.
  Ints ladder;
  std::vector<dnnl::primitive_desc> rungs;
};

struct Compiled {
  const Host& host;
  const Problem& problem;
  Form form;
  std::optional<loop::Program> separate_pass;
  std::vector<dnnl::primitive> primitives;  // By rung.
  Memory packed_weights;
};

int64_t size_of(const dnnl::memory::desc& desc) { return static_cast<int64_t>(desc.get_size()); }

/// A primitive's arguments, whose addresses change from call to call.
struct BoundCalls {
  Calls calls;
  std::vector<dnnl_exec_arg_t> arguments;
  dnnl::memory source;
  dnnl::memory weights;
  dnnl::memory result;
  dnnl::memory scratchpad;
  dnnl::memory bias;

  BoundCalls(const Form& form, Calls given) : calls(given) {
    const auto add = [&](int role, const dnnl::memory::desc& desc) {
      dnnl::memory memory = placeholder(desc);
      arguments.push_back({role, memory.get()});
      return memory;
    };
    const dnnl::primitive_desc& description = form.rungs[calls.rung];
    source = add(DNNL_ARG_SRC, description.src_desc(0));
    weights = add(DNNL_ARG_WEIGHTS, description.weights_desc(0));
    result = add(DNNL_ARG_DST, description.dst_desc(0));
    scratchpad = add(DNNL_ARG_SCRATCHPAD, description.scratchpad_desc());
    if (form.bias) bias = add(DNNL_ARG_BIAS, description.weights_desc(1));
  }
};

class OnednnLaunch final : public HostLaunch {
 public:
  OnednnLaunch(const Compiled& compiled, const Bindings& bindings)
      : compiled_(compiled),
        form_(compiled.form),
        session_(compiled.host.pool),
        x_(GemmOperands::of(compiled.problem).x, bindings),
        w_(GemmOperands::of(compiled.problem).w, {}),
        item_result_bytes_(size_of(form_.rungs.front().dst_desc(0)) / form_.ladder.front()),
        columns_(compiled.problem.epilogue()->program.parallel[2].extent.evaluate(bindings)) {
    int64_t scratch_bytes = 0;
    for (const Calls& calls : cover(x_.shape.front(), form_.ladder)) {
      calls_.emplace_back(form_, calls);
      scratch_bytes = std::max(scratch_bytes, size_of(form_.rungs[calls.rung].scratchpad_desc()));
    }
    scratch_ = workspace_.add(scratch_bytes);
    if (form_.is_complete) return;
    const int64_t sum_bytes = checked_mul(x_.shape.front(), item_result_bytes_);
    sums_ = workspace_.add(sum_bytes);
    rescaling_ = Rescaling::find(compiled.host, compiled.problem, bindings, columns_, Rescaling::Sums::kRaw);
    if (rescaling_) {
      constexpr int64_t kBlockElements = 4096;
      row_blocks_ = Partition::at_most(sum_bytes / int64_t{sizeof(float)} / columns_, kBlockElements / columns_);
      return;
    }
    epilogue_.emplace(compiled.host, loop::specialise(*compiled.separate_pass, bindings), workspace_);
    epilogue_inputs_.resize(compiled.separate_pass->inputs.size());
  }

  std::span<const std::byte> packed_weights() const override {
    if (!compiled_.packed_weights) return {};
    return {static_cast<const std::byte*>(compiled_.packed_weights.get()),
            form_.rungs.front().weights_desc(0).get_size()};
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    void* const result = form_.is_complete ? arguments.outputs[0] : sums_.in(arguments.workspace);
    with_onednn(compiled_.host.pool, [&] {
      for (const BoundCalls& calls : calls_) multiply(calls, arguments, static_cast<std::byte*>(result));
    });
    if (rescaling_) rescale(static_cast<const float*>(result), arguments);
    if (!epilogue_) return;
    *std::copy(arguments.inputs.begin(), arguments.inputs.end(), epilogue_inputs_.begin()) = result;
    epilogue_->run({epilogue_inputs_, arguments.outputs, arguments.workspace, arguments.status});
  }

 private:
  void multiply(const BoundCalls& bound, const Arguments& arguments, std::byte* result) {
    bound.weights.set_data_handle(compiled_.packed_weights ? compiled_.packed_weights.get() : w_.address(arguments));
    bound.scratchpad.set_data_handle(scratch_.in(arguments.workspace));
    if (form_.bias) bound.bias.set_data_handle(arguments.inputs[*form_.bias]);
    for (int64_t call = 0; call < bound.calls.count; ++call) {
      const int64_t item = bound.calls.first_item + call * form_.ladder[bound.calls.rung];
      bound.source.set_data_handle(static_cast<std::byte*>(x_.address(arguments)) +
                                   item * x_.strides.front() * dtype_size_bytes(x_.dtype));
      bound.result.set_data_handle(result + item * item_result_bytes_);
      session_.run(compiled_.primitives[bound.calls.rung], bound.arguments);
    }
  }

  void rescale(const float* sums, const Arguments& arguments) const {
    compiled_.host.pool.run(row_blocks_.parts, [&](int64_t block, int /*thread*/) {
      const int64_t row = row_blocks_.begin(block);
      rescaling_->run({0, row, row_blocks_.size(block), 0, columns_, Slab::of(sums + row * columns_, columns_)},
                      arguments);
    });
  }

  const Compiled& compiled_;
  const Form& form_;
  Session session_;
  BoundView x_;
  BoundView w_;
  int64_t item_result_bytes_;
  int64_t columns_;
  std::vector<BoundCalls> calls_;
  Region scratch_;
  Region sums_;
  std::optional<Rescaling> rescaling_;
  Partition row_blocks_;
  std::optional<ParallelLoop> epilogue_;
  std::vector<void*> epilogue_inputs_;
};

/// Throws `kUnsupported` if oneDNN has no good code for it. That is found without generating any.
Description describe_fast(const Problem& problem, const Request& request) {
  Description description = with_our_errors([&] { return describe(problem, request); });
  // Its reference code is very slow, and only its batch-reduce kernels keep sums of integers out of f32.
  const std::string_view implementation = description.primitive.impl_info_str();
  if (implementation.find("ref") != std::string_view::npos ||
      (is_integer(GemmOperands::of(problem).x.dtype) && implementation.find("brg") == std::string_view::npos)) {
    fail(Code::kUnsupported, "oneDNN offers only {}", implementation);
  }
  return description;
}

/// Throws as `describe_fast` does for the ladder's first rung, and for that of one item. It can do without the others.
Form choose_form(const Problem& problem, const Ints& ladder) {
  const auto [x, w, epilogue] = GemmOperands::of(problem);
  // oneDNN adds a bias to integers in f32.
  const bool is_complete = is_only_bias(epilogue) && !(is_integer(x.dtype) && epilogue.simple->bias);
  const DType sums = is_integer(x.dtype) ? DType::kI32 : DType::kF32;
  Form form{is_complete, is_complete ? problem.outputs[0].dtype : sums,
            is_complete ? epilogue.simple->bias : std::nullopt};
  Request request{form.result, form.bias.has_value()};
  for (const int64_t items : ladder) {
    request.items = items;
    try {
      const Description description = describe_fast(problem, request);
      request.packed_weights = description.primitive.weights_desc(0);
      form.given_weights = description.given_weights;
      form.ladder.push_back(items);
      form.rungs.push_back(description.primitive);
    } catch (const Error& error) {
      if (error.code() != Code::kUnsupported || form.rungs.empty() || items == 1) throw;
    }
  }
  return form;
}

void reorder(ThreadPool& pool, const dnnl::memory& from, const dnnl::memory& to) {
  Session(pool).run(dnnl::reorder(from, to), {{DNNL_ARG_FROM, from.get()}, {DNNL_ARG_TO, to.get()}});
}

class OnednnKernel final : public Kernel {
 public:
  OnednnKernel(const Host& host, const Problem& problem, const Bindings& typical)
      : compiled_{host, problem, choose_form(problem, ladder_for(problem, typical))} {
    const auto [x, w, epilogue] = GemmOperands::of(problem);
    const Form& form = compiled_.form;
    if (!form.is_complete) compiled_.separate_pass = epilogue.as_separate_pass(form.result);
    for (const dnnl::primitive_desc& rung : form.rungs) compiled_.primitives.emplace_back(rung);
    if (is_fixed_constant(problem, w)) pack(*problem.constants[w.input], BoundView(w, {}), form.given_weights);
  }

  bool reads_input(int input) const override {
    const auto [x, w, epilogue] = GemmOperands::of(compiled_.problem);
    return !(input == w.input && compiled_.packed_weights && is_only_use(w, x, epilogue));
  }

  std::function<void(void*)> unpacker(int /*input*/) const override { return unpack_; }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return with_onednn(compiled_.host.pool, [&] { return std::make_unique<OnednnLaunch>(compiled_, bindings); });
  }

 private:
  void pack(const Tensor& constant, const BoundView& w, const dnnl::memory::desc& given) {
    const dnnl::memory::desc wanted = compiled_.form.rungs.front().weights_desc(0);
    compiled_.packed_weights = allocate_host(static_cast<int64_t>(wanted.get_size()));
    const int64_t offset_bytes = w.offset * dtype_size_bytes(constant.dtype());
    reorder(compiled_.host.pool, {given, engine(), static_cast<std::byte*>(constant.data()) + offset_bytes},
            {wanted, engine(), compiled_.packed_weights.get()});

    const bool is_reversible = static_cast<bool>(
        dnnl::reorder::primitive_desc(engine(), wanted, engine(), given, dnnl::primitive_attr(), /*allow_empty=*/true));
    if (!is_reversible || !visits_each_once(w, constant.element_count())) return;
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

/// Or else only the number of items is open, and they all have the same constant weights.
bool has_fixed_sizes(const Problem& problem) {
  const auto [given, w, epilogue] = GemmOperands::of(problem);
  View x = given;
  const auto* conv = problem.as<ConvProblem>();
  if (!x.shape.front().is_constant() && is_fixed_constant(problem, w) && (conv != nullptr || x.shape.size() == 2))
    x.shape.front() = 2;
  return is_fixed_and_not_empty(x) && is_fixed_and_not_empty(w) &&
         (conv == nullptr || static_sizes({conv->output.begin() + 1, conv->output.end()}));
}

/// Empty if there is none.
std::string find_obstacle(const Problem& problem, const Bindings& typical) {
  const auto [x, w, epilogue] = GemmOperands::of(problem);
  if (!has_fixed_sizes(problem)) return "it would have to generate code for each new size";
  if (!speed_of(x.dtype, w.dtype)) return text("this processor has no instructions for {} times {}", x.dtype, w.dtype);
  const auto* conv = problem.as<ConvProblem>();
  // It makes signed activations unsigned, and corrects for that in f32.
  constexpr int64_t kExactSignedDepth = (1 << 24) / (255 * 128);
  const Dim depth = conv != nullptr ? element_count({w.shape.begin() + 1, w.shape.end()}) : w.shape.back();
  if (x.dtype == DType::kI8 && depth.value() > kExactSignedDepth) return "at so long a K, its sums would not be exact";
  if (conv == nullptr) {
    const auto is_plain = [](const View& view) {
      const int rank = count_of(view.shape);
      for (int axis = 0; axis < rank; ++axis)
        if (view.shape[axis] != 1 && view.strides[axis].value() < (axis < rank - 2 ? 0 : 1)) return false;
      return true;
    };
    return is_plain(x) && is_plain(w) ? "" : "a matrix is reversed or broadcast";
  }
  if (!is_fixed_constant(problem, w)) return "the weights are not constant";
  if (conv->window.rank() < 1 || conv->window.rank() > ConvGeometry::kMostAxes)
    return "it needs one to three spatial axes";
  if (!static_sizes(conv->window.pads_before) || !static_sizes(conv->window.pads_after))
    return "the padding is not fixed";
  for (const ConvAxis& axis : ConvGeometry(*conv, typical).axes) {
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
    if (std::string obstacle = find_obstacle(problem, context.typical); !obstacle.empty())
      return Proposal::decline(std::move(obstacle));
    // An untuned plan takes a proposal without compiling it.
    try {
      Ints required = ladder_for(problem, context.typical);
      if (required.size() > 2) required.resize(2);
      with_onednn(host_.pool, [&] { choose_form(problem, required); });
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
    const double handicap = handicap_for(host_, problem);
    return {{{"", estimate_us * (x.dtype == DType::kF32 || x.dtype == DType::kBF16 ? handicap : 1), handicap}}};
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view /*config*/, const TacticContext& context,
                                  CodeCache& /*code*/) const override {
    if (const std::string obstacle = find_obstacle(problem, context.typical); !obstacle.empty())
      fail(Code::kUnsupported, "oneDNN: {}", obstacle);
    return with_onednn(host_.pool, [&] { return std::make_unique<OnednnKernel>(host_, problem, context.typical); });
  }
};

}  // namespace
}  // namespace onednn

std::unique_ptr<Tactic> make_onednn_tactic(const Host& host) { return std::make_unique<onednn::OnednnTactic>(host); }

}  // namespace temper::cpu
