import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from brainbundles import BundleError
from brainbundles.slices.phantoms import make_slice
from brainbundles.slices.reading.framing import Frame
from brainbundles.slices.reading.pictures import read_picture
from tests.support import save_figshare, save_in_every_form, save_slice

PIXELS, MASK = (plane[:, 10:-4] for plane in make_slice("glioma", 0))


def test_every_form_gives_the_same_grey_levels(tmp_path):
    for path in save_in_every_form(tmp_path, PIXELS):
        read = read_picture(path).pixels
        difference = np.abs(read / read.mean() * PIXELS.mean() - PIXELS)
        assert difference.mean() < (2 if "lossy" in path.name else 0.01), path.name


def test_transparent_pixels_are_black(tmp_path):
    image = Image.merge("LA", [Image.fromarray(np.where(MASK, PIXELS, 255)), Image.fromarray(MASK).convert("L")])
    assert (read_picture(save_slice(tmp_path / "a.png", image)).pixels == PIXELS * MASK).all()


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_figshare_gives_its_label_patient_and_mask(tmp_path, version):
    picture = read_picture(save_figshare(tmp_path / "1.mat", PIXELS, 1, "MR040240B", MASK, version))
    assert (picture.label, picture.patient) == ("meningioma", "MR040240")
    assert (picture.mask == MASK).all() and (picture.pixels == PIXELS).all()


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.jpg", lambda path: path.write_text("<html>"), "not a JPEG"),
        ("a.jpg", lambda path: path.touch(), "not a JPEG"),
        ("a.jpg", lambda path: cut_short(save_slice(path, PIXELS)), "truncated"),
        ("a.png", lambda path: cut_short(save_slice(path, PIXELS)), "truncated"),
        ("a.mat", lambda path: cut_short(save_figshare(path, PIXELS, version="7.3")), "truncated"),
        ("a.png", lambda path: save_slice(path, Image.new("1", (6001, 10))), "too large"),
        ("a.png", lambda path: save_slice(path, Image.new("1", (20000, 20000))), "too large"),
        (
            "a.tif",
            lambda path: save_slice(path, PIXELS, save_all=True, append_images=[Image.new("L", (8, 8))]),
            "stack",
        ),
        ("a.tif", lambda path: save_slice(path, np.full((8, 8), np.nan, np.float32)), "NaN"),
        ("a.mat", lambda path: savemat(path, {"x": PIXELS}), "no cjdata.image"),
        ("a.mat", lambda path: save_figshare(path, PIXELS, label=7), "its label is 7"),
        ("a.png", lambda path: None, "No such file"),
    ],
)
def test_a_bad_file_gets_one_line_with_its_name(tmp_path, name, make, message):
    make(tmp_path / name)
    with pytest.raises(BundleError, match=f"^{tmp_path / name}: .*{message}.*$"):
        read_picture(tmp_path / name)


@pytest.mark.parametrize("seed", range(8))
def test_margins_size_and_grey_scale_do_not_change_the_view(seed):
    random = np.random.default_rng(seed)
    pixels = make_slice("pituitary", seed, 256)[0]
    other = np.pad(pixels, random.integers(0, 90, (2, 2)))
    size = (np.array(other.shape[::-1]) * random.uniform(0.7, 2)).round().astype(int).tolist()
    other = np.asarray(Image.fromarray(other).resize(size), np.float32) * random.uniform(1, 50) + random.uniform(0, 99)
    first, second = (Frame.around_head(each).view(each, 64) for each in (pixels, other))
    assert np.abs(first - second).mean() < 0.05


@pytest.mark.parametrize("seed", range(8))
def test_a_mask_returns_to_its_place(seed):
    margins = np.random.default_rng(seed).integers(0, 90, (2, 2))
    pixels, mask = (np.pad(plane, margins) for plane in make_slice("meningioma", seed, 200))
    for frame in (Frame.around_head(pixels), Frame.whole(pixels)):
        back = frame.paste(frame.cut(mask.astype(np.float32), 96), mask.shape) > 0.5
        assert np.argwhere(back).mean(0) == pytest.approx(np.argwhere(mask).mean(0), abs=0.3)
        assert back.sum() == pytest.approx(mask.sum(), rel=0.05)
