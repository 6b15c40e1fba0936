"""Notes each finished case of a prediction, so that a stopped run carries on and several share one folder."""

from __future__ import annotations

import contextlib
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock

from brainbundles.core.digests import code_digest, digest, stamps
from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_bytes, writing
from brainbundles.core.settings import PATHS, Settings
from brainbundles.core.tables import write_table
from brainbundles.engines.evaluator import CaseEvaluator
from brainbundles.engines.handler import CaseHandler, Row
from brainbundles.engines.loading import Item

logger = logging.getLogger(__name__)
TABLE, FOLDER = "predictions.csv", ".progress"
_NO_EFFECT = (*PATHS, "workers", "shard", "shards")


class JournalledHandler(CaseHandler):
    """Keeps a case's earlier result while its files, its outputs, the settings and the code are all unchanged.

    It predicts part `shard` of `shards`. `rows` holds that part, and the table every part that has finished.
    """

    command, title = "predict", "Predicting"
    file_columns: ClassVar[Sequence[str]]
    columns: Sequence[str]

    def __init__(self, *where: Any, settings: Settings, shard: int = 0, shards: int = 1, reuse: bool = True) -> None:
        super().__init__(*where, settings=settings)
        if shard >= shards:
            raise BundleError(f"shard {shard} of {shards} is impossible. Shards count from 0.")
        config = {name: value for name, value in settings.config.items() if name not in _NO_EFFECT}
        self.shard, self.shards, self.reuse, self.version = shard, shards, reuse, digest(config, code_digest())
        self.journal = self.folder / FOLDER / f"{shard}.jsonl"

    def files(self, row: Row) -> list[Path]:
        return [self.folder / row[column] for column in self.file_columns if row.get(column)]

    def _entry(self, row: Row) -> bytes:
        entry = {"key": self.keys[row["case"]], "row": row, "files": stamps(self.files(row))}
        return json.dumps(entry).encode() + b"\n"

    def _entries(self) -> Iterator[dict[str, Any]]:
        for path in sorted(self.journal.parent.glob("*.jsonl"), key=lambda path: path == self.journal):
            for line in path.read_bytes().splitlines():
                with contextlib.suppress(ValueError):  # a killed run may leave half a line
                    yield json.loads(line)

    def _finished(self) -> dict[str, Row]:
        return {
            entry["row"]["case"]: entry["row"]
            for entry in self._entries()
            if entry["key"] == self.keys.get(entry["row"]["case"])
            and entry["files"] == stamps(self.files(entry["row"]))
        }

    def _start(self, engine: CaseEvaluator) -> None:
        super()._start(engine)
        loader: Any = engine.data_loader
        items: list[Item] = loader.dataset.data
        cases = [item[self.unit] for item in items]
        self.keys = {each.case: digest(self.version, str(each.source), stamps(each.files)) for each in cases}
        own = {each.case for each in cases[self.shard :: self.shards]}
        earlier = self._finished() if self.reuse else {}
        self.rows = [row for case, row in earlier.items() if case in own and row["status"] != "failed"]
        if self.rows:
            logger.info("Kept %d results of an earlier run.", len(self.rows))
        write_bytes(self.journal, b"".join(map(self._entry, self.rows)))
        remaining = own - {row["case"] for row in self.rows}
        for item in items:
            item["skipped"] = item[self.unit].case not in remaining
        self._bar.reset(len(remaining))

    def _described(self, items: Sequence[Item]) -> list[Row]:
        rows = super()._described([item for item in items if not item["skipped"]])
        with writing(self.journal), self.journal.open("ab") as file:
            file.writelines(map(self._entry, rows))
        return rows

    def finish(self) -> None:
        own = {row["case"]: {column: row.get(column) for column in self.columns} for row in self.rows}
        self.rows = [own[case] for case in self.keys if case in own]
        with FileLock(self.journal.with_name("lock")):
            rows = (self._finished() if self.shards > 1 else {}) | own
            write_table(self.folder / TABLE, self.columns, (rows[case] for case in self.keys if case in rows))
        share = f", with {len(rows)} of {len(self.keys)} cases so far" if len(rows) < len(self.keys) else ""
        logger.info("Wrote %s%s", self.folder / TABLE, share)
