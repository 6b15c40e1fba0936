"""Tells a scan's weighting from its description and the physics of its acquisition, without reading its voxels."""

from __future__ import annotations

from typing import NamedTuple

from brainbundles.exams.choosing.descriptions import Description, describe

# Values of DICOM's Image Type, as the vendors spell them.
OTHER_TYPES = {
    "a localiser": {"LOCALIZER"},
    "a projection": {"PROJECTION IMAGE", "MIP", "MNIP", "MIN_IP", "MAX_IP", "PJN"},
    "a subtraction": {"SUB", "SUBTRACTION"},
    "a diffusion scan": {"ADC", "DIFFUSION", "TRACEW"},
    "a perfusion scan": {"PERFUSION", "ASL"},
    "a functional scan": {"MOSAIC", "FMRI"},
    "an angiogram": {"ANGIO", "TOF", "FLOW_ENCODED"},
    "a susceptibility scan": {"SWI", "T2_STAR"},
    "a map": {"FIELD_MAP", "B0", "B1", "T1 MAP", "T2 MAP", "T1_MAP", "T2_MAP"},
    "not a magnitude image": {"P", "PHASE", "PHASE MAP", "R", "REAL", "I", "IMAGINARY"},
    "the fat of a Dixon scan": {"F", "FAT", "OP", "OPP_PHASE", "OUT_OF_PHASE"},
    "a picture of the screen": {"SCREEN SAVE", "POSDISP", "COLOUR"},
}
LONG_ECHO, FLUID_NULLED = 70, 1500


class Acquisition(NamedTuple):
    """What a scanner recorded. Times are in milliseconds and 0 where unknown, but `clock` is in seconds.

    `scanning` holds DICOM's Scanning Sequence and Sequence Variant, such as SE, GR, IR, EP and MP.
    """

    description: str = ""
    image_type: tuple[str, ...] = ()
    scanning: frozenset[str] = frozenset()
    echo: float = 0
    repetition: float = 0
    inversion: float = 0
    flip: float = 0
    agent: bool = False
    number: int | None = None
    clock: float | None = None


class Clues(NamedTuple):
    """What is known of a scan that may serve as the `weighting` "t1", "t2" or "flair".

    `contrast` is the log odds that its name gives for an agent, and `agent` whether its tags name one. `merit` adds
    to its rank among others. A `guessed` weighting is one that other kinds of scan could be mistaken for.
    """

    weighting: str
    contrast: float = 0
    agent: bool = False
    number: int | None = None
    clock: float | None = None
    derived: bool = False
    merit: float = 0
    guessed: bool = False

    @property
    def sequence(self) -> str:
        """The sequence that it seems to be, before the other scans and the voxels have had their say."""
        enhanced = self.contrast > 0 or (self.agent and not self.contrast)
        return "t1c" if self.weighting == "t1" and enhanced else self.weighting


def _is_gradient_echo(scan: Acquisition) -> bool:
    return "SE" not in scan.scanning and ("GR" in scan.scanning or 0 < scan.repetition < 100)


def _by_physics(scan: Acquisition) -> str | None:
    if not scan.echo:
        return None
    if scan.echo >= LONG_ECHO:
        if scan.inversion >= FLUID_NULLED or ("IR" in scan.scanning and not scan.inversion):
            return "flair"
        return "t2" if scan.repetition >= 1000 and not scan.inversion else None
    if _is_gradient_echo(scan) and not scan.inversion:
        # A long echo shows susceptibility, a steep pulse in quick repetition fluid, and a shallow one proton density.
        balanced, shallow = scan.repetition < 10 and scan.flip >= 35, 0 < scan.flip < (40, 6)[scan.repetition < 100]
        return "t1" if scan.echo <= 10 and 0 < scan.repetition <= 1000 and not balanced and not shallow else None
    short = 0 < scan.repetition <= 1000 or 300 <= scan.inversion < FLUID_NULLED
    return "t1" if short and scan.echo <= 35 else None


def _other_kind(scan: Acquisition, said: Description) -> str | None:
    by_type = next((kind for kind, types in OTHER_TYPES.items() if types & set(scan.image_type[2:])), None)
    if kind := by_type or said.other or ("an echo-planar scan" if "EP" in scan.scanning else None):
        return kind
    if said.weighting == "flair" and 0 < scan.inversion < 400:
        return "its inversion blanks fat, not fluid"
    if said.weighting == "t2" and _is_gradient_echo(scan):
        return "a gradient echo, not a T2"
    return "its echo is too short for a T2" if said.weighting == "t2" and 0 < scan.echo < 50 else None


def recognise(scan: Acquisition) -> Clues | str:
    """Return the clues to an anatomical scan, or else why it is left out."""
    said, physics = describe(scan.description), _by_physics(scan)
    if kind := _other_kind(scan, said):
        return kind
    # Many FLAIRs are called T2, and some T1s FLAIR. An inversion time that is missing proves nothing.
    overruled = (said.weighting, physics) in (("t2", "flair"), ("flair", "t1"), ("t1", "t2"), ("t1", "flair"))
    weighting = physics if overruled else said.weighting or physics or (None if scan.echo else said.likely)
    if weighting is None:
        return "neither its name nor its tags show a T1, T2 or FLAIR"
    # An angiogram, a field map and a calibration have the times of a spoiled gradient echo too.
    unprepared = _is_gradient_echo(scan) and not scan.inversion and "MP" not in scan.scanning
    guessed = not said.weighting and (unprepared or not physics) and (weighting, said.likely) != ("t1", "t1")
    derived = scan.image_type[:1] == ("DERIVED",) or bool({"MPR", "REFORMATTED"} & set(scan.image_type))
    merit = (
        0.2 * said.repeat
        - 0.1 * said.second_best  # spoilt by motion, or GE's copy from before its filter
        + 0.1 * ("NORM" in scan.image_type)  # corrected for the coil
        - 0.1 * ("ND" in scan.image_type)  # not corrected for distortion
        - 0.3 * (weighting != "t1" and said.contrast > 0)
        - 0.5 * (not said.weighting)
        - 0.7 * said.single_shot
        - 2.0 * guessed
    )
    return Clues(
        weighting, said.contrast, scan.agent, scan.number, scan.clock, derived or said.reformat, merit, guessed
    )
