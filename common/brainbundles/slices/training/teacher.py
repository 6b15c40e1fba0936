"""Distillation (Hinton et al. 2015): a trained bundle labels each augmented slice for the network that is learning."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import torch
from monai.bundle import ConfigParser
from torch import Tensor
from torch.nn import functional

from brainbundles.core.catalog import bundle_classes, find_bundle
from brainbundles.core.errors import BundleError
from brainbundles.core.renames import read_config
from brainbundles.engines import hardware
from brainbundles.slices.weights import load_classifier


class Teacher:
    """Gives the loss between a student's logits and those of the network in `bundle`.

    Args:
        classes: the student's, which must be the teacher's too.
        frame: likewise, since the teacher sees the student's view, at its own size.
        everywhere: whether it also judges the slices whose label names one class. That costs a pass over each.
        temperature: softens both answers, so that the less likely classes teach too.
    """

    def __init__(
        self, bundle: Path, classes: Sequence[str], frame: str, everywhere: bool = True, temperature: float = 2.0
    ) -> None:
        folder = find_bundle(bundle)
        config = read_config(folder / "configs" / "inference.json")
        if (known := bundle_classes(folder)) != list(classes):
            raise BundleError(
                f"{bundle}: knows {', '.join(known) or 'no class of slices'}, and the data has {', '.join(classes)}. "
                "Give a teacher with the same classes."
            )
        if (config["frame"], config["in_channels"]) != (frame, 1):
            raise BundleError(f"{bundle}: a teacher must take the grey slice alone, in the frame '{frame}'.")
        network = load_classifier(ConfigParser(config).get_parsed_content("network_def"), folder)
        self.network, self.size = hardware.weights_channels_last(network.eval()), config["size"]
        self.everywhere, self.temperature = everywhere, temperature

    def __call__(self, images: Tensor, logits: Tensor, labels: Tensor, precision: str) -> Tensor | float:
        """`labels` marks each slice's possible classes, and lies on the CPU."""
        if not len(taught := (self.everywhere | (labels.sum(1) > 1)).nonzero()[:, 0]):
            return 0.0
        views = functional.interpolate(images[taught, :1], self.size, mode="bilinear", antialias=True)
        with torch.no_grad(), hardware.autocast(images.device, precision):
            answers = self.network.to(images.device)(hardware.channels_last(views))
        own, target = ((each.float() / self.temperature).log_softmax(1) for each in (logits[taught], answers))
        return self.temperature**2 * functional.kl_div(own, target, reduction="sum", log_target=True) / len(logits)
