"""The workspace, as MONAI Label's datastore."""

from __future__ import annotations

import secrets
import tempfile
from pathlib import Path
from typing import Any, NoReturn

from monailabel.interfaces.datastore import Datastore

from brainbundles.core.errors import BundleError
from brainbundles.exams.reading.volumes import write_volume
from brainbundles.label.workspace import Workspace, version_number

FINAL = "final"


def scratch_file(suffix: str) -> Path:
    return Path(tempfile.gettempdir(), secrets.token_hex(8) + suffix)


class Store(Datastore):
    """A label's tag is "final" for the latest version, or a version's number."""

    def __init__(self, workspace: Workspace, view: str | None) -> None:
        self.workspace, self.view = workspace, view
        self._views: dict[str, Path] = {}

    def name(self) -> str:
        return self.workspace.studies.name

    def description(self) -> str:
        return "Brain MRI exams"

    def list_images(self) -> list[str]:
        return list(self.workspace.exams)

    def get_labeled_images(self, label_tag: str | None = None, labels: Any = None) -> list[str]:
        return sorted(self.workspace.labelled)

    def get_unlabeled_images(self, label_tag: str | None = None, labels: Any = None) -> list[str]:
        return [case for case in self.list_images() if case not in self.workspace.labelled]

    def get_image_uri(self, image_id: str) -> str:
        """Slicer opens this path itself where it can, so it gets a copy, over which it may safely save."""
        if image_id not in self._views:
            write_volume(path := scratch_file(".nii.gz"), *self.workspace.view(image_id, self.view))
            self._views[image_id] = path
        return str(self._views[image_id])

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        return {"name": f"{self.workspace.exam(image_id).case.replace('/', '_')}.nii.gz"}

    def _labels(self, case: str) -> dict[str, Path]:
        versions = self.workspace.versions(case)
        numbered = {str(version_number(path)): path for path in versions}
        return numbered | dict(zip([FINAL], versions[::-1], strict=False))

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        return dict.fromkeys(self._labels(image_id), image_id)

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return self.get_labels_by_image_id(image_id).get(tag, "")

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        return str(self._labels(label_id).get(label_tag, ""))

    def get_label_info(self, label_id: str, label_tag: str) -> dict[str, Any]:
        return {"name": path.name} if (path := self._labels(label_id).get(label_tag)) else {}

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        if label_tag != FINAL:
            raise BundleError(f"labels are saved as {FINAL!r}, not {label_tag!r}. Every earlier version is kept.")
        self.workspace.save(image_id, Path(label_filename), label_info.get("label_info"))
        return image_id

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        return self.workspace.add(image_id, Path(image_filename))

    def datalist(self) -> list[dict[str, Any]]:
        return [{"image": case, "label": self.get_label_uri(case, FINAL)} for case in self.get_labeled_images()]

    def status(self) -> dict[str, Any]:
        done = len(self.workspace.labelled)
        return {"total": len(self.workspace.exams), "completed": done, "label_tags": {FINAL: done}}

    def json(self) -> dict[str, Any]:
        def entry(case: str) -> dict[str, Any]:
            labels = {tag: {"ext": ".nii.gz", "info": {"name": path.name}} for tag, path in self._labels(case).items()}
            return {"image": {"ext": ".nii.gz", "info": self.get_image_info(case)}, "labels": labels}

        objects = {case: entry(case) for case in self.list_images()}
        return {"name": self.name(), "description": self.description(), "objects": objects}

    def refresh(self) -> None:
        self._views.clear()

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        """The server notes here when it served a case, which the strategies keep for themselves."""
        self.workspace.exam(image_id)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise BundleError("this server only reads the studies and adds labels. Use the files in its output folder.")

    set_name = set_description = remove_image = remove_label = update_label_info = _refuse
    get_image = get_label = get_dataset_archive = _refuse
