"""Falls back on tiles where a GPU's memory cannot hold a whole exam."""

from __future__ import annotations

import logging
from typing import cast

import torch
from monai.inferers import sliding_window_inference
from torch import Tensor

from brainbundles.core.errors import BundleError
from brainbundles.engines.runtimes.inferer import Model

logger = logging.getLogger(__name__)
SMALLEST_SIDE, OVERLAP = 64, 0.5


def whole_or_tiled(model: Model, inputs: Tensor, divisor: int) -> Tensor:
    """Shrink the tiles' longest side by a third each time that memory runs out."""
    whole = list(inputs.shape[2:])
    tile = whole.copy()
    while True:
        try:
            if tile == whole:
                return model(inputs)
            return cast(Tensor, sliding_window_inference(inputs, tile, 1, model, OVERLAP, "gaussian", device="cpu"))
        except torch.OutOfMemoryError:
            longest = tile.index(max(tile))
            if (side := max(tile[longest] * 2 // 3, SMALLEST_SIDE) // divisor * divisor) >= tile[longest] or not side:
                raise BundleError(
                    f"{inputs.device} has too little free memory. Free some, or pass --device cpu."
                ) from None
        tile[longest] = side
        torch.cuda.empty_cache()
        logger.info("Out of memory on %s. Trying tiles of %s.", inputs.device, "x".join(map(str, tile)))
