// The CPU's tactics.
#pragma once

#include <memory>

#include "backends/cpu/host.h"

namespace temper::cpu {

std::unique_ptr<Tactic> make_loop_tactic(const Host& host);
std::unique_ptr<Tactic> make_primitive_tactic(const Host& host);
std::unique_ptr<Tactic> make_gemm_tactic(const Host& host);
std::unique_ptr<Tactic> make_bf16_gemm_tactic(const Host& host);
std::unique_ptr<Tactic> make_amx_tactic(const Host& host);
std::unique_ptr<Tactic> make_integer_winograd_tactic(const Host& host);
std::unique_ptr<Tactic> make_quantized_gemm_tactic(const Host& host);
std::unique_ptr<Tactic> make_winograd_tactic(const Host& host);
std::unique_ptr<Tactic> make_depthwise_tactic(const Host& host);
std::unique_ptr<Tactic> make_tiled_depthwise_tactic(const Host& host);
std::unique_ptr<Tactic> make_transposed_conv_tactic(const Host& host);
std::unique_ptr<Tactic> make_dot_tactic(const Host& host);
std::unique_ptr<Tactic> make_attention_tactic(const Host& host);
/// Only in builds with oneDNN.
std::unique_ptr<Tactic> make_onednn_tactic(const Host& host);

/// Whether the attention tactic works in that type.
bool takes_attention(DType dtype);

}  // namespace temper::cpu
