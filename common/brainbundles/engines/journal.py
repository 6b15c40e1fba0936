"""Notes each finished case of a prediction, so that a stopped run carries on and several share one folder."""

from __future__ import annotations

import contextlib
import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, TypedDict

from brainbundles.core.digests import code_digest, digest, stamps
from brainbundles.core.errors import BundleError, find_bundle_error, root_cause
from brainbundles.core.files import write_bytes, writing
from brainbundles.core.outputs import ledger
from brainbundles.core.outputs.results_folder import RECORD, folder_lock
from brainbundles.core.settings import PATHS, Settings
from brainbundles.core.tables import write_table
from brainbundles.core.types import Row
from brainbundles.engines.case import Case, Doubt
from brainbundles.engines.evaluator import CaseEvaluator
from brainbundles.engines.handler import CaseHandler
from brainbundles.engines.loading import subject_of

logger = logging.getLogger(__name__)
TABLE = "predictions.csv"
# Where version 0.1, which kept no ledger, had its journals.
FIRST_JOURNALS = ".progress"
_NO_EFFECT = (*PATHS, "workers", "shard", "shards")


class _Entry(TypedDict):
    key: str
    row: Row
    files: list[object]


def _entries(journal: Path) -> Iterator[_Entry]:
    for line in journal.read_bytes().splitlines():
        with contextlib.suppress(ValueError):  # a killed run may leave half a line
            if isinstance(entry := json.loads(line), dict) and entry.keys() == {"key", "row", "files"}:
                yield _Entry(key=entry["key"], row=entry["row"], files=entry["files"])


def kept_mask(path: Path) -> Doubt:
    return Doubt(
        "review",
        f"{path}: not as brainbundles wrote it, so it is kept. For the model's mask, move it away and run again.",
    )


class JournalledHandler[C: Case](CaseHandler[C]):
    """Keeps a case's earlier result while its files, its outputs, the settings and the code are all unchanged.

    It predicts part `shard` of `shards`. `rows` holds that part, and the table every part that has finished.
    """

    command, title = "predict", "Predicting"
    file_columns: ClassVar[Sequence[str]]
    patterns: Mapping[str, str] = {}
    """Each file that a case may get, below the output folder, with {} for the case's name."""
    columns: Sequence[str]

    def __init__(
        self,
        bundle: str | Path,
        dataset_dir: str | Path,
        output_dir: str | Path,
        seed: int = 0,
        *,
        settings: Settings,
        shard: int = 0,
        shards: int = 1,
        reuse: bool = True,
    ) -> None:
        super().__init__(bundle, dataset_dir, output_dir, seed, settings=settings)
        if shard >= shards:
            raise BundleError(f"shard {shard} of {shards} is impossible. Shards count from 0.")
        config = {name: value for name, value in settings.config.items() if name not in _NO_EFFECT}
        self.shard, self.shards, self.reuse, self.version = shard, shards, reuse, digest(config, code_digest())
        self.journal = ledger.scratch(self.folder, "journals") / f"{shard}.jsonl"

    def files(self, row: Row) -> list[Path]:
        return [self.folder / str(row[column]) for column in self.file_columns if row.get(column)]

    def cleared(self, case: str) -> dict[str, str]:
        """Remove a case's earlier outputs, but for those that were changed, and return its name for each pattern."""
        names = {kind: pattern.format(case) for kind, pattern in self.patterns.items()}
        for name in names.values():
            with writing(self.folder / name):
                ledger.remove(self.folder / name)
        return names

    @contextlib.contextmanager
    def optional(self, item: Case, name: str) -> Iterator[None]:
        """Write the file `name`, which the result can do without. If that fails, the case gets a doubt."""
        try:
            yield
        except Exception as error:
            logger.debug("%s was not written.", name, exc_info=error)
            cause = find_bundle_error(error) or f"{self.folder / name}: could not be made ({root_cause(error)})."
            doubt = Doubt("review", f"{' '.join(str(cause).splitlines())} The rest of the result is written.")
            item["doubts"] = [*item.get("doubts", []), doubt]
            item["incomplete"] = True

    def _entry(self, row: Row) -> bytes:
        entry = {"key": self.keys[str(row["case"])], "row": row, "files": stamps(self.files(row))}
        return json.dumps(entry).encode() + b"\n"

    def _untouched(self, entry: _Entry) -> bool:
        return entry["files"] == stamps(self.files(entry["row"]))

    def _finished(self) -> dict[str, Row]:
        journals = sorted(self.journal.parent.glob("*.jsonl"), key=lambda path: path == self.journal)
        return {
            str(entry["row"]["case"]): entry["row"]
            for journal in journals
            for entry in _entries(journal)
            if entry["key"] == self.keys.get(str(entry["row"]["case"])) and self._untouched(entry)
        }

    def _adopt_first_version(self) -> None:
        """Its journals give each file's size and time. A stack's masks were smoothed later, but before the table."""
        began, ended = (self.folder / ledger.EARLIER / name for name in (RECORD, TABLE))
        for journal in (self.folder / FIRST_JOURNALS).glob("*.jsonl"):
            for entry in _entries(journal):
                for path, stamp in zip(self.files(entry["row"]), entry["files"], strict=False):
                    if not path.is_file() or ledger.was_written(path):
                        continue
                    smoothed = not self.reuse and ended.exists()
                    smoothed = smoothed and began.stat().st_mtime <= path.stat().st_mtime <= ended.stat().st_mtime
                    if smoothed or stamps([path]) == [stamp]:
                        ledger.adopt(path)

    def _set_aside_departed(self) -> None:
        """Move away the outputs of cases that the input no longer has."""
        current = {self.folder / pattern.format(case) for pattern in self.patterns.values() for case in self.keys}
        forms = re.compile("|".join(".+".join(map(re.escape, each.split("{}"))) for each in self.patterns.values()))
        others = (path for name in self.outputs for path in ledger.files_at(self.folder / name) if path not in current)
        departed = [path for path in others if forms.fullmatch(path.relative_to(self.folder).as_posix())]
        moved = 0
        for path in filter(ledger.was_written, departed):
            if ledger.is_ours(path):
                ledger.copy_to_earlier(self.folder, path)
                ledger.remove(path)
                moved += 1
            else:
                logger.warning("%s: its case has left the input. It was changed, so it stays where it is.", path)
        if moved:
            logger.warning(
                "Moved %d files of cases that have left the input to %s", moved, self.folder / ledger.EARLIER
            )

    def _start(self, engine: CaseEvaluator[C]) -> None:
        super()._start(engine)
        items = engine.cases
        cases = list(map(subject_of, items))
        self.keys = {each.case: digest(self.version, str(each.source), stamps(each.files)) for each in cases}
        with writing(self.folder), folder_lock(self.folder):
            if not self.journal.parent.exists():
                self._adopt_first_version()
                self.journal.parent.mkdir()
            self._set_aside_departed()
        own = {each.case for each in cases[self.shard :: self.shards]}
        earlier = self._finished() if self.reuse else {}
        self.rows = [row for case, row in earlier.items() if case in own and not row.get("again")]
        if self.rows:
            logger.info("Kept %d results of an earlier run.", len(self.rows))
        write_bytes(self.journal, b"".join(map(self._entry, self.rows)))
        remaining = own - {row["case"] for row in self.rows}
        for item in items:
            item["skipped"] = subject_of(item).case not in remaining
        self._bar.reset(len(remaining))

    def _row(self, item: C) -> Row:
        """`again` marks a result that the next run must not keep, since it may do better or has more to say."""
        row = super()._row(item)
        return row | {"again": row["status"] == "failed" or "incomplete" in item}

    def _described(self, items: Sequence[C]) -> list[Row]:
        rows = super()._described([item for item in items if not item["skipped"]])
        with writing(self.journal), self.journal.open("ab") as file:
            file.writelines(map(self._entry, rows))
        return rows

    def finish(self) -> None:
        own: dict[str, Row] = {
            str(row["case"]): {column: row.get(column) for column in self.columns} for row in self.rows
        }
        self.rows = [own[case] for case in self.keys if case in own]
        with folder_lock(self.folder):
            rows = (self._finished() if self.shards > 1 else {}) | own
            write_table(self.folder / TABLE, self.columns, (rows[case] for case in self.keys if case in rows))
        share = f", with {len(rows)} of {len(self.keys)} cases so far" if len(rows) < len(self.keys) else ""
        logger.info("Wrote %s%s", self.folder / TABLE, share)
