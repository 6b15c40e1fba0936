import itertools

import numpy as np
import pytest
import torch

from brainbundles.exams.inferer import ExamInferer
from brainbundles.networks.crf import MeanFieldCRF
from brainbundles.networks.sasnet import SASNet


def brute_force(logits, image, radius, iterations, appearance, smoothness, sigmas):
    """Mean field over two labels under the Potts model, with every pair of places written out."""
    places = np.array(list(np.ndindex(logits.shape)))
    apart = places[:, None] - places
    window = np.array([step for step in itertools.product(range(-radius, radius + 1), repeat=logits.ndim) if any(step)])

    def gaussian(sigma):
        return np.exp(-(apart**2).sum(2) / (2 * sigma**2)) / np.exp(-(window**2).sum(1) / (2 * sigma**2)).sum()

    values = image.reshape(len(image), -1).T
    alike = np.exp(-((values[:, None] - values) ** 2).sum(2) / (2 * sigmas[1] ** 2))
    linked = (np.abs(apart).max(2) <= radius) & apart.any(2)
    kernel = (appearance * gaussian(sigmas[0]) * alike + smoothness * gaussian(sigmas[2])) * linked
    yes = 1 / (1 + np.exp(-logits.ravel()))
    q = prior = np.stack([1 - yes, yes], axis=1)
    for _ in range(iterations):
        q = np.exp(np.log(prior) - kernel @ q @ (1 - np.eye(2)))
        q /= q.sum(1, keepdims=True)
    return q[:, 1].reshape(logits.shape)


@pytest.mark.parametrize(("shape", "radius"), [((6, 7), 1), ((6, 7), 2), ((1, 3), 2), ((4, 3, 5), 1), ((3, 4, 4), 2)])
def test_the_layer_agrees_with_brute_force(shape, radius):
    torch.manual_seed(0)
    logits, image = 2 * torch.randn(2, 3, *shape), torch.rand(2, 2, *shape)
    settings = radius, 4, 3.0, 1.5, (2.0, 0.4, 0.8)
    refined = MeanFieldCRF(len(shape), *settings)(logits, image).sigmoid().detach().numpy()
    for case, channel in np.ndindex(2, 3):
        expected = brute_force(logits[case, channel].numpy(), image[case].numpy(), *settings)
        assert refined[case, channel] == pytest.approx(expected, abs=1e-5)


def test_gradients_pass_through_and_reach_its_weights():
    crf, image = MeanFieldCRF(2, radius=1).double(), 0.2 * torch.rand(1, 1, 3, 4, dtype=torch.float64)
    logits = torch.randn(1, 1, 3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda each: crf(each, image), [logits])
    crf(logits, image).square().sum().backward()
    assert crf.logs.grad.abs().min() > 0


@pytest.mark.parametrize("runtime", ["auto", "torch"])
def test_it_joins_a_trained_sasnet(runtime):
    plain, refined = (SASNet(3, widths=[8, 8], crf=crf).eval() for crf in (False, True))
    refined.load_state_dict(plain.state_dict(), strict=True)
    exam = 0.3 * torch.randn(1, 4, 12, 10, 14)
    logits = ExamInferer(runtime=runtime, precision="float32")(exam, refined)
    torch.testing.assert_close(logits, refined.crf(plain(exam), exam), atol=1e-3, rtol=1e-3)
    assert (logits - plain(exam)).abs().mean() > 0.5
