"""The imaging response by the rules of RANO 2010, and the rows of `changes.csv` and `matches.csv`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from brainbundles.core.types import Row, number
from brainbundles.exams.metrics.lesion_sizes import WHOLE
from brainbundles.exams.reports.row import volume_columns
from brainbundles.exams.task import MENINGIOMA, METASTASES, Task
from brainbundles.exams.transforms.registration import GOOD_AGREEMENT
from brainbundles.follow.equivocal import has_grown, is_clearly_new
from brainbundles.follow.matching import Change, compare_lesions, unseen
from brainbundles.follow.visit import ENHANCING, Anatomy, FollowedVisit, usable

MEASURABLE_MM = 10.0
PROGRESSION, MINOR, PARTIAL = 1.25, 0.75, 0.5
NOT_ASSESSABLE = "not_assessable"
EQUIVOCAL = "The model's masks may differ that much without any change. Check them, and give copies of them as --masks."
MATCH_COLUMNS = ("patient", "case", "lesion", "event", "earlier_case", "earlier_lesions")


class Disease(NamedTuple):
    """The sum of the measurable lesions' products in mm², and whether there is any lesion, measurable or not."""

    burden: float
    present: bool


def percent(value: float | None, start: float | None) -> float | None:
    return round(100 * (value / start - 1), 1) + 0.0 if start and value is not None else None


def respond(earlier: Sequence[Disease], now: Disease, *, minor: bool) -> tuple[str, str]:
    """Return the response where no lesion is new, and its reason. `earlier` begins with the baseline."""
    baseline, nadir = earlier[0], min(each.burden for each in earlier)
    if now.burden and not nadir:
        return "progression", "A lesion has become measurable."
    if now.burden and now.burden >= PROGRESSION * nadir:
        return "progression", f"The burden is {percent(now.burden, nadir):.0f}% above its smallest earlier value."
    if baseline.present and not now.present:
        return "complete", "None of the measured disease is left."
    if not baseline.burden:
        return "stable", "No lesion is measurable, and none is new."
    share = now.burden / baseline.burden
    response = "partial" if share <= PARTIAL else "minor" if minor and share <= MINOR else "stable"
    return response, f"The burden is {share:.0%} of the baseline's."


def change_columns(*tasks: Task) -> tuple[str, ...]:
    names = [column.removesuffix("_ml") for column in volume_columns(*tasks)]
    volumes = (f"{name}_{ending}" for name in names for ending in ("ml", "change_ml", "change_percent"))
    burden = "basis", "burden_mm2", "burden_change_percent", "burden_over_nadir_percent"
    return "patient", "case", "visit", "day", "response", "message", "new_lesions", *burden, *volumes, "agreement"


@dataclass
class Course:
    """One patient's `visits` in order. `rows` gets one for each, the baseline too, and `changes` one for each that is
    compared with the one before."""

    patient: str
    visits: list[FollowedVisit]
    rows: list[Row] = field(default_factory=list)
    matches: list[Row] = field(default_factory=list)
    changes: dict[str, Change] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for visit in self.visits:
            self._place(visit)
        # One limit for all, or a thicker slice alone would make a lesion shrink to nothing.
        thickest = max((max(anatomy.grid.spacing) for _, anatomy in usable(self.visits)), default=0)
        self.measurable_mm = max(MEASURABLE_MM, 2 * thickest)
        self.measured = self._what_to_measure()
        for index, visit in enumerate(self.visits):
            if visit.anatomy and self.measured not in visit.anatomy.parts:
                visit.obstacles.append(f"{visit.row['case']}: its mask does not mark enhancing tumour. Add its T1c.")
            self.rows.append(self._volumes(visit) | self._assessed(visit, self.visits[:index]))

    def _place(self, visit: FollowedVisit) -> None:
        baseline, case = self.visits[0].anatomy, visit.row["case"]
        if visit.row["status"] != "ok":
            visit.obstacles.append(f"The status of {case} is {visit.row['status']}. {visit.row['message']}")
        if visit.row["visit"] is None:
            visit.obstacles.append(f"{self.patient}: the order of its visits is unknown. Give it with --visits.")
        if not (baseline and visit.anatomy) or visit.anatomy is baseline:
            return
        visit.agreement = round(visit.anatomy.register_to(baseline), 2)
        if visit.agreement < GOOD_AGREEMENT:
            visit.obstacles.append(
                f"{case}: fits the baseline poorly (agreement {visit.agreement:.2f}). Check that both show one patient."
            )
        elif unseen(baseline, visit.anatomy) or unseen(visit.anatomy, baseline):
            visit.obstacles.append(f"{case}: it or the baseline does not cover the other's lesions. Give whole scans.")

    def disease(self, visit: Anatomy, part: str) -> Disease:
        diameters = visit.diameters[part]
        products = (each.product for each in diameters if min(each.long, each.short) >= self.measurable_mm)
        return Disease(round(sum(products), 1), bool(diameters))

    def _what_to_measure(self) -> str:
        """A glioma without measurable enhancement at baseline is followed by its whole lesion."""
        if not (baseline := self.visits[0].anatomy) or ENHANCING not in baseline.parts:
            return WHOLE
        enhancing, whole = (self.disease(baseline, part) for part in (ENHANCING, WHOLE))
        always = baseline.task.name in (MENINGIOMA.name, METASTASES.name)
        return ENHANCING if always or enhancing.burden or (enhancing.present and not whole.burden) else WHOLE

    @property
    def basis(self) -> str | None:
        if not (baseline := self.visits[0].anatomy):
            return None
        return "enhancing" if self.measured == ENHANCING else "flair" if "wt" in baseline.regions else "lesion"

    def _volumes(self, visit: FollowedVisit) -> Row:
        row = {name: visit.row[name] for name in ("patient", "case", "visit", "day")}
        row |= {"basis": self.basis, "agreement": visit.agreement}
        for name in visit.anatomy.regions if visit.anatomy else ():
            row[f"{name}_ml"] = now = visit.row[f"{name}_ml"]
            if visit.row["visit"] and (start := self.visits[0].row.get(f"{name}_ml")) is not None:
                row[f"{name}_change_ml"] = round(number(now) - number(start), 3)
                row[f"{name}_change_percent"] = percent(number(now), number(start))
        if visit.anatomy and self.measured in visit.anatomy.parts:
            row["burden_mm2"] = burden = self.disease(visit.anatomy, self.measured).burden
            if self.rows and visit.row["visit"]:
                row["burden_change_percent"] = percent(burden, number(self.rows[0].get("burden_mm2") or 0))
        return row

    def _assessed(self, visit: FollowedVisit, before: Sequence[FollowedVisit]) -> Row:
        if not before:
            return {"response": "baseline", "message": " ".join(visit.obstacles)}
        if (obstacles := [*before[0].obstacles, *visit.obstacles]) or not (now := visit.anatomy):
            return {"response": NOT_ASSESSABLE, "message": " ".join(dict.fromkeys(obstacles))}
        earlier = usable(before)
        (_, baseline), (last, previous) = earlier[0], earlier[-1]
        self.changes[str(visit.row["case"])] = change = compare_lesions(previous, now)
        names = {"patient": self.patient, "case": visit.row["case"], "earlier_case": last.row["case"]}
        self.matches += [
            names | {"lesion": lesion, "event": event, "earlier_lesions": " ".join(map(str, sources))}
            for lesion, sources, event in change.matches
        ]
        history, disease = [self.disease(each, self.measured) for _, each in earlier], self.disease(now, self.measured)
        response, reason = respond(history, disease, minor=self.basis == "flair")
        clear = response == "progression" and has_grown([each for _, each in earlier], now, self.measured)
        if cause := self._further_progression(change, baseline, previous, now):
            response, reason = "progression", f"{cause} {reason}" if response == "progression" else cause
            clear = clear or not change.new or is_clearly_new(change, now, self.measurable_mm)
        if response == "progression" and not clear and (previous.predicted or now.predicted):
            response, reason = NOT_ASSESSABLE, f"{reason} {EQUIVOCAL}"
        over_nadir = percent(disease.burden, min(each.burden for each in history))
        return {
            "response": response,
            "message": reason,
            "new_lesions": change.new,
            "burden_over_nadir_percent": over_nadir,
        }

    def _further_progression(self, change: Change, baseline: Anatomy, previous: Anatomy, now: Anatomy) -> str | None:
        if change.new:
            return "A lesion is new." if change.new == 1 else f"{change.new} lesions are new."
        if previous is not baseline and compare_lesions(baseline, now).new:
            return "A lesion that the baseline did not have is still there."
        watched = self.measured == WHOLE and ENHANCING in baseline.parts and ENHANCING in now.parts
        return "Enhancement has become measurable." if watched and self.disease(now, ENHANCING).burden else None
