import pytest
import torch
from monai.networks.nets import DenseNet
from torch.nn import functional

from brainbundles.networks.blocks import SAEBlock
from brainbundles.networks.probes import set_classes
from brainbundles.networks.saetcn import SAETCN
from brainbundles.slices.inferer import ClassInferer
from brainbundles.slices.training.loss import PartialLabelLoss
from tests.support import with_random_norms


@pytest.mark.parametrize(("modules", "blocks", "width"), [(0, 0, 64), (1, 3, 256), (3, 13, 1024), (4, 16, 2048)])
def test_the_defaults_are_the_papers_size_and_modules_is_its_ablation(modules, blocks, width):
    with torch.device("meta"):
        network = SAETCN(modules=modules)
        assert network(torch.zeros(2, 1, 224, 224)).shape == (2, 4)
    assert sum(isinstance(part, SAEBlock) for part in network.modules()) == blocks
    assert network.dense[0].weight.shape == (2048, width)


@pytest.mark.parametrize("runtime", ["auto", "torch", "plain"])
def test_every_runtime_gives_the_mean_over_the_mirror_images(runtime):
    torch.manual_seed(0)
    network = with_random_norms(SAETCN(stem=8, widths=[16] * 4, depths=[1] * 4, strides=[1, 2, 1, 1], locate=True))
    images = torch.rand(11, 1, 48, 48)
    outputs = ClassInferer(mirror=True, locate=True, runtime=runtime, precision="float32")(images, network)
    assert (outputs["features"].shape, outputs["embedding"].shape) == ((11, 8 + 4 * 16), (11, 16))
    plain, mirrored = (network.classify_and_locate(each)[1] for each in (images, images.flip(3)))
    torch.testing.assert_close(outputs["map"], (plain + mirrored.flip(3)) / 2, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(outputs["pred"], (network(images) + network(images.flip(3))) / 2, atol=1e-4, rtol=1e-3)


def test_new_classes_keep_the_rows_of_known_ones():
    network = DenseNet(2, 1, 3, block_config=[1])
    before = network.class_layers.out.weight.clone()
    after = set_classes(network, ["c", "new"], known=["a", "b", "c"]).class_layers.out.weight
    assert after.shape[0] == 2 and torch.equal(after[0], before[2])


def test_the_loss_is_cross_entropy_for_whole_labels_and_on_the_sum_for_partial_ones():
    logits, labels = torch.randn(16, 4), torch.randint(4, (16,))
    expected = functional.cross_entropy(logits, labels, label_smoothing=0.1)
    torch.testing.assert_close(PartialLabelLoss(0.1)(logits, functional.one_hot(labels, 4).bool()), expected)
    any_tumour = torch.tensor([True, True, False, True]).expand(16, 4)
    torch.testing.assert_close(PartialLabelLoss()(logits, any_tumour), -(1 - logits.softmax(1)[:, 2]).log().mean())
