"""Several inputs as one run, whose cases are named by their paths below the folder that holds them all."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from brainbundles.core.catalog import find_bundle
from brainbundles.core.inputs.tree import existing, is_picture, volume_stem
from brainbundles.core.renames import read_config
from brainbundles.core.types import Config

# An entry of a config's data list: an exam or a slice, under its kind.
Item = Config


def as_one(inputs: Sequence[str], bundle: str, output_dir: str | None) -> tuple[str | Path, dict[str, object]]:
    """Return the one input of a run on `inputs`, and the overrides that keep it from searching the rest of that."""
    if len(inputs) == 1:
        return inputs[0], {}
    paths = set(map(existing, inputs))
    if output_dir and len(paths) > 1:  # a shell's * takes in the output folder on the second run
        paths.discard(Path(os.path.abspath(Path(output_dir).expanduser())))
    stems = {path.with_name(f"{path.stem}_mask") for path in paths if is_picture(path)}
    paths -= {path for path in paths if is_picture(path) and path.with_suffix("") in stems}  # the slices' masks
    outermost = sorted(path for path in paths if paths.isdisjoint(path.parents))
    if len(outermost) == 1:
        return outermost[0], {}
    lister = read_config(find_bundle(bundle) / "configs" / "inference.json")["dataset"]["data"] | {"_mode_": "callable"}
    data = {"_target_": f"{__name__}.gather", "inputs": outermost, "root": "@dataset_dir", "lister": lister}
    return Path(os.path.commonpath(outermost)), {"dataset#data": data}


def _cases(path: Path, root: Path, items: list[Item]) -> list[tuple[str, Item]]:
    """Put an input's place before the names of its cases. One that is the input itself has the input's name already."""
    own = path.name if path.is_dir() else volume_stem(path) or path.stem
    place = path.parent.relative_to(root)
    cases = [subject.case for item in items for subject in item.values()]
    place /= "" if cases in ([own], [path.name]) else own
    return [((place / case).as_posix(), item) for case, item in zip(cases, items, strict=True)]


def gather(inputs: Sequence[Path], root: Path, lister: functools.partial[list[Item]]) -> list[Item]:
    """Return the data list of all `inputs`. `lister` is the config's own, which lists one."""
    choices_file = lister.keywords.get("choices_file")  # it may name the cases of any input
    alone = functools.partial(lister, choices_file=None) if choices_file else lister
    named = {path: _cases(path, root, alone(dataset_dir=path)) for path in inputs}
    taken = Counter(case.lower() for cases in named.values() for case, _ in cases)
    found, used = [], set()
    for path, cases in named.items():
        for case, item in cases:
            if taken[case.lower()] > 1 and path.is_file():
                case += path.suffix
            while case.lower() in used:  # they differ only in letter case, which some disks ignore
                case += "_"
            used.add(case.lower())
            found.append({kind: replace(subject, case=case) for kind, subject in item.items()})
    if choices_file:
        from brainbundles.exams.choosing.overrides import apply_choices

        apply_choices([item["exam"] for item in found], choices_file, lister.keywords["task"].sequences)
    return found
