"""A pretrained network that is fine-tuned on the training slices, to teach the shipped ones."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional

from brainbundles.networks.classifier import Locator, SliceNetwork


class DinoTeacher(SliceNetwork):
    """DINOv2 (Oquab et al. 2024), which sees the slice enlarged to `patches` a side. It needs `transformers`."""

    def __init__(self, out_channels: int, source: str = "facebook/dinov2-small", patches: int = 14) -> None:
        from transformers import Dinov2Model

        super().__init__()
        self.encoder, self.patches = Dinov2Model.from_pretrained(source, drop_path_rate=0.1), patches
        width = self.encoder.config.hidden_size
        self.locator, self.dense = Locator(width, cells=2), nn.Linear(2 * width, out_channels)

    def classify_and_locate(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        enlarged = functional.interpolate(x, self.patches * self.encoder.config.patch_size, mode="bilinear")
        colour = ((enlarged - 0.4) / 0.25).expand(-1, 3, -1, -1)  # about ImageNet's mean and spread
        tokens = self.encoder(colour).last_hidden_state[:, 1:]
        pooled, tumour = self.locator(tokens.mT.unflatten(2, (self.patches, self.patches)))
        return self.dense(pooled), tumour
