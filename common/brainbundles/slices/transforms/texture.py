"""The MTDS paper's hand-made features. Each transform adds channels to `image`, shaped (channels, height, width)."""

from __future__ import annotations

import numpy as np
import torch
from monai.transforms import Transform
from numpy.typing import NDArray
from torch.nn import functional

from brainbundles.slices.case import SliceCase
from brainbundles.slices.reading.framing import Frame

Plane = NDArray[np.float32]
# Clockwise from the top left, for the bits of value 1 to 128.
NEIGHBOURS = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))
PIXELS_AT_ONCE = 512


class TextureTransform(Transform):
    """Base class: appends what `planes` makes of the channel `source`. Without `keep`, that replaces the image."""

    def __init__(self, source: int = 0, keep: bool = True) -> None:
        self.source, self.keep = source, keep

    def __call__(self, data: SliceCase) -> SliceCase:
        image = np.asarray(data["image"], np.float32)
        planes = self.planes(image[self.source])
        return data | {"image": np.concatenate([image, planes]) if self.keep else planes}

    def planes(self, plane: Plane) -> Plane:
        raise NotImplementedError


class GaborMaxd(TextureTransform):
    """Equation 1: each pixel's largest response to a real Gabor kernel at `orientations` angles, with zero outside.

    The kernels are nearly all mixtures of a few, so only those few are convolved.
    """

    def __init__(
        self, frequency: float = 1 / 6, sigma: float = 1.5, orientations: int = 180, source: int = 0, keep: bool = True
    ) -> None:
        super().__init__(source, keep)
        self.radius = int(np.ceil(4 * sigma))
        y, x = np.mgrid[-self.radius : self.radius + 1, -self.radius : self.radius + 1]
        angles = np.linspace(-np.pi / 2, np.pi / 2, orientations, endpoint=False)[:, None, None]
        waves = np.cos(2 * np.pi * frequency * (x * np.cos(angles) + y * np.sin(angles)))
        self.kernels = waves * np.exp(-(x**2 + y**2) / (2 * sigma**2)) / (2 * np.pi * sigma**2)
        mixtures, sizes, basis = np.linalg.svd(self.kernels.reshape(orientations, -1), full_matrices=False)
        kept = sizes > 1e-4 * sizes[0]
        self.mixtures = torch.tensor((mixtures * sizes)[:, kept], dtype=torch.float32)
        self.basis = torch.tensor(basis[kept].reshape(-1, 1, *x.shape), dtype=torch.float32)

    def planes(self, plane: Plane) -> Plane:
        # Without AVX-512, a convolution that pads so widely itself takes a hundred times as long.
        responses = functional.conv2d(torch.tensor(np.pad(plane, self.radius))[None], self.basis).flatten(1)
        largest = [(self.mixtures @ some).amax(0) for some in responses.split(PIXELS_AT_ONCE, dim=1)]
        return torch.cat(largest).view(1, *plane.shape).numpy()


def grey_levels(plane: Plane, levels: int) -> NDArray[np.int16]:
    return np.minimum(Frame.whole(plane).levels(plane) * levels, levels - 1).astype(np.int16)


def glcm_features(grey: NDArray[np.int16], levels: int) -> dict[str, float]:
    """Equations 2 to 8, of the co-occurrence of each pixel with its neighbour at 45 degrees."""
    pairs = grey[:-1, :-1].astype(np.intp) * levels + grey[1:, 1:]
    shares = np.bincount(pairs.ravel(), minlength=levels**2) / pairs.size
    i, j = np.divmod(np.arange(levels**2), levels)
    spread, present = i + j - shares @ (i + j), shares[shares > 0]
    return {
        "energy": shares @ shares,
        "entropy": -present @ np.log(present),
        "homogeneity": shares @ (1 / (1 + np.abs(i - j))),
        "autocorrelation": shares @ (i * j),
        "dissimilarity": shares @ np.abs(i - j),
        "cluster_shade": shares @ (spread * spread * spread),
        "cluster_prominence": shares @ np.square(spread * spread),
    }


class GLCMd(TextureTransform):
    """The seven GLCM features as constant planes, compressed to sizes that a network can take."""

    def __init__(self, levels: int = 16, source: int = 0, keep: bool = True) -> None:
        super().__init__(source, keep)
        self.levels = levels

    def planes(self, plane: Plane) -> Plane:
        features = np.arcsinh(list(glcm_features(grey_levels(plane, self.levels), self.levels).values())) / 4
        return np.broadcast_to(features.astype(np.float32)[:, None, None], (len(features), *plane.shape))


class LTPd(TextureTransform):
    """Equation 9: the upper and the lower local ternary pattern, each over 255. `kappa` is in levels out of 256."""

    def __init__(self, kappa: int = 5, source: int = 0, keep: bool = True) -> None:
        super().__init__(source, keep)
        self.kappa = kappa

    def planes(self, plane: Plane) -> Plane:
        grey, (height, width) = grey_levels(plane, 256), plane.shape
        padded, codes = np.pad(grey, 1, mode="edge"), np.zeros((2, height, width), np.uint8)
        for bit, (down, across) in enumerate(NEIGHBOURS):
            rise = padded[1 + down : 1 + down + height, 1 + across : 1 + across + width] - grey
            codes[0] |= (rise > self.kappa) * np.uint8(2**bit)
            codes[1] |= (rise <= -self.kappa) * np.uint8(2**bit)
        return np.asarray(codes / np.float32(255), np.float32)
