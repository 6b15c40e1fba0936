import pytest
import torch

from brainbundles.engines.training.muon import COEFFICIENTS, ITERATIONS, orthogonalise


@pytest.mark.parametrize("shape", [(2, 64, 576), (1, 700, 80), (3, 16, 144)])
@pytest.mark.parametrize("spectrum", ["flat", "falling", "rank one"])
def test_each_singular_value_follows_the_quintic_whatever_the_shape(shape, spectrum):
    left, values, right = torch.linalg.svd(torch.randn(shape, dtype=torch.float64), full_matrices=False)
    values *= torch.logspace(0, {"flat": 0, "falling": -6, "rank one": -2000}[spectrum], min(shape[1:]))
    result = orthogonalise((left * values[:, None] @ right).float())
    a, b, c = COEFFICIENTS
    values /= values.norm(dim=1, keepdim=True)
    for _ in range(ITERATIONS):
        values = a * values + b * values**3 + c * values**5
    expected = left * values[:, None] @ right
    assert (result - expected).norm() < 3e-4 * expected.norm()


def test_a_wide_layer_without_a_gradient_stays_as_it_is():
    assert not orthogonalise(torch.zeros(1, 64, 576)).any()
