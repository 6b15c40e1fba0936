"""Chooses the exams that a bundle may fairly be scored on."""

from __future__ import annotations

from pathlib import Path

from monai.transforms import Transform

from brainbundles.core.catalog import FINGERPRINTS
from brainbundles.core.errors import BundleError
from brainbundles.core.splits import chosen_split, excluded_roles
from brainbundles.exams.case import ExamCase
from brainbundles.exams.patients import Fingerprint, SeenPatients
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.task import GLIOMA, Task
from brainbundles.exams.training.datasets import Datasets, common_root, given_split, labelled_exams


def list_labelled(
    dataset_dir: Datasets | None,
    split_file: str | Path | None,
    split: str | None,
    label_scheme: str | None,
    task: Task = GLIOMA,
) -> list[ExamCase]:
    """Return the data list for evaluation."""
    if dataset_dir is None:
        raise BundleError("no exams given. Pass --dataset_dir with a folder of exams that have masks.")
    exams = labelled_exams(dataset_dir, label_scheme, task.sequences)
    split, declared = (
        chosen_split(split, split_file),
        given_split(exams, split_file, keep_absent=True),
    )
    for case in declared.keys() - exams.keys():
        problem = f"{split_file}: {dataset_dir} has no case {case!r}. Correct the name, or remove the row."
        exams[case] = Exam(case, common_root(dataset_dir), problems=[problem])
    divided = any(row.split for row in declared.values())
    trained = {row.patient for row in declared.values() if row.split == "train"} if split_file else set()
    items: list[ExamCase] = []
    for case, row in declared.items():
        if split in (None, row.split) or not divided:
            items.append({"exam": exams[case], "with_truth": True, "patient": row.patient})
            if row.patient in trained:
                items[-1]["left_out"] = "train"
    if not items:
        raise BundleError(
            f"{split_file or dataset_dir}: no case is in the {split} split. Check --split and --split_file."
        )
    return items


class MarkSeend(Transform):
    """Fingerprint a prepared exam, and mark it `left_out` if the bundle has seen its patient."""

    def __init__(self, bundle: str | Path, split: str | None = None) -> None:
        self.seen = SeenPatients.read(Path(bundle) / FINGERPRINTS)
        self.excluded = excluded_roles(split)

    def __call__(self, data: ExamCase) -> ExamCase:
        fingerprint = Fingerprint.of(data["image"].numpy(), data["exam"].case, data["task"].sequences)
        role = self.seen.role(fingerprint)
        data = data | {"fingerprint": fingerprint}
        return data | {"left_out": role} if role and role in self.excluded else data
