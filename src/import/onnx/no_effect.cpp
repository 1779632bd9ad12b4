#include "import/onnx/no_effect.h"

#include "import/layers/unread.h"

namespace temper::onnx {
namespace {

constexpr NoEffect kEveryDomain[] = {
    // Hints for an implementation, from opset 1; and the names that ONNX reserves for tools' own notes.
    {"*", "consumed_inputs __*"},
};

constexpr NoEffect kStandardDomain[] = {
    // For training.
    {"BatchNormalization", "is_test momentum"},
    {"Dropout", "is_test ratio seed input1"},

    // What the operands' shapes or the outputs say already.
    {"Add And Div Equal Gemm Greater Less Mul Or Pow Sub Xor", "broadcast"},
    {"BatchNormalization", "spatial"},
    {"GRU LSTM RNN", "output_sequence"},
    {"Optional", "type"},

    // Hints. Intermediate values are at least f32, and results are always sorted.
    {"GroupNormalization LayerNormalization RMSNormalization Range SimplifiedLayerNormalization", "stash_type"},
    {"Attention", "softmax_precision"},
    {"LinearAttention", "chunk_size"},
    {"TopK", "sorted"},

    // These are read wherever the node's mode, types or sizes give them a meaning.
    {"Attention", "qk_matmul_output_mode"},
    {"Cast CastLike", "round_mode saturate"},
    {"Gemm", "beta input2"},
    {"If", "else_branch then_branch"},
    {"MaxPool", "storage_order"},
    {"Pad", "value input2"},
    {"Reduce*", "noop_with_empty_axes"},
    {"Reshape", "allowzero"},
    {"Resize Upsample",
     "antialias coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode"},
    {"Resize", "input1"},
    {"Scan", "scan_output_axes scan_output_directions"},
    {"SplitToSequence", "keepdims"},
    {"StringNormalizer", "is_case_sensitive"},
    {"TfIdfVectorizer", "max_gram_length pool_int64s pool_strings weights"},
};

constexpr NoEffect kMicrosoftDomain[] = {
    // For training, and hints to ONNX Runtime's kernels.
    {"EmbedLayerNormalization", "mask_index_type"},
    {"MatMulBnb4", "training_mode"},
    {"QMoE", "accuracy_level"},
    {"RotaryEmbedding", "is_packed_batching scale"},  // Its kernels do not apply the scale.

    // These are read wherever the node's mode or its other inputs give them a meaning.
    {"Attention", "rotary_embedding_dim input6"},
    {"Attention MultiHeadAttention QAttention", "mask_filter_value"},
    {"EmbedLayerNormalization", "input4"},
    {"FusedGemm", "beta input2"},
    {"GatherBlockQuantized", "bits"},
    {"GroupQueryAttention",
     "k_norm_epsilon kv_cache_bit_width q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved input7 input8 "
     "input9"},
    {"QEmbedLayerNormalization", "input4 input10 input15"},
};

}  // namespace

bool has_no_effect(const NodeDef& node, std::string_view field) {
  return is_listed(kEveryDomain, node.op, field) ||
         (node.domain.empty() && is_listed(kStandardDomain, node.op, field)) ||
         (node.domain == "com.microsoft" && is_listed(kMicrosoftDomain, node.op, field));
}

}  // namespace temper::onnx
