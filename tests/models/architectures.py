"""Architectures from timm, torchvision, transformers and diffusers, one of each family, small and with random weights.

Each is a function that gives the module and its arguments by name. A tensor is a `Like`, which has two sets of sizes.
"""

import functools
from dataclasses import dataclass

import torch
from torch import nn

ARCHITECTURES = {}
BATCH, LENGTH, WORDS = (2, 3), (12, 19), 100


@dataclass
class Like:
    """A size is fixed, or a pair. The elements are floats, or integers below `limit`, or a mask of padding."""

    sizes: tuple
    limit: int = 0
    is_mask: bool = False

    def make(self, which):
        shape = [size if isinstance(size, int) else size[which] for size in self.sizes]
        if self.is_mask:
            return (torch.arange(shape[1]) < shape[1] - 2 * torch.arange(shape[0])[:, None]).long()
        return torch.randint(3, self.limit, shape) if self.limit else torch.randn(shape)

    def dynamic_axes(self):
        return {axis: torch.export.Dim.AUTO for axis, size in enumerate(self.sizes) if not isinstance(size, int)}


def images(height=(64, 96), width=(96, 128), channels=3):
    return Like((BATCH, channels, height, width))


def tokens(length=LENGTH):
    return Like((BATCH, length), WORDS)


TEXT = {"input_ids": tokens(), "attention_mask": Like((BATCH, LENGTH), is_mask=True)}
SEQUENCES = TEXT | {"decoder_input_ids": tokens((7, 5)), "use_cache": False}


def randomise(model, arguments):
    """Fresh networks have zero biases and zero residual branches, or let the signal die out, which hides faults."""
    for weight in model.parameters():
        if weight.dim() > 1 and weight.shape[0] > 1:
            weight.normal_(0, weight[0].numel() ** -0.5)
        else:
            weight.add_(torch.randn_like(weight) * 0.1)
    norms = [layer for layer in model.eval().modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        model(**arguments)
    for norm in norms:
        norm.eval().running_var.mul_(torch.rand_like(norm.running_var) + 1).add_(0.1)


def family(library, **members):
    for name, (*arguments, options) in members.items():
        ARCHITECTURES[f"{library.__name__}/{name}"] = functools.partial(library, *arguments, **options)


# ---- timm


def timm(name, side=None, **options):
    """A network with `side` takes images of no other size."""
    from timm import create_model

    sized = {"img_size": side} if side else {}
    return create_model(name, num_classes=10, **sized, **options), {"x": images(side, side) if side else images()}


ONES = (1, 1, 1, 1)
family(
    timm,
    resnet=("test_resnet", {}),
    convnext=("convnextv2_atto", {"depths": ONES}),
    efficientnet=("test_efficientnet", {}),
    nfnet=("test_nfnet", {}),
    vit=("test_vit", {"dynamic_img_size": True}),
    sam=(
        "samvit_base_patch16",
        {"side": 96, "embed_dim": 48, "depth": 2, "num_heads": 2, "window_size": 4, "global_attn_indexes": [1]},
    ),
    beit=("beit_base_patch16_224", {"side": 64, "embed_dim": 48, "depth": 2, "num_heads": 2}),
    eva=("eva02_tiny_patch14_224", {"side": 56, "depth": 2}),
    mixer=("mixer_s16_224", {"side": 64}),
    starnet=("starnet_s050", {}),
    pvt=("pvt_v2_b0", {"depths": ONES}),
    xcit=("xcit_nano_12_p16_224", {"depth": 2}),
    cait=("cait_xxs24_224", {"side": 64, "depth": 2}),
    levit=("levit_128s", {"side": 128}),
    regnet=("regnety_002", {}),
    resnest=("resnest14d", {}),
    res2net=("res2net50_26w_4s", {"layers": ONES}),
    edgenext=("edgenext_xx_small", {"depths": (1, 2, 2, 2)}),
    hiera=("hiera_tiny_224", {"side": 64, "stages": ONES, "embed_dim": 16}),
    mambaout=("test_mambaout", {}),
)


# ---- torchvision


def torchvision(make, arguments=None):
    from torchvision import models

    return make(models), arguments or {"x": images()}


def _segmenter(models):
    head = models.segmentation.deeplabv3.DeepLabHead(16, 5, (2, 4))
    return models.segmentation.DeepLabV3(
        models._utils.IntermediateLayerGetter(nn.Sequential(nn.Conv2d(3, 16, 3, 8)), {"0": "out"}), head
    )


def _video(models):
    parts = models.video.resnet
    return parts.VideoResNet(parts.BasicBlock, [parts.Conv2Plus1D] * 4, ONES, parts.R2Plus1dStem)


def _maxvit(models):
    return models.maxvit.MaxVit((64, 64), 16, 4, [16, 32], [1, 1], 8, 0.0, num_classes=10)


def _mobilenet(models):
    settings, last = models.mobilenetv3._mobilenet_v3_conf("mobilenet_v3_small")
    return models.MobileNetV3(settings[:5], last)


family(
    torchvision,
    vgg=(
        lambda models: models.vgg.make_layers([8, "M", 16, "M"], batch_norm=True).append(nn.AdaptiveAvgPool2d(7)),
        {"input": images()},
        {},
    ),
    squeezenet=(lambda models: models.squeezenet1_1().features[:8], {"input": images()}, {}),
    densenet=(lambda models: models.DenseNet(8, (2, 2, 2), 16), {}),
    googlenet=(lambda models: models.GoogLeNet(10, aux_logits=False, init_weights=False), {"x": images(96, 96)}, {}),
    shufflenet=(lambda models: models.ShuffleNetV2([2, 2, 2], [16, 32, 48, 64, 96]), {}),
    mobilenet=(_mobilenet, {}),
    maxvit=(_maxvit, {"x": images(64, 64)}, {}),
    deeplab=(_segmenter, {}),
    r2plus1d=(_video, {"x": Like((BATCH, 3, 4, 32, 32))}, {}),
)


# ---- transformers

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
WORDY = SMALL | {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = WORDY | {"num_key_value_heads": 2, "head_dim": 8, "use_cache": False}
PAIR = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
PAIR |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
PIXELS = {"pixel_values": images()}


def transformers(name, arguments, **settings):
    import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings)), arguments


family(
    transformers,
    bert=("BertForMaskedLM", TEXT, WORDY),
    deberta=(
        "DebertaV2Model",
        TEXT,
        WORDY | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]},
    ),
    mpnet=("MPNetModel", TEXT, WORDY),
    modernbert=("ModernBertModel", TEXT, WORDY | {"local_attention": 8, "cls_token_id": 1, "sep_token_id": 2}),
    convbert=("ConvBertModel", TEXT, WORDY | {"embedding_size": 32}),
    roformer=("RoFormerModel", TEXT, WORDY | {"use_cache": False}),
    xlnet=(
        "XLNetModel",
        TEXT | {"use_mems": False},
        {"vocab_size": WORDS, "d_model": 32, "n_layer": 2, "n_head": 4, "d_inner": 48},
    ),
    gpt2=("GPT2LMHeadModel", TEXT, {"vocab_size": WORDS, "n_embd": 32, "n_layer": 2, "n_head": 4, "use_cache": False}),
    llama=("LlamaForCausalLM", TEXT, DECODER),
    gemma2=("Gemma2ForCausalLM", TEXT, DECODER | {"sliding_window": 8}),
    mixtral=("MixtralForCausalLM", TEXT, DECODER | {"num_local_experts": 4}),
    bloom=(
        "BloomForCausalLM",
        TEXT,
        {"vocab_size": WORDS, "hidden_size": 32, "n_layer": 2, "n_head": 4, "use_cache": False},
    ),
    mamba=(
        "MambaModel",
        {"input_ids": tokens(6)},
        {"vocab_size": WORDS, "hidden_size": 16, "num_hidden_layers": 1, "use_cache": False},
    ),
    t5=(
        "T5ForConditionalGeneration",
        SEQUENCES,
        {"vocab_size": WORDS, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4},
    ),
    bart=("BartForConditionalGeneration", SEQUENCES, PAIR | {"vocab_size": WORDS}),
    whisper=(
        "WhisperModel",
        {"input_features": Like((BATCH, 16, 40)), "decoder_input_ids": tokens(), "use_cache": False},
        PAIR | {"vocab_size": WORDS, "num_mel_bins": 16, "max_source_positions": 20, "pad_token_id": 0},
    ),
    wav2vec2=(
        "Wav2Vec2ForCTC",
        {"input_values": Like((BATCH, (800, 1234)))},
        SMALL | {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 16},
    ),
    dac=(
        "DacModel",
        {"input_values": Like((BATCH, 1, (320, 480)))},
        {"encoder_hidden_size": 4, "decoder_hidden_size": 16, "downsampling_ratios": [2, 4], "n_codebooks": 2},
    ),
    fnet=("FNetModel", {"input_ids": tokens()}, WORDY),
    swin=(
        "SwinForImageClassification",
        {"pixel_values": images(72, 88)},
        {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4},
    ),
    dinov2=(
        "Dinov2Model",
        PIXELS,
        {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "patch_size": 16},
    ),
    segformer=("SegformerForSemanticSegmentation", PIXELS, {"depths": ONES, "decoder_hidden_size": 32}),
    clip=(
        "CLIPModel",
        TEXT | {"pixel_values": images(32, 32)},
        {"text_config": WORDY, "vision_config": SMALL | {"image_size": 32, "patch_size": 8}, "projection_dim": 16},
    ),
    detr=(
        "DetrForObjectDetection",
        PIXELS,
        PAIR
        | {
            "num_queries": 5,
            "backbone_config": {"model_type": "resnet", "depths": ONES, "hidden_sizes": [16] * 4, "embedding_size": 16},
        },
    ),
    videomae=(
        "VideoMAEModel",
        {"pixel_values": Like((BATCH, 4, 3, 32, 32))},
        SMALL | {"image_size": 32, "num_frames": 4},
    ),
    patchtst=(
        "PatchTSTForPrediction",
        {"past_values": Like((BATCH, 32, 3))},
        {"num_input_channels": 3, "patch_length": 8, "patch_stride": 4, "d_model": 32, "num_hidden_layers": 1},
    ),
)


# ---- diffusers

LATENTS = images((8, 16), (12, 8), 4)
STEPS = Like((BATCH,), 1000)
BLOCKS = {"block_out_channels": (16, 32), "layers_per_block": 1, "norm_num_groups": 8}


def diffusers(name, arguments, **settings):
    import diffusers

    return getattr(diffusers, name)(**settings), arguments


family(
    diffusers,
    unet=(
        "UNet2DConditionModel",
        {"sample": LATENTS, "timestep": STEPS, "encoder_hidden_states": Like((BATCH, LENGTH, 24))},
        BLOCKS
        | {
            "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
            "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
        }
        | {"cross_attention_dim": 24, "attention_head_dim": 2},
    ),
    vae=(
        "AutoencoderKL",
        {"sample": images((16, 24), (24, 16))},
        BLOCKS | {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2},
    ),
    vqgan=("VQModel", {"sample": images((16, 24), (24, 16))}, {"block_out_channels": (16,), "norm_num_groups": 8}),
    dit=(
        "DiTTransformer2DModel",
        {"hidden_states": images(8, 8, 4), "timestep": STEPS, "class_labels": STEPS},
        {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 2, "sample_size": 8},
    ),
    flux=(
        "FluxTransformer2DModel",
        {
            "hidden_states": Like((BATCH, (16, 24), 8)),
            "encoder_hidden_states": Like((BATCH, LENGTH, 24)),
            "pooled_projections": Like((BATCH, 16)),
            "timestep": Like((BATCH,)),
            "img_ids": Like(((16, 24), 3)),
            "txt_ids": Like((LENGTH, 3)),
        },
        {"in_channels": 8, "num_layers": 1, "num_single_layers": 1, "attention_head_dim": 16, "num_attention_heads": 2}
        | {"joint_attention_dim": 24, "pooled_projection_dim": 16, "axes_dims_rope": (4, 4, 8)},
    ),
    wan=(
        "WanTransformer3DModel",
        {
            "hidden_states": Like((BATCH, 4, (2, 3), (8, 12), 8)),
            "timestep": STEPS,
            "encoder_hidden_states": Like((BATCH, LENGTH, 24)),
        },
        {
            "num_attention_heads": 2,
            "attention_head_dim": 12,
            "in_channels": 4,
            "out_channels": 4,
            "text_dim": 24,
            "ffn_dim": 32,
            "num_layers": 1,
        },
    ),
    prior=(
        "PriorTransformer",
        {
            "hidden_states": Like((BATCH, 16)),
            "timestep": STEPS,
            "proj_embedding": Like((BATCH, 16)),
            "encoder_hidden_states": Like((BATCH, 7, 16)),
        },
        {"num_attention_heads": 2, "attention_head_dim": 8, "num_layers": 1, "embedding_dim": 16, "num_embeddings": 7},
    ),
)
