"""The weights that an exam bundle's training starts from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from monai.bundle import ConfigParser
from torch import Tensor, nn

from brainbundles.core.errors import BundleError
from brainbundles.core.renames import read_config
from brainbundles.engines.weights import load_weights
from brainbundles.exams.bundle_task import bundle_task
from brainbundles.exams.task import GLIOMA, Task
from brainbundles.networks.inflation import inflate
from brainbundles.networks.sasnet import SASNet

# Counts of channels that no hidden layer has.
_PROBES = {"in_channels": 61, "out_channels": 67}


def _channel_axes(bundle: Path) -> dict[str, dict[int, str]]:
    """Find the axes of each weight that run over inputs or outputs, by building the network with odd counts."""
    config = read_config(bundle / "configs" / "inference.json")
    if not _PROBES.keys() <= config["network_def"].keys():
        raise BundleError(f"{bundle}: its network has no in_channels and out_channels to change. Train from scratch.")
    config["network_def"] |= _PROBES
    probe, kinds = ConfigParser(config).get_parsed_content("network_def"), {n: kind for kind, n in _PROBES.items()}
    return {
        name: {axis: kinds[side] for axis, side in enumerate(tensor.shape) if side in kinds}
        for name, tensor in probe.state_dict().items()
    }


def _places(new: Sequence[str], old: Sequence[str]) -> dict[int, int]:
    return {index: old.index(name) for index, name in enumerate(new) if name in old}


def _carried_over(
    weights: Mapping[str, Tensor], fresh: Mapping[str, Tensor], bundle: Path, task: Task
) -> dict[str, Tensor]:
    """Keep the channels that both tasks name. A new sequence starts with no effect, and a new region as built."""
    old = bundle_task(bundle)
    places = {
        "in_channels": _places(task.sequences, old.sequences),
        "out_channels": _places(task.region_names, old.region_names),
    }
    if task.whole and old.whole:  # under any name, the outermost region is most like the old one
        places["out_channels"].setdefault(0, 0)
    result = dict(weights)
    for name, axes in _channel_axes(bundle).items():
        for axis, kind in axes.items():
            blank = kind == "in_channels" and places[kind] and weights[name].ndim > 1
            result[name] = torch.zeros_like(fresh[name]) if blank else fresh[name].clone()
            for new, known in places[kind].items():
                result[name].select(axis, new).copy_(weights[name].select(axis, known))
    return result


def starting_weights(network: nn.Module, init: str | Path | None, task: Task = GLIOMA) -> nn.Module:
    """Prepare `network` for training: as it was built, or with each weight of the bundle `init` that fits `task`."""
    if init is None:
        return network
    old = bundle_task(init)

    def adapted(weights: dict[str, Tensor]) -> dict[str, Tensor]:
        if isinstance(network, SASNet) and network.spatial_dims == 3:
            weights = inflate(weights)
        if (old.sequences, old.region_names) == (task.sequences, task.region_names):
            return weights
        return _carried_over(weights, network.state_dict(), Path(init), task)

    return load_weights(network, init, adapted)
