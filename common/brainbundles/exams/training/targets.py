"""Turns labels into what the network is trained to predict."""

from __future__ import annotations

import functools
from typing import Any

import torch
from monai.transforms import Transform

from brainbundles.exams.task import REGIONS


class LabelsToRegionsd(Transform):
    """Replace `label` with one float channel for each of whole tumour, core and enhancing tumour."""

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        regions = [functools.reduce(torch.logical_or, map(data["label"].eq, values)) for values in REGIONS.values()]
        return data | {"label": torch.cat(regions).float()}
