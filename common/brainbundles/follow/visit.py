"""What is kept of a visit while its patient is followed, and its place in the baseline's frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from numpy.typing import NDArray
from scipy import linalg

from brainbundles.core.types import Floats, Integers, Row
from brainbundles.exams.case import ExamCase
from brainbundles.exams.grid import Grid
from brainbundles.exams.metrics.lesion_sizes import WHOLE, Diameters, Part, connected_parts
from brainbundles.exams.reports.pictures import Album, grey_levels, views_of
from brainbundles.exams.reports.row import Findings
from brainbundles.exams.transforms.registration import Scan, register
from brainbundles.follow.burden import target_diameters

ENHANCING = "et"
_FOR_REGISTERING = ("t1c", "t1", "flair", "t2")


class Anatomy:
    """A visit's mask and scans, cropped and in standard axes. `scans` are grey levels, and black outside the brain."""

    def __init__(self, case: ExamCase, findings: Findings) -> None:
        album = Album.of(case, findings.brain.inside)
        shown = album.brain | (album.labels > 0)
        self.scans = {
            name: grey_levels(scan, shown & (scan != 0), album.levels[name]) for name, scan in album.scans.items()
        }
        self.labels, self.lesions, self.colours, self.views = (
            album.labels,
            findings.lesions,
            album.colours,
            views_of(case),
        )
        self.task, self.field_of_view = case["task"], case["grid"].standard
        self.grid, self.regions = self.field_of_view.cropped(case["box"]), {each.name: each for each in self.colours}
        self.fit, self.predicted = findings.brain.fit, case.get("as_predicted", True)
        self.motion: NDArray[np.float64] = np.eye(4)
        """From this visit's millimetres to the baseline's."""

    def inside(self, *regions: str) -> NDArray[np.bool_]:
        """Return the voxels of the first of `regions` that the mask marks."""
        labels = next((self.regions[name].labels for name in regions if name in self.regions), ())
        return np.isin(self.labels, labels, kind="sort")

    def points(self, voxels: Floats | Integers) -> NDArray[np.float64]:
        """Return their places in the baseline's millimetres."""
        return apply_affine(self.motion @ self.grid.affine, voxels)

    def ml(self, *parts: Part) -> float:
        return float(sum(np.count_nonzero(part.inside) for part in parts) * self.grid.voxel_ml)

    def covers(self, points: Floats) -> NDArray[np.bool_]:
        voxels = apply_affine(np.linalg.inv(self.motion @ self.field_of_view.affine), points)
        return np.asarray(((voxels > -1) & (voxels < self.field_of_view.shape)).all(1))

    @cached_property
    def parts(self) -> dict[str, list[Part]]:
        """The connected parts of the `WHOLE` mask, and of the enhancing tumour if that is marked."""
        enhancing = {ENHANCING: connected_parts(self.inside(ENHANCING))} if ENHANCING in self.regions else {}
        return {WHOLE: [lesion.part for lesion in self.lesions], **enhancing}

    @cached_property
    def diameters(self) -> dict[str, list[Diameters]]:
        """RANO's diameters for each of `parts`."""
        crossable = self.inside("tc") & ~self.inside("cyst")
        return {
            name: [target_diameters(part, crossable[part.box], self.grid.spacing) for part in parts]
            for name, parts in self.parts.items()
        }

    def _first_guess(self, baseline: Anatomy) -> NDArray[np.float64]:
        """Two visits' headers say nothing of each other, so start from where each lies on the average brain."""
        if self.fit is None or baseline.fit is None:
            return np.eye(4)
        turn = linalg.polar(np.linalg.solve(baseline.fit, self.fit)[:3, :3])[0]
        theirs, ours = (np.linalg.inv(fit)[:3, 3] for fit in (baseline.fit, self.fit))
        return from_matvec(turn, theirs - turn @ ours)

    def register_to(self, baseline: Anatomy) -> float:
        """Set `motion` from a sequence that both have, or else from any two, and return their agreement."""
        shared = [name for name in (*_FOR_REGISTERING, *self.scans) if name in self.scans and name in baseline.scans]
        theirs, ours = (each.scans[shared[0] if shared else each.views[-1].sequence] for each in (baseline, self))
        start = Grid(self.grid.shape, self._first_guess(baseline) @ self.grid.affine)
        result = register(Scan.of(theirs, baseline.grid, 0), Scan.of(ours, start, 0), start)
        self.motion = result.grid.affine @ np.linalg.inv(self.grid.affine)
        return result.agreement


@dataclass
class FollowedVisit:
    """`anatomy` is None if the exam has failed. With any `obstacles`, the visit is compared with no other."""

    row: Row
    anatomy: Anatomy | None
    obstacles: list[str] = field(default_factory=list)
    agreement: float | None = None


def usable(visits: Sequence[FollowedVisit]) -> list[tuple[FollowedVisit, Anatomy]]:
    return [(visit, visit.anatomy) for visit in visits if visit.anatomy and not visit.obstacles]
