"""Prepared exams on disk."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np

from brainbundles.core.digests import stamps
from brainbundles.core.files import read_json, write_json
from brainbundles.engines.case import verdict
from brainbundles.engines.loading import CaseDataset, Item
from brainbundles.engines.training.cache import Cache, save_array
from brainbundles.exams.patients import Fingerprint
from brainbundles.exams.training.patches import patch_centres

logger = logging.getLogger(__name__)


class ExamCache(Cache):
    code = ("exams",)

    def prepared(self, item: Item) -> Item:
        """Return the item with its `fingerprint`, its patch `centres` and the paths of its arrays, or an `error`."""
        exam = item["exam"]
        roles = {name: [(each.title, each.channel) for each in sources] for name, sources in exam.images.items()}
        schemes = [mask.scheme and mask.scheme.values for mask in exam.masks]
        entry = self.entry(exam.case, exam.source, roles, schemes, exam.problems, stamps(exam.files))
        files = {key: entry / f"{key}.npy" for key in ("image", "label")}
        if not all(map(Path.exists, (*files.values(), entry / "centres.npy", entry / "exam.json"))):
            if "error" in (item := CaseDataset([item], self.step)[0]):
                return item
            image, label = item["image"].numpy(), item["label"].numpy()
            save_array(files["image"], item["image"].half().numpy())
            save_array(files["label"], label)
            centres = [np.insert(voxels, 0, value, axis=1) for value, voxels in patch_centres(image, label).items()]
            save_array(entry / "centres.npy", np.concatenate(centres))
            notes = Fingerprint.of(image, exam.case).row() | {"warning": verdict(item.get("doubts", []))["message"]}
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
