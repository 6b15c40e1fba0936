import numpy as np
import pytest
import torch

from brainbundles.exams.grid import Grid
from brainbundles.exams.slabs import sharply_resized, splitting
from brainbundles.exams.tensors import located, resize


@pytest.mark.parametrize("seed", range(10))
def test_split_slices_keep_the_mean_of_each_slab(seed):
    random = np.random.default_rng(seed)
    shape, factors = random.integers(1, 9, 3), random.integers(1, 6, 3)
    image = torch.tensor(random.uniform(1, 2, (2, *shape)), dtype=torch.float32)
    split = sharply_resized(image, (shape * factors).tolist())
    torch.testing.assert_close(split.reshape(2, *np.column_stack([shape, factors]).ravel()).mean((2, 4, 6)), image)


@pytest.mark.parametrize("new", [60, 83, 200])
def test_a_wave_comes_back_far_closer_than_by_linear_interpolation(new):
    def means(count):
        return torch.tensor(np.diff(np.sin(np.linspace(0, 30, count + 1))) * count / 30, dtype=torch.float32)

    split, linear = splitting(30, new) @ means(30), resize(means(30).view(1, -1, 1, 1), (new, 1, 1)).ravel()
    errors = [(each - means(new))[new // 8 : -new // 8].abs().max() for each in (split, linear)]
    assert errors[0] < 0.02 and errors[1] > 0.1


def test_the_background_stays_zero_and_the_image_keeps_its_place():
    image = torch.zeros(2, 8, 10, 10)
    image[0, 2:5] = 1
    image = located(image, Grid((8, 10, 10), np.diag([4, 0.5, 0.5, 1.0])), "p")
    split = sharply_resized(image, (32, 5, 5))
    assert split[0, 8:20].all() and np.count_nonzero(split) == 12 * 25
    torch.testing.assert_close(split.affine, resize(image, (32, 5, 5)).affine)
