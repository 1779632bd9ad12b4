"""The names of the benchmark cases. A case is a network and a batch: `bert-b32`."""

NETWORKS = ("resnet50", "mobilenetv2", "ssd300", "bert", "vit")
CASES = [f"{network}-b{batch}" for batch in (1, 32) for network in NETWORKS]

# Networks that people deploy, at their usual batches. `zoo.py` defines them.
ZOO_CASES = [
    "unet-b1",
    "video_r3d-b1",
    "sd_vae-b1",
    "bert_padded-b16",
    "sd15_unet-b2",
    "llama_prefill-b1",
    "resnext-b8",
    "whisper_encoder-b1",
    "esrgan-b1",
    "convnext-b8",
    "swin-b8",
    "segformer-b1",
    "efficientnet-b8",
]

# Those that a CPU runs in a few seconds at most, at the batch that it is usually given.
CPU_ZOO_CASES = [
    f"{network}-b1"
    for network in ("swin", "segformer", "resnext", "video_r3d", "efficientnet", "whisper_encoder", "convnext", "unet")
]
