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


def make_locator(width: int, cells: int = 1) -> nn.Linear:
    """Return the layer that gives each place of a feature map `cells` x `cells` tumour logits."""
    locator = nn.Linear(width, cells**2)
    nn.init.constant_(locator.bias, PRIOR_LOGIT)
    return locator


def pool_and_locate(x: Tensor, locator: nn.Linear) -> tuple[Tensor, Tensor]:
    """Return the features' mean beside their mean under the tumour, and the tumour's map."""
    places = x.permute(0, 2, 3, 1).flatten(1, 2)
    tumour = locator(places)
    pooled = torch.cat([places.mean(1), (places * tumour.mean(2, keepdim=True).softmax(1)).sum(1)], dim=1)
    cells = tumour.transpose(1, 2).reshape(-1, locator.out_features, x.shape[2], x.shape[3])
    return pooled, functional.pixel_shuffle(cells, round(locator.out_features**0.5))


def dense_layers(widths: Sequence[int], dropouts: Sequence[float] = ()) -> nn.Sequential:
    """Join `widths` by linear layers, with a ReLU and any dropout after each but the last."""
    layers: list[nn.Module] = []
    for index, (inputs, outputs) in enumerate(pairwise(widths[:-1])):
        layers += [linear := nn.Linear(inputs, outputs), nn.ReLU(), *map(nn.Dropout, dropouts[index : index + 1])]
        nn.init.kaiming_normal_(linear.weight)  # the default would fade the signal out over ten layers
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))
