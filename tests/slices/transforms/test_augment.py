import numpy as np
import pytest

from brainbundles.slices.phantoms import make_slice
from brainbundles.slices.training import augment as slice_augment
from tests.support import dice


@pytest.mark.parametrize("seed", range(10))
def test_the_mask_moves_with_the_image(seed):
    mask = make_slice("glioma", seed)[1][None].astype(np.float32)
    moved = slice_augment.RandPosed().set_random_state(seed)({"image": mask, "mask": mask})
    assert dice(moved["image"] > 0.5, moved["mask"] > 0.5) > 0.98 > dice(moved["mask"] > 0.5, mask > 0)


@pytest.mark.parametrize("kind", slice_augment.SliceAugmentation.__subclasses__())
def test_a_change_of_look_keeps_the_anatomy_and_the_original(kind):
    image = make_slice("glioma", 0)[0][None] / np.float32(255)
    image.flags.writeable = False
    for seed in range(10):
        changed = kind(prob=1).set_random_state(seed)({"image": image})["image"]
        assert (changed.shape, changed.dtype) == (image.shape, image.dtype) and (changed != image).any()
        assert np.corrcoef(changed.ravel(), image.ravel())[0, 1] > 0.9
