"""MONAI's ViT and Swin transformer as classifiers: two of the SAETCN paper's baselines."""

from __future__ import annotations

from monai.networks.nets import ViT
from monai.networks.nets.swin_unetr import SwinTransformer
from torch import Tensor, nn

PATCH = 16


class _Pooled(nn.Module):
    """Classifies the mean of the map that `features` gives."""

    def __init__(self, features: nn.Module, width: int, out_channels: int) -> None:
        super().__init__()
        self.features, self.dense = features, nn.Linear(width, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.dense(self.features(x).mean((2, 3)))


class _Tokens(nn.Module):
    def __init__(self, encoder: ViT) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, x: Tensor) -> Tensor:
        return self.encoder(x)[0].transpose(1, 2).unflatten(2, (x.shape[2] // PATCH, x.shape[3] // PATCH))


class ViTSmall(_Pooled):
    """ViT-S/16: twelve blocks of width 384."""

    def __init__(self, in_channels: int = 1, out_channels: int = 4, size: int = 160) -> None:
        encoder = ViT(in_channels, size, PATCH, 384, 1536, 12, 6, spatial_dims=2, qkv_bias=True)
        super().__init__(_Tokens(encoder), 384, out_channels)


class _Stages(nn.Module):
    def __init__(self, encoder: SwinTransformer) -> None:
        super().__init__()
        self.encoder = encoder
        encoder.layers4[0].downsample = None  # type: ignore[assignment]

    def forward(self, x: Tensor) -> Tensor:
        return self.encoder(x)[-1]


class SwinTiny(_Pooled):
    """Swin-T: stages of 2, 2, 6 and 2 blocks, from width 96, in windows of 7."""

    def __init__(self, in_channels: int = 1, out_channels: int = 4) -> None:
        encoder = SwinTransformer(
            in_channels, 96, (7, 7), (4, 4), (2, 2, 6, 2), (3, 6, 12, 24), patch_norm=True, spatial_dims=2
        )
        super().__init__(_Stages(encoder), 768, out_channels)
