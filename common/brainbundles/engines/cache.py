"""Prepared exams and slices on disk, so that memory does not limit their number and a later run can reuse them."""

from __future__ import annotations

import inspect
import io
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import monai
import numpy as np
from monai.transforms import Compose

from brainbundles.data.groups import Identity, as_read
from brainbundles.data.patients import Fingerprint
from brainbundles.data.slices import Slice
from brainbundles.digests import code_digest, digest, stamps
from brainbundles.engines.loading import ExamDataset, Item
from brainbundles.engines.run_folder import RunFolder
from brainbundles.errors import BundleError
from brainbundles.files import read_json, replacing, write_bytes, write_json
from brainbundles.progress import progress_bar
from brainbundles.settings import with_references
from brainbundles.threads import on_all_cores
from brainbundles.transforms.patches import patch_centres

logger = logging.getLogger(__name__)
Step = Callable[[Item], Item]


def _sources(step: Any) -> Iterator[Path]:
    for each in step.flatten().transforms if isinstance(step, Compose) else [step]:
        if file := getattr(inspect.getmodule(each), "__file__", None):
            yield Path(file)


class Cache:
    """An entry's name is a hash of its files' sizes and times, the config of the id `name`, and that step's code.

    It lies in `cache_dir`, or without one in the run's scratch folder. Its JSON file is written last.
    """

    def __init__(self, run: RunFolder, step: Step, name: str) -> None:
        self.folder, self.step = Path(run.config.get("cache_dir") or run.scratch), step
        settings = {key: run.config.get(key) for key in sorted(with_references(run.config, {name}))}
        self.version = digest(settings, stamps(_sources(step)), code_digest("data", "transforms"), monai.__version__)

    def entry(self, *identity: Any) -> Path:
        return self.folder / digest(self.version, *identity)


def _save(path: Path, array: Any) -> None:
    np.save(content := io.BytesIO(), array)  # given a file, NumPy would not say that the disk is full
    write_bytes(path, content.getvalue())


class ExamCache(Cache):
    def prepared(self, item: Item) -> Item:
        """Return the item with its `fingerprint`, its patch `centres` and the paths of its arrays, or an `error`."""
        exam = item["exam"]
        roles = {name: [(each.title, each.channel) for each in sources] for name, sources in exam.images.items()}
        schemes = [mask.scheme and mask.scheme.values for mask in exam.masks]
        entry = self.entry(exam.case, exam.source, roles, schemes, exam.problems, stamps(exam.files))
        files = {key: entry / f"{key}.npy" for key in ("image", "label")}
        if not all(map(Path.exists, (*files.values(), entry / "centres.npy", entry / "exam.json"))):
            if "error" in (item := ExamDataset([item], self.step)[0]):
                return item
            image, label = item["image"].numpy(), item["label"].numpy()
            _save(files["image"], item["image"].half().numpy())
            _save(files["label"], label)
            centres = [np.insert(voxels, 0, value, axis=1) for value, voxels in patch_centres(image, label).items()]
            _save(entry / "centres.npy", np.concatenate(centres))
            notes = Fingerprint.of(image, exam.case).row() | {"warning": item.get("unfamiliar")}
            write_json(entry / "exam.json", notes)
        stored, rows = read_json(entry / "exam.json"), np.load(entry / "centres.npy")
        if stored["warning"]:
            logger.warning("%s", stored["warning"])
        return files | {
            "exam": exam,
            "case": exam.case,
            "centres": {value: rows[rows[:, 0] == value, 1:] for value in np.unique(rows[:, 0]).tolist()},
            "fingerprint": Fingerprint.from_row(stored),
        }


class SliceCache(Cache):
    """All slices share one entry, since a file for each would be slower to read than the pictures themselves."""

    def _fill(self, entry: Path, slices: Sequence[Slice]) -> None:
        dataset = ExamDataset([{"slice": each, "with_truth": True, "with_mask": True} for each in slices], self.step)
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
        _save(entry / "signatures.npy", np.array(prints))
        write_json(entry / "slices.json", {"shape": shape, "rows": rows, "errors": errors})

    def prepared(self, slices: Sequence[Slice]) -> list[Item]:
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
