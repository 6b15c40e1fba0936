"""Loads a classifier's weights, for any classes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from brainbundles.core.catalog import bundle_classes
from brainbundles.core.errors import BundleError
from brainbundles.engines.weights import load_weights
from brainbundles.networks.probes import set_classes


def load_classifier(network: nn.Module, bundle: str | Path) -> nn.Module:
    """Load a classifier's weights, with an output for each of the bundle's classes."""
    return load_weights(set_classes(network, _classes(bundle)), bundle)


def starting_classifier(network: nn.Module, init: str | Path | None, classes: Sequence[str]) -> nn.Module:
    """Prepare `network` to learn `classes`. Of the bundle `init`'s outputs, it keeps those of the same classes."""
    if init is None:
        return set_classes(network, classes)
    return set_classes(load_classifier(network, init), classes, known=_classes(init))


def _classes(bundle: str | Path) -> list[str]:
    if not (classes := bundle_classes(bundle)):
        raise BundleError(f"{bundle}: not a slice classifier. Give one, such as saetcn.")
    return classes
