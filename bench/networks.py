"""The five networks of the main benchmark in PyTorch, and the random weights that every benchmark gives its own."""

import torch


class SsdWithoutNms(torch.nn.Module):
    """SSD300-VGG16 up to its box and class heads."""

    def __init__(self) -> None:
        super().__init__()
        from torchvision.models.detection import ssd300_vgg16

        ssd = ssd300_vgg16(weights=None, weights_backbone=None)
        self.backbone, self.head = ssd.backbone, ssd.head

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        heads = self.head(list(self.backbone(image).values()))
        return heads["bbox_regression"], heads["cls_logits"]


class Bert(torch.nn.Module):
    """BERT-base on sequences with no padding."""

    def __init__(self) -> None:
        super().__init__()
        from transformers import BertConfig, BertModel

        self.bert = BertModel(BertConfig(), add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids=input_ids).last_hidden_state


def make_network(network: str) -> torch.nn.Module:
    if network == "bert":
        return Bert()
    if network == "ssd300":
        return SsdWithoutNms()
    import timm

    # Any other name is timm's own, so that networks beyond the five can be measured.
    names = {"mobilenetv2": "mobilenetv2_100", "vit": "vit_base_patch16_224"}
    return timm.create_model(names.get(network, network))


def make_input(network: str, batch: int) -> torch.Tensor:
    if network == "bert":
        return torch.randint(1000, 30000, (batch, 128))
    side = 300 if network == "ssd300" else 224
    return torch.randn(batch, 3, side, side)


@torch.no_grad()
def randomise(model: torch.nn.Module) -> None:
    """Make every layer matter to the output.

    Default initialisation leaves biases and whole residual branches at zero, or lets the signal
    die out, and then an output check cannot see a wrong kernel.
    """
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, torch.nn.Linear):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            if name.endswith("output.dense"):  # at full strength BERT's tokens all become alike
                layer.weight.mul_(0.3)
        elif isinstance(layer, torch.nn.BatchNorm2d | torch.nn.LayerNorm):
            ends_residual_branch = not layer.weight.any()
            layer.weight.uniform_(0.7, 1.1).mul_(0.3 if ends_residual_branch else 1)
        else:
            continue
        if layer.bias is not None:
            layer.bias.normal_(0, 0.05)
