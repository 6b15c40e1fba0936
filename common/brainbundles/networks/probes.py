"""Reaches into any classifier for its feature maps and its last layer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from brainbundles.errors import BundleError

MAX_CHANNELS = 128


@contextlib.contextmanager
def feature_maps(network: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Collect the maps that the network's top-level parts return, by name, in the order that they run."""
    maps: dict[str, Tensor] = {}
    names = {part: name for name, part in network.named_children()}

    def keep(part: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.dim() == 4 and int(output.shape[1]) > 1 and int(output.shape[2]) > 1:
            maps[names[part]] = output

    with contextlib.ExitStack() as hooks:
        for part in names:
            hooks.enter_context(part.register_forward_hook(keep))
        yield maps


class WithFeatures(nn.Module):
    """Returns a classifier's logits followed by the means of each feature map's first channels, shaped (batch, both).

    With `mirror`, both are averaged over the picture and its mirror image.
    """

    def __init__(self, network: nn.Module, mirror: bool = False) -> None:
        super().__init__()
        self.network, self.mirror = network, mirror

    def extra_repr(self) -> str:
        return f"mirror={self.mirror}"

    def forward(self, x: Tensor) -> Tensor:
        with feature_maps(self.network) as maps:
            logits = self.network(torch.cat([x, x.flip(3)]) if self.mirror else x)
        joined = torch.cat(
            [logits, *(each[:, :MAX_CHANNELS].mean((2, 3)).to(logits.dtype) for each in maps.values())], dim=1
        ).float()
        return joined.unflatten(0, (2, -1)).mean(0) if self.mirror else joined


@torch.no_grad()
def set_classes(network: nn.Module, classes: Sequence[str], known: Sequence[str] = ()) -> nn.Module:
    """Give the last linear layer a row for each of `classes`. Those among `known`, its present rows, keep theirs."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    if not layers:
        raise BundleError(f"{type(network).__name__} has no linear layer to give the classes. Choose a classifier.")
    last = layers[-1]
    if known or last.out_features != len(classes):
        fresh = nn.Linear(last.in_features, len(classes), bias=last.bias is not None)
        for new, old in zip(fresh.parameters(), last.parameters(), strict=True):
            for name in set(classes) & set(known):
                new[classes.index(name)] = old[known.index(name)]
        last.weight, last.bias, last.out_features = fresh.weight, fresh.bias, len(classes)
    return network
