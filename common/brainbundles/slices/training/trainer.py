"""The classifiers' trainer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from brainbundles.engines import hardware
from brainbundles.engines.training.sampling import Batch
from brainbundles.engines.training.trainer import PatchTrainer
from brainbundles.networks.classifier import SliceNetwork


class SliceTrainer(PatchTrainer):
    """Also teaches a `SliceNetwork` where the tumours are, from the slices that have a `mask`.

    With `mixup`, each slice is blended with another, by a share drawn from a beta distribution of that parameter.
    """

    def __init__(
        self, locating_loss: Callable[..., torch.Tensor] | None = None, mixup: float = 0.0, **settings: Any
    ) -> None:
        super().__init__(**settings)
        self.locating_loss, self.mixup = locating_loss, mixup

    def _forward(self, images: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor | float]:
        share = 0.5 - abs(float(torch.distributions.Beta(self.mixup, self.mixup).sample()) - 0.5) if self.mixup else 0
        images = images.lerp(images.roll(1, 0), share) if share else images
        known, network = batch["has_mask"], self.network
        side_loss: torch.Tensor | float = 0.0
        if self.locating_loss is not None and isinstance(network, SliceNetwork) and known.any():
            with hardware.autocast(images.device, self.precision):
                logits, maps = network.classify_and_locate(images)
            if maps is not None:
                side_loss = self.locating_loss(maps[known].float(), batch["mask"][known].to(images.device))
        else:
            logits, _ = super()._forward(images, batch)
        if share:  # the slice's own label gives up that share of the loss to the other's
            labels = batch["label"].to(images.device)
            own, other = (self.loss_function(logits.float(), each).mean() for each in (labels, labels.roll(1, 0)))
            side_loss = (1 - share) * side_loss + share * (other - own)
        return logits, side_loss
