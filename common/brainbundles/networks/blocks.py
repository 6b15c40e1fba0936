"""The SAE and SFD blocks of the SAETCN and SAS-Net paper, in 2D and 3D."""

from __future__ import annotations

import torch
from monai.networks.layers import Conv, Norm, Pool
from torch import Tensor, nn

from brainbundles.core.errors import BundleError
from brainbundles.networks.fast.small_inputs import convolve


class MaxPool(nn.Module):
    """Max pooling in the input's own precision: CPU autocast would widen the 3D kind to float32."""

    def __init__(self, spatial_dims: int, kernel_size: int, stride: int, padding: int = 0) -> None:
        super().__init__()
        self.pool = Pool[Pool.MAX, spatial_dims](kernel_size, stride, padding, ceil_mode=stride > 1)

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self.pool(x)
        if not torch.is_autocast_enabled("cpu"):
            return self.pool(x)
        with torch.autocast("cpu", enabled=False):
            return self.pool(x)


class SameConv(nn.Module):
    """A bias-free convolution that keeps the input's size."""

    def __init__(self, spatial_dims: int, channels: int, kernel_size: int, out_channels: int | None = None) -> None:
        super().__init__()
        conv = Conv[Conv.CONV, spatial_dims]
        self.conv = conv(channels, out_channels or channels, kernel_size, padding=kernel_size // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self.conv(x)
        return convolve(x, self.conv.weight) if self.training else self.conv(x)


class SAEBlock(nn.Module):
    """Self Attention Enhancement block, equations 3 to 9: four inception branches plus a projection.

    Each branch gives a quarter of `out_channels`. A convolution that feeds a batch norm directly has no bias,
    which the norm would remove.
    """

    def __init__(self, spatial_dims: int, in_channels: int, out_channels: int) -> None:
        super().__init__()
        if out_channels % 4:
            raise BundleError(
                f"an SAE block has four branches, so {out_channels} is no width for it. Use a multiple of 4."
            )
        conv, norm = Conv[Conv.CONV, spatial_dims], Norm[Norm.BATCH, spatial_dims]
        width = out_channels // 4

        def bottleneck(kernel_size: int) -> nn.Sequential:
            return nn.Sequential(
                conv(in_channels, width, 1),
                nn.ReLU(inplace=True),
                norm(width),
                SameConv(spatial_dims, width, kernel_size),
            )

        self.branch1 = conv(in_channels, width, 1, bias=False)
        self.branch3 = bottleneck(3)
        self.branch5 = bottleneck(5)
        self.branch_pool = nn.Sequential(MaxPool(spatial_dims, 3, 1, 1), conv(in_channels, width, 1, bias=False))
        self.norm = norm(out_channels)
        self.skip = nn.Sequential(conv(in_channels, out_channels, 1, bias=False), norm(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        branches = [self.branch1(x), self.branch3(x), self.branch5(x), self.branch_pool(x)]  # (3) to (6)
        return torch.relu_(self.norm(torch.cat(branches, dim=1)) + self.skip(x))  # (7) to (9)


def _cut_like(x: Tensor, other: Tensor, axis: int) -> Tensor:
    """Cut `x` to the length of `other` along `axis`. An export counts the places, since it would fix a length."""
    if not torch.jit.is_scripting():  # noqa: SIM102
        if torch.compiler.is_exporting():
            line = other
            for each in reversed(range(other.dim())):
                line = line if each == axis else line.select(each, 0)
            return x.index_select(axis, torch.ones_like(line, dtype=torch.int32).cumsum(0) - 1)
    return x.narrow(axis, 0, other.shape[axis])


class SFDBlock(nn.Module):
    """Segmental Feature Decoding block, equations 1 to 8 of section 3.3.2: upsample, join the skip, an SAE block.

    With `trim`, the skip may have odd sides, and the upsampled input is cut to fit.
    """

    def __init__(self, spatial_dims: int, in_channels: int, out_channels: int, trim: bool = False) -> None:
        super().__init__()
        self.trim = trim
        self.up = Conv[Conv.CONVTRANS, spatial_dims](in_channels, out_channels, 2, stride=2)
        self.sae = SAEBlock(spatial_dims, 2 * out_channels, out_channels)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = self.up(x)
        if self.trim:
            for axis in range(2, x.dim()):
                x = _cut_like(x, skip, axis)
        return self.sae(torch.cat([x, skip], dim=1))
