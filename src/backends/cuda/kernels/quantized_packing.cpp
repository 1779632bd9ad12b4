#include "backends/cuda/kernels/quantized_packing.h"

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
      std::memcpy(from.data(), &codes[block * kBlockBytes], kBlockBytes / 2);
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
  if (is_float(code_type)) return code_type == DType::kF4E2M1 ? "E2M1Codes" : "E4M3Codes";
  return code_type == DType::kU4 ? "Uint4Codes" : "Uint8Codes";
}

}  // namespace

QuantizedLayout::QuantizedLayout(const Problem& problem)
    : problem_(problem),
      matmul_(*problem.as<QuantizedMatMulProblem>()),
      span_(static_cast<int>(std::gcd(matmul_.group_size, kStepDepth))) {
  starts_[1] = tiles() * steps() * kTileColumns * kStepDepth * bit_width(matmul_.code_type) / 8;
  starts_[2] = starts_[1] + parameter_bytes(matmul_.scales);
  starts_[3] = starts_[2] + (matmul_.zero_points ? parameter_bytes(*matmul_.zero_points) : 0);
}

int64_t QuantizedLayout::parameter_bytes(int input) const {
  return tiles() * ceil_div(matmul_.k, record_depth()) * kTileColumns * (kStepDepth / span_) *
         dtype_size_bytes(problem_.inputs[input].dtype);
}

int QuantizedLayout::fragment_registers() const {
  const auto registers = [&](int input) {
    return static_cast<int>(ceil_div(dtype_size_bytes(problem_.inputs[input].dtype) * 2 * (kStepDepth / span_), 4));
  };
  return bit_width(matmul_.code_type) + registers(matmul_.scales) +
         (matmul_.zero_points ? registers(*matmul_.zero_points) : 0);
}

std::string QuantizedLayout::definition() const {
  const bool has_bytes = matmul_.zero_points && problem_.inputs[*matmul_.zero_points].dtype == DType::kU8;
  const std::string_view zero_points = has_bytes ? "Bytes" : matmul_.zero_points ? "Floats" : "Default";
  return text(
      "using Weights = QuantizedLoader<{}, {}, ZeroPoints::k{}, /*N=*/{}, /*K=*/{}, /*GroupSize=*/{}, /*Span=*/{}>;\n",
      codes_type(matmul_.code_type), problem_.inputs[matmul_.scales].dtype, zero_points, matmul_.n, matmul_.k,
      matmul_.group_size, span_);
}

void QuantizedLayout::pack_codes(char* to) const {
  const Tensor& codes = problem_.constants[matmul_.codes].value();
  const int bits = bit_width(matmul_.code_type);
  const int64_t used_bytes = std::min(codes.shape()[1], steps() * kStepDepth * bits / 8);
  for (int64_t column = 0; column < matmul_.n; ++column) {
    (bits == 4 ? pack_quantized_column<4>
               : pack_quantized_column<8>)(codes.elements<const char>().subspan(column * codes.shape()[1], used_bytes),
                                           static_cast<int>(column % kTileColumns), span_ < kBlockDepth,
                                           to + column / kTileColumns * (starts_[1] / tiles()));
  }
}

void QuantizedLayout::pack_parameters(int input, char* to) const {
  const Tensor& parameters = problem_.constants[input].value();
  const auto* const from = static_cast<const char*>(parameters.data());
  const int64_t size = dtype_size_bytes(parameters.dtype());
  const int64_t groups = parameters.shape()[1];
  const int64_t records = ceil_div(matmul_.k, record_depth());
  const int64_t spans = kStepDepth / span_;
  for (int64_t record = 0; record < records; ++record) {
    for (int64_t span = 0; span < spans; ++span) {
      const int64_t group = (record * record_depth() + span * span_) / matmul_.group_size;
      for (int64_t column = 0; column < matmul_.n && group < groups; ++column) {
        const int64_t place = (((column / kTileColumns * records + record) * 8 + column % 8) * spans + span) * 2;
        std::memcpy(to + (place + column / 8 % 2) * size, from + (column * groups + group) * size, size);
      }
    }
  }
}

Memory QuantizedLayout::upload(const Gpu& gpu, SharedWeights* shared) const {
  if (!gpu.is_present()) return nullptr;
  const auto make = [&] {
    std::vector<char> packed(size_bytes());
    pack_codes(packed.data());
    pack_parameters(matmul_.scales, packed.data() + starts_[1]);
    if (matmul_.zero_points) pack_parameters(*matmul_.zero_points, packed.data() + starts_[2]);
    return gpu.upload(packed.data(), size_bytes());
  };
  if (shared == nullptr) return make();
  const auto address = [&](int input) { return problem_.constants[input].value().data(); };
  return shared->get(text("{} {} {} {}", definition(), address(matmul_.codes), address(matmul_.scales),
                          address(matmul_.zero_points.value_or(matmul_.scales))),
                     make);
}

std::array<const char*, 3> QuantizedLayout::loader_at(const Memory& packed) const {
  const auto* const start = static_cast<const char*>(packed.get());
  return {start, start + starts_[1], start + starts_[2]};
}

}  // namespace temper::cuda
