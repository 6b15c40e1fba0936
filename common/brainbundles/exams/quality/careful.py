"""A slower prediction, which averages mirror images and two bundles."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import torch
from monai.bundle import ConfigParser
from torch import Tensor, nn

from brainbundles.core.catalog import shipped
from brainbundles.core.renames import read_config
from brainbundles.engines.weights import load_weights
from brainbundles.exams.inferer import ExamInferer


class CarefulInferer(ExamInferer):
    """With `careful`, it averages the logits of the exam and of its mirror image, left for right.

    Args:
        partner: a shipped bundle for the same input, which then has an equal say. A packed bundle does without.
    """

    def __init__(
        self,
        divisor: int = 32,
        slice_axes: Sequence[int] = (),
        runtime: str = "auto",
        precision: str = "auto",
        careful: bool = False,
        partner: str | None = None,
    ) -> None:
        super().__init__(divisor, slice_axes, runtime, precision)
        self.careful, self.partner = careful, partner

    @cached_property
    def _partner(self) -> tuple[ExamInferer, nn.Module] | None:
        if (bundle := shipped().get(self.partner or "")) is None:
            return None
        config = ConfigParser(read_config(bundle / "configs" / "inference.json"))
        inferer = ExamInferer(self.divisor, config["slice_axes"], self.runtime, self.precision)
        return inferer, load_weights(config.get_parsed_content("network_def"), bundle).eval()

    def __call__(self, inputs: Tensor, network: nn.Module, *args: object, **kwargs: object) -> Tensor:  # type: ignore[override]
        own = super().__call__
        if not self.careful:
            return own(inputs, network)
        members = [(own, network)]
        if self._partner:
            members.append((self._partner[0], self._partner[1].to(inputs.device)))
        total = torch.zeros(())
        for inferer, member in members:
            total = total + inferer(inputs, member) + inferer(inputs.flip(-1), member).flip(-1)
        return total / (2 * len(members))
