"""Writes trained weights as a new bundle that holds no paths, case names or scans."""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence, Sized
from pathlib import Path
from typing import Protocol

from torch import Tensor

from brainbundles.core.catalog import CONFIGS, FINGERPRINTS, METADATA, OWN_CODE, WEIGHTS
from brainbundles.core.files import write_bytes, write_json
from brainbundles.core.progress import NOTICE
from brainbundles.core.renames import read_config
from brainbundles.core.settings import LOCAL, with_references
from brainbundles.engines.training.run_folder import RunFolder
from brainbundles.engines.weights import save_tensors

# Prediction must use these just as training did.
PIPELINE = {"task", "network_def", "preprocessing", "inferer", "classes", "heads", "head", "masking", "omit"}
CARD = Path("docs", "README.md")
OWN_TERMS = (
    "The configs are under the Apache License 2.0. The weights are subject to the terms of their training data.\n"
)


class Seen(Protocol):
    """The fingerprints of the cases that a bundle has seen."""

    @property
    def train(self) -> Sized: ...

    def write(self, path: Path) -> None: ...


class Head(Protocol):
    """Something that is fitted on the network's outputs, and stored beside its weights."""

    def fit(self) -> None: ...

    def write(self, bundle: Path) -> None: ...


def _terms(parent: Path | None) -> str:
    """Return the card's last section. Fine-tuned weights stay under the terms of those that they started from."""
    if not parent:
        return f"## Terms\n\n{OWN_TERMS}"
    card = (parent / CARD).read_text(encoding="utf-8") if (parent / CARD).is_file() else ""
    section = re.search(r"(?ms)^## [^\n]*[Tt]erms\n+(.*?)(?=^## |\Z)", card)
    stated = re.sub(r"\[([^\]]+)\]\(\.\./[^)]*\)", r"\1", section[1]) if section else ""
    quoted = "".join(f"> {line}".rstrip() + "\n" for line in stated.strip().splitlines())
    return (
        "## Terms\n\nThe weights are subject to the terms of their training data, and to those of the weights that "
        f"they started from, which LICENSE gives.\n\n{quoted}"
    )


def write_bundle(
    run: RunFolder,
    weights: dict[str, Tensor],
    seen: Seen,
    scores: dict[str, float],
    heads: Sequence[Head] = (),
    before: float | None = None,
) -> None:
    """`scores` holds the validation score that chose these weights, if there is one. `before` is that of the start."""
    config = dict(run.config)
    metadata = config.pop("_meta_")
    source, parent = Path(config["bundle_root"]), config["init"]
    for head in heads:
        head.fit()
    save_tensors(run.bundle / WEIGHTS, weights)
    for head in heads:
        head.write(run.bundle)
    seen.write(run.bundle / FINGERPRINTS)

    for name in CONFIGS:
        defaults = read_config(source / "configs" / name)
        used = config.keys() if name == "train.json" else with_references(config, PIPELINE)
        stored = defaults | {key: value for key, value in config.items() if key in used and key not in LOCAL}
        stored["imports"] = list(dict.fromkeys(defaults["imports"] + config["imports"]))
        write_json(run.bundle / "configs" / name, stored)
    for path in sorted((source / "configs").glob("[!.]*")):
        if path.name not in (*CONFIGS, METADATA.name) and path.is_file():  # the overlays, and the logging
            write_bytes(run.bundle / "configs" / path.name, path.read_bytes())
    for package in source.glob(OWN_CODE):
        for path in (path for path in package.parent.rglob("*.*") if path.suffix != ".pyc"):
            write_bytes(run.bundle / path.relative_to(source), path.read_bytes())

    origin = "fine-tuned from earlier weights" if parent else "trained from scratch"
    description = f"A {metadata['name']} bundle, {origin}. It has seen {len(seen.train)} training cases."
    scores = {"mean_dice" if name == "dice_mean" else name: round(value, 4) for name, value in scores.items()}
    score = "".join(
        f"On the validation split, which chose the checkpoint, `{name}` is {value:.3f}.\n"
        for name, value in scores.items()
    )
    if before is not None:
        score += f"For the starting weights it was {before:.3f}.\n"
    card = (
        f"# {metadata['name']}\n\n{description}\nIts task is {metadata['task']}.\n{score}\n{NOTICE}\n\n{_terms(parent)}"
    )
    write_bytes(run.bundle / CARD, card.encode())
    terms = Path(parent, "LICENSE").read_bytes() if parent else OWN_TERMS.encode()
    write_bytes(run.bundle / "LICENSE", terms)
    fresh: dict[str, object] = {
        "description": description,
        "data_source": "the user's own",
        "eval_metrics": {"split": "val", **scores} if scores else {},
    }
    if classes := config.get("classes"):
        metadata = copy.deepcopy(metadata)
        channels = {"num_channels": len(classes), "channel_def": dict(enumerate(classes))}
        metadata["network_data_format"]["outputs"]["pred"] |= channels
    write_json(run.bundle / METADATA, metadata | fresh)  # last, since this file is what makes the folder a bundle
