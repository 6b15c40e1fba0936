"""The Muon optimiser, for convolutional networks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# The quintic Newton-Schulz iteration of Jordan et al. (2024), which drives every singular value towards 1.
COEFFICIENTS = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return a matrix with the singular vectors of `matrix` and singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = COEFFICIENTS
    x = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalised updates for kernels, and Adam for biases and norms.

    `torch.optim.Muon` takes only 2D weights, so it cannot train a convolution. Updates are scaled to the size of
    Adam's, so one learning rate serves both kinds.
    """

    def __init__(self, params: Iterable[Tensor], lr: float, weight_decay: float = 0.0, momentum: float = 0.9) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            lr, momentum = group["lr"], group["momentum"]
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(count=0, mean=torch.zeros_like(weight))
                state["count"] += 1
                mean = state["mean"].lerp_(weight.grad, 1 - momentum)
                if weight.ndim > 1:
                    update = orthogonalise(weight.grad.lerp(mean, momentum).flatten(1))
                    weight.mul_(1 - lr * group["weight_decay"])
                    weight.add_(update.reshape(weight.shape), alpha=-lr * 0.2 * max(update.shape) ** 0.5)
                else:
                    square = state.setdefault("square", torch.zeros_like(weight)).lerp_(weight.grad.square(), 0.01)
                    spread = (square / (1 - 0.99 ** state["count"])).sqrt_().add_(1e-8)
                    weight.addcdiv_(mean, spread, value=-lr / (1 - momentum ** state["count"]))
