"""Reaches into any classifier for its feature maps and its last layer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from brainbundles.core.errors import BundleError
from brainbundles.networks.classifier import SliceNetwork

MAX_CHANNELS = 128


@contextlib.contextmanager
def feature_maps(network: nn.Module, every_relu: bool = False) -> Iterator[dict[str, Tensor]]:
    """Collect the maps that the network's top-level parts, or its ReLUs, return, in the order that they run."""
    maps: dict[str, Tensor] = {}
    relus = ((name, part) for name, part in network.named_modules() if isinstance(part, nn.ReLU))
    names = {part: name for name, part in (relus if every_relu else network.named_children())}

    def keep(part: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.dim() == 4 and int(output.shape[1]) > 1 and int(output.shape[2]) > 1:
            maps[names[part]] = output

    with contextlib.ExitStack() as hooks:
        for part in names:
            hooks.enter_context(part.register_forward_hook(keep))
        yield maps


def last_layer(network: nn.Module) -> nn.Linear:
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    if not layers:
        raise BundleError(f"{type(network).__name__} has no linear layer to give the classes. Choose a classifier.")
    return layers[-1]


class WithFeatures(nn.Module):
    """Returns a classifier's `parts`, flattened into one row for each slice, since runtimes give one tensor.

    With `mirror`, each part is averaged over the picture and its mirror image.
    """

    def __init__(
        self, network: nn.Module, mirror: bool = False, locate: bool = False, every_relu: bool = False
    ) -> None:
        super().__init__()
        self.network, self.mirror, self.locate, self.every_relu = network, mirror, locate, every_relu

    def extra_repr(self) -> str:
        return f"mirror={self.mirror}, locate={self.locate}, every_relu={self.every_relu}"

    def parts(self, x: Tensor) -> dict[str, Tensor]:
        """Return the logits, the means of each feature map's first channels, the last layer's input, and any map."""
        x, inputs = torch.cat([x, x.flip(3)]) if self.mirror else x, []
        hook = last_layer(self.network).register_forward_pre_hook(lambda layer, given: inputs.extend(given))
        with feature_maps(self.network, self.every_relu) as maps, hook:
            locating = self.locate and isinstance(self.network, SliceNetwork)
            logits, tumour = self.network.classify_and_locate(x) if locating else (self.network(x), None)  # type: ignore[operator]
        parts = {"pred": logits, "embedding": inputs[-1]}
        if maps:
            parts["features"] = torch.cat([each[:, :MAX_CHANNELS].mean((2, 3)).float() for each in maps.values()], 1)
        if tumour is not None:
            parts["map"] = tumour
        if not self.mirror:
            return parts
        halves = {name: part.float().chunk(2) for name, part in parts.items()}
        return {name: (a + (b.flip(3) if name == "map" else b)) / 2 for name, (a, b) in halves.items()}

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([part.float().flatten(1) for part in self.parts(x).values()], dim=1)


@torch.no_grad()
def set_classes(network: nn.Module, classes: Sequence[str], known: Sequence[str] = ()) -> nn.Module:
    """Give the last linear layer a row for each of `classes`. Those among `known`, its present rows, keep theirs."""
    last = last_layer(network)
    if known or last.out_features != len(classes):
        fresh = nn.Linear(last.in_features, len(classes), bias=last.bias is not None)
        for new, old in zip(fresh.parameters(), last.parameters(), strict=True):
            for name in set(classes) & set(known):
                new[classes.index(name)] = old[known.index(name)]
        last.weight, last.bias, last.out_features = fresh.weight, fresh.bias, len(classes)
    return network
