"""SAS-Net, the paper's segmentation network."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from monai.networks.layers import Conv
from torch import Tensor, nn

from brainbundles.networks.blocks import MaxPool, SAEBlock, SFDBlock
from brainbundles.networks.crf import MeanFieldCRF

# Tumour is rare. Starting the logits there spares the first steps from learning only that.
PRIOR_LOGIT = -3.0
# The deepest levels take odd sides, which costs little there and spares a whole brain a third of its padding.
TRIMMED_LEVELS = 2
# Exams have about unit variance in each of four channels.
CRF_SIGMAS = (2.0, 0.7, 1.0)


class SASNet(nn.Module):
    """Self-Attentive Segmentation Network, section 3.3: SAE blocks with max pooling, SFD blocks, an output conv.

    Args:
        spatial_dims: 2 for slices, 3 for volumes.
        in_channels: one for each sequence.
        out_channels: one logit for each region.
        widths: the channels of each level. The paper has five levels.
        stride: 1 is the paper's network. With 2, a strided convolution packs each 2x2(x2) cell into channels and
            the output convolution unpacks it, so that the blocks visit a quarter (an eighth) of the positions.
        crf: refine the logits with a CRF. It has no weights of its own, so it can be added to a trained network.

    Each side of the input must be a multiple of `divisor`. No layer reads a size, so one export serves them all.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int = 4,
        out_channels: int = 3,
        widths: Sequence[int] = (64, 128, 256, 512, 1024),
        stride: int = 1,
        crf: bool = False,
    ) -> None:
        super().__init__()
        self.spatial_dims = spatial_dims
        self.divisor = stride * 2 ** max(len(widths) - 1 - TRIMMED_LEVELS, 0)
        self.thin = stride * 2 ** max(len(widths) - 2, 0)  # a side up to this reaches the last pooling as 1
        self.stem: nn.Module = nn.Identity()
        if stride > 1:
            self.stem = Conv[Conv.CONV, spatial_dims](in_channels, widths[0], stride, stride=stride)
            in_channels = widths[0]
        self.first = SAEBlock(spatial_dims, in_channels, widths[0])
        self.pool = MaxPool(spatial_dims, 2, 2)
        self.encoder = nn.ModuleList(SAEBlock(spatial_dims, a, b) for a, b in pairwise(widths))
        self.decoder = nn.ModuleList(
            SFDBlock(spatial_dims, a, b, trim=level < TRIMMED_LEVELS)
            for level, (a, b) in enumerate(pairwise(widths[::-1]))
        )
        output = Conv[Conv.CONVTRANS if stride > 1 else Conv.CONV, spatial_dims]
        self.output = output(widths[0], out_channels, stride, stride=stride)
        nn.init.constant_(self.output.bias, PRIOR_LOGIT)
        self.crf = MeanFieldCRF(spatial_dims, radius=1, sigmas=CRF_SIGMAS, learn=False) if crf else None

    def forward(self, image: Tensor) -> Tensor:
        x = self.first(self.stem(image))
        skips: list[Tensor] = []
        for sae in self.encoder:
            skips.append(x)
            x = sae(self.pool(x))
        for sfd in self.decoder:  # (20)
            x = sfd(x, skips.pop())
        return self.output(x) if self.crf is None else self.crf(self.output(x), image)
