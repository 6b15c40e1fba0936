"""A patient's page: the response at each visit, the curves, and the same planes side by side."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from brainbundles.core.outputs.pages import write_page
from brainbundles.core.types import Floats, Row, number
from brainbundles.exams.grid import Grid
from brainbundles.exams.reports.pictures import PLANES, Colour, Picture, View
from brainbundles.exams.task import sequence_title
from brainbundles.follow.response import NOT_ASSESSABLE, Course
from brainbundles.follow.visit import Anatomy

PAGE = "patients/{}.html"
MOST_PLACES = 5
# The curves' drawing area.
WIDTH, HEIGHT = 440, 170


class Curve(NamedTuple):
    """Each point has its x and y, and whether its visit was assessed."""

    title: str
    colour: Colour
    points: list[tuple[float, float, bool]]


class Chart(NamedTuple):
    title: str
    top: float
    curves: list[Curve]


def _positions(course: Course) -> list[float]:
    days = [row["day"] for row in course.rows]
    times = np.arange(len(days)) if None in days or not days[-1] else np.array(days)
    return (times / times[-1] * WIDTH).round(1).tolist()


def _assessed(row: Row) -> bool:
    """A baseline has a message only if it cannot serve as one."""
    return not row["message"] if row["response"] == "baseline" else row["response"] != NOT_ASSESSABLE


def _chart(course: Course, title: str, series: Sequence[tuple[str, Colour, str]]) -> Chart:
    highest = max(number(row.get(column) or 0) for row in course.rows for *_, column in series) or 1
    unit = 10.0 ** np.floor(np.log10(highest))
    top, curves = float(np.ceil(highest / unit) * unit), []
    for name, colour, column in series:
        known = ((x, row) for x, row in zip(_positions(course), course.rows, strict=True) if column in row)
        points = [(x, round(HEIGHT * (1 - number(row[column]) / top), 1), _assessed(row)) for x, row in known]
        curves.append(Curve(name, colour, points))
    return Chart(title, top, curves)


def _picture(visit: Anatomy | None, frame: Grid, view: View, axis: int, point: Floats) -> Picture | None:
    """Draw the plane of the baseline's `frame` through `point`."""
    if visit is None:
        return None
    sequence = view.sequence if view.sequence in visit.scans else visit.views[-1].sequence
    level = apply_affine(np.linalg.inv(frame.affine), point)[axis]
    plane = np.insert(np.indices(np.delete(frame.shape, axis).tolist(), float), axis, level, axis=0)
    to_visit = np.linalg.inv(visit.motion @ visit.grid.affine) @ frame.affine
    voxels = np.moveaxis(apply_affine(to_visit, np.moveaxis(plane, 0, -1)), -1, 0)[:, ::-1, ::-1]
    grey, labels = (
        ndimage.map_coordinates(a, voxels, order=n) for a, n in ((visit.scans[sequence], 1), (visit.labels, 0))
    )
    height, width = (np.delete(frame.spacing, axis) * grey.shape).round(1).tolist()
    picture = Picture(grey, (width, height), axis, f"{PLANES[axis]} {sequence_title(sequence)}")
    for region in (visit.regions[each.name] for each in view.regions if each.name in visit.regions):
        picture.outline(np.isin(labels[::-1, ::-1], region.labels), visit.colours[region])
    return picture


def _places(course: Course, baseline: Anatomy) -> Iterator[tuple[str, Floats]]:
    """Yield what to look at: the largest lesion, then all that is new, then the baseline's other lesions."""
    first = [
        (f"Lesion {n} of the baseline", baseline.points(np.array(each.centre)))
        for n, each in enumerate(baseline.lesions, 1)
    ]
    yield from first[:1]
    for visit in course.visits:
        if (change := course.changes.get(str(visit.row["case"]))) and (now := visit.anatomy):
            for lesion, match in zip(now.lesions, change.matches, strict=False):
                if match.event == "new":
                    yield (
                        f"Lesion {match.lesion}, new at visit {visit.row['visit']}",
                        now.points(np.array(lesion.centre)),
                    )
            for focus in change.foci:
                yield f"Enhancement that is new at visit {visit.row['visit']}", now.points(focus.voxels.mean(0))
    yield from first[1:]


def _sections(course: Course, baseline: Anatomy) -> list[tuple[str, list[list[Picture | None]]]]:
    frame = baseline.grid.resized(np.rint(np.multiply(baseline.grid.shape, baseline.grid.spacing)).astype(int).tolist())
    middle = "The middle of the brain", baseline.points(np.divide(baseline.grid.shape, 2))
    sections = []
    for index, (title, point) in enumerate(list(_places(course, baseline))[:MOST_PLACES] or [middle]):
        cuts = [(view, 0) for view in baseline.views] + [(baseline.views[-1], 1)] * (index == 0)
        sections.append((title, [[_picture(each.anatomy, frame, *at, point) for each in course.visits] for at in cuts]))
    return sections


def write_patient_page(folder: Path, stem: str, course: Course) -> str:
    """Return its path below `folder`."""
    name, baseline = PAGE.format(stem), course.visits[0].anatomy
    colours = baseline.colours if baseline else {}
    charts = []
    if baseline and course.rows[0]["visit"]:
        volumes = [(region.title, colour, f"{region.name}_ml") for region, colour in colours.items()]
        charts = [
            _chart(course, "Volume, ml", volumes),
            _chart(course, "Burden, mm²", [("Burden", (60, 60, 60), "burden_mm2")]),
        ]
    write_page(
        folder / name,
        "follow/patient.html",
        course=course,
        colours=colours,
        charts=charts,
        positions=_positions(course),
        width=WIDTH,
        height=HEIGHT,
        sections=_sections(course, baseline) if baseline else [],
    )
    return name
