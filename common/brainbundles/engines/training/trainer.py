"""MONAI's trainer, with mixed precision on any device and a state that resumes exactly."""

from __future__ import annotations

import contextlib
import logging
import math
import random
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.engines import IterationEvents, SupervisedTrainer, Workflow
from monai.inferers import Inferer
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from brainbundles.core.errors import BundleError
from brainbundles.core.types import Document
from brainbundles.engines import hardware, processes
from brainbundles.engines.training.sampling import Batch, PatchLoader
from brainbundles.networks.fast.joining import joined
from brainbundles.networks.fast.small_inputs import small_inputs_in_float32

ABSENT_LOGIT = -30.0


def trapezoid_schedule(
    optimizer: Optimizer, epochs: int, steps: int, warmup: float = 0.02, decay: float = 0.7
) -> LambdaLR:
    """Raise the learning rate over the first share of the run, hold it, and lower it to zero over the last."""
    total = epochs * steps
    rise, fall = max(warmup * total, 1), max(decay * total, 1)
    return LambdaLR(optimizer, lambda step: max(min((step + 1) / rise, (total - step) / fall, 1.0), 0.0))


class Handler(Protocol):
    def attach(self, engine: PatchTrainer, /) -> object: ...


class PatchTrainer(SupervisedTrainer):
    """Runs the network in reduced precision and the loss in float32, and stops before a non-finite update.

    MONAI's own `amp` does nothing on a CPU. For the last `frozen_norms` share of the run, batch norms use their
    stored statistics, as in prediction: those of a few patches are noisy, and a network learns to lean on them.
    """

    def __init__(
        self,
        device: str | torch.device,
        max_epochs: int,
        epoch_length: int,
        train_data_loader: PatchLoader,
        network: nn.Module,
        optimizer: Optimizer,
        loss_function: Callable[..., torch.Tensor],
        inferer: Inferer | None = None,
        lr_scheduler: LRScheduler | None = None,
        precision: str = "auto",
        frozen_norms: float = 0.0,
        train_handlers: Sequence[Handler] | None = None,
    ) -> None:
        device = hardware.check_device(device)
        self.patches, self.lr_scheduler = train_data_loader, lr_scheduler
        self.last_free_step = round((1 - frozen_norms) * max_epochs * epoch_length)
        self.precision = hardware.pick_precision(precision, device)
        self.grad_scaler = torch.amp.GradScaler(device.type, enabled=self.precision == "float16")
        super().__init__(
            device,
            max_epochs,
            train_data_loader,
            hardware.weights_channels_last(network.to(device)),
            optimizer,
            loss_function,
            epoch_length=epoch_length,
            inferer=inferer,
            iteration_update=self.step,
            decollate=False,
        )
        self.logger.setLevel(logging.CRITICAL)  # ignite would repeat every error
        self.add_event_handler(Events.EPOCH_COMPLETED, self._share_statistics)
        for handler in train_handlers or []:
            handler.attach(self)

    def run(self) -> None:  # type: ignore[override]
        if self.state.epoch < self.state.max_epochs:  # ignite would start a finished run again
            hardware.keep_freed_memory()
            self.patches.seek(self.state.iteration)
            with contextlib.closing(self.patches):
                Workflow.run(self)

    def step(self, engine: Engine, batchdata: Batch) -> Batch:
        device = self.state.device
        images, targets = (
            hardware.channels_last(batchdata["image"].to(device, non_blocking=True)),
            batchdata["label"].to(device, non_blocking=True),
        )
        divisor = getattr(self.network, "divisor", 1)
        if any(side % divisor for side in images.shape[2:]):
            raise BundleError(
                f"patch_size {list(images.shape[2:])} does not fit the network. Use multiples of {divisor}."
            )
        self.network.train()
        if self.state.iteration > self.last_free_step:
            for module in self.network.modules():
                if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
                    module.eval()
        with joined(self.network):
            logits, side_loss = self._forward(images, batchdata)
        if "known" in batchdata:  # a channel that the label says nothing about counts as rightly absent, in any loss
            known = batchdata["known"].to(device).view(*logits.shape[:2], *[1] * (logits.ndim - 2))
            logits, targets = logits.masked_fill(~known, ABSENT_LOGIT), targets * known
        self.state.output = {"image": images, "label": targets, "pred": logits.detach()}
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        loss = self.loss_function(logits.contiguous().float(), targets).mean() + side_loss
        self.state.output["loss"] = loss.item()
        self.fire_event(IterationEvents.LOSS_COMPLETED)
        self._require_finite("loss", self.state.output["loss"], batchdata)
        self.optimizer.zero_grad()
        self.grad_scaler.scale(loss).backward()
        self._share_gradients()
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        if not self.grad_scaler.is_enabled():  # the scaler expects overflows, and skips those steps itself
            gradients = [weight.grad for weight in self.network.parameters() if weight.grad is not None]
            self._require_finite("gradient", float(nn.utils.get_total_norm(gradients, foreach=True)), batchdata)
        self.grad_scaler.step(self.optimizer)
        self.grad_scaler.update()
        if self.lr_scheduler:
            self.lr_scheduler.step()
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output

    def _forward(self, images: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor | float]:
        """Return the logits, and the loss of anything else that the network learns."""
        with hardware.autocast(images.device, self.precision), small_inputs_in_float32(self.network):
            return self.inferer(images, self.network), 0.0

    def _share_gradients(self) -> None:
        """`DistributedDataParallel` would not see `classify_and_locate`, nor a step in which one batch has no mask."""
        if processes.joined():
            weights = [weight for weight in self.network.parameters() if weight.requires_grad]
            for weight in weights:
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            processes.average([weight.grad for weight in weights if weight.grad is not None])

    def _share_statistics(self) -> None:
        processes.average([buffer for buffer in self.network.buffers() if buffer.is_floating_point()])

    def _require_finite(self, name: str, value: float, batch: Batch) -> None:
        if not math.isfinite(value):
            raise BundleError(
                f"the {name} is {value} at step {self.state.iteration}, on {', '.join(dict.fromkeys(batch['case']))}. "
                "The last good checkpoint is kept. Check those cases, or train again with a lower --learning_rate."
            )

    def _parts(self) -> dict[str, nn.Module | Optimizer | LRScheduler]:
        parts: dict[str, nn.Module | Optimizer | LRScheduler | None] = {
            "network": self.network,
            "optimizer": self.optimizer,
            "scheduler": self.lr_scheduler,
        }
        return {name: part for name, part in parts.items() if part is not None}

    def snapshot(self) -> dict[str, object]:
        """Return all that the next epoch depends on, as tensors and plain values."""
        kind, keys, *rest = np.random.get_state()
        return {name: part.state_dict() for name, part in self._parts().items()} | {
            "epoch": self.state.epoch,
            "scaler": self.grad_scaler.state_dict(),
            "random": {
                "python": random.getstate(),
                "numpy": (kind, np.asarray(keys).tolist(), *rest),
                "torch": torch.get_rng_state(),
                "cuda": torch.cuda.get_rng_state(self.state.device) if self.state.device.type == "cuda" else None,
            },
        }

    def restore(self, snapshot: Document) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(snapshot[name])
        if snapshot["scaler"]:
            self.grad_scaler.load_state_dict(snapshot["scaler"])
        self.state.epoch, self.state.iteration = snapshot["epoch"], snapshot["epoch"] * self.state.epoch_length
        states = snapshot["random"]
        random.setstate(states["python"])
        np.random.set_state(states["numpy"])
        torch.set_rng_state(states["torch"])
        if states["cuda"] is not None and self.state.device.type == "cuda":
            torch.cuda.set_rng_state(states["cuda"], self.state.device)
