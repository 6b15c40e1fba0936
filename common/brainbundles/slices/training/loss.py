"""The losses for partial labels and for coarse tumour maps."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional


class PartialLabelLoss(nn.Module):
    """Cross-entropy on the summed probability of the right classes, which `target` marks as (batch, classes) booleans.

    With one right class and no `smoothing`, it is the usual cross-entropy.
    """

    def __init__(self, smoothing: float = 0.0, weight: float = 1.0) -> None:
        super().__init__()
        self.smoothing, self.weight = smoothing, weight

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        logs = logits.log_softmax(1)
        right = logs.masked_fill(~target, -float("inf")).logsumexp(1)
        return -self.weight * ((1 - self.smoothing) * right.mean() + self.smoothing * logs.mean())


class LocatingLoss(nn.Module):
    """Dice for each slice plus binary cross-entropy, between a coarse map of logits and a mask of any finer size.

    A cell counts as tumour in full once the share `full` of it is, since a small tumour fills no large cell.
    """

    def __init__(self, full: float = 0.5, weight: float = 1.0) -> None:
        super().__init__()
        self.full, self.weight = full, weight

    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        # Adaptive average pooling as two matrix products, which are several times as fast.
        rows, columns = (
            functional.adaptive_avg_pool1d(torch.eye(mask.shape[axis], device=mask.device), logits.shape[axis])
            for axis in (2, 3)
        )
        shares = (mask @ columns).mT.matmul(rows).mT
        target = (shares / self.full).clamp(0, 1).flatten(1)
        predicted = logits.flatten(1).sigmoid()
        dice = (2 * (predicted * target).sum(1) + 0.5) / ((predicted.square() + target.square()).sum(1) + 0.5)
        entropy = functional.binary_cross_entropy_with_logits(logits.flatten(1), target)
        return self.weight * (1 - dice.mean() + 5 * entropy)
