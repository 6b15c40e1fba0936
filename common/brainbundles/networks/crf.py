"""A conditional random field as a differentiable layer, for 2D and 3D."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional


class MeanFieldCRF(nn.Module):
    """Mean-field inference (Krähenbühl and Koltun 2011) within a window, for each channel's yes or no.

    The unary energy is -log p. Two places that disagree pay `appearance` times a Gaussian of their distance and of
    their difference in the image, plus `smoothness` times a Gaussian of their distance. Each Gaussian of the distance
    sums to 1 over the window.

    Args:
        spatial_dims: 2 for slices, 3 for volumes.
        radius: how far the window reaches along each axis.
        iterations: the mean-field updates.
        appearance: the first term's weight, in logits.
        smoothness: the second term's.
        sigmas: of the first term's distance, its difference in the image, and the second term's distance.
        learn: whether those five numbers are trained. If not, the layer adds nothing to a network's weights.
    """

    def __init__(
        self,
        spatial_dims: int,
        radius: int = 2,
        iterations: int = 3,
        appearance: float = 3.0,
        smoothness: float = 0.5,
        sigmas: tuple[float, float, float] = (2.0, 0.1, 1.0),
        learn: bool = True,
    ) -> None:
        super().__init__()
        self.radius, self.iterations, self.initial = radius, iterations, [appearance, smoothness, *sigmas]
        steps = itertools.product(range(-radius, radius + 1), repeat=spatial_dims)
        self.offsets = [list(offset) for offset in steps if any(offset)]
        if learn:
            self.logs = nn.Parameter(torch.tensor(self.initial).log())
        else:
            self.register_buffer("logs", torch.tensor(self.initial).log(), persistent=False)

    def extra_repr(self) -> str:
        return f"radius={self.radius}, iterations={self.iterations}, initial={self.initial}"

    def _neighbours(self, x: Tensor) -> list[Tensor]:
        """Return `x` as seen at each offset, with zero beyond its edge."""
        padded, views = functional.pad(x, [self.radius] * (2 * len(self.offsets[0]))), []
        for offset in self.offsets:
            view = padded
            for axis, step in enumerate(offset):
                end = step - self.radius if step < self.radius else None  # from the far edge, so that any size fits
                view = torch.ops.aten.slice(view, axis + 2, self.radius + step, end)
            views.append(view)
        return views

    def forward(self, logits: Tensor, image: Tensor) -> Tensor:
        appearance, smoothness, wide, contrast, narrow = self.logs.exp().unbind()
        distances = torch.tensor(self.offsets, dtype=self.logs.dtype, device=logits.device).square().sum(1)
        near, close = [(-distances / (2 * sigma**2)).softmax(0) for sigma in [wide, narrow]]
        image, sharpness = image.to(self.logs.dtype).contiguous(), -0.5 / contrast**2
        kernels = [
            (appearance * near[index]) * ((other - image).square().sum(1, keepdim=True) * sharpness).exp()
            + smoothness * close[index]
            for index, other in enumerate(self._neighbours(image))
        ]
        refined = unary = logits.to(self.logs.dtype).contiguous()
        for _ in range(self.iterations):
            votes, refined = self._neighbours((refined / 2).tanh()), unary  # p(yes) - p(no)
            for index, vote in enumerate(votes):
                refined = torch.addcmul(refined, kernels[index], vote)
        return refined
