"""Chooses the slices that a bundle may fairly be scored on."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from brainbundles.core.catalog import FINGERPRINTS
from brainbundles.core.errors import BundleError
from brainbundles.core.splits import chosen_split, excluded_roles
from brainbundles.slices.audit.copies import SeenPictures
from brainbundles.slices.audit.groups import Identity, signatures
from brainbundles.slices.case import SliceCase
from brainbundles.slices.training.slice_set import labelled_slices


def list_labelled(
    dataset_dir: str | Path | None,
    split_file: str | Path | None,
    split: str | None,
    omit: Sequence[str] = (),
    masks: bool = False,
) -> list[SliceCase]:
    """Return the data list for evaluation. A slice whose patient or group the split file trains on is `left_out`."""
    if dataset_dir is None:
        raise BundleError("no slices given. Pass --dataset_dir with class folders, or a table of files and labels.")
    slices, split = labelled_slices(dataset_dir, split_file, omit), chosen_split(split, split_file)
    divided = any(each.split for each in slices)
    trained = [each for each in slices if split_file and each.split == "train"]
    patients, groups = {each.patient for each in trained} - {""}, {each.group for each in trained} - {""}
    items = []
    for each in slices:
        if split in (None, each.split) or not divided:
            items.append(item := SliceCase(slice=each, with_truth=True, with_mask=masks))
            if each.patient in patients or each.group in groups:
                item["left_out"] = "train"
    if not items:
        raise BundleError(
            f"{split_file or dataset_dir}: no slice is in the {split} split. Check --split and --split_file."
        )
    return items


def seen_roles(bundle: Path, identities: Sequence[Identity], split: str | None) -> dict[int, str]:
    """Return "train" or "val" for each slice with a copy that the bundle saw, and that bars it from this `split`."""
    roles = SeenPictures.read(bundle / FINGERPRINTS).roles(signatures(identities))
    return {index: role for index, role in roles.items() if role in excluded_roles(split)}
