"""What the slice classifiers share."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainbundles.networks.sasnet import PRIOR_LOGIT


class SliceNetwork(nn.Module):
    """A classifier that may also map the tumour. Masks then teach it where to look."""

    def classify_and_locate(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the classes' logits, and the tumour's logit at each place of a coarse map, if there is one."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.classify_and_locate(x)[0]


class Locator(nn.Linear):
    """Gives each place of a feature map `cells` x `cells` tumour logits."""

    def __init__(self, width: int, cells: int = 1) -> None:
        super().__init__(width, cells**2)
        self.cells = cells
        nn.init.constant_(self.bias, PRIOR_LOGIT)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Return the features' mean beside their mean under the tumour, and the tumour's map."""
        places = x.permute(0, 2, 3, 1).flatten(1, 2)
        tumour = functional.linear(places, self.weight, self.bias)
        pooled = torch.cat([places.mean(1), (places * tumour.mean(2, keepdim=True).softmax(1)).sum(1)], dim=1)
        cells = tumour.transpose(1, 2).reshape(-1, self.out_features, x.shape[2], x.shape[3])
        return pooled, functional.pixel_shuffle(cells, self.cells)


def dense_layers(widths: Sequence[int], dropouts: Sequence[float] = ()) -> nn.Sequential:
    """Join `widths` by linear layers, with a ReLU and any dropout after each but the last."""
    layers: list[nn.Module] = []
    for index, (inputs, outputs) in enumerate(pairwise(widths[:-1])):
        layers += [linear := nn.Linear(inputs, outputs), nn.ReLU(), *map(nn.Dropout, dropouts[index : index + 1])]
        nn.init.kaiming_normal_(linear.weight)  # the default would fade the signal out over ten layers
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))
