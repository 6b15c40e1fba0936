"""Bundles as MONAI Label's models."""

from __future__ import annotations

import logging
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

from monai.engines import IterationEvents
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from brainbundles.core.catalog import METADATA, bundle_classes
from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json
from brainbundles.engines.case import verdict
from brainbundles.engines.loading import Item
from brainbundles.engines.pipeline import Pipeline
from brainbundles.exams.metrics.lesion_sizes import region_volumes
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.task import SEQUENCES
from brainbundles.label.segments import COMPARTMENTS, segment_names, write_result
from brainbundles.label.store import scratch_file
from brainbundles.slices.classes import assumption
from brainbundles.slices.reading.layouts import Slice
from brainbundles.slices.reports.predictions import answer

logger = logging.getLogger(__name__)
BY_NAME = "from the volume's name"
# Requests and the ranking in the background take turns.
TURN = threading.RLock()


def _status(item: Item) -> dict[str, Any]:
    status = verdict(item.get("doubts", []))
    if status["message"]:
        logger.warning("%s", status["message"])
    return status


class _Model(InferTask):
    """Loads its bundle at the first request."""

    def __init__(self, bundle: Path, settings: dict[str, Any], kind: str, *shape: Any, **config: Any) -> None:
        super().__init__(kind, *shape, read_json(bundle / METADATA)["description"], config)
        self.bundle, self.settings = bundle, settings

    def is_valid(self) -> bool:
        return True

    @cached_property
    def pipeline(self) -> Pipeline:
        return Pipeline(self.bundle, **self.settings)


class Segmenter(_Model):
    def __init__(self, bundle: Path, **settings: Any) -> None:
        settings = settings | {"allow_missing": True}
        super().__init__(bundle, settings, InferType.SEGMENTATION, COMPARTMENTS, 3, sequence=[BY_NAME, *SEQUENCES])

    def segment(self, exam: Exam) -> Item:
        with TURN:
            return self.pipeline([{"exam": exam}])[0]

    def uncertainty(self, exam: Exam) -> float:
        """Return the share of the tumour, as the model expects it, that the model expects to get wrong."""
        logits = []
        with TURN:
            evaluator = self.pipeline.evaluator
            keep = IterationEvents.FORWARD_COMPLETED, lambda: logits.append(evaluator.state.output["pred"])
            with evaluator.add_event_handler(*keep):
                self.segment(exam)
        chances = logits[0][: None if "t1c" in exam.images else 1, ::2, ::2, ::2].flatten(1).sigmoid()
        chances = chances * (chances > 0.05)
        return float(((chances.minimum(1 - chances).sum(1) + 1) / (chances.sum(1) + 1)).mean())

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        if (suffix := request.get("result_extension") or ".nii.gz") not in (".nii.gz", ".nrrd"):
            raise BundleError(f"a mask cannot be sent as {suffix!r}. Ask for .nii.gz or .nrrd.")
        item = self.segment(request["image"])
        write_result(path := scratch_file(suffix), mask := item["mask"])
        found = {"label_names": segment_names(mask), "sequences": [s for s in SEQUENCES if s in item["exam"].images]}
        return str(path), found | _status(item) | region_volumes(item["labels"], mask)


class Classifier(_Model):
    def __init__(self, bundle: Path, **settings: Any) -> None:
        super().__init__(bundle, settings, InferType.CLASSIFICATION, bundle_classes(bundle), 2)

    def __call__(self, request: dict[str, Any]) -> tuple[None, dict[str, Any]]:
        with TURN:
            (item,) = self.pipeline([{"slice": Slice(request["image"].name, request["image"])}])
        scores = [{"idx": i, "label": name, "score": p} for i, (name, p) in enumerate(item["probabilities"].items())]
        ranked = sorted(scores, key=lambda each: -each["score"])
        return None, answer(item, "label") | {"prediction": ranked, "note": assumption(self.labels)} | _status(item)
