"""Bundles as MONAI Label's models."""

from __future__ import annotations

import logging
import threading
from functools import cached_property
from pathlib import Path

from monai.engines import IterationEvents
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from brainbundles.core.catalog import METADATA, bundle_classes
from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json
from brainbundles.core.types import Overrides
from brainbundles.engines.case import Case, verdict
from brainbundles.engines.pipeline import Pipeline
from brainbundles.exams.bundle_task import bundle_task
from brainbundles.exams.case import ExamCase
from brainbundles.exams.metrics.lesion_sizes import region_volumes
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.masks import write_mask
from brainbundles.exams.tensors import plain
from brainbundles.label.clients import Params, from_slicer
from brainbundles.label.segments import label_segments, segment_names, unsheared, write_nrrd
from brainbundles.label.store import scratch_file
from brainbundles.slices.case import SliceCase
from brainbundles.slices.classes import assumption
from brainbundles.slices.reading.layouts import Slice
from brainbundles.slices.reports.predictions import answer

logger = logging.getLogger(__name__)
BY_NAME = "from the volume's name"
# Requests and the ranking in the background take turns.
TURN = threading.RLock()


def _status(item: Case) -> dict[str, str | None]:
    status = verdict(item.get("doubts", []))
    if status["message"]:
        logger.warning("%s", status["message"])
    return status


class _Model(InferTask):
    """Loads its bundle at the first request."""

    def __init__(self, bundle: Path, settings: Overrides, kind: str, *shape: object, **config: object) -> None:
        super().__init__(kind, *shape, read_json(bundle / METADATA)["description"], config)
        self.bundle, self.settings = bundle, settings

    def is_valid(self) -> bool:
        return True

    @cached_property
    def pipeline(self) -> Pipeline:
        return Pipeline(self.bundle, **self.settings)


class Segmenter(_Model):
    def __init__(self, bundle: Path, **settings: object) -> None:
        self.task, settings = bundle_task(bundle), settings | {"allow_missing": True}
        segments, sequences = label_segments(self.task), [BY_NAME, *self.task.sequences]
        super().__init__(bundle, settings, InferType.SEGMENTATION, segments, 3, sequence=sequences)

    def segment(self, exam: Exam) -> ExamCase:
        with TURN:
            return self.pipeline([ExamCase(exam=exam)])[0]

    def uncertainty(self, exam: Exam) -> float:
        """Return how far below 1 the Dice is expected to be.

        For a bundle that gives no `expected_dice`, it is the share of the tumour that its own chances put in doubt.
        """
        logits = []
        with TURN:
            evaluator = self.pipeline.evaluator
            keep = IterationEvents.FORWARD_COMPLETED, lambda: logits.append(evaluator.state.output["pred"])
            with evaluator.add_event_handler(*keep):
                case = self.segment(exam)
        if (expected := case.get("expected_dice")) is not None:
            return 1 - expected
        regions = len(self.task.reportable(exam.images))
        chances = plain(logits[0])[:regions, ::2, ::2, ::2].flatten(1).sigmoid()
        chances = chances * (chances > 0.05)
        return float(((chances.minimum(1 - chances).sum(1) + 1) / (chances.sum(1) + 1)).mean())

    def __call__(self, request: Params, exam: Exam, uploaded: bool) -> tuple[str, dict[str, object]]:
        if (suffix := request.get("result_extension") or ".nii.gz") not in (".nii.gz", ".nrrd"):
            raise BundleError(f"a mask cannot be sent as {suffix!r}. Ask for .nii.gz or .nrrd.")
        case, path = self.segment(exam), scratch_file(str(suffix))
        mask, status = case["mask"], _status(case)
        if suffix == ".nrrd":
            write_nrrd(path, mask, mask.grid if uploaded else unsheared(mask.grid))
        else:
            write_mask(path, mask)
        names = segment_names(mask, in_order=suffix == ".nrrd")
        if status["message"] and from_slicer(request):
            # The plug-in shows nothing of an answer but its segments, and makes an empty one for a name that is new.
            reasons = status["message"].replace(f"{case['exam'].source}: ", "")
            names[f"{str(status['status']).upper()}: {reasons}"] = max(names.values()) + 1
        found = {"label_names": names, "sequences": [s for s in self.task.sequences if s in case["exam"].images]}
        volumes = region_volumes(mask.labels, mask)
        return str(path), {**found, **status, **volumes, "expected_dice": case.get("expected_dice")}


class Classifier(_Model):
    def __init__(self, bundle: Path, **settings: object) -> None:
        super().__init__(bundle, settings, InferType.CLASSIFICATION, bundle_classes(bundle), 2)

    def __call__(self, picture: Path) -> dict[str, object]:
        with TURN:
            (item,) = self.pipeline([SliceCase(slice=Slice(picture.name, picture))])
        scores = sorted(enumerate(item["probabilities"].items()), key=lambda each: -each[1][1])
        ranked = [{"idx": index, "label": name, "score": chance} for index, (name, chance) in scores]
        return {**answer(item, "label"), "prediction": ranked, "note": assumption(self.labels), **_status(item)}
