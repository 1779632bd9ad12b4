#include "backends/cuda/kernels/quantized_packing.h"
#include "loop/quantized_matmul.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace temper::cuda {
namespace {

constexpr int kBlockDepth = 32;
constexpr int kLaneVectorBytes = 16;

/// Moves nibble `2 i` to place `i`, and nibble `2 i + 1` to place `i + 4`.
std::uint32_t even_nibbles_first(std::uint32_t word) {
  std::uint32_t differing = (word ^ word >> 4) & 0x00f000f0;
  word ^= differing | differing << 4;
  differing = (word ^ word >> 8) & 0x0000ff00;
  return word ^ (differing | differing << 8);
}

/// One column of a tile. A lane's eight codes of a block are two runs of four, which are neighbours unless the block
/// may span two groups.
template <int64_t kBits>
void pack_quantized_column(std::span<const char> codes, int column, bool has_short_runs, char* tile) {
  constexpr int64_t kRunBytes = kBits / 2;
  constexpr int64_t kBlockBytes = kBlockDepth * kBits / 8;
  constexpr int64_t kVectorsBytes = int64_t{kWarpThreads} * kLaneVectorBytes;
  for (int64_t block = 0; block * kBlockBytes < std::ssize(codes); ++block) {
    std::array<char, kBlockBytes> from{};
    if ((block + 1) * kBlockBytes <= std::ssize(codes)) {
      std::memcpy(from.data(), &codes[block * kBlockBytes], kBlockBytes);
    } else {
      std::memcpy(from.data(), &codes[block * kBlockBytes], codes.size() % kBlockBytes);
    }
    const int64_t in_lane = (block * 2 + column / 8) * kBits;
    char* const to = tile + in_lane / kLaneVectorBytes * kVectorsBytes + in_lane % kLaneVectorBytes;
    for (int64_t t = 0; t < 4; ++t) {
      std::array<std::uint32_t, kBits / 4> words{};
      for (int64_t run = 0; run < 2; ++run)
        std::memcpy(reinterpret_cast<char*>(words.data()) + run * kRunBytes,
                    &from[(has_short_runs ? 4 * run + t : 2 * t + run) * kRunBytes], kRunBytes);
      if (kBits == 4) words[0] = even_nibbles_first(words[0]);
      std::memcpy(to + (int64_t{column} % 8 * 4 + t) * kLaneVectorBytes, words.data(), kBits);
    }
  }
}

std::string_view codes_type(DType code_type) {
  if (bit_width(code_type) == 16) return "PlainCodes";
  if (is_float(code_type)) return code_type == DType::kF4E2M1 ? "E2M1Codes" : "E4M3Codes";
  return code_type == DType::kU4 ? "Uint4Codes" : "Uint8Codes";
}

}  // namespace

std::optional<StreamedMatMul> StreamedMatMul::of(const Problem& problem) {
  if (const auto* given = problem.as<QuantizedMatMulProblem>()) {
    if (!loop::has_constant_weights(problem)) return std::nullopt;
    return StreamedMatMul{&problem, given->x, given->codes, given->scales,    given->zero_points,
                          given->m, given->n, given->k,     given->code_type, given->group_size};
  }
  const auto* plain = problem.as<MatMulProblem>();
  if (plain == nullptr) return std::nullopt;
  const auto& [x, w, epilogue] = *plain;
  const auto is_plain = [](const View& view) { return view.shape.size() == 2 && view.is_dense() && view.offset == 0; };
  const std::optional<Ints> sizes = static_sizes(w.shape);
  if ((w.dtype != DType::kF16 && w.dtype != DType::kBF16) || !is_plain(x) || !is_plain(w) ||
      !problem.constants[w.input] || !sizes || checked_product(*sizes) == 0)
    return std::nullopt;
  return StreamedMatMul{&problem,   x.input,        w.input,       {},      {},
                        x.shape[0], sizes->front(), sizes->back(), w.dtype, QuantizedLayout::kStepDepth};
}

bool StreamedMatMul::is_read_in_place() const { return !scales && k % QuantizedLayout::kStepDepth == 0; }

bool StreamedMatMul::is_packed(int input) const {
  return !is_read_in_place() && (input == codes || input == scales || input == zero_points) && input != x &&
         std::ranges::none_of(epilogue().code, [&](const loop::Instruction& instruction) {
           return instruction.kind == loop::Instruction::Kind::kLoad && instruction.buffer == input;
         });
}

QuantizedLayout::QuantizedLayout(const StreamedMatMul& matmul)
    : matmul_(matmul), problem_(*matmul.problem), span_(static_cast<int>(std::gcd(matmul.group_size, kStepDepth))) {
  starts_[1] = tiles() * steps() * kTileColumns * kStepDepth * bit_width(matmul_.code_type) / 8;
  starts_[2] = starts_[1] + parameter_bytes(matmul_.scales) * tiles() * records() * kTileColumns / 2;
  starts_[3] = starts_[2] + parameter_bytes(matmul_.zero_points) * tiles() * records() * kTileColumns / 2;
}

int64_t QuantizedLayout::parameter_bytes(std::optional<int> input) const {
  return input ? dtype_size_bytes(problem_.inputs[*input].dtype) * 2 * (kStepDepth / span_) : 0;
}

int QuantizedLayout::fragment_registers() const {
  return static_cast<int>(bit_width(matmul_.code_type) + ceil_div(parameter_bytes(matmul_.scales), 4) +
                          ceil_div(parameter_bytes(matmul_.zero_points), 4));
}

int64_t QuantizedLayout::most_bytes_of_steps(int64_t count) const {
  const int64_t record_count = ceil_div(count - 1, record_depth() / kStepDepth) + 1;
  return count * kTileColumns * kStepDepth * bit_width(matmul_.code_type) / 8 +
         record_count * (parameter_bytes(matmul_.scales) + parameter_bytes(matmul_.zero_points)) * kTileColumns / 2;
}

std::string QuantizedLayout::definition() const {
  if (matmul_.is_read_in_place())
    return text("using Weights = InPlaceLoader</*N=*/{}, /*K=*/{}>;\n", matmul_.n, matmul_.k);
  const bool has_bytes = matmul_.zero_points && problem_.inputs[*matmul_.zero_points].dtype == DType::kU8;
  const std::string_view zero_points = has_bytes ? "Bytes" : matmul_.zero_points ? "Floats" : "Default";
  return text(
      "using Weights = QuantizedLoader<{}, {}, ZeroPoints::k{}, /*N=*/{}, /*K=*/{}, /*GroupSize=*/{}, /*Span=*/{}>;\n",
      codes_type(matmul_.code_type), matmul_.scales ? dtype_name(problem_.inputs[*matmul_.scales].dtype) : "NoScale",
      zero_points, matmul_.n, matmul_.k, matmul_.group_size, span_);
}

void QuantizedLayout::pack_codes(char* to) const {
  const auto* const codes = static_cast<const char*>(problem_.constants[matmul_.codes].value().data());
  const int bits = bit_width(matmul_.code_type);
  const int64_t row_bytes = (matmul_.scales ? round_up(matmul_.k, matmul_.group_size) : matmul_.k) * bits / 8;
  const auto pack = bits == 4   ? pack_quantized_column<4>
                    : bits == 8 ? pack_quantized_column<8>
                                : pack_quantized_column<16>;
  for (int64_t column = 0; column < matmul_.n; ++column) {
    pack({codes + column * row_bytes, static_cast<size_t>(ceil_div(matmul_.k * bits, 8))},
         static_cast<int>(column % kTileColumns), span_ < kBlockDepth,
         to + column / kTileColumns * (starts_[1] / tiles()));
  }
}

void QuantizedLayout::pack_parameters(int input, char* to) const {
  const Tensor& parameters = problem_.constants[input].value();
  const auto* const from = static_cast<const char*>(parameters.data());
  const int64_t size = dtype_size_bytes(parameters.dtype());
  const int64_t groups = parameters.shape()[1];
  const int64_t spans = kStepDepth / span_;
  for (int64_t record = 0; record < records(); ++record) {
    for (int64_t span = 0; span < spans; ++span) {
      const int64_t group = (record * record_depth() + span * span_) / matmul_.group_size;
      for (int64_t column = 0; column < matmul_.n && group < groups; ++column) {
        const int64_t place = (((column / kTileColumns * records() + record) * 8 + column % 8) * spans + span) * 2;
        std::memcpy(to + (place + column / 8 % 2) * size, from + (column * groups + group) * size, size);
      }
    }
  }
}

Memory QuantizedLayout::upload(const Gpu& gpu, SharedWeights* shared) const {
  if (!gpu.is_present() || matmul_.is_read_in_place()) return nullptr;
  const auto make = [&] {
    std::vector<char> packed(size_bytes());
    pack_codes(packed.data());
    if (matmul_.scales) pack_parameters(*matmul_.scales, packed.data() + starts_[1]);
    if (matmul_.zero_points) pack_parameters(*matmul_.zero_points, packed.data() + starts_[2]);
    return gpu.upload(packed.data(), size_bytes());
  };
  if (shared == nullptr) return make();
  const auto address = [&](std::optional<int> input) {
    return input ? problem_.constants[*input].value().data() : nullptr;
  };
  return shared->get(
      text("{} {} {} {}", definition(), address(matmul_.codes), address(matmul_.scales), address(matmul_.zero_points)),
      make);
}

std::array<const char*, 3> QuantizedLayout::loader_at(const Memory& packed, const Arguments& arguments) const {
  if (matmul_.is_read_in_place()) return {static_cast<const char*>(arguments.inputs[matmul_.codes])};
  const auto* const start = static_cast<const char*>(packed.get());
  return {start, start + starts_[1], start + starts_[2]};
}

}  // namespace temper::cuda
