"""Files that a client sends, which lie in the server's private temporary folder."""

from __future__ import annotations

import tempfile
from contextvars import ContextVar
from pathlib import Path

from monailabel.utils.sessions import SessionInfo, Sessions

from brainbundles.core.errors import BundleError
from brainbundles.core.inputs.tree import DETACHED_SUFFIXES, volume_stem
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.task import Task
from brainbundles.label.workspace import lone_scan, named_sequence

# The request's `image`, which for an upload is its name in Slicer. MONAI Label replaces it by a temporary path.
GIVEN_NAME: ContextVar[str] = ContextVar("GIVEN_NAME", default="")


def uploaded(image: str) -> Path | None:
    """Return the path that `image` is, if that is an upload."""
    path = Path(image).resolve()
    return path if Path(tempfile.gettempdir()).resolve() in path.parents and path.exists() else None


def uploaded_exam(path: Path, task: Task, sequence: str | None) -> Exam:
    """Take one volume, or a session's several files, or a zip of DICOM."""
    if stem := volume_stem(path):
        names = [GIVEN_NAME.get(), stem if path.parent != Path(tempfile.gettempdir()).resolve() else ""]
        name = next((name for name in names if named_sequence(name, task)), names[0] or "the upload")
        return lone_scan(path, name, task, sequence)
    if any(file.suffix.lower() in DETACHED_SUFFIXES for file in path.rglob("*")):
        raise BundleError("the upload holds a header whose voxels lie in another file. Save each scan as one file.")
    exams = find_exams(path, sequences=task.sequences)
    if len(exams) > 1:
        raise BundleError(f"the upload holds {len(exams)} exams. Send one at a time.")
    return exams[0]


class PrivateSessions(Sessions):
    """Knows only the sessions that it made. MONAI Label's own would read any folder that an ID points to."""

    def __init__(self) -> None:
        super().__init__(str(Path(tempfile.gettempdir(), "sessions")))

    def get_session(self, session_id: str, update_ts: bool = True, fetch_cache: bool = True) -> SessionInfo | None:
        return super().get_session(session_id, update_ts) if session_id in self else None

    def add_session(
        self, data_file: str, expiry: int = 0, uncompress: bool = False, session_id: str | None = None
    ) -> tuple[str, SessionInfo]:
        if uncompress:
            raise BundleError("archives are not unpacked. Send the files themselves, or a zip of DICOM as it is.")
        return super().add_session(data_file, expiry)
