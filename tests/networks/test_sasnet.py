import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from brainbundles.engines.hardware import channels_last, weights_channels_last
from brainbundles.networks.blocks import SAEBlock, SameConv, SFDBlock
from brainbundles.networks.fast.fusion import fuse
from brainbundles.networks.fast.joining import joined
from brainbundles.networks.fast.small_inputs import small_inputs_in_float32
from brainbundles.networks.sasnet import SASNet
from tests.support import with_random_norms


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_sfd_block_follows_the_papers_equations():
    block = with_random_norms(SFDBlock(2, 12, 8))
    weights = block.state_dict()
    x, skip = torch.randn(2, 12, 3, 4), torch.randn(2, 8, 6, 8)

    def conv(name, value):
        return functional.conv2d(value, weights[f"sae.{name}.weight"], weights.get(f"sae.{name}.bias"), padding="same")

    def norm(name, value):
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(value, *(weights[f"sae.{name}.{part}"] for part in parts))

    joined = torch.cat([functional.conv_transpose2d(x, weights["up.weight"], weights["up.bias"], stride=2), skip], 1)
    l1 = conv("branch1", joined)
    l2 = conv("branch3.3.conv", norm("branch3.2", conv("branch3.0", joined).relu()))
    l3 = conv("branch5.3.conv", norm("branch5.2", conv("branch5.0", joined).relu()))
    l4 = conv("branch_pool.1", functional.max_pool2d(joined, 3, 1, 1))
    expected = (norm("norm", torch.cat([l1, l2, l3, l4], 1)) + norm("skip.1", conv("skip.0", joined))).relu()
    torch.testing.assert_close(block(x, skip), expected)
    assert [weights[f"sae.branch{side}.3.conv.weight"].shape for side in (3, 5)] == [(2, 2, 3, 3), (2, 2, 5, 5)]


def test_the_papers_network_has_five_sae_and_four_sfd_blocks():
    network = SASNet(2, widths=[8] * 5)
    kinds = [type(module) for module in network.modules()]
    assert (kinds.count(SAEBlock), kinds.count(SFDBlock)) == (5 + 4, 4)
    assert network(torch.zeros(2, 4, 224, 224)).shape == (2, 3, 224, 224)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("stride", [1, 2])
def test_fused_and_scripted_forms_agree_with_the_network(dims, stride):
    network = with_random_norms(SASNet(dims, widths=[8, 12, 16], stride=stride))
    x = torch.randn(2, 4, *[16, 8, 24][:dims])
    fused = fuse(network)
    assert not any(isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d) for module in fused.modules())
    torch.testing.assert_close(fused(x), network(x), atol=1e-4, rtol=1e-4)
    with pytest.warns(match="jit"):
        torch.testing.assert_close(torch.jit.script(network)(x), network(x))


@pytest.mark.parametrize("side", [1, 2, 3, 4, 5, 6])
@pytest.mark.parametrize("kernel", [3, 5])
def test_bfloat16_weight_gradients_match_float32_on_small_inputs(side, kernel):
    exact = SameConv(3, 32, kernel)
    reduced = weights_channels_last(copy.deepcopy(exact))
    x, upstream = torch.randn(2, 4, 32, side, side, side)
    functional.conv3d(x, exact.conv.weight, padding="same").backward(upstream)
    with torch.autocast("cpu", torch.bfloat16):
        output = reduced(channels_last(x))
    output.backward(upstream.bfloat16())
    assert (reduced.conv.weight.grad - exact.conv.weight.grad).norm() < 0.02 * exact.conv.weight.grad.norm()


@pytest.mark.parametrize("side", [2, 4, 6])
def test_any_networks_bfloat16_gradients_are_guarded(side):
    exact = nn.Sequential(nn.Conv3d(32, 32, 5, padding=2))
    reduced, x = weights_channels_last(copy.deepcopy(exact)), torch.randn(4, 32, side, side, side)
    exact(x).square().sum().backward()
    with torch.autocast("cpu", torch.bfloat16), small_inputs_in_float32(reduced):
        output = reduced(channels_last(x))
    output.float().square().sum().backward()
    assert (reduced[0].weight.grad - exact[0].weight.grad).norm() < 0.02 * exact[0].weight.grad.norm()
    assert "forward" not in vars(reduced[0])


@pytest.fixture(params=[1, 2])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("frozen", [False, True])
def test_the_joined_form_keeps_the_channels_last(frozen, threads):
    block = weights_channels_last(SAEBlock(3, 16, 16)).train(not frozen)
    with joined(block):
        output = block(channels_last(torch.randn(2, 16, 24, 24, 24)))
    assert output.is_contiguous(memory_format=torch.channels_last_3d)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("frozen", [False, True])
def test_the_joined_form_gives_the_networks_logits_gradients_and_statistics(dims, frozen, threads):
    plain = weights_channels_last(with_random_norms(SASNet(dims, widths=[8, 12, 16], stride=2)).double().train())
    for module in plain.modules():
        if frozen and isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.eval()
    fast, x = copy.deepcopy(plain), channels_last(torch.randn(3, 4, *[16, 8, 24][:dims]).double())
    with joined(fast):
        logits = fast(x)
    expected = plain(x)
    torch.testing.assert_close(logits, expected)
    for output in (logits, expected):
        output.sin().sum().backward()
    gradients = [{name: weight.grad for name, weight in network.named_parameters()} for network in (fast, plain)]
    torch.testing.assert_close(*gradients)
    torch.testing.assert_close(fast.state_dict(), plain.state_dict())
    assert not any("forward" in vars(module) for module in fast.modules())


@pytest.mark.parametrize("side", [2, 4, 8])
@pytest.mark.parametrize("frozen", [False, True])
def test_the_joined_forms_bfloat16_gradients_stay_near_float32(side, frozen):
    exact = with_random_norms(SAEBlock(3, 32, 64)).train(not frozen)
    reduced, x = weights_channels_last(copy.deepcopy(exact)), torch.randn(4, 32, side, side, side)
    upstream = torch.randn(4, 64, side, side, side)
    exact(x).backward(upstream)
    with torch.autocast("cpu", torch.bfloat16), joined(reduced):
        output = reduced(channels_last(x))
    output.backward(upstream.bfloat16())
    for ours, theirs in zip(reduced.parameters(), exact.parameters(), strict=True):
        assert ours.ndim == 1 or (ours.grad - theirs.grad).norm() < 0.2 * theirs.grad.norm()
