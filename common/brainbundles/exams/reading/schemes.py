"""Label schemes: what the values in a mask file mean. They are declared, never inferred from the values."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from brainbundles.core.errors import BundleError, unknown
from brainbundles.core.inputs.tree import volume_stem
from brainbundles.exams.task import (
    BACKGROUND,
    CYST,
    ENHANCING,
    GLIOMA,
    MENINGIOMA,
    MENINGIOMA_RT,
    METASTASES,
    NECROSIS,
    OEDEMA,
    OWN,
    PAEDIATRIC,
    Task,
    own_task,
)

# What a label's name means in a glioma. The first match counts.
_MEANINGS = (
    (r"background|cavity|resection|^rc$", BACKGROUND),
    (r"edema|flair|snfh|whole|^(ed|wt|tumou?r)$", OEDEMA),
    (r"(non|(?<![a-z])(not?|un))[\W_]*(contrast[\W_]*)?enh|necro|ncr|^(netc?|tc)$", NECROSIS),
    (r"enhanc|^et$", ENHANCING),
    (r"core", NECROSIS),
)
_OUTSIDE_IN = (BACKGROUND, OEDEMA, NECROSIS, ENHANCING)


def _compartment(name: str) -> int | None:
    return next((label for pattern, label in _MEANINGS if re.search(pattern, name, re.IGNORECASE)), None)


@dataclass(frozen=True, eq=False)
class Scheme:
    """Maps each value that a file may hold, other than 0, to one of a task's labels.

    Where it marks only some of the task's regions, `marked` names those, and it says nothing of the others.
    """

    name: str
    values: Mapping[int, int]
    task: Task = GLIOMA
    marked: tuple[str, ...] | None = None

    @property
    def regions(self) -> tuple[str, ...]:
        return self.marked or self.task.region_names

    @property
    def whole_tumour_only(self) -> bool:
        """Whether it marks the task's whole region, and leaves out the parts that the task has."""
        return bool(self.task.whole) and self.regions == self.task.region_names[:1] != self.task.region_names

    def _names(self, label: int) -> list[str]:
        """The marked regions that hold a label, innermost first."""
        return [each.name for each in self.task.regions[::-1] if label in each.labels and each.name in self.regions]

    def translation(self, task: Task) -> tuple[dict[int, int], tuple[str, ...]] | None:
        """Return `task`'s label for each of these, and the regions that are then marked. None if any has no match."""
        labels = set(self.values.values()) - {BACKGROUND}
        if shared := tuple(name for name in task.region_names if name in self.regions):
            names = {label: next(filter(shared.__contains__, self._names(label)), "") for label in labels}
            if all(names.values()):
                return {label: task.label_of(name) for label, name in names.items()}, shared
        if self.whole_tumour_only and self.name == "binary" and task.whole:
            return dict.fromkeys(labels, task.label_of(task.whole.name)), (task.whole.name,)
        if self.task.name == OWN and task.regions == GLIOMA.regions:
            meanings = {label: _compartment(self.task.labels[label - 1].title) for label in labels}
            found = {label: meaning for label, meaning in meanings.items() if meaning is not None}
            if len(found) == len(labels) and any(found.values()):
                return found, task.region_names[: 1 if set(found.values()) <= {BACKGROUND, OEDEMA} else None]
        return None

    def for_task(self, task: Task, source: object) -> Scheme:
        """Return what the same values mean in another task. `source` is named if they have no meaning there."""
        if (found := self.translation(task)) is None:
            ours, theirs = (", ".join(label.title for label in each.labels) for each in (self.task, task))
            raise BundleError(
                f"{source}: its labels ({ours}) are not the task's ({theirs}). "
                "Pass --label_scheme to say what its values mean, or train a bundle on these labels."
            )
        values = {value: found[0].get(label, BACKGROUND) for value, label in self.values.items()}
        return Scheme(self.name, values, task, found[1])


def task_scheme(task: Task) -> Scheme:
    """The values that a task's own masks have."""
    if task.labels == GLIOMA.labels:
        return replace(SCHEMES["brats2023"], task=task)
    return Scheme(task.name, {label.value: number for number, label in enumerate(task.labels, start=1)}, task)


SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Scheme("brats2021", {1: NECROSIS, 2: OEDEMA, 4: ENHANCING}),
        Scheme("brats2023", {1: NECROSIS, 2: OEDEMA, 3: ENHANCING}),
        Scheme("brats2024", {1: NECROSIS, 2: OEDEMA, 3: ENHANCING, 4: BACKGROUND}),
        Scheme("decathlon", {1: OEDEMA, 2: NECROSIS, 3: ENHANCING}),
        Scheme("paediatric2024", {1: ENHANCING, 2: NECROSIS, 3: CYST, 4: OEDEMA}, PAEDIATRIC),
        Scheme("binary", {1: OEDEMA}, marked=("wt",)),
    )
}
# Stands for the values of whichever task a mask is read for.
TASKS_OWN = Scheme("task", {})
# The paediatric releases of 2023 and 2024 share their names, and only the later one has the value 4.
PAEDIATRIC_UNDATED = replace(SCHEMES["paediatric2024"])


def named_scheme(name: str | None) -> Scheme | None:
    known = SCHEMES | {TASKS_OWN.name: TASKS_OWN}
    if name is not None and name not in known:
        raise unknown("label scheme", name, known)
    return known.get(name or "")


def scheme_of_names(regions: Mapping[str, Sequence[int]], source: Path) -> Scheme:
    """Return the scheme that gives these names to values: glioma's if they are its three parts, and else its own."""
    meanings = {name: _compartment(name) for name in regions}
    if len(meanings) == 3 and set(meanings.values()) == {NECROSIS, OEDEMA, ENHANCING}:
        outside_in = sorted(regions, key=lambda name: _OUTSIDE_IN.index(meanings[name] or 0))
        return Scheme(f"of {source}", {value: meanings[name] or 0 for name in outside_in for value in regions[name]})
    try:
        task, values = own_task(regions)
    except BundleError as error:
        raise BundleError(f"{source}: {error}") from error
    return Scheme(f"of {source}", values, task)


def release_scheme(path: Path) -> Scheme | None:
    """Return the scheme of the public release that a mask's name or folder shows, or that of a whole-tumour mask."""
    stem = (volume_stem(path) or "").lower()
    name, whole_path = f"{path.parent.name.lower()}/{stem}", str(path).lower()
    years = re.findall(r"brats[-_ ]?(?:peds?[-_ ]?)?(?:20)?(2[345])(?!\d)", whole_path)
    year = int(years[-1]) if years else 0
    if re.search(r"(?<![a-z])(wt|whole[-_ ]?tumou?r)([-_ ]?(mask|seg|label))?$", stem):
        return SCHEMES["binary"]
    if "brats-ped-" in name:
        return {0: PAEDIATRIC_UNDATED, 23: SCHEMES["brats2023"]}.get(year, SCHEMES["paediatric2024"])
    if "brats-men-rt-" in name:
        return task_scheme(MENINGIOMA_RT)
    if re.search(r"brats-men-\d", name):
        return task_scheme(MENINGIOMA)
    if re.search(r"brats-met-\d", name):  # the release of 2025 adds the cavity
        return replace(SCHEMES["brats2024"], task=METASTASES)
    if re.search(r"brats-(gli|ssa)-\d", name):  # 2024 kept the names, but numbers its visits from 100
        return SCHEMES["brats2024" if year >= 24 or re.search(r"brats-gli-\d{5}-1\d\d", name) else "brats2023"]
    return SCHEMES["brats2021"] if re.search(r"brats(1[789]|20|2021)_", name) else None
