"""Reads protocols.txt into what a scanner would record of each series."""
# mypy: ignore-errors

from pathlib import Path
from typing import NamedTuple

from brainbundles.exams.choosing.clues import Acquisition

# The kind of sequence; the echo, repetition and inversion times; the flip angle; and the scan that it looks most like.
PHYSICS = {
    "t1": ("SE", 11, 550, 0, 90, "t1"),
    "t1space": ("SE", 19, 700, 0, 120, "t1"),
    "t1flair": ("SE IR", 22, 2000, 860, 130, "t1"),
    "flash": ("GR", 2.5, 250, 0, 70, "t1"),
    "mprage": ("GR IR MP", 2.9, 1900, 900, 9, "t1"),
    "bravo": ("GR", 3.2, 8.2, 450, 12, "t1"),
    "vibe": ("GR", 2.4, 5.6, 0, 10, "t1"),
    "tof": ("GR", 3.5, 22, 0, 18, "t1"),
    "scout": ("GR", 2, 6, 0, 20, "t1"),
    "t2": ("SE", 98, 4800, 0, 150, "t2"),
    "haste": ("SE", 80, 1100, 0, 90, "t2"),
    "pd": ("SE", 14, 3000, 0, 150, "t2"),
    "stir": ("SE IR", 45, 4000, 160, 140, "t2"),
    "ciss": ("GR", 2.6, 5.8, 0, 55, "t2"),
    "flair": ("SE IR", 110, 9000, 2500, 150, "flair"),
    "flair3d": ("SE IR", 340, 5000, 1650, 120, "flair"),
    "t2star": ("GR", 20, 700, 0, 20, "flair"),
    "swi": ("GR", 20, 28, 0, 15, "flair"),
    "dwi": ("EP SE", 85, 5000, 0, 90, "flair"),
    "adc": ("EP SE", 85, 5000, 0, 90, "t2"),
    "dsc": ("EP GR", 30, 1500, 0, 60, "flair"),
}
# Projections, maps and subtractions are merely derived, so that their names must keep them out.
IMAGE_TYPES = dict.fromkeys(("mpr", "sub", "mip", "map"), ("DERIVED", "SECONDARY", "OTHER")) | {
    part: ("ORIGINAL", "PRIMARY", value)
    for part, value in {"phase": "P", "water": "W", "fat": "F", "inphase": "IP", "opposed": "OP"}.items()
}
# What is made of the scan before it, and so has its time.
SAME_TIME = {"mpr", "sub", "mip", "phase", "copy", "inphase", "opposed", "fat"}
# The millimetres that the slices span.
SPANS = {"few": 24, "slab": 64}


class Series(NamedTuple):
    """`axis` is 0 for axial slices, 1 for coronal and 2 for sagittal. `span` is None for the whole head."""

    serves_as: str
    acquisition: Acquisition
    looks_like: str
    axis: int
    thickness: float
    span: int | None


def _protocol(style, lines):
    series, injected, clock = [], False, 36000.0
    for line in lines:
        if line == "inject":
            injected = True
            continue
        serves_as, description, physics, geometry = (cell.strip() for cell in line.split("|"))
        (kind, _, part), (plane, thickness, *span) = physics.partition(" "), geometry.split()
        scanning, *times, look = PHYSICS[kind]
        clock += 180 * (part not in SAME_TIME)
        known = {"description": description, "image_type": IMAGE_TYPES.get(part, ("ORIGINAL", "PRIMARY", "M"))}
        if style != "stripped":
            known |= dict(zip(("echo", "repetition", "inversion", "flip"), times, strict=True))
            known |= {"scanning": frozenset(scanning.split()), "clock": clock}
            known |= {"agent": style == "everywhere" or (style == "agent" and injected)}
        acquisition = Acquisition(number=len(series) + 1, **known)
        look = "t1c" if injected and look == "t1" else look
        axis = ("ax", "cor", "sag").index(plane)
        series.append(Series(serves_as, acquisition, look, axis, float(thickness), SPANS[span[0]] if span else None))
    return series


def read_protocols():
    """Return each protocol's series, under its title."""
    protocols = {}
    for block in Path(__file__).with_suffix(".txt").read_text("utf-8").split("\n== ")[1:]:
        heading, *lines = block.strip().splitlines()
        title, style = heading.split(" | ")
        protocols[title] = _protocol(style, lines)
    return protocols
