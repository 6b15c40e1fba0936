"""Shows the truth beside the prediction while an exam bundle trains."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from brainbundles.engines.evaluator import CaseEvaluator
from brainbundles.engines.training.log import TrainingLog
from brainbundles.exams.reports.preview import overlay
from brainbundles.exams.task import ENHANCING, NECROSIS, OEDEMA, T1C

VALIDATION_PICTURES = 3


class ExamTrainingLog(TrainingLog):
    def _draw_batch(self, batch: dict[str, Tensor]) -> None:
        self._picture("train/patch", *(batch[key][0] for key in ("image", "label", "pred")))

    def _validated(self, validator: CaseEvaluator) -> None:
        exam, number = validator.state.output, validator.state.iteration
        if number <= VALIDATION_PICTURES and "pred" in exam:
            self._picture(f"val/exam_{number}", exam["image"], exam["label"], exam["pred"])

    def _picture(self, tag: str, image: Tensor, regions: Tensor, logits: Tensor) -> None:
        """Draw the truth beside the prediction, on the axial slice with the most tumour."""
        if image.ndim == 4:
            index = int(regions[0].sum((1, 2)).argmax())
            image, regions, logits = image[:, index], regions[:, index], logits[:, index]
        scan = image[T1C if image[T1C].any() else -1].cpu().numpy()
        panels = []
        for channels in (regions, logits):
            labels = np.select(list((channels > 0).cpu().numpy())[::-1], [ENHANCING, NECROSIS, OEDEMA]).astype(np.uint8)
            panels.append(np.asarray(overlay(scan, labels, (2 * scan.shape[1], 2 * scan.shape[0]))))
        self.board.picture(f"{tag}_truth_and_prediction", np.hstack(panels), self.state.iteration)
