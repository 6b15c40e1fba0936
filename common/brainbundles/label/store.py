"""The workspace, as MONAI Label's datastore."""

from __future__ import annotations

import hashlib
import secrets
import tempfile
from pathlib import Path
from typing import NoReturn

from monailabel.interfaces.datastore import Datastore

from brainbundles.core.errors import BundleError
from brainbundles.core.outputs import ledger
from brainbundles.exams.reading.volumes import write_volume
from brainbundles.label.clients import Clients, Params, client_of, sent_segments
from brainbundles.label.segments import unsheared
from brainbundles.label.workspace import Workspace, version_number

FINAL = "final"


def scratch_file(suffix: str) -> Path:
    return Path(tempfile.gettempdir(), secrets.token_hex(8) + suffix)


class Store(Datastore):
    """A label's tag is "final" for the latest version, or a version's number."""

    def __init__(self, workspace: Workspace, view: str | None) -> None:
        self.workspace, self.view = workspace, view
        self.clients = Clients(ledger.scratch(workspace.folder, "clients.json"))
        self._views: dict[str, Path] = {}

    def case(self, name: str, params: Params) -> str:
        """Return the case that a request to segment or to save means."""
        return self.clients.case(params, name, in_studies=name in self.workspace.own)

    def checksum(self, case: str) -> str:
        """Without one, Slicer would open any file of the same name that it has downloaded before."""
        return f"SHA256:{hashlib.sha256(Path(self.get_image_uri(case)).read_bytes()).hexdigest()}"

    def name(self) -> str:
        return self.workspace.studies.name

    def description(self) -> str:
        return "Brain MRI exams"

    def list_images(self) -> list[str]:
        return list(self.workspace.exams)

    def get_labeled_images(self, label_tag: str | None = None, labels: object = None) -> list[str]:
        return sorted(self.workspace.labelled)

    def get_unlabeled_images(self, label_tag: str | None = None, labels: object = None) -> list[str]:
        return [case for case in self.list_images() if case not in self.workspace.labelled]

    def get_image_uri(self, image_id: str) -> str:
        """Slicer opens this path itself where it can, so it gets a copy, over which it may safely save."""
        if image_id not in self._views:
            voxels, grid = self.workspace.view(image_id, self.view)
            write_volume(path := scratch_file(".nii.gz"), voxels, unsheared(grid))
            self._views[image_id] = path
        return str(self._views[image_id])

    def get_image_info(self, image_id: str) -> dict[str, str]:
        return {"name": f"{self.workspace.exam(image_id).case.replace('/', '_')}.nii.gz"}

    def _labels(self, case: str) -> dict[str, Path]:
        if case not in self.workspace.exams:  # a name that no file could have
            case = {name: each for each, name in self.workspace.given.items()}.get(case, case)
        versions = self.workspace.versions(case)
        numbered = {str(version_number(path)): path for path in versions}
        return numbered | dict(zip([FINAL], versions[::-1], strict=False))

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        return dict.fromkeys(self._labels(image_id), image_id)

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return self.get_labels_by_image_id(image_id).get(tag, "")

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        return str(self._labels(label_id).get(label_tag, ""))

    def get_label_info(self, label_id: str, label_tag: str) -> dict[str, str]:
        return {"name": path.name} if (path := self._labels(label_id).get(label_tag)) else {}

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: Params) -> str:
        if label_tag != FINAL:
            raise BundleError(f"labels are saved as {FINAL!r}, not {label_tag!r}. Every earlier version is kept.")
        self.workspace.save(case := self.case(image_id, label_info), Path(label_filename), sent_segments(label_info))
        return case

    def add_image(self, image_id: str, image_filename: str, image_info: Params) -> str:
        if image_id in self.workspace.own and not client_of(image_info):
            raise BundleError(f"there is already a case {image_id!r}. Give the volume another name.")
        case = self.workspace.add(image_id, Path(image_filename))
        self.clients.uploaded(image_info, image_id, case)
        return case

    def datalist(self) -> list[dict[str, str]]:
        return [{"image": case, "label": self.get_label_uri(case, FINAL)} for case in self.get_labeled_images()]

    def status(self) -> dict[str, object]:
        done = len(self.workspace.labelled)
        return {"total": len(self.workspace.exams), "completed": done, "label_tags": {FINAL: done}}

    def json(self) -> dict[str, object]:
        def entry(case: str) -> dict[str, object]:
            labels = {tag: {"ext": ".nii.gz", "info": {"name": path.name}} for tag, path in self._labels(case).items()}
            return {"image": {"ext": ".nii.gz", "info": self.get_image_info(case)}, "labels": labels}

        objects = {case: entry(case) for case in self.list_images()}
        return {"name": self.name(), "description": self.description(), "objects": objects}

    def refresh(self) -> None:
        self._views.clear()

    def update_image_info(self, image_id: str, info: Params) -> None:
        """The server notes here when it served a case, which the strategies keep for themselves."""
        self.workspace.exam(image_id)

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise BundleError("this server only reads the studies and adds labels. Use the files in its output folder.")

    set_name = set_description = remove_image = remove_label = update_label_info = _refuse
    get_image = get_label = get_dataset_archive = _refuse
