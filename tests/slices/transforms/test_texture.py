import numpy as np
import pytest
from skimage import feature, filters

from brainbundles.slices.phantoms import make_slice
from brainbundles.slices.transforms.texture import GaborMaxd, GLCMd, LTPd, glcm_features


@pytest.mark.parametrize(("frequency", "sigma"), [(1 / 6, 1.5), (0.1, 3.0), (0.3, 2.0)])
def test_the_gabor_maximum_agrees_with_scikit_image(frequency, sigma):
    image = make_slice("glioma", 0, 48)[0][:, 8:] / 255
    options = {"sigma_x": sigma, "sigma_y": sigma, "n_stds": 6, "mode": "constant"}
    responses = [filters.gabor(image, frequency, np.radians(angle), **options)[0] for angle in range(-90, 90)]
    both = GaborMaxd(frequency, sigma)({"image": image[None]})["image"]
    assert both[0] == pytest.approx(image) and both[1] == pytest.approx(np.max(responses, axis=0), abs=2e-4)


@pytest.mark.parametrize("seed", range(5))
def test_glcm_features_agree_with_scikit_image(seed):
    grey = (np.random.default_rng(seed).random((9, 14)).cumsum(1) % 8).astype(np.uint8)
    matrix = feature.graycomatrix(grey, [1], [np.pi / 4], levels=8, normed=True)
    cells = [(i, j, matrix[i, j, 0, 0]) for i, j in np.ndindex(8, 8)]
    centre = sum((i + j) * share for i, j, share in cells)
    expected = {
        "energy": feature.graycoprops(matrix, "ASM").item(),
        "entropy": feature.graycoprops(matrix, "entropy").item(),
        "homogeneity": sum(share / (1 + abs(i - j)) for i, j, share in cells),
        "autocorrelation": sum(share * i * j for i, j, share in cells),
        "dissimilarity": feature.graycoprops(matrix, "dissimilarity").item(),
        "cluster_shade": sum(share * (i + j - centre) ** 3 for i, j, share in cells),
        "cluster_prominence": sum(share * (i + j - centre) ** 4 for i, j, share in cells),
    }
    assert glcm_features(grey, 8) == pytest.approx(expected)
    planes = GLCMd(8, keep=False)({"image": grey[None]})["image"]
    assert np.sinh(4 * planes[:, 3, 5]) == pytest.approx(list(expected.values()), rel=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_ltp_agrees_with_brute_force(seed):
    grey = np.random.default_rng(seed).integers(100, 116, (6, 7))
    grey[0, 0], grey[-1, -1] = 0, 255
    expected = np.zeros((2, 6, 7))
    for y, x in np.ndindex(grey.shape):
        ring = [
            (y - 1, x - 1),
            (y - 1, x),
            (y - 1, x + 1),
            (y, x + 1),
            (y + 1, x + 1),
            (y + 1, x),
            (y + 1, x - 1),
            (y, x - 1),
        ]
        for bit, (row, column) in enumerate(ring):
            neighbour = grey[min(max(row, 0), 5), min(max(column, 0), 6)]
            expected[:, y, x] += 2**bit * np.array([neighbour > grey[y, x] + 5, neighbour <= grey[y, x] - 5])
    assert 255 * LTPd(keep=False)({"image": grey[None]})["image"] == pytest.approx(expected)
