import numpy as np
import pytest
from PIL import Image

from brainbundles import BundleError
from brainbundles.slices.reading.framing import Frame
from brainbundles.slices.reports.mask_files import smooth_stacks
from brainbundles.slices.transforms.masks import LargestRegiond, MorphologyRegiond
from tests.support import save_slice


@pytest.mark.parametrize(("min_pixels", "kept"), [(0, 300), (300, 300), (301, 0)])
def test_only_the_largest_region_stays_if_it_is_large_enough(min_pixels, kept):
    region = np.zeros((64, 64), np.float32)
    region[:10, :10], region[30:45, 30:50] = 1, 0.8
    mask = LargestRegiond(min_pixels)({"region": region})["region"] > 0.5
    assert mask.sum() == mask[30:45, 30:50].sum() == kept


def test_the_papers_morphology_marks_a_band_along_an_edge():
    image = np.zeros((1, 250, 250), np.float32)
    image[..., 100:] = 1
    assert np.flatnonzero(MorphologyRegiond()({"image": image})["region"][50]).tolist() == [97, 98, 99, 100, 101]


def test_the_contour_crop_passes_over_specks_and_dim_margins():
    pixels = np.full((90, 120), 30, np.uint8)
    pixels[20:70, 30:110], pixels[2:5, 2:5], pixels[0, 0] = 255, 255, 0
    assert Frame.around_contour(pixels) == Frame(30, 20, 80, 50, 0, 255)


def test_a_stack_is_smoothed_in_the_order_of_its_numbers(tmp_path):
    marked = {8: 1, 9: 1, 10: 0, 11: 1, 12: 1, 13: 0, 14: 0}
    paths = [save_slice(tmp_path / f"s{n}.png", np.full((5, 5), 255 * on, np.uint8)) for n, on in marked.items()]
    smooth_stacks(sorted(paths))
    assert [np.asarray(Image.open(path)).all() for path in paths] == [1, 1, 1, 1, 1, 0, 0]
    with pytest.raises(BundleError, match="no stack"):
        smooth_stacks([*paths, save_slice(tmp_path / "s15.png", np.zeros((4, 4), np.uint8))])
