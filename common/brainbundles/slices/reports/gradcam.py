"""Grad-CAM: where in a slice a classifier found its evidence."""

from __future__ import annotations

import copy

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import nn

from brainbundles.networks.probes import feature_maps
from brainbundles.slices.case import SliceCase
from brainbundles.slices.reports.thumbnails import grey_picture

OPACITY = 0.55


class Explainer:
    """Draws Grad-CAM of a network's last feature map. It works on a copy, since the original may be running.

    Each place keeps its own gradient. Under plain average pooling that changes nothing. Under pooling by attention,
    the usual mean of the gradients would light up places that had no say, so MONAI's `GradCAM` does not serve.
    """

    def __init__(self, network: nn.Module) -> None:
        self.network = copy.deepcopy(network).cpu().eval()

    @torch.enable_grad()
    def heat(self, item: SliceCase, column: int) -> NDArray[np.float32]:
        """Return the evidence for one class, from 0 to 1. A network without feature maps shows none."""
        with feature_maps(self.network) as maps:
            logits = self.network(torch.as_tensor(item["image"])[None].requires_grad_())
        if not maps:
            return np.zeros((1, 1), np.float32)
        last = list(maps.values())[-1]
        (gradient,) = torch.autograd.grad(logits[0, column] - logits.mean(), last)
        heat = (gradient * last).sum(1)[0].relu().detach().numpy()
        return heat / max(heat.max(), 1e-12)

    def overlay(self, item: SliceCase, column: int) -> Image.Image:
        """Draw the evidence over the slice, at the slice's own size."""
        pixels = item["slice"].read().pixels
        heat = np.asarray(cv2.resize(self.heat(item, column), item["image"].shape[:0:-1]), np.float32)
        heat = item["frame"].paste(heat, pixels.shape).clip(0, 1)
        colours = cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
        opacity = Image.fromarray((heat * OPACITY * 255).astype(np.uint8))
        return Image.composite(Image.fromarray(colours), grey_picture(pixels).convert("RGB"), opacity)
