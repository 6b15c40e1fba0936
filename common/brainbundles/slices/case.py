"""One slice on its way from a file to a label, or into a training batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from brainbundles.engines.case import Case

if TYPE_CHECKING:
    from brainbundles.slices.audit.groups import Identity
    from brainbundles.slices.reading.framing import Frame
    from brainbundles.slices.reading.layouts import Slice
    from brainbundles.slices.reading.pictures import Picture


class SliceCase(Case, total=False):
    """Each step adds fields. After one of MONAI's own transforms, an array may be a tensor."""

    slice: Slice
    """The file. It is the one field that must be given."""
    with_mask: bool
    """Whether the true mask is to be read too."""

    picture: Picture
    """From `LoadSliced`: the grey levels at the file's own size. It is dropped before the slice joins a batch."""
    identity: Identity
    """With `with_truth`: the label, the patient, and what tells this picture's copies."""

    frame: Frame
    """From `FrameSliced`: the box of the picture that `image` shows."""
    shape: tuple[int, ...]
    """The picture's height and width."""
    image: NDArray[np.float32]
    """The network's input, shaped (channels, size, size). A training set holds it in half precision."""
    mask: NDArray[np.float32]
    """The true mask on `image`, from 0 to 1, shaped (1, size, size)."""
    true_mask: NDArray[np.bool_]
    """The true mask at the picture's size."""

    case: str
    """In a training set: the slice's name."""
    group: str
    """The patient, or else the copies of the picture, which stay on one side of the split."""
    split: str | None
    """That side: "train", "val" or "test"."""
    label: NDArray[np.bool_]
    """For each class, whether it is a right answer. A partial label has several."""
    has_mask: bool
    """Whether `mask` is known. If not, it is empty and teaches nothing."""

    pred: NDArray[np.float32]
    """From the inferer: a logit for each class."""
    embedding: NDArray[np.float32]
    """The input of the network's last layer, on which other heads are fitted."""
    features: NDArray[np.float32]
    """The means of the network's feature maps, which tell an unfamiliar picture."""
    map: NDArray[np.float32]
    """The tumour's logits on a coarse grid, shaped (1, rows, columns), if the network gives them."""

    region: NDArray[np.float32]
    """From `masking`: the tumour on `image`, from 0 to 1, shaped (size, size)."""
    probabilities: dict[str, float]
    """From `Classifyd`: the calibrated probability of each class."""
    pred_mask: NDArray[np.bool_]
    """From `PasteMaskd`: the predicted mask at the picture's size."""


Step = Callable[[SliceCase], SliceCase]


def best_class(case: SliceCase) -> str:
    chances = case["probabilities"]
    return max(chances, key=chances.__getitem__)
