"""The losses for overlapping tumour regions, for partial labels and for coarse tumour maps."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional


class DiceBCELoss(nn.Module):
    """Soft Dice for each region, pooled over the batch, plus binary cross-entropy. Takes logits.

    MONAI's `DiceCELoss` applies a softmax across channels, which is wrong for regions that contain each other.
    """

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        axes = [0, *range(2, logits.ndim)]
        predicted = logits.sigmoid()
        dice = (2 * (predicted * target).sum(axes) + 1) / (predicted.sum(axes) + target.sum(axes) + 1)
        return 1 - dice.mean() + functional.binary_cross_entropy_with_logits(logits, target)
