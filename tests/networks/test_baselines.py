import pytest
import torch
from torch.nn import functional

from brainbundles.networks.baselines import EfficientNetB4
from brainbundles.networks.inception import InceptionV3
from brainbundles.networks.transformers import SwinTiny, ViTSmall


def test_inception_has_its_published_size():
    """23,834,568 is the count for ImageNet, without the auxiliary classifier."""
    assert sum(weight.numel() for weight in InceptionV3(3, 1000).parameters()) == 23_834_568


@pytest.mark.parametrize("make", [SwinTiny, lambda: ViTSmall(size=32)])
def test_a_transformer_can_fit_four_pictures(make):
    network, pictures, labels = make(), torch.randn(4, 1, 32, 32), torch.arange(4)
    optimizer = torch.optim.AdamW(network.parameters(), 3e-5, fused=True)
    for _ in range(8):
        optimizer.zero_grad()
        functional.cross_entropy(network(pictures), labels).backward()
        optimizer.step()
    assert network(pictures).argmax(1).tolist() == labels.tolist()


def test_efficientnet_starts_undecided():
    with torch.no_grad():
        assert EfficientNetB4()(torch.rand(4, 1, 64, 64)).abs().max() < 2
