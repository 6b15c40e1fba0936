"""Which case a client means by a name.

Slicer names a volume that the user has loaded after its series, so two patients' volumes often have one name. It
ignores the case that its upload became, and goes on with the name that the volume had when it first saw it.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from brainbundles.core.files import read_json, write_json

# Slicer follows an upload at once with the Run or the Submit that caused it.
FOLLOWS_SECONDS = 120
Params = Mapping[str, object]


class _Segment(TypedDict):
    name: str
    idx: NotRequired[int]


def client_of(params: Params) -> str:
    return str(params.get("client_id") or "")


def from_slicer(params: Params) -> bool:
    """Whether a request to segment or to save has the parameters that the plug-in always sends."""
    return "result_dtype" in params or {"label_info", "model"} <= params.keys()


def sent_segments(params: Params) -> dict[int, str]:
    """Return the name of each value in a label. The plug-in's `idx` also counts the segments that it leaves out."""
    listed = cast(Sequence[_Segment], params.get("label_info") or [])
    return {
        place if from_slicer(params) else each.get("idx", place): str(each["name"])
        for place, each in enumerate(listed, start=1)
    }


class Clients:
    """The names are stored in `path`, since the server may be restarted between Run and Submit."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.cases: dict[str, dict[str, str]] = read_json(path) if path.exists() else {}
        self.unused: dict[str, tuple[str, float]] = {}

    def _bind(self, client: str, name: str, case: str) -> None:
        if self.cases.get(client, {}).get(name, name) != case:
            self.cases.setdefault(client, {})[name] = case
            write_json(self.path, self.cases)

    def uploaded(self, params: Params, name: str, case: str) -> None:
        self._bind(client_of(params), name, case)
        self.unused[client_of(params)] = case, time.monotonic()

    def served(self, params: Params, case: str) -> None:
        self._bind(client_of(params), case, case)
        self.unused.pop(client_of(params), None)

    def case(self, params: Params, name: str, *, in_studies: bool) -> str:
        """Return the case that a request means. A script that has no client ID keeps its names for the studies."""
        client = client_of(params)
        case, since = self.unused.pop(client, ("", 0.0))
        if case and from_slicer(params) and time.monotonic() - since < FOLLOWS_SECONDS and (client or not in_studies):
            self._bind(client, name, case)
        return self.cases.get(client, {}).get(name, name)
