"""The Muon optimiser, for convolutional networks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

# The quintic Newton-Schulz iteration of Jordan et al. (2024), which drives every singular value towards 1.
COEFFICIENTS = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
# From this many rows, and this many columns for each row, it is faster to iterate on the Gram matrix.
WIDE_ROWS, WIDE_RATIO = 64, 3


def _iterate_on_gram(x: Tensor, iterations: int) -> Tensor:
    """Each iteration multiplies `x` by a polynomial of its small Gram matrix, so their product is applied once."""
    a, b, c = COEFFICIENTS

    def polynomial(gram: Tensor) -> Tensor:
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        return factor

    product = factor = polynomial(gram := x @ x.mT)
    for _ in range(iterations - 1):
        factor = polynomial(gram := factor @ gram @ factor)
        product = factor @ product
    return product @ x


def orthogonalise(matrices: Tensor) -> Tensor:
    """Return a stack of matrices with the singular vectors of `matrices` and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = COEFFICIENTS
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    if x.shape[1] >= WIDE_ROWS and x.shape[2] >= WIDE_RATIO * x.shape[1]:
        # Rounding errors in the Gram matrix grow twelvefold with each iteration, so it is formed anew on the way.
        return _iterate_on_gram(_iterate_on_gram(x, 3), ITERATIONS - 3)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalised updates for kernels, and Adam for biases and norms.

    `torch.optim.Muon` takes only 2D weights, so it cannot train a convolution. Updates are scaled to the size of
    Adam's, so one learning rate serves both kinds.
    """

    def __init__(self, params: Iterable[Tensor], lr: float, weight_decay: float = 0.0, momentum: float = 0.9) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Weights of one shape are updated together, since a GPU would spend its time on launching small kernels."""
        for group in self.param_groups:
            alike: dict[torch.Size | None, list[Tensor]] = defaultdict(list)
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if not (state := self.state[weight]):
                    state.update(count=0, mean=torch.zeros_like(weight))
                state["count"] += 1
                alike[weight.shape if weight.ndim > 1 else None].append(weight)
            for shape, weights in alike.items():
                means = [self.state[weight]["mean"] for weight in weights]
                gradients = [weight.grad for weight in weights if weight.grad is not None]
                torch._foreach_lerp_(means, gradients, 1 - group["momentum"])
                (self._kernels if shape else self._vectors)(group, weights, gradients, means)

    def _kernels(
        self, group: Mapping[str, float], weights: list[Tensor], gradients: list[Tensor], means: list[Tensor]
    ) -> None:
        updates = orthogonalise(torch.stack(torch._foreach_lerp(gradients, means, group["momentum"])).flatten(2))
        size = -group["lr"] * 0.2 * max(updates.shape[1:]) ** 0.5
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(weights, updates.unflatten(2, weights[0].shape[1:]).unbind(), alpha=size)

    def _vectors(
        self, group: Mapping[str, float], weights: list[Tensor], gradients: list[Tensor], means: list[Tensor]
    ) -> None:
        states = [self.state[weight] for weight in weights]
        for state in (state for state in states if "square" not in state):
            state["square"] = torch.zeros_like(state["mean"])
        squares = [state["square"] for state in states]
        torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 0.01)
        spreads = torch._foreach_sqrt(torch._foreach_div(squares, [1 - 0.99 ** state["count"] for state in states]))
        torch._foreach_add_(spreads, 1e-8)
        sizes = [-group["lr"] / (1 - group["momentum"] ** state["count"]) for state in states]
        torch._foreach_addcdiv_(weights, means, spreads, sizes)
