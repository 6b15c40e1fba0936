"""Shows a classifier's training."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from brainbundles.engines.training.log import TrainingLog

SLICE_PICTURES = 8


class SliceTrainingLog(TrainingLog):
    """Shows slices as the network gets them, in the place of overlays."""

    def _draw_batch(self, batch: dict[str, Tensor]) -> None:
        row = np.hstack(list(batch["image"][:SLICE_PICTURES, 0].cpu().numpy()))
        self.board.picture("train/slices", (row.clip(0, 1) * 255).astype(np.uint8)[..., None], self.state.iteration)
