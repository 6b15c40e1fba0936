"""What a bundle reads and marks: its sequences, labels and regions. Glioma is the default."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, NotRequired, TypedDict

from brainbundles.core.errors import BundleError
from brainbundles.core.settings import SCAN_FLAGS, escaped, unescaped

# The sequences that are recognised by their usual names and their DICOM tags.
SEQUENCES = SCAN_FLAGS
_TITLES = {"t1": "T1", "t1c": "T1c", "t2": "T2", "flair": "FLAIR"}
REFERENCE_ORDER = ("t1c", "flair", "t2", "t1")
# The name of a task that the user's data or flags have declared.
OWN = "own"
MAX_LABELS = 32
# Tables have columns of their own by these names.
_RESERVED = {
    "background",
    "mean",
    "name",
    "case",
    "source",
    "status",
    "message",
    "mask",
    "preview",
    "report",
    "lesions",
}


class Code(NamedTuple):
    """A coded concept, as a DICOM SEG states it."""

    value: str
    scheme: str
    meaning: str


NEOPLASM = Code("108369006", "SCT", "Neoplasm")


def column_name(text: str) -> str:
    """Spell a user's name for a label or a sequence as it stands in columns and configs."""
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


def sequence_title(sequence: str) -> str:
    return _TITLES.get(sequence, sequence.upper())


class Label(NamedTuple):
    """One kind of tissue. `value` stands for it in the task's own mask files, and `title` is shown to people."""

    name: str
    title: str
    value: int
    code: Code = NEOPLASM


class Region(NamedTuple):
    """One output of the network: the voxels with any of `labels`, which are numbered from 1 in the task's order."""

    name: str
    title: str
    labels: tuple[int, ...]
    code: Code = NEOPLASM


class LabelConfig(TypedDict):
    name: str
    title: str
    value: int
    code: NotRequired[list[str]]


class RegionConfig(TypedDict):
    name: str
    title: str
    labels: list[str]
    code: NotRequired[list[str]]


class TaskConfig(TypedDict):
    name: str
    sequences: list[str]
    reference: list[str]
    labels: list[LabelConfig]
    regions: list[RegionConfig]
    parts_need: str | None
    keep_skull: bool


@dataclass(frozen=True)
class Task:
    """Inside the package, a mask's voxels are 0 for background and else the number of one of `labels`, from 1.

    Attributes:
        name: a known kind of tumour, or `OWN`.
        sequences: the network's input channels.
        reference: the mask lies on the first of these that an exam has.
        labels: the kinds of tissue.
        regions: the network's output channels. Any two are apart, or the later lies inside the earlier.
        parts_need: a sequence without which only the `whole` region can be marked.
        keep_skull: whether the network sees the whole head, and not the brain alone.
    """

    name: str
    sequences: tuple[str, ...]
    reference: tuple[str, ...]
    labels: tuple[Label, ...]
    regions: tuple[Region, ...]
    parts_need: str | None = None
    keep_skull: bool = False

    def __post_init__(self) -> None:
        if problem := next(iter(self._problems()), None):
            raise BundleError(f"the task cannot be used: {problem}.")

    def _problems(self) -> Iterable[str]:
        for names in (self.sequences, [each.name for each in self.labels], self.region_names):
            for name in names:
                if not name or name != column_name(name) or name in _RESERVED or names.count(name) > 1:
                    yield f"the name '{name}' is empty, used twice or reserved for a column. Choose another"
        if not (self.sequences and 0 < len(self.labels) <= MAX_LABELS):
            yield f"it needs a sequence, and 1 to {MAX_LABELS} labels"
        if set(self.reference) != set(self.sequences):
            yield "its reference must list each of its sequences"
        values = [label.value for label in self.labels]
        if len(set(values)) < len(values) or not all(0 < value < 256 for value in values):
            yield "each label needs a value of its own, from 1 to 255"
        for outer, inner in itertools.combinations(self.regions, 2):
            if set(outer.labels) & set(inner.labels) and not set(inner.labels) < set(outer.labels):
                yield f"the regions {outer.title} and {inner.title} overlap, so one must lie inside the other"
        if sorted(filter(None, self.own_labels)) != list(range(1, len(self.labels) + 1)):
            yield "its regions do not tell all of its labels apart"
        if self.parts_need and (self.parts_need not in self.sequences or not self.whole):
            yield "parts_need must be one of its sequences, and needs a region that holds every label"

    @cached_property
    def region_names(self) -> tuple[str, ...]:
        return tuple(region.name for region in self.regions)

    @property
    def whole(self) -> Region | None:
        """The region that holds every label, if there is one. It is the first."""
        return self.regions[0] if len(self.regions[0].labels) == len(self.labels) else None

    @cached_property
    def parents(self) -> tuple[int | None, ...]:
        """For each region, the index of the smallest one around it."""
        return tuple(
            max((i for i, outer in enumerate(self.regions) if set(region.labels) < set(outer.labels)), default=None)
            for region in self.regions
        )

    @cached_property
    def own_labels(self) -> tuple[int, ...]:
        """For each region, the label of its voxels that lie in no smaller one, or 0 if those fill it."""
        inner = [
            {label for each in self.regions if set(each.labels) < set(region.labels) for label in each.labels}
            for region in self.regions
        ]
        return tuple(min(set(each.labels) - taken, default=0) for each, taken in zip(self.regions, inner, strict=True))

    def label_of(self, region: str) -> int:
        """Return the label that stands for a region whose parts are not told apart."""
        index = self.region_names.index(region)
        return self.own_labels[index] or self.regions[index].labels[0]

    def reportable(self, sequences: Iterable[str]) -> tuple[str, ...]:
        """Return the regions that can be marked from these sequences."""
        return self.region_names if self.parts_need in (None, *sequences) else self.region_names[:1]

    def with_sequences(self, sequences: Iterable[str]) -> Task:
        """Return the same labels on other sequences. The usual four come first, in their usual order."""
        given = list(dict.fromkeys(sequences))
        channels, reference = (
            tuple(name for name in dict.fromkeys([*order, *given]) if name in given)
            for order in (SEQUENCES, REFERENCE_ORDER)
        )
        needs = self.parts_need if self.parts_need in given else None
        return replace(self, sequences=channels, reference=reference, parts_need=needs)

    def config(self) -> TaskConfig:
        """Return the arguments of `make_task`, with users' text hidden from MONAI's parser."""
        labels: list[LabelConfig] = [
            {"name": each.name, "title": escaped([each.title])[0], "value": each.value, "code": escaped(each.code)}
            for each in self.labels
        ]
        regions: list[RegionConfig] = [
            {
                "name": each.name,
                "title": escaped([each.title])[0],
                "labels": [self.labels[number - 1].name for number in each.labels],
                "code": escaped(each.code),
            }
            for each in self.regions
        ]
        return {
            "name": self.name,
            "sequences": list(self.sequences),
            "reference": list(self.reference),
            "labels": labels,
            "regions": regions,
            "parts_need": self.parts_need,
            "keep_skull": self.keep_skull,
        }


def make_task(
    name: str,
    sequences: Sequence[str],
    reference: Sequence[str],
    labels: Sequence[LabelConfig],
    regions: Sequence[RegionConfig],
    parts_need: str | None = None,
    keep_skull: bool = False,
) -> Task:
    """Build a task from a config, in which a region lists its labels by name."""

    def described(entry: LabelConfig | RegionConfig) -> tuple[str, str, Code]:
        return entry["name"], unescaped([entry["title"]])[0], Code(*unescaped(entry.get("code", NEOPLASM)))

    try:
        numbers = {label["name"]: number for number, label in enumerate(labels, start=1)}
        kinds = [Label(key, title, each["value"], code) for each in labels for key, title, code in [described(each)]]
        outputs = [
            Region(key, title, tuple(sorted(numbers[label] for label in each["labels"])), code)
            for each in regions
            for key, title, code in [described(each)]
        ]
    except (KeyError, TypeError) as error:
        raise BundleError(f"the task's labels or regions are incomplete ({error}). See docs/tasks.md.") from error
    return Task(name, tuple(sequences), tuple(reference), tuple(kinds), tuple(outputs), parts_need, keep_skull)


def own_task(regions: Mapping[str, Sequence[int]]) -> tuple[Task, dict[int, int]]:
    """Return the task whose regions have these titles and file values, and the label that each value becomes.

    Values that the regions do not tell apart become one label.
    """
    for (first, ours), (second, theirs) in itertools.combinations(regions.items(), 2):
        if set(ours) & set(theirs) and not (set(ours) < set(theirs) or set(theirs) < set(ours)):
            raise BundleError(f"the regions {first} and {second} overlap, so one must lie inside the other.")
    nested = sorted(regions.items(), key=lambda entry: -len(set(entry[1])))
    innermost = {value: title for title, values in nested for value in values}
    titles = list(dict.fromkeys(innermost[value] for value in sorted(innermost)))
    numbers = {value: titles.index(title) + 1 for value, title in innermost.items()}
    labels = (
        Label(column_name(title), title, min(value for value in innermost if innermost[value] == title))
        for title in titles
    )
    outputs = (
        Region(column_name(title), title, tuple(sorted({numbers[value] for value in values})))
        for title, values in nested
    )
    return Task(OWN, SEQUENCES, REFERENCE_ORDER, tuple(labels), tuple(outputs)), numbers


# The numbers of glioma's labels, which the other kinds of tumour share.
BACKGROUND, NECROSIS, OEDEMA, ENHANCING = range(4)
CYST = 4
_EDEMA, _NECROSIS = Code("79654002", "SCT", "Edema"), Code("6574001", "SCT", "Necrosis")
_ENHANCING = Code("C113842", "NCIt", "Enhancing Lesion")

GLIOMA = Task(
    "glioma",
    SEQUENCES,
    REFERENCE_ORDER,
    (
        Label("necrosis", "Necrotic or non-enhancing core", 1, _NECROSIS),
        Label("oedema", "Oedema", 2, _EDEMA),
        Label("enhancing", "Enhancing tumour", 3, _ENHANCING),
    ),
    (
        Region("wt", "Whole tumour", (NECROSIS, OEDEMA, ENHANCING)),
        Region("tc", "Core", (NECROSIS, ENHANCING)),
        Region("et", "Enhancing", (ENHANCING,), _ENHANCING),
    ),
    parts_need="t1c",
)
MENINGIOMA, METASTASES = replace(GLIOMA, name="meningioma"), replace(GLIOMA, name="metastases")
PAEDIATRIC = replace(
    GLIOMA,
    name="paediatric",
    labels=(
        Label("non_enhancing", "Non-enhancing tumour", 2),
        Label("oedema", "Oedema", 4, _EDEMA),
        Label("enhancing", "Enhancing tumour", 1, _ENHANCING),
        Label("cyst", "Cyst", 3),
    ),
    regions=(
        Region("wt", "Whole tumour", (NECROSIS, OEDEMA, ENHANCING, CYST)),
        Region("tc", "Core", (NECROSIS, ENHANCING, CYST)),
        GLIOMA.regions[2],
        Region("cyst", "Cyst", (CYST,)),
    ),
)
MENINGIOMA_RT = replace(own_task({"GTV": [1]})[0].with_sequences(["t1c"]), name="meningioma_rt", keep_skull=True)
WHOLE_TUMOUR = Task(
    "whole_tumour", SEQUENCES, REFERENCE_ORDER, (Label("wt", "Whole tumour", 1),), (Region("wt", "Whole tumour", (1,)),)
)
TASKS = {task.name: task for task in (GLIOMA, MENINGIOMA, METASTASES, PAEDIATRIC, MENINGIOMA_RT, WHOLE_TUMOUR)}
