#include "backends/cpu/gemm/gemm_kernel.h"

#include <charconv>

namespace temper::cpu {
namespace {

bool outgrows_caches(const Host& host, const Problem& problem, const Bindings& bindings) {
  return (problem.traffic_bytes() - size_bytes(problem.inputs[GemmOperands::of(problem).w.input])).evaluate(bindings) >
         host.level3_share_bytes;
}

class PackedKernel final : public Kernel {
 public:
  PackedKernel(const Host& host, const Problem& problem, WeightSource weights, MakeLaunch make_launch)
      : host_(host), problem_(problem), weights_(std::move(weights)), make_launch_(std::move(make_launch)) {}

  bool reads_input(int input) const override {
    const auto [x, w, epilogue] = GemmOperands::of(problem_);
    return !(input == w.input && weights_.is_constant() && is_only_use(w, x, epilogue));
  }

  std::function<void(void*)> unpacker(int /*input*/) const override { return weights_.unpacker(); }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return make_launch_({host_, problem_, weights_, bindings});
  }

 private:
  const Host& host_;
  const Problem& problem_;
  WeightSource weights_;
  MakeLaunch make_launch_;
};

}  // namespace

GemmOperands GemmOperands::of(const Problem& problem) {
  if (const auto* matmul = problem.as<MatMulProblem>()) return {matmul->x, matmul->w, matmul->epilogue};
  const auto* conv = problem.as<ConvProblem>();
  TEMPER_CHECK(conv != nullptr);
  return {conv->x, conv->w, conv->epilogue};
}

PackedLaunch::PackedLaunch(const Setting& setting, BandSize band_size)
    : host_(setting.host),
      streams_(outgrows_caches(setting.host, setting.problem, setting.bindings)),
      given_x_(GemmOperands::of(setting.problem).x, setting.bindings),
      bands_(Bands::find(host_, given_x_, band_size, workspace_)),
      weights_(setting.weights, setting.bindings, workspace_) {
  if (!bands_) x_.emplace(host_, given_x_, FloatOperand::Need::kAdjacentLastAxis, workspace_);
}

void PackedLaunch::run(const Arguments& arguments, Stream& /*stream*/) {
  compute(bands_ ? bands_->open(arguments) : x_->prepare(arguments), weights_.prepare(arguments), arguments);
}

std::unique_ptr<Kernel> make_packed_kernel(const Host& host, const Problem& problem, const TacticContext& context,
                                           Packing packing, MakeLaunch make_launch) {
  const auto [x, w, epilogue] = GemmOperands::of(problem);
  WeightSource weights(host, problem, w, is_only_use(w, x, epilogue), std::move(packing), context.shared_weights);
  return std::make_unique<PackedKernel>(host, problem, std::move(weights), std::move(make_launch));
}

int64_t config_value(std::string_view config, std::string_view key, int64_t least, int64_t most) {
  const size_t place = config.find(text("{}=", key));
  int64_t value = least - 1;
  if (place != std::string_view::npos)
    std::from_chars(config.data() + place + key.size() + 1, config.data() + config.size(), value);
  if (value < least || value > most) {
    fail(Code::kDamagedEngine, "the configuration {} needs a {} from {} to {}", quote(config), key, least, most);
  }
  return value;
}

double multiply_adds_per_cycle(const Host& host) {
  return 2 * static_cast<double>(gemm_kernels(host.instructions).lanes);
}

}  // namespace temper::cpu
