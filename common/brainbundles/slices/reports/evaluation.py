"""Scores a classifier's labels, once it is known which slices it has seen."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from torch import nn

from brainbundles.core.errors import BundleError
from brainbundles.core.overlap import mask_dice
from brainbundles.core.settings import Settings, unescaped
from brainbundles.core.splits import chosen_split
from brainbundles.engines.handler import CaseHandler, Row
from brainbundles.slices.audit.groups import Groups, Identity, group_slices, with_reference
from brainbundles.slices.case import SliceCase, Step
from brainbundles.slices.classes import fitting
from brainbundles.slices.reports.gradcam import Explainer
from brainbundles.slices.reports.page import PAGE, write_class_page
from brainbundles.slices.reports.predictions import answer
from brainbundles.slices.reports.scores import TABLES, ClassScores
from brainbundles.slices.training.unseen import seen_roles

logger = logging.getLogger(__name__)
_SEEN = {
    "train": "the bundle was trained on this picture or its patient",
    "val": "this picture or its patient chose the bundle's checkpoint",
}


class ClassScoreWriter(CaseHandler[SliceCase]):
    """Without `grouping`, every file counts and stands alone, as in the papers."""

    command, title, unit, outputs = "evaluate", "Evaluating", "slice", (*TABLES, PAGE)

    def __init__(
        self,
        bundle: str | Path,
        dataset_dir: str | Path,
        output_dir: str | Path,
        classes: Sequence[str],
        network: nn.Module,
        preprocessing: Step,
        seed: int = 0,
        split: str | None = None,
        split_file: str | Path | None = None,
        reference: str | Path | None = None,
        grouping: bool = True,
        *,
        settings: Settings,
    ) -> None:
        super().__init__(bundle, dataset_dir, output_dir, seed, settings=settings)
        self.classes, self.network, self.preprocessing = unescaped(classes), network, preprocessing
        self.split, self.reference, self.grouping = chosen_split(split, split_file), reference, grouping
        self.described: list[tuple[Identity, str | None]] = []

    def describe(self, item: SliceCase) -> Row:
        row = answer(item, "label")
        truth = item["identity"].slice.label or ""
        if not any(fitting(truth, self.classes)):
            raise BundleError(
                f"{item['slice'].source}: its label '{truth}' is none of this bundle's "
                f"({', '.join(self.classes)}). Correct the label, or train a bundle that has it."
            )
        if "pred_mask" in item and "true_mask" in item:
            row["dice"] = mask_dice(item["pred_mask"], item["true_mask"])
        self.described.append((item["identity"], item.get("left_out")))
        return row | {"truth": truth}

    def finish(self) -> None:
        rows = [row for row in self.rows if "truth" in row]
        identities = with_reference([identity for identity, _ in self.described], self.reference)
        slices, roles = [each.slice for each in identities], dict(enumerate(role for _, role in self.described))
        groups = group_slices(identities) if self.grouping else Groups.by_file(slices)
        roles = roles | seen_roles(self.bundle, identities, self.split) if self.grouping else {}
        seen = {groups.names[index]: role for index, role in roles.items() if role}
        for row, entry, group in zip(rows, slices, groups.names, strict=True):
            row |= {"patient": entry.patient or None, "group": group}
            if group in seen:
                row |= {"status": "left_out", "message": _SEEN[seen[group]], "label": None, "dice": None}
                row |= dict.fromkeys(f"p_{name}" for name in self.classes)
        self.scores = ClassScores(self.rows, self._split_name(rows), self.classes)
        self.scores.write(self.folder)
        if rows and not self.scores.scored:
            raise BundleError(
                f"{self.dataset_dir}: the bundle has seen a copy or the patient of every slice, so all {len(rows)} "
                "are left out. Give other slices, or pass --split val to score those that only chose its checkpoint."
            )
        if rows:
            by_case = {entry.case: entry for entry in slices}
            explainer = Explainer(self.network)
            write_class_page(
                self.folder, self.scores, explainer, lambda case: self.preprocessing({"slice": by_case[case]})
            )
            logger.info("Wrote %s", self.folder / PAGE)

    def _split_name(self, rows: Sequence[Row]) -> str:
        which = "all unseen slices" if self.grouping else "all slices"
        name = self.split or f"{which} in {self.dataset_dir.name}"
        if not self.grouping:
            return f"{name}; by file, so copies and patients may have been trained on"
        scored = [row for row in rows if row["status"] != "left_out"]
        known = sum(bool(row["patient"]) for row in scored)
        if known == len(scored):
            return f"{name}; copies and patients separated"
        return f"{name}; copies separated, patients unknown" + (f" for {len(scored) - known} slices" if known else "")

    def show(self) -> None:
        print(self.scores)
