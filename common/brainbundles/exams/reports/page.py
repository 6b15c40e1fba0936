"""An exam's preview and report: its lesions, and pictures for checking each step that led to them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from brainbundles.core.catalog import METADATA, VERSION, weights_digest
from brainbundles.core.files import read_json, write_bytes
from brainbundles.core.outputs.pages import write_page
from brainbundles.engines.case import verdict
from brainbundles.exams.case import ExamCase
from brainbundles.exams.grid import bounding_box
from brainbundles.exams.metrics.lesion_sizes import WHOLE, Lesion, connected_parts
from brainbundles.exams.reports.pictures import PLANES, Album, Picture, View, cut, grey_levels, views_of, window
from brainbundles.exams.reports.preview import preview
from brainbundles.exams.reports.row import Findings, volume_columns
from brainbundles.exams.task import sequence_title

PREVIEW, REPORT = "previews/{}.png", "reports/{}.html"
MONTAGE, SQUARES = 6, 8
# How many lesions get pictures of their own, and how many a row in the page.
MOST_DRAWN, MOST_LISTED = 8, 50
# What is shown around a brain mask. It reaches into the bone, and stays well below the skin.
RIM_MM = 6
BRAIN_COLOUR, DROPPED_COLOUR = (230, 159, 0), (255, 90, 200)


def model_title(bundle: Path) -> str:
    metadata = read_json(bundle / METADATA)
    return f"{metadata.get('name', bundle.name)} {metadata.get('version', '')}, weights {weights_digest(bundle)[:8]}"


class ExamPages:
    """`origin` says where the mask comes from."""

    def __init__(self, case: ExamCase, findings: Findings, origin: str) -> None:
        self.case, self.findings, self.origin = case, findings, origin
        self.album, self.views = Album.of(case, findings.brain.inside), views_of(case)
        self.dropped = connected_parts(case["dropped"]) if "dropped" in case else []
        middle = tuple(side // 2 for side in case["labels"].shape)
        cores = [lesion for lesion in findings.lesions if len(lesion.diameters) > 1]
        self.point = (cores or findings.lesions)[0].centre if findings.lesions else middle

    def _picture(self, view: View, axis: int, index: int) -> Picture:
        picture = self.album.picture(view, axis, index)
        if self.dropped:
            picture.outline(cut(self.case["dropped"], axis, index), DROPPED_COLOUR, dashed=True)
        return picture

    def _numbered(self, view: View, axis: int, index: int) -> Picture:
        picture = self._picture(view, axis, index)
        for number, (inside, corner) in enumerate((each.part for each in self.findings.lesions[:MOST_LISTED]), start=1):
            if 0 <= index - corner[axis] < inside.shape[axis]:
                picture.name(cut(inside, axis, index - corner[axis]), np.delete(corner, axis).tolist(), str(number))
        return picture

    def _around(self, point: Sequence[int]) -> list[tuple[View, int, int]]:
        """Take each view's axial slice, and the other two planes of the innermost view that has an outline there."""
        label = self.album.labels[*point]
        outlined = [view for view in self.views if any(label in region.labels for region in view.regions)]
        inner = outlined[-1] if outlined else self.views[0]
        return [*((view, 0, point[0]) for view in self.views), *((inner, axis, point[axis]) for axis in (1, 2))]

    def _lesion(self, lesion: Lesion) -> list[Picture]:
        """Draw the whole lesion's diameters on the first view, and on the second those of its enhancing part."""
        inner = [region for region in self.views[-1].regions if region.name in lesion.diameters]
        chosen = next((region for region in inner if region.name == "et"), inner[0] if inner else None)
        measured = [(self.views[0], WHOLE, "lesion")]
        measured += [(self.views[-1], chosen.name, chosen.title.lower())] if chosen else []
        pictures = []
        for view, name, title in measured:
            diameters = lesion.diameters[name]
            pictures.append(picture := self._numbered(view, 0, diameters.plane))
            picture.measure(diameters.ends)
            long, short = round(diameters.long, 1), round(diameters.short, 1)  # as the table has them
            picture.caption += f": {title} {long:.0f} \N{MULTIPLICATION SIGN} {short:.0f} mm"
        return pictures + [self._numbered(*each) for each in self._around(lesion.centre)[len(pictures) :]]

    def _montage(self) -> list[list[Picture]]:
        span = bounding_box(self.album.labels if self.findings.lesions else self.album.brain)[0]
        levels = np.unique((span.start + (np.arange(MONTAGE) + 0.5) * (span.stop - span.start) / MONTAGE).astype(int))
        return [[self._numbered(view, 0, level) for level in levels.tolist()] for view in self.views]

    def _dropped(self) -> list[tuple[float, list[Picture]]]:
        found = []
        for part in self.dropped[:MOST_DRAWN]:
            voxels = part.voxels
            centre = voxels[np.square(voxels - voxels.mean(0)).sum(1).argmin()].tolist()
            found.append(
                (len(voxels) * self.case["grid"].voxel_ml, [self._numbered(*at) for at in self._around(centre)])
            )
        return found

    def _chequered(self, sequence: str, axis: int) -> Picture:
        names = self.case["exam"].reference, sequence
        fixed, moved = (self.album.picture(View(name, ()), axis, self.point[axis]) for name in names)
        sides = zip(fixed.pixels.shape, fixed.size[::-1], strict=True)
        rows, columns = np.ix_(*((np.arange(n) * mm / n * SQUARES // max(fixed.size)) for n, mm in sides))
        return Picture(np.where((rows + columns) % 2, fixed.pixels, moved.pixels), fixed.size, axis, PLANES[axis])

    def _brain_mask(self) -> list[Picture]:
        """Outline the brain, with a narrow rim of what was removed, through the tumour and at three more levels."""
        spacing = np.array(self.album.spacing)
        box = bounding_box(self.case["brain"], margin=int(RIM_MM / spacing.min()) + 1)
        head, brain = self.case["head"][box], self.case["brain"][box]
        centre = [a.start + index - b.start for a, index, b in zip(self.case["box"], self.point, box, strict=True)]
        levels = np.linspace(0, len(brain), 5)[1:-1].astype(int).tolist()
        pictures, grey = [], window(head, brain)
        for axis, index in [*enumerate(np.clip(centre, 0, np.subtract(brain.shape, 1))), *((0, n) for n in levels)]:
            inside = cut(brain, axis, index)
            near = ndimage.distance_transform_edt(~inside, np.delete(spacing, axis)) <= RIM_MM
            scan = grey_levels(cut(head, axis, index).astype(np.float32), near & inside.any(), grey)
            pictures.append(self.album.framed(scan, axis, PLANES[axis]))
            pictures[-1].outline(inside, BRAIN_COLOUR)
        return pictures

    def write_preview(self, path: Path) -> None:
        row, columns = self.findings.row, volume_columns(self.case["task"])
        sizes = ", ".join(f"{name.removesuffix('_ml').upper()} {row[name]:.1f} ml" for name in columns if name in row)
        pictures = [self._picture(*each) for each in self._around(self.point)]
        legend = {region.title: colour for region, colour in self.album.colours.items()}
        legend |= {"Left out": DROPPED_COLOUR} if self.dropped else {}
        write_bytes(path, preview(pictures, f"{self.case['exam'].case[-60:]}:  {sizes}", legend))

    def write_report(self, path: Path) -> None:
        case, exam, registrations = self.case, self.case["exam"], self.case.get("registrations", {})
        sequences = [
            {
                "name": sequence_title(name),
                "source": exam.images[name][0].title,
                "picture": self.album.picture(View(name, ()), 0, self.point[0]),
                "registration": registrations.get(name),
                "chequers": [self._chequered(name, axis) for axis in range(3) if name in registrations],
            }
            for name in self.album.scans
        ]
        write_page(
            path,
            "exams/reports/exam.html",
            case=exam.case,
            source=exam.source,
            verdict=verdict(case.get("doubts", [])),
            origin=self.origin,
            version=VERSION,
            row=self.findings.row,
            task=case["task"],
            colours=self.album.colours,
            rows=self.findings.lesion_rows[:MOST_LISTED],
            lesions=[self._lesion(lesion) for lesion in self.findings.lesions[:MOST_DRAWN]],
            dropped=self._dropped(),
            montage=self._montage(),
            reference=sequence_title(exam.reference),
            sequences=sequences,
            spare=exam.spare,
            brain=self._brain_mask() if "brain" in case else [],
            whole_brain=self.findings.brain.ml is not None,
        )
