"""The classifiers' trainer."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any  # noqa: TID251

import torch
from ignite.engine import Events
from torch import nn

from brainbundles.core.errors import BundleError
from brainbundles.engines import hardware
from brainbundles.engines.training.sampling import Batch
from brainbundles.engines.training.trainer import PatchTrainer
from brainbundles.networks.classifier import SliceNetwork
from brainbundles.slices.training.teacher import Teacher


class SliceTrainer(PatchTrainer):
    """Also teaches a `SliceNetwork` where the tumours are, from the slices that have a `mask`.

    With `mixup`, each slice is blended with another, by a share drawn from a beta distribution of that parameter.
    After the last step, the weights go back towards those at the start by the share `keep` (Wortsman et al. 2022).
    """

    def __init__(
        self,
        network: nn.Module,
        locating_loss: Callable[..., torch.Tensor] | None = None,
        mixup: float = 0.0,
        teacher: Teacher | None = None,
        keep: float = 0.0,
        **settings: Any,  # noqa: ANN401 (MONAI's parser passes on `PatchTrainer`'s)
    ) -> None:
        if keep >= 1:
            raise BundleError(f"--keep is a share below 1, not {keep}.")
        self.keep, self.start = keep, copy.deepcopy(network.state_dict()) if keep else {}
        super().__init__(network=network, **settings)
        self.add_event_handler(
            Events.ITERATION_COMPLETED(once=self.state.max_epochs * self.state.epoch_length), self._blend
        )
        self.locating_loss, self.mixup, self.teacher = locating_loss, mixup, teacher

    def _blend(self) -> None:
        weights = self.network.state_dict()
        for name, start in self.start.items():
            if start.is_floating_point():
                weights[name].lerp_(start.to(self.state.device), self.keep)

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
        if self.teacher:
            side_loss = side_loss + self.teacher(images, logits, batch["label"], self.precision)
        return logits, side_loss
