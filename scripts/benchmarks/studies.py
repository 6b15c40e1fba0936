"""Check lesions' locations, `measure` and `follow` on real scans, and time the tables and pages.

    python -m scripts.benchmarks.studies DATA [--split test] [--only atlas,sides,same,moved,visits,time]
        [--output_dir OUT]

DATA holds brats, atlas and notumour. The pages stay in OUT, to be looked at.
"""

from __future__ import annotations

import itertools
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import fire
import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

import brainbundles
from brainbundles.core.tables import read_table
from brainbundles.core.types import Floats, Integers, Voxels, number
from brainbundles.engines.pipeline import Pipeline
from brainbundles.exams.anatomy.location import Location, fit_brain, locate
from brainbundles.exams.anatomy.model import LOBES
from brainbundles.exams.case import ExamCase
from brainbundles.exams.cohort.given import with_given_mask
from brainbundles.exams.grid import Grid, bounding_box
from brainbundles.exams.reading.exam import Exam, Source
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.reading.masks import Mask
from brainbundles.exams.reading.volumes import Volume, read_volume, write_volume
from brainbundles.exams.reports.page import ExamPages
from brainbundles.exams.reports.row import examine
from brainbundles.exams.resampling import coarsened, resample, resample_cubic
from brainbundles.exams.transforms.crop import CropBraind
from brainbundles.exams.transforms.load import LoadExamd
from brainbundles.exams.transforms.prepare import NormalizeExamd
from scripts.reproduce.fit_lobes import read_atlas

BALL_MM, THICK_MM = 5, 3


def _motion(random: np.random.Generator, degrees: float, scale: float | Floats = 1.0) -> NDArray[np.float64]:
    turn = Rotation.from_rotvec(random.uniform(-degrees, degrees, 3), degrees=True)
    return from_matvec(turn.as_matrix() * scale, random.uniform(-8, 8, 3))


def lobe_points(lobes: Integers, affine: Floats) -> list[tuple[Floats, Location]]:
    """Return up to ten points of each lobe of the atlas, around which a ball lies in that lobe and off the midline."""
    random, found = np.random.default_rng(0), []
    for value, lobe in enumerate(LOBES, start=1):
        box = bounding_box(lobes == value, margin=1)
        depth = ndimage.distance_transform_edt(lobes[box] == value)
        points = apply_affine(affine, np.argwhere(depth >= BALL_MM - 1) + [side.start for side in box])
        points = random.permutation(points[np.abs(points[:, 0]) > BALL_MM + 1])[:10]
        found += [(point, Location("right" if point[0] > 0 else "left", lobe)) for point in points]
    return found


def atlas(data: Path, split: Path, out: Path) -> None:
    brain, lobes, affine = read_atlas(data / "atlas")
    random, expected, right = np.random.default_rng(0), lobe_points(lobes, affine), 0
    cube = np.argwhere(np.ones((2 * BALL_MM + 1,) * 3)) - BALL_MM
    ball, grid = cube[np.linalg.norm(cube, axis=1) <= BALL_MM], Grid(brain.shape, affine)
    scanner = Grid((50, 160, 160), from_matvec(np.diag([1.5, 1.5, 4.5])[:, ::-1], [-120, -120, -110]))
    for _ in range(10):
        moved = _motion(random, 20, random.uniform(0.85, 1.1, 3))
        box = bounding_box(head := resample(brain, Grid(grid.shape, moved @ affine), scanner) > 0.5)
        fit = fit_brain(head[box], scanner, box)
        right += sum(locate(apply_affine(moved, point + ball), fit) == place for point, place in expected)
    print(
        f"{right} of {10 * len(expected)} balls in ten moved, stretched and resliced atlases get their side and lobe."
    )


def _every_other[T: np.generic](array: NDArray[T], grid: Grid) -> tuple[NDArray[T], Grid]:
    return (part := array[::2, ::2, ::2].copy()), Grid(part.shape, grid.affine @ np.diag([2, 2, 2, 1]))


def sides(data: Path, split: Path, out: Path) -> None:
    """The plane in the middle of a BraTS image is near the midline, so it gives a second opinion."""
    steps: list[Callable[[ExamCase], ExamCase]] = [LoadExamd(True), CropBraind(), NormalizeExamd()]
    for exam in find_exams(split):
        volume, mask, found = read_volume(exam.path("flair")), exam.mask_file().read(), set()
        volume = Volume(volume.path, *_every_other(volume.array, volume.grid))
        mask = Mask(*_every_other(mask.labels, mask.grid), mask.scheme)
        for axes, flips in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
            image = nib.Nifti1Image(volume.array, volume.grid.affine).as_reoriented(np.column_stack([axes, flips]))
            turned = Volume(volume.path, np.asarray(image.dataobj), Grid(image.shape, image.affine))
            case = ExamCase(exam=Exam(exam.case, exam.source, {"flair": [Source(volume.path, volume=turned)]}))
            for step in steps:
                case = step(case)
            findings = examine(with_given_mask(case, mask, volume.path))
            found.add((findings.lesion_rows[0]["side"], findings.lesion_rows[0]["lobe"]))
        across = findings.lesions[0].part.voxels[:, 2] + case["box"][2].start
        share = np.mean(across >= case["grid"].standard.shape[2] / 2)
        print(f"{exam.case}: {sorted(found)} in 48 axis orders; {share:.0%} lies in the right half of the image.")


def same(data: Path, split: Path, out: Path) -> None:
    brainbundles.predict(split, "sasnet", out / "predicted")
    brainbundles.measure(split, out / "measured", masks=out / "predicted")
    ours, again = (
        [row | {"confidence": ""} for row in read_table(out / name / "lesions.csv", ["case"]).values()]
        for name in ("predicted", "measured")
    )
    print(f"measure gives {sum(a == b for a, b in zip(ours, again, strict=True))} of {len(ours)} lesions exactly.")


def moved(data: Path, split: Path, out: Path) -> None:
    """A head that has moved is as sharp as before. Linear interpolation also blurs it within each slice."""
    for name, turn in (("cubic", resample_cubic), ("linear", resample)):
        print(f"Turned with a {name} kernel, with other gains and in {THICK_MM} mm slices:")
        _follow_moved(split, out / name, turn)


def _follow_moved(split: Path, out: Path, turn: Callable[[Voxels, Grid, Grid], Floats]) -> None:
    random = np.random.default_rng(0)
    for index, exam in enumerate(find_exams(split)):
        first, second, motion = *(out / f"moved/sub-{index:02d}/ses-{n}" for n in (1, 2)), _motion(random, 8)
        first.mkdir(parents=True)
        for name in exam.images:
            (first / f"{name}.nii.gz").symlink_to(exam.path(name))
            volume = read_volume(exam.path(name))
            scan, grid = volume.grid.to_standard(volume.array), volume.grid.standard
            grid = Grid(grid.shape, from_matvec(grid.affine[:3, :3], -grid.affine[:3, :3] @ np.divide(grid.shape, 2)))
            room = grid.cropped((slice(-15, grid.shape[0] + 15), slice(0, grid.shape[1]), slice(0, grid.shape[2])))
            place = Grid(grid.shape, motion @ grid.affine)
            brain = resample(scan != 0, place, room) > 0
            turned = turn(scan, place, room).clip(0) * brain * random.uniform(0.4, 3)
            write_volume(second / f"{name}.nii.gz", *coarsened(turned, room, (THICK_MM, 1, 1)))
    changes = brainbundles.follow(out / "moved", out / "followed").changes
    print(dict(Counter(row["response"] for row in changes)))
    for region in ("wt", "tc", "et"):
        errors = np.abs([number(row[f"{region}_change_percent"] or 0) for row in changes])
        spread = f"median {np.median(errors):.1f}%, at most {errors.max():.1f}%"
        print(f"{region}: {(errors <= 10).sum()} of {len(errors)} within 10%, {spread}")


def visits(data: Path, split: Path, out: Path) -> None:
    (folder := out / "two_visits").mkdir()
    for second in data.glob("notumour/*/*/ses-2"):
        if second.with_name("ses-1").is_dir():
            (folder / second.parent.name).symlink_to(second.parent)
    for row in brainbundles.follow(folder, out / "notumour", allow_missing=True).changes:
        print(f"{row['patient']}: agreement {row['agreement']}, {row['response']}. {row['message']}")


def cost(data: Path, split: Path, out: Path) -> None:
    pipeline, exams, seconds = Pipeline("sasnet"), find_exams(split), np.zeros(2)
    for index, exam in enumerate([exams[0], *exams]):
        began = time.process_time()
        (case,) = pipeline([ExamCase(exam=exam)])
        between = time.process_time()
        pages = ExamPages(case, examine(case), "sasnet")
        pages.write_preview(out / "timed.png")
        pages.write_report(out / "timed.html")
        seconds += np.array([between - began, time.process_time() - between]) * bool(index) / len(exams)
    print(
        f"Processor time for each exam: {seconds[0]:.2f} s for its mask, and {seconds[1]:.2f} s for its rows and pages."
    )


CHECKS = {"atlas": atlas, "sides": sides, "same": same, "moved": moved, "visits": visits, "time": cost}


def main(
    data: str, split: str = "test", only: str | Sequence[str] = tuple(CHECKS), output_dir: str | None = None
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (out := Path(output_dir or scratch).absolute()).mkdir(parents=True, exist_ok=True)
        for name in [only] if isinstance(only, str) else only:
            CHECKS[name](root := Path(data).absolute(), root / "brats" / split, out)


if __name__ == "__main__":
    fire.Fire(main)
