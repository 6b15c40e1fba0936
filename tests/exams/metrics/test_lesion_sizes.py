import numpy as np
import pytest
from scipy import ndimage

from brainbundles.exams.grid import Grid
from brainbundles.exams.metrics.lesion_sizes import WHOLE, Part, cross, find_lesions, largest_diameters
from brainbundles.exams.reading.masks import Mask
from brainbundles.exams.reading.schemes import SCHEMES


@pytest.mark.parametrize("seed", range(12))
def test_an_ellipsoid_has_its_axes_as_diameters(seed):
    random = np.random.default_rng(seed)
    spacing, angle = (random.uniform(1, 5), *random.uniform(0.4, 1, 2)), random.uniform(0, np.pi)
    long, short = random.uniform(30, 45), random.uniform(12, 25)
    z, y, x = np.ix_(*(np.arange(-n, n + 1) * side for n, side in zip((5, 60, 60), spacing, strict=True)))
    turned = (x + 1j * y) * np.exp(1j * angle)
    inside = (2 * turned.real / long) ** 2 + (2 * turned.imag / short) ** 2 + (z / 9) ** 2 <= 1
    found = largest_diameters(Part(inside, (0, 0, 0)), spacing)
    assert found[:2] == pytest.approx((long, short), abs=1.2)
    a, b, c, d = found.ends
    assert (abs(b - a), abs(d - c), ((b - a) * np.conj(d - c)).real) == pytest.approx((*found[:2], 0), abs=1e-6)
    assert abs((a + b) / 2 - 60 * (spacing[1] + 1j * spacing[2])) < 1


@pytest.mark.parametrize("seed", range(5))
def test_no_slice_that_is_passed_over_has_a_larger_product(seed):
    inside = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(30, 14, 25)), 3) > 0.03
    products = [cross(plane, (0.7, 1.1)).product for plane in inside if plane.any()]
    assert largest_diameters(Part(inside, (0, 0, 0)), (1, 0.7, 1.1)).product == max(products)


def test_lesions_are_counted_measured_and_ordered():
    labels = np.zeros((20, 40, 40), np.uint8)
    labels[1, 1, 1] = labels[2, 2, 2] = 2  # they touch at a corner
    labels[8:13, 10:30, 10:30] = 2
    labels[10, 20, 12:21] = 3
    grid = Grid(labels.shape, np.array([[0, 0, 1, 0], [0, 1, 0, 0], [2, 0, 0, 0], [0, 0, 0, 1.0]]))
    large, small = find_lesions(labels, Mask(labels, grid, SCHEMES["brats2023"]))
    assert large.volumes == {"wt_ml": 4.0, "tc_ml": 0.018, "et_ml": 0.018} and labels[large.centre] == 3
    assert large.diameters["et"][:3] == (9, 1, 10) and large.diameters[WHOLE][:2] == pytest.approx(
        [19 * 2**0.5 + 1] * 2
    )
    assert [each[:2] for each in small.diameters.values()] == [(1, 1)] and small.volumes["wt_ml"] == 0.004
    assert find_lesions(0 * labels, Mask(labels, grid, SCHEMES["binary"])) == []
