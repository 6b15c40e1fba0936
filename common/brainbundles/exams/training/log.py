"""Shows the truth beside the prediction while an exam bundle trains."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from brainbundles.engines.evaluator import CaseEvaluator
from brainbundles.engines.training.checkpoints import Checkpoints
from brainbundles.engines.training.log import TrainingLog
from brainbundles.exams.reports.preview import overlay
from brainbundles.exams.task import GLIOMA, Task
from brainbundles.exams.transforms.postprocess import regions_to_labels

VALIDATION_PICTURES = 3


class ExamTrainingLog(TrainingLog):
    def __init__(self, checkpoints: Checkpoints, task: Task = GLIOMA) -> None:
        super().__init__(checkpoints)
        self.task = task

    def _draw_batch(self, batch: dict[str, Tensor]) -> None:
        self._picture("train/patch", *(batch[key][0] for key in ("image", "label", "pred")))

    def _validated(self, validator: CaseEvaluator) -> None:
        exam, number = validator.state.output, validator.state.iteration
        if number <= VALIDATION_PICTURES and "pred" in exam:
            self._picture(f"val/exam_{number}", exam["image"], exam["label"], exam["pred"])

    def _picture(self, tag: str, image: Tensor, regions: Tensor, logits: Tensor) -> None:
        """Draw the truth beside the prediction, on the axial slice with the most tumour."""
        if image.ndim == 4:
            index = int(regions.sum((0, 2, 3)).argmax())
            image, regions, logits = image[:, index], regions[:, index], logits[:, index]
        scans = dict(zip(self.task.sequences, image.cpu().numpy(), strict=True))
        scan = max(map(scans.__getitem__, self.task.reference), key=np.any)  # the first that is there
        panels = []
        for channels in (regions, logits):
            labels = regions_to_labels(channels.float().cpu().numpy(), self.task)
            panels.append(np.asarray(overlay(scan, labels, (2 * scan.shape[1], 2 * scan.shape[0]))))
        self.board.picture(f"{tag}_truth_and_prediction", np.hstack(panels), self.state.iteration)
