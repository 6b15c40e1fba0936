"""Writes an audit as tables, a split file and a page of the pairs."""

from __future__ import annotations

import itertools
import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from brainbundles.core.inputs.tree import existing
from brainbundles.core.outputs.pages import write_page
from brainbundles.core.outputs.results_folder import claim_folder
from brainbundles.core.tables import write_table
from brainbundles.slices.audit.findings import KINDS, Audit
from brainbundles.slices.reading.layouts import Slice
from brainbundles.slices.reports.thumbnails import grey_picture, inline
from brainbundles.slices.training.splits import write_slice_split

logger = logging.getLogger(__name__)
GROUPS, SPLIT, LEAKS, CONFLICTS, PAGE = OUTPUTS = "groups.csv", "split.csv", "leaks.csv", "conflicts.csv", "audit.html"
PAIRS = 18


def audit_slices(
    dataset_dir: Path,
    folder: Path,
    split_file: Path | None,
    reference: Path | None,
    val_fraction: float,
    test_fraction: float,
    seed: int,
) -> Audit:
    """The fractions and the seed are those of the new split."""
    identity = {"command": "audit", "input": str(existing(dataset_dir).resolve())}
    draw = {"val_fraction": val_fraction, "test_fraction": test_fraction, "seed": seed}
    settings = {"split_file": split_file, "reference": reference, **draw}
    claim_folder(folder, identity, {"seed": seed, "settings": settings}, OUTPUTS)
    audit = Audit.of(dataset_dir, split_file, reference)
    write_table(folder / GROUPS, ("file", "group"), map(vars, audit.slices))
    write_slice_split(folder / SPLIT, audit.leak_free(val_fraction, test_fraction, seed))
    write_table(
        folder / LEAKS,
        ("file", "split", "kind", "partner"),
        (vars(leak.slice) | {"kind": leak.kind, "partner": leak.partner.file} for leak in audit.leaks),
    )
    write_table(
        folder / CONFLICTS,
        ("picture", "file", "label"),
        (vars(each) | {"picture": number} for number, entries in enumerate(audit.conflicts, 1) for each in entries),
    )
    write_page(folder / PAGE, "slices/audit/audit.html", name=dataset_dir.name, audit=audit, sections=_sections(audit))
    logger.info("Wrote %s", folder / PAGE)
    return audit


def _spread[T](items: Sequence[T]) -> Sequence[T]:
    return [items[index * len(items) // PAIRS] for index in range(PAIRS)] if len(items) > PAIRS else items


def _sections(audit: Audit) -> list[dict[str, object]]:
    copies = defaultdict(list)
    for picture, entry in zip(audit.pictures, audit.slices, strict=True):
        copies[picture].append(entry)
    pairs: dict[str, list[Sequence[Slice]]] = {
        **{f"Leak: {kind}": [leak[:2] for leak in audit.leaks if leak.kind == kind] for kind in KINDS},
        "Conflicting labels": [list({each.label: each for each in entries}.values()) for entries in audit.conflicts],
        "Pictures with copies": [entries[:2] for entries in copies.values() if len(entries) > 1],
    }
    shown = {title: _spread(found) for title, found in pairs.items() if found}
    entries = itertools.chain.from_iterable(itertools.chain.from_iterable(shown.values()))
    pictures = {each.file: inline(grey_picture(each.read().pixels)) for each in set(entries)}
    return [
        {
            "title": title,
            "count": len(pairs[title]),
            "pairs": [[(each, pictures[each.file]) for each in p] for p in some],
        }
        for title, some in shown.items()
    ]
