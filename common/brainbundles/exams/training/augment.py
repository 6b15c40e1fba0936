"""Makes a training patch look as other scanners, protocols and tumours would.

Each transform changes a `Patch` in place.
"""

from __future__ import annotations

import numpy as np
import torch
from monai.transforms import RandomizableTransform
from torch import Tensor
from torch.nn import functional

from brainbundles.exams.task import ENHANCING, GLIOMA, NECROSIS
from brainbundles.exams.tensors import along_axis
from brainbundles.exams.training.case import Patch

# Where zero signal lies in a typical normalised image.
ZERO_SIGNAL = -3.5


def _interpolation(positions: Tensor, length: int) -> Tensor:
    """Return the matrix that samples an axis linearly at `positions`."""
    return (1 - (positions.clamp(0, length - 1)[:, None] - torch.arange(length)).abs()).clamp(min=0)


class PatchAugmentation(RandomizableTransform):
    """Base class: calls `apply` with probability `prob`."""

    def __call__(self, data: Patch) -> Patch:
        if self.R.random() < self.prob:
            self.apply(data["image"], data["label"][0], data)
        return data

    def apply(self, image: Tensor, label: Tensor, patch: Patch) -> None:
        raise NotImplementedError


class RandUnenhanced(PatchAugmentation):
    """Turn the tumour into a non-enhancing one, as most low-grade gliomas are, by blending T1 into the T1c."""

    def __init__(self, prob: float = 0.1) -> None:
        super().__init__(prob)

    def apply(self, image: Tensor, label: Tensor, patch: Patch) -> None:
        task = patch["task"]
        if task.regions != GLIOMA.regions or not {"t1", "t1c"} <= set(task.sequences):
            return
        t1, t1c = map(task.sequences.index, ("t1", "t1c"))
        healthy = (label == 0) & (image[t1] != 0) & (image[t1c] != 0)
        if not (label == ENHANCING).any() or healthy.sum() < 100:
            return
        weight = (label > 0).float()
        for axis, length in enumerate(label.shape):
            offsets = torch.arange(length)[:, None] - torch.arange(length)
            weight = along_axis((offsets.abs() <= 2) / 5, weight, axis)
        plain, enhanced = (
            torch.quantile(image[channel][healthy][::7], image.new_tensor([0.1, 0.5, 0.7])) for channel in (t1, t1c)
        )
        gain = (enhanced[2] - enhanced[0]) / (plain[2] - plain[0]).clamp(min=0.1)
        matched = ((image[t1] - plain[1]) * gain + enhanced[1]) * (image[t1c] != 0)
        image[t1c].lerp_(matched, (4 * weight).clamp(max=1))
        label[label == ENHANCING] = NECROSIS


class RandMisalignd(PatchAugmentation):
    """Shift each sequence but the reference by up to `voxels` along each axis, as imperfect registration does."""

    def __init__(self, prob: float = 0.15, voxels: float = 1.5) -> None:
        super().__init__(prob)
        self.voxels = voxels

    def apply(self, image: Tensor, label: Tensor, patch: Patch) -> None:
        task = patch["task"]
        present = [channel for channel in map(task.sequences.index, task.reference) if image[channel].any()]
        for channel in range(len(image)):
            if channel in present[1:]:
                for axis, length in enumerate(label.shape):
                    positions = torch.arange(length) + self.R.uniform(-self.voxels, self.voxels)
                    image[channel] = along_axis(_interpolation(positions, length), image[channel], axis)


class RandThickSlicesd(PatchAugmentation):
    """Average sequences over slabs of 2 to `thickest` voxels along one axis, and interpolate them back.

    Half of the time all share their slabs, as in one protocol. Otherwise most get their own.
    """

    def __init__(self, prob: float = 0.2, thickest: int = 6) -> None:
        super().__init__(prob)
        self.thickest = thickest

    def apply(self, image: Tensor, label: Tensor, patch: Patch) -> None:
        axis = 0 if self.R.random() < 0.5 else self.R.randint(label.ndim)
        length = label.shape[axis]
        together = self.R.random() < 0.5
        for channels in [image] if together else image.split(1):
            if together or self.R.random() < 0.7:
                thickness = self.R.randint(2, self.thickest + 1)
                voxels = torch.arange(length) + self.R.randint(thickness)
                slabs = functional.one_hot(voxels // thickness).T.float()
                back = _interpolation((voxels + 0.5) / thickness - 0.5, len(slabs))
                channels.copy_(along_axis(back @ (slabs / slabs.sum(1, keepdim=True)), channels, axis + 1))


class RandSharpnessd(PatchAugmentation):
    """Blur or sharpen each sequence within the brain. The other steps only blur, so this one mostly sharpens.

    Args:
        sigma: the widest blur, in voxels.
        amount: the most that is added of the detail which that blur removes.
    """

    def __init__(self, prob: float = 0.3, sigma: float = 1.0, amount: float = 1.2) -> None:
        super().__init__(prob)
        self.sigma, self.amount = sigma, amount

    def apply(self, image: Tensor, label: Tensor, patch: Patch) -> None:
        sigma = self.R.uniform(0.5, 1) * self.sigma
        share = 1.0 if self.R.random() < 0.4 else -self.R.uniform(0.25, 1) * self.amount
        for channel in (channel for channel in image if channel.any()):
            blurred = channel
            for axis, length in enumerate(label.shape):
                offsets = torch.arange(length)[:, None] - torch.arange(length)
                blurred = along_axis(
                    (-((offsets / sigma) ** 2) / 2).masked_fill(offsets.abs() > 3, -torch.inf).softmax(1), blurred, axis
                )
            channel.lerp_(blurred * (channel != 0), share)


class RandCoilBiasd(PatchAugmentation):
    """Multiply each sequence's signal by a smooth bias field, whose logarithm varies by about `strength`."""

    def __init__(self, prob: float = 0.3, strength: float = 0.08) -> None:
        super().__init__(prob)
        self.strength = strength

    def apply(self, image: Tensor, label: Tensor, patch: Patch) -> None:
        field = torch.from_numpy(self.R.normal(0, self.strength, (len(image), *[3] * label.ndim))).float().expm1()
        field = field.to(image.device)
        for axis, length in enumerate(label.shape, start=1):
            field = along_axis(_interpolation(torch.linspace(0, 2, length), 3), field, axis)
        image.addcmul_((image - ZERO_SIGNAL) * (image != 0), field)


class RandContrastd(PatchAugmentation):
    """Change each sequence's gain, offset and contrast curve within the brain, and sometimes add noise."""

    def __init__(
        self, prob: float = 0.8, gain: float = 1.3, offset: float = 0.25, gamma: float = 1.5, noise: float = 0.2
    ) -> None:
        super().__init__(prob)
        self.gain, self.offset, self.gamma, self.noise = gain, offset, gamma, noise

    def apply(self, image: Tensor, label: Tensor, patch: Patch) -> None:
        for channel in image:
            brain = channel != 0
            if self.R.random() < 0.4:  # a power curve that keeps the mean level and the slope there
                gamma = self.gamma ** self.R.uniform(-1, 1)
                channel.div_(-ZERO_SIGNAL).add_(1).clamp_(min=1e-3).log_().mul_(gamma).exp_().sub_(1)
                channel.mul_(-ZERO_SIGNAL / gamma)
            channel.mul_(self.gain ** self.R.uniform(-1, 1)).add_(self.R.uniform(-self.offset, self.offset))
            if self.R.random() < 0.2:
                generator = torch.Generator(image.device).manual_seed(self.R.randint(2**31))
                noise = torch.randn(channel.shape, generator=generator, device=image.device)
                channel.add_(noise, alpha=self.R.uniform(0, self.noise))
            channel.mul_(brain)


class RandDropSequencesd(PatchAugmentation):
    """Blank some sequences, never all. FLAIR alone, the commonest incomplete exam, gets the share `flair_only`.

    The regions that the remaining sequences cannot show are no longer `known`.
    """

    def __init__(self, prob: float = 0.25, flair_only: float = 0.3) -> None:
        super().__init__(prob)
        self.flair_only = flair_only

    def apply(self, image: Tensor, label: Tensor, patch: Patch) -> None:
        task = patch["task"]
        present = [name for name, channel in zip(task.sequences, image, strict=True) if channel.any()]
        if len(present) < 2:
            return
        if "flair" in present and self.R.random() < self.flair_only:
            kept = ["flair"]
        else:
            subset = self.R.randint(1, 2 ** len(present) - 1)
            kept = [name for bit, name in enumerate(present) if subset >> bit & 1]
        for name in set(present) - set(kept):
            image[task.sequences.index(name)] = 0
        patch["known"] &= np.isin(task.region_names, task.reportable(kept))
