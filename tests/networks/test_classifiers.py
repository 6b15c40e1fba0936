import pytest
import torch
from monai.bundle import ConfigParser
from torch import nn

from brainbundles import BundleError
from brainbundles.core.catalog import find_bundle
from brainbundles.networks import resnet
from brainbundles.networks.btcnn import SeparableLevel
from brainbundles.networks.patch_cnn import PatchCNN
from tests.support import with_random_norms


def test_btcnn_has_the_papers_parameters():
    parser = ConfigParser()
    parser.read_config([find_bundle("btcnn") / "configs" / name for name in ("train.json", "paper.json")])
    network = parser.get_parsed_content("network_def")
    assert sum(weight.numel() for weight in network.parameters() if weight.requires_grad) == 1_430_733
    assert sum(values.numel() for name, values in network.named_buffers() if "running" in name) == 4_224
    assert network(torch.zeros(2, 1, 200, 200)).shape == (2, 4)


def test_each_group_of_the_tree_sees_its_own_parent_alone():
    level, x = with_random_norms(SeparableLevel(4, 3, 5, 2)), (30 * torch.randn(16, 12, 8, 8)).requires_grad_()
    for child, output in enumerate(level(x).chunk(8, dim=1)):
        (gradient,) = torch.autograd.grad(output.sum(), x, retain_graph=True)
        assert [bool(part.any()) for part in gradient.chunk(4, dim=1)] == [each == child // 2 for each in range(4)]


def test_the_patch_cnn_labels_a_place_from_its_patch_alone():
    torch.manual_seed(0)
    network, whole = PatchCNN(crf=False).eval(), torch.rand(1, 1, 96, 96)
    maps = [network.classify_and_locate(x)[1] for x in (whole, whole[..., 32:65, 24:57])]
    torch.testing.assert_close(maps[0][..., 48:52, 40:44], maps[1][..., 16:20, 16:20])


def test_the_resnet_computes_what_its_published_weights_describe(imagenet):
    def unit(x, conv, norm, stride=1):
        x = nn.functional.conv2d(x, kernel := imagenet[f"{conv}.weight"], None, stride, kernel.shape[-1] // 2)
        parts = (imagenet[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return nn.functional.batch_norm(x, *parts)

    grey = torch.rand(2, 1, 64, 64)
    x = (grey - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor([0.229, 0.224, 0.225])[:, None, None]
    x = nn.functional.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, depth in enumerate((3, 4, 6), 1):
        for block in range(depth):
            at, stride = f"layer{stage}.{block}.", 2 if stage > 1 and block == 0 else 1
            y = unit(unit(x, f"{at}conv1", f"{at}bn1").relu(), f"{at}conv2", f"{at}bn2", stride).relu()
            skip = x if block else unit(x, f"{at}downsample.0", f"{at}downsample.1", stride)
            x = (unit(y, f"{at}conv3", f"{at}bn3") + skip).relu()
    torch.testing.assert_close(resnet.resnet_features()(grey), x.mean((2, 3)), atol=1e-3, rtol=1e-3)


def test_a_download_that_fails_or_differs_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(resnet, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(resnet, "URL", (tmp_path / "other").as_uri())
    for _ in ("missing", "another file"):
        with pytest.raises(BundleError, match="cannot be downloaded"):
            resnet.imagenet_weights()
        (tmp_path / "other").write_text("other")
    (tmp_path / "cache/resnet50.a1_in1k.safetensors").write_text("other")
    with pytest.raises(BundleError, match="damaged, or another model"):
        resnet.imagenet_weights()
