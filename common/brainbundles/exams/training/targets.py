"""Turns labels into what the network is trained to predict."""

from __future__ import annotations

import functools

import torch
from monai.transforms import Transform

from brainbundles.exams.training.case import Patch


class LabelsToRegionsd(Transform):
    """Replace `label` with one float channel for each of the task's regions."""

    def __call__(self, data: Patch) -> Patch:
        data = data.copy()
        members = (region.labels for region in data.pop("task").regions)
        regions = [functools.reduce(torch.logical_or, map(data["label"].eq, labels)) for labels in members]
        return data | {"label": torch.cat(regions).float()}
