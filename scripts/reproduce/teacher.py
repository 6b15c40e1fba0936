"""A pretrained network that is fine-tuned on the training slices, to teach the shipped ones."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainbundles.core.types import Overrides
from brainbundles.networks.classifier import Locator, SliceNetwork
from brainbundles.slices.case import SliceCase

# What turns saetcn's train.json into the teacher's.
TEACHER: Overrides = {
    "network_def": {"_target_": f"{__name__}.DinoTeacher", "out_channels": "$len(@classes)"},
    "optimizer": {"_target_": f"{__name__}.optimiser", "network": "@network"},
    "train#dataset#data": {"_target_": f"{__name__}.lessons", "draws": "$@slices.draws"},
    "lr_scheduler#warmup": 0.08,
    "lr_scheduler#decay": 0.85,
    "batch_size": 16,
    "steps_per_epoch": 700,
    "epochs": 1,
}


class DinoTeacher(SliceNetwork):
    """DINOv2 (Oquab et al. 2024), which sees the slice at `patches` a side. It needs `transformers`.

    Only its `trained` last blocks learn, which halves the cost of a step.
    """

    def __init__(
        self, out_channels: int, source: str = "facebook/dinov2-small", patches: int = 12, trained: int = 6
    ) -> None:
        from transformers import Dinov2Model

        super().__init__()
        self.encoder, self.patches = Dinov2Model.from_pretrained(source).float().requires_grad_(False), patches
        self.encoder.encoder.layer[-trained:].requires_grad_()
        width = self.encoder.config.hidden_size
        self.locator, self.dense = Locator(width, cells=2), nn.Linear(2 * width, out_channels)

    def classify_and_locate(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        enlarged = functional.interpolate(x, self.patches * self.encoder.config.patch_size, mode="bilinear")
        colour = ((enlarged - 0.4) / 0.25).expand(-1, 3, -1, -1)  # about ImageNet's mean and spread
        tokens = self.encoder(colour).last_hidden_state[:, 1:]
        pooled, tumour = self.locator(tokens.mT.unflatten(2, (self.patches, self.patches)))
        return self.dense(pooled), tumour


def optimiser(network: DinoTeacher) -> torch.optim.Optimizer:
    """The pretrained blocks learn slowly, and the new layers fast."""
    pretrained = {"params": [each for each in network.encoder.parameters() if each.requires_grad], "lr": 8e-5}
    new = {"params": [*network.locator.parameters(), *network.dense.parameters()], "lr": 2e-3}
    return torch.optim.AdamW([pretrained, new], betas=(0.9, 0.98), weight_decay=0.05, fused=True)


def lessons(draws: Sequence[SliceCase]) -> list[SliceCase]:
    """Its steps are few, so it takes Figshare's draws twice, half of the heads', and none of BraTS's."""

    def is_from(draw: SliceCase, *folders: str) -> bool:
        return not set(folders).isdisjoint(draw["slice"].source.parts)

    halved = (each for index, each in enumerate(draws) if index % 2 or not is_from(each, "raw", "notumour"))
    kept = [each for each in halved if not is_from(each, "brats")]
    return kept + [each for each in kept if is_from(each, "figshare")]
