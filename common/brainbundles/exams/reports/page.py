"""An exam's report: its lesions, and pictures for checking each step that led to them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from brainbundles.core.outputs.pages import data_url, write_page
from brainbundles.engines.case import verdict
from brainbundles.exams.case import ExamCase
from brainbundles.exams.grid import bounding_box
from brainbundles.exams.metrics.lesion_sizes import Lesion
from brainbundles.exams.reports.preview import COLOURS, grey_levels, legend, overlay, planes, upright
from brainbundles.exams.task import ENHANCING, sequence_title

SIDE, SMALL_SIDE, SQUARES = 320, 200, 8


def _chequered(first: NDArray[Any], second: NDArray[Any], size: tuple[int, int]) -> Image.Image:
    rows, columns = np.indices(first.shape) * SQUARES // max(first.shape)
    return upright(np.where((rows + columns) % 2, grey_levels(first), grey_levels(second)), size)


def _outlined(scan: NDArray[Any], inside: NDArray[Any], size: tuple[int, int]) -> Image.Image:
    picture, area = (
        upright(grey_levels(scan), size).convert("RGB"),
        np.asarray(upright(inside * np.uint8(255), size)) > 127,
    )
    picture.paste(COLOURS[ENHANCING], mask=Image.fromarray(area & ~ndimage.binary_erosion(area)))
    return picture


def _brain_pictures(item: ExamCase, spacing: Sequence[float], point: Sequence[int]) -> list[str]:
    """Outline the brain in the planes through `point`, which lies in the cropped exam, and in three more."""
    head, brain = item["head"], item["brain"]
    centre = [side.start + index for side, index in zip(item["box"], point, strict=True)]
    views = planes(head, brain, spacing, centre, SIDE)
    for level in np.linspace(*(bounding_box(brain)[0].indices(len(brain))[:2]), 5)[1:-1].astype(int):
        views.append(planes(head, brain, spacing, (level, *centre[1:]), SIDE)[0])
    return [data_url(_outlined(*view)) for view in views]


def write_exam_page(path: Path, item: ExamCase, volumes: dict[str, float], lesions: Sequence[Lesion]) -> None:
    exam, labels, spacing = item["exam"], item["labels"], item["mask"].grid.standard.spacing
    task = item["task"]
    scans = {name: scan for name, scan in zip(task.sequences, item["normalized"], strict=True) if name in exam.images}
    reference, registrations = scans[exam.reference], item.get("registrations", {})
    point = lesions[0].centre if lesions else [side // 2 for side in labels.shape]
    fixed = planes(reference, labels, spacing, point, SIDE)
    sequences = []
    for name, scan in scans.items():
        (axial, _, size), *_ = planes(scan, labels, spacing, point, SMALL_SIDE)
        views = zip(fixed, planes(scan, labels, spacing, point, SIDE), strict=True) if name in registrations else []
        sequences.append(
            {
                "name": sequence_title(name),
                "source": exam.images[name][0].title,
                "picture": data_url(upright(grey_levels(axial), size)),
                "registration": registrations.get(name),
                "chequers": [data_url(_chequered(a, b, size)) for (a, _, size), (b, _, _) in views],
            }
        )
    pictures = [planes(reference, labels, spacing, lesion.centre, SIDE) for lesion in lesions]
    write_page(
        path,
        "exams/reports/exam.html",
        case=exam.case,
        verdict=verdict(item.get("doubts", [])),
        expected_dice=item.get("expected_dice"),
        volumes=volumes,
        regions=[region for region in task.regions if region.name in item["mask"].scheme.regions],
        task=task,
        lesions=[
            (lesion, [data_url(overlay(*view)) for view in views])
            for lesion, views in zip(lesions, pictures, strict=True)
        ],
        legend={name: COLOURS[label] for label, name in legend(item["mask"]).items()},
        reference=sequence_title(exam.reference),
        sequences=sequences,
        spare=[source.title for source in exam.spare],
        brain=_brain_pictures(item, spacing, point) if "brain" in item else [],
    )
