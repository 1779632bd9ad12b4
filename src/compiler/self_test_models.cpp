#include "compiler/self_test_models.h"

#include <algorithm>
#include <array>
#include <iterator>

namespace temper {
namespace {

// Sizes end inside a tile or a vector, and are small enough for the reference evaluator.

constexpr std::string_view kF16Linear =
    "x: f16[77,136]; r: f16[77,72]; return gelu(add(add(matmul(x, f16[72,136]#1), f16[1,72]#2), r))";
constexpr std::string_view kF32Linear = "x: f32[77,136]; return max(add(matmul(x, f32[72,136]#1), f32[1,72]#2), 0)";
constexpr std::string_view kInt8Linear = "x: u8[77,144]; return matmul(x, i8[72,144]#1)";
constexpr std::string_view kFp8Linear = "x: f8e4m3fn[77,144]; return matmul(x, f8e4m3fn[72,144]#1)";
constexpr std::string_view kF16Conv =
    "x: f16[2,9,11,32]; y = conv(x, f16[40,3,3,32]#1, pads_before=[1,1], pads_after=[1,1]);"
    "return max(add(y, f16[1,1,1,40]#2), 0)";
constexpr std::string_view kF32Conv =
    "x: f32[2,9,11,32]; y = conv(x, f32[40,3,3,32]#1, pads_before=[1,1], pads_after=[1,1]);"
    "return max(add(y, f32[1,1,1,40]#2), 0)";
constexpr std::string_view kF16Attention =
    "q: f16[1,70,4,64]; k: f16[1,90,2,64]; v: f16[1,90,2,64]; return attention(q, k, v, scale=0.5, causal=true)";
constexpr std::string_view kF32Attention =
    "q: f32[1,37,2,32]; k: f32[1,45,2,32]; v: f32[1,45,2,32]; mask: f32[1,1,37,45]; return attention(q, k, v, mask)";

constexpr auto kModelsForAnyDevice = std::to_array<SelfTestModel>({
    {"loop", "transposed map", "x: f16[37,70]; y: f16[70,37]; return tanh(add(transpose(x, order=[1,0]), y))"},
    {"loop", "softmax", "x: f32[5,3001]; return softmax(x, axis=1)"},
    {"loop", "f32 convolution", kF32Conv},
    {"primitive", "sort", "x: f32[2,2100]; return sort(x, count=2100)"},
    {"primitive", "scan", "x: i64[3,2100]; return scan(x, combine=sum, axis=1)"},
    {"primitive", "scatter",
     "x: f32[10,6]; u: f32[40,6]; i: i64[40,1]; return scatter(x, u, i, from=[-1,1], combine=sum)"},
    {"primitive", "suppression",
     "b: f32[1,90,4]; l: i32[1,90]; return suppress(add(b, f32[1,1,4]{0,0,3,3}), l, f32[]{0.4}, limit=50)"},
    {"primitive", "LSTM", "x: f32[3,5,48]; h: f32[5,24]; return recurrence(x, f32[48,12]#1, f32[48]#2, h, cell=lstm)"},
});

constexpr auto kModelsForCpus = std::to_array<SelfTestModel>({
    {"gemm", "f32 matmul", kF32Linear},
    {"gemm", "f16 convolution", kF16Conv},
    {"gemm", "int8 matmul", kInt8Linear},
    {"tiled_depthwise", "f32 convolution",
     "x: f32[1,12,19,21]; return conv(x, f32[21,7,7,1]#1, groups=21, pads_before=[3,3])"},
    {"transposed_conv", "f32 convolution",
     "x: f32[1,5,6,12]; return conv_transpose(x, f32[10,3,3,12]#1, strides=[2,2])"},
    {"dot", "f32 matmul", "x: f32[6,70]; return matmul(x, f32[2,70]#1)"},
    {"bf16_gemm", "bf16 matmul", "x: bf16[77,136]; return matmul(x, bf16[72,136]#1)"},
    {"amx", "bf16 matmul", "x: bf16[77,136]; return matmul(x, bf16[72,136]#1)"},
    {"amx", "bf16 convolution", "x: bf16[1,20,22,32]; return conv(x, bf16[24,3,3,32]#1, pads_before=[1,1])"},
    {"integer_winograd", "int8 convolution", "x: u8[1,20,22,32]; return conv(x, i8[24,3,3,32]#1, pads_before=[1,1])"},
    {"paged_attention", "two sequences",
     "q: f32[5,4,16]; k: f32[5,2,16]; v: f32[5,2,16]; keys: f32[3,2,16,32]; values: f32[3,2,32,16];"
     "y, new_keys, new_values = paged_attention(q, k, v, keys, values, i32[2,4]{2,2,0,0,5,40,1,2}, layout=panels);"
     "return y, new_keys, new_values"},
    {"winograd", "f32 convolution", kF32Conv},
    {"depthwise", "f32 convolution",
     "x: f32[2,9,19,21]; return conv(x, f32[21,3,3,1]#1, groups=21, pads_before=[1,1])"},
    {"attention", "f32 attention", kF32Attention},
    {"quantized_gemm", "int4 weights",
     "x: f32[2,128]; return matmul(x, dequantize_weights(u8[35,64]#1, f16[35,4]#2, code_type=u4, group_size=32, "
     "k=128))"},
    {"quantized_gemm", "int4 weights by bytes",
     "x: f32[2,128]; return matmul(x, dequantize_weights(u8[35,64]#1, f16[35,4]#2, code_type=u4, group_size=32, k=128,"
     "may_quantize_activations=true))"},
    {"quantized_gemm", "int8 weights by bytes",
     "x: f32[2,128]; return matmul(x, dequantize_weights(u8[35,128]#1, f16[35,4]#2, code_type=u8, group_size=32, k=128,"
     "may_quantize_activations=true))"},
    {"onednn", "f32 matmul", kF32Linear},
    {"onednn", "f32 convolution", kF32Conv},
});

constexpr auto kModelsForGpus = std::to_array<SelfTestModel>({
    {"group_norm", "f16 norm", "x: f16[2,31,33,8,4]; return layer_norm(x, axes=[1,2,4])"},
    {"hopper_gemm_gated", "f16 SwiGLU",
     "x: f16[77,144]; gate = matmul(x, f16[88,144]#1); return mul(mul(gate, sigmoid(gate)), matmul(x, f16[88,144]#2))"},
    {"warp_gemm_gated", "f16 SwiGLU",
     "x: f16[77,140]; gate = matmul(x, f16[72,140]#1); return mul(mul(gate, sigmoid(gate)), matmul(x, f16[72,140]#2))"},
    {"hopper_norm_between_gemms", "f16 matmuls around a norm",
     "x: f16[77,40]; return matmul(layer_norm(matmul(x, f16[144,40]#1), axes=[1]), f16[72,144]#2)"},
    {"cublaslt", "f16 matmul", kF16Linear},
    {"cublaslt", "f32 matmul", kF32Linear},
    {"cudnn", "f16 convolution", kF16Conv},
    {"cudnn", "f32 convolution", kF32Conv},
    {"hopper_gemm", "f16 convolution", kF16Conv},
    {"hopper_gemm", "f32 matmul", kF32Linear},
    {"hopper_gemm", "int8 matmul", kInt8Linear},
    {"hopper_gemm", "fp8 matmul", kFp8Linear},
    {"warp_gemm", "f16 convolution", kF16Conv},
    {"warp_gemm", "f32 matmul", kF32Linear},
    {"warp_gemm", "int8 matmul", kInt8Linear},
    {"warp_gemm", "fp8 matmul", kFp8Linear},
    {"quantized_gemm", "int4 weights",
     "x: f16[2,256]; return matmul(x, dequantize_weights(u8[72,128]#1, f16[72,8]#2, code_type=u4, group_size=32, k=256,"
     "to=f16))"},
    {"gemv", "f16 matmul", "x: f16[1,256]; return matmul(x, f16[72,256]#1)"},
    {"paged_attention", "f16 sequences",
     "q: f16[5,4,16]; k: f16[5,2,16]; v: f16[5,2,16]; keys: f16[12,32,2,16]; values: f16[12,32,2,16];"
     "y, new_keys, new_values = paged_attention(q, k, v, keys, values,"
     "i32[2,12]{1,300,0,3,4,5,6,7,8,9,10,11,5,40,1,2,0,0,0,0,0,0,0,0}); return y, new_keys, new_values"},
    {"stem_conv", "f16 convolution",
     "x: f16[1,37,45,3]; return conv(x, f16[24,7,7,3]#1, strides=[2,2], pads_before=[3,3], pads_after=[3,3])"},
    {"depthwise_conv", "f16 convolution",
     "x: f16[2,11,13,24]; return conv(x, f16[24,3,3,1]#1, groups=24, pads_before=[1,1], pads_after=[1,1])"},
    {"inverted_bottleneck", "three f16 layers",
     "x: f16[2,11,13,24]; wide = max(conv(x, f16[72,1,1,24]#1), 0);"
     "return conv(conv(wide, f16[72,3,3,1]#2, groups=72, pads_before=[1,1], pads_after=[1,1]), f16[20,1,1,72]#3)"},
    {"hopper_normed_gemm", "f16 norm and matmul",
     "x: f16[77,144]; y = add(mul(layer_norm(x, axes=[1]), f16[1,144]#1), f16[1,144]#2);"
     "return add(matmul(y, f16[72,144]#3), f16[1,72]#4)"},
    {"hopper_chained_gemm", "three f16 layers",
     "x: f16[2,9,11,32]; y = max(conv(x, f16[40,3,3,32]#1, pads_before=[1,1], pads_after=[1,1]), 0);"
     "wide = max(conv(y, f16[136,1,1,40]#2), 0); return conv(wide, f16[24,1,1,136]#3), wide"},
    {"hopper_gemm_sum", "f16 shortcut",
     "x: f16[2,9,11,32]; y: f16[2,5,6,24]; return add(conv(y, f16[72,1,1,24]#1), conv(x, f16[72,1,1,32]#2, "
     "strides=[2,2]))"},
    {"hopper_pooled_conv", "f16 max pool",
     "x: f16[2,9,11,32]; y = conv(x, f16[40,3,3,32]#1, pads_before=[1,1], pads_after=[1,1]);"
     "return pool(y, kernel=[2,2], strides=[2,2])"},
    {"squeeze_excite", "f16 gates",
     "x: f16[3,5,7,40]; mean = cast(div(reduce(cast(x, to=f32), axes=[1,2]), 35), to=f16);"
     "return mul(x, sigmoid(conv(max(conv(mean, f16[10,1,1,40]#1), 0), f16[40,1,1,10]#2)))"},
    {"flash_attention", "f16 attention", kF16Attention},
    {"flash_attention", "f32 attention", kF32Attention},
    {"hopper_attention", "f16 attention", kF16Attention},
});

}  // namespace

std::vector<SelfTestModel> self_test_models(const Device& device, std::string_view tactic) {
  using Models = std::span<const SelfTestModel>;
  std::vector<SelfTestModel> models;
  for (const Models list :
       {Models(kModelsForAnyDevice), device.location().is_host() ? Models(kModelsForCpus) : Models(kModelsForGpus)})
    std::ranges::copy_if(list, std::back_inserter(models), [&](const auto& model) { return model.tactic == tactic; });
  return models;
}

}  // namespace temper
