"""The names of the benchmark cases."""

NETWORKS = ("resnet50", "mobilenetv2", "ssd300", "bert", "vit")
CASES = [f"{network}-b{batch}" for batch in (1, 32) for network in NETWORKS]
