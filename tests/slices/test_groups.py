import io
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy.io import savemat

from brainbundles.slices.audit import copies
from brainbundles.slices.phantoms import make_slice
from brainbundles.slices.reading.layouts import Slice
from brainbundles.slices.reading.pictures import read_picture
from brainbundles.slices.training.splits import split_slices
from tests.support import SAMPLE, needs_sample


def recompressed(image):
    image.save(content := io.BytesIO(), "JPEG", quality=50)
    return Image.open(content)


CHANGES = [
    recompressed,
    ImageOps.mirror,
    lambda image: image.transpose(Image.Transpose.ROTATE_90),
    lambda image: image.resize((200, 170)),
    lambda image: recompressed(ImageOps.mirror(image).resize((384, 384))),
]


def assert_copies_are_found(pictures):
    gallery = np.array([copies.signature(pixels)[0] for pixels in pictures])
    for change in CHANGES:
        changed = np.array([copies.signature(np.asarray(change(Image.fromarray(pixels)))) for pixels in pictures])
        assert [match for match, _ in copies.nearest(changed, gallery).values()] == list(range(len(pictures)))


def test_a_changed_copy_finds_its_original():
    assert_copies_are_found([make_slice("glioma", seed, 256)[0] for seed in range(12)])


@needs_sample
def test_a_changed_copy_of_a_real_slice_finds_its_original():
    assert_copies_are_found([read_picture(path).pixels.astype(np.uint8) for path in SAMPLE.glob("figshare/[0-9]*")])


def test_the_screened_search_agrees_with_brute_force():
    random = np.random.default_rng(0)
    bits = random.random((200, copies.POSES, copies.BITS)) < 0.5
    for later in range(100, 200):
        bits[later, random.integers(8)] = bits[random.integers(later), 0] ^ (random.random(copies.BITS) < 0.12)
    distances = (bits[:, None] != bits[None, :, :1]).sum(-1).min(-1)
    expected = {(a, b, distances[a, b]) for a, b in np.argwhere(np.tril(distances <= copies.NEAR, -1))}
    found = {pair for block in copies.close_pairs(np.packbits(bits, -1)) for pair in zip(*block, strict=True)}
    assert len(expected) >= 100 and found <= expected
    assert {pair for pair in expected if pair[2] <= 90} <= found


def made_up(seed, tmp_path, declared=lambda group, index: None):
    random = np.random.default_rng(seed)
    return [
        Slice(name := f"{group}-{i}", tmp_path / name, name, "abc"[group % 3], "", f"g{group}", declared(group, i))
        for group in range(60)
        for i in range(random.integers(2, 9))
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_drawn_split_keeps_groups_whole_and_classes_on_every_side(seed, tmp_path):
    divided = split_slices(made_up(seed, tmp_path), val_fraction=0.1, test_fraction=0.2, seed=seed)
    sides = {(each.group, each.label, each.split) for each in divided}
    assert Counter(side[1:] for side in sides) == {
        (label, split): count for label in "abc" for split, count in (("train", 14), ("val", 2), ("test", 4))
    }


def test_folds_cover_each_group_once(tmp_path):
    slices = made_up(0, tmp_path)
    folds = [split_slices(slices, fold=fold, val_fraction=0.1, test_fraction=0, seed=0) for fold in range(5)]
    assert sorted(each.file for fold in folds for each in fold if each.split == "val") == sorted(
        each.file for each in slices
    )


def test_a_small_leak_is_mended_and_a_large_one_drawn_anew(tmp_path):
    draw = {"val_fraction": 0, "test_fraction": 0.1, "seed": 0}
    small = made_up(0, tmp_path, lambda group, index: "test" if group < 9 and (group or index) else "train")
    assert {each.group for each in split_slices(small, **draw) if each.split == "test"} == {f"g{n}" for n in range(9)}
    large = made_up(0, tmp_path, lambda group, index: "train" if index else "test")
    assert len({each.group for each in split_slices(large, **draw) if each.split == "test"}) == 6


def test_figshares_fold_file_is_followed_without_dividing_a_patient(tmp_path):
    savemat(tmp_path / "cvind.mat", {"cvind": [[1, 2, 2, 3, 4, 5]]})
    slices = [Slice(f"{n}.mat", tmp_path / f"{n}.mat", group=group) for n, group in enumerate("aabcde", 1)]
    draw = {"val_fraction": 0.1, "test_fraction": 0.1, "seed": 0}
    held_out = [[each.split == "val" for each in split_slices(slices, fold=fold, **draw)] for fold in (0, 1)]
    assert held_out == [[1, 1, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0]]
