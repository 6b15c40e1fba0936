"""deepbet's networks as they are rebuilt here, and the resampling that precedes them."""

import warnings

import numpy as np
import pytest
import torch
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch.nn import functional

from brainbundles.engines.runtimes.library import compile_model
from brainbundles.exams.grid import Grid
from brainbundles.exams.resampling import coarsened, resample, resample_cubic
from brainbundles.exams.transforms.stripping.archive import read_weights
from brainbundles.exams.transforms.stripping.extraction import FINDER, OUTLINER, _grown, find_brain, weights_file
from brainbundles.exams.transforms.stripping.linknet import linknet


@pytest.mark.parametrize("name", [FINDER[0], OUTLINER[0]])
def test_the_graph_computes_what_deepbets_own_file_does(name):
    volume = functional.interpolate(torch.rand(1, 1, 8, 8, 12), (64, 64, 96), mode="trilinear")
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        chances = torch.jit.load(weights_file(name)).eval()(volume).log()
    theirs = functional.avg_pool3d(chances[:, 1:] - chances[:, :1], 2).numpy()
    ours = compile_model(linknet(read_weights(weights_file(name)), volume.shape[2:]), "float32")(volume.numpy())[0]
    assert theirs.std() > 1 and np.abs(ours - theirs).max() < 0.02


def test_a_blank_image_has_no_brain():
    assert not find_brain(np.full((20, 30, 30), 7)).any()


def test_the_outline_follows_a_bright_tumour_but_does_not_cross_bone():
    _, y, x = np.indices((3, 80, 80)) - 40
    brain, tumour = np.hypot(x, y) < 25, np.hypot(x - 20, y) < 7.5
    flair = np.select([tumour, brain, np.hypot(x, y) > 29], [900, 500, 900], 50)
    assert (tumour & ~brain).any() and np.array_equal(_grown(brain, flair, (5, 1, 1)), brain | tumour)


@pytest.mark.parametrize("seed", range(6))
def test_the_two_pass_cubic_agrees_with_a_spline_on_any_grids(seed):
    random = np.random.default_rng(seed)
    grids = []
    for shape in ((24, 30, 36), (33, 27, 21)):
        axes = Rotation.random(rng=random).as_matrix() * random.uniform(1, 2, 3)
        grids.append(Grid(shape, from_matvec(axes, -axes @ shape / 2)))
    array = ndimage.gaussian_filter(random.normal(size=grids[0].shape), 3)
    array /= array.std()
    ours, theirs = resample_cubic(array, *grids, fill=-99), resample(array, *grids, "BSpline", -99)
    assert np.mean((ours == -99) != (theirs == -99)) < 1e-3
    assert np.abs(ours - theirs)[(ours != -99) & (theirs != -99)].mean() < 0.03


@pytest.mark.parametrize("dtype", [np.uint8, np.float64, bool])
def test_coarse_voxels_are_the_means_of_whole_blocks(dtype):
    array = np.random.default_rng(0).integers(0, 256, (7, 9, 5)).astype(dtype)
    blocks, grid = coarsened(array, Grid(array.shape, np.eye(4)), (3, 2, 1))
    assert np.allclose(blocks, array[:6, :8].reshape(2, 3, 4, 2, 5).mean((1, 3)))
    assert grid.spacing == (3, 2, 1) and grid.affine[:3, 3].tolist() == [1, 0.5, 0]
