"""Prepared slices on disk."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from brainbundles.core.digests import stamps
from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json, replacing, write_json
from brainbundles.core.progress import progress_bar
from brainbundles.core.threads import on_all_cores
from brainbundles.engines.loading import CaseDataset
from brainbundles.engines.training.cache import Cache, save_array
from brainbundles.slices.audit.groups import Identity, as_read
from brainbundles.slices.case import SliceCase
from brainbundles.slices.reading.layouts import Slice

logger = logging.getLogger(__name__)


class SliceCache(Cache[SliceCase]):
    """All slices share one entry, since a file for each would be slower to read than the pictures themselves."""

    code = ("slices",)

    def _fill(self, entry: Path, slices: Sequence[Slice]) -> None:
        dataset = CaseDataset[SliceCase](
            [{"slice": each, "with_truth": True, "with_mask": True} for each in slices], self.step
        )
        rows, prints, errors, shape = [], [], [], ()
        with replacing(entry / "pixels") as file:
            prepared = on_all_cores(dataset.__getitem__, range(len(slices)))
            for index, item in enumerate(progress_bar("Checking", len(slices), prepared, unit="slice")):
                if "error" in item:
                    errors.append(str(item["error"]))
                    continue
                image, identity = np.asarray(item["image"]), item["identity"]
                layers = np.concatenate([image, item.get("mask", np.zeros_like(image[:1]))], dtype=np.float16)
                file.write(layers.tobytes())
                shape = layers.shape
                prints.append(identity.signature)
                rows.append(
                    [index, identity.digest.hex(), "mask" in item, identity.slice.label, identity.slice.patient]
                )
        save_array(entry / "signatures.npy", np.array(prints))
        write_json(entry / "slices.json", {"shape": shape, "rows": rows, "errors": errors})

    def prepared(self, slices: Sequence[Slice]) -> list[SliceCase]:
        """Return the slices that can be read, with their `identity`, and `image` and `mask` mapped from the disk."""
        entry = self.entry([(each.source, each.label, each.patient, stamps(each.files)) for each in slices])
        if not all((entry / name).exists() for name in ("pixels", "signatures.npy", "slices.json")):
            self._fill(entry, slices)
        shape, rows, errors = map(read_json(entry / "slices.json").get, ("shape", "rows", "errors"))
        for error in errors:
            logger.error("%s", error)
        if not rows:
            raise BundleError(f"none of the {len(slices)} slices can be read. The reasons are above.")
        if errors:
            logger.warning("Left out %d slices that cannot be read.", len(errors))
        pixels = np.asarray(np.memmap(entry / "pixels", np.float16, "r", shape=(len(rows), *shape)))
        return [
            {
                "identity": Identity(as_read(slices[index], label, patient), bytes.fromhex(hashed), signature),
                "has_mask": has_mask,
                "image": layers[:-1],
                "mask": layers[-1:],
            }
            for (index, hashed, has_mask, label, patient), signature, layers in zip(
                rows, np.load(entry / "signatures.npy"), pixels, strict=True
            )
        ]
