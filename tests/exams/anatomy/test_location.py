import nibabel as nib
import numpy as np
import pytest

import brainbundles
from brainbundles.exams.anatomy.location import fit_brain, locate
from brainbundles.exams.anatomy.model import BRAIN_ML, depth_at
from brainbundles.exams.grid import Grid, bounding_box
from tests.lesions import motion, save_visit
from tests.support import table


def fitted(brain, affine):
    grid = Grid(brain.shape, affine)
    box = bounding_box(brain := grid.to_standard(brain))
    return fit_brain(brain[box], grid.standard, box)


def test_the_depths_gradient_is_its_slope():
    points = np.random.default_rng(0).uniform(-60, 60, (50, 3))
    slopes = [(depth_at(points + step)[0] - depth_at(points - step)[0]) / 0.1 for step in np.eye(3) * 0.05]
    np.testing.assert_allclose(depth_at(points)[1], np.transpose(slopes), atol=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_a_moved_and_stretched_brain_is_put_back(seed):
    random, affine = np.random.default_rng(seed), motion(shift=(-88.5, -100, -90), scale=3)
    points = nib.affines.apply_affine(affine, np.indices((60, 70, 60)).reshape(3, -1).T)
    brain = depth_at(points)[0].reshape(60, 70, 60) > 0
    assert brain.sum() * 0.027 == pytest.approx(BRAIN_ML, rel=0.02)
    moved = motion(random.uniform(-20, 20, 3), random.uniform(-50, 50, 3), random.uniform(0.85, 1.1, 3))
    inside = points[brain.ravel()]
    assert np.abs(nib.affines.apply_affine(fitted(brain, moved @ affine) @ moved, inside) - inside).max() < 2


def test_known_places_have_their_lobes():
    places = {
        "frontal": (25, 45, 25),
        "parietal": (30, -45, 40),
        "temporal": (52, 0, -22),
        "occipital": (18, -72, -2),
        "insula": (36, 15, -3),
        "deep": (12, -2, 3),
        "cerebellum": (25, -45, -48),
        "brainstem": (4, -8, -38),
    }
    for lobe, point in places.items():
        assert locate(np.array([point]), np.eye(4)) == ("right", lobe)
        assert locate(np.array([point]), np.diag([-1.0, 1, 1, 1])) == ("left", lobe)


def test_a_lesion_with_over_a_tenth_on_each_side_is_on_both(tmp_path):
    # The cap of a ball holds 16% of it at half its radius, and 3% at four fifths.
    places = {"right": (16, 0, 10), "both": (10, 0, 10), "left": (-16, 0, 10)}
    for side, centre in places.items():
        save_visit(tmp_path / "in" / side, (centre, 40, 2), moved=motion((5, 12, -15), (80, 0, 0)))
    brainbundles.measure("in", "out")
    assert [(row["case"], row["side"]) for row in table(tmp_path / "out/lesions.csv")] == [
        (s, s) for s in sorted(places)
    ]
