"""The app that MONAI Label's server loads, by this file's name."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import cast

import brainbundles.label  # noqa: F401  # its stand-in must precede MONAI Label

# isort: split
from monailabel.interfaces.app import MONAILabelApp
from monailabel.utils.async_tasks.utils import processes

from brainbundles.core.catalog import METADATA, VERSION, bundle_classes, find_bundle, folder_name, shipped
from brainbundles.core.errors import BundleError, unknown
from brainbundles.core.files import read_json
from brainbundles.core.inputs.tree import is_picture
from brainbundles.core.progress import NOTICE, show_messages
from brainbundles.exams.bundle_task import bundle_task
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.task import Task
from brainbundles.label.clients import Params
from brainbundles.label.models import Classifier, Segmenter
from brainbundles.label.ranking import InOrder, MostUncertain
from brainbundles.label.segments import all_segments
from brainbundles.label.server import Conf
from brainbundles.label.store import Store
from brainbundles.label.tuning import Tuner
from brainbundles.label.uploads import PrivateSessions, uploaded, uploaded_exam
from brainbundles.label.workspace import Workspace

type Models = dict[str, Segmenter | Classifier]


class BrainApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: Conf) -> None:
        show_messages()
        name = folder_name(bundle := Path(conf["bundle"]))
        bundles, self.first = shipped() | {name: bundle}, "sasnet" if bundle_classes(bundle) else name
        task, self.settings = bundle_task(bundles[self.first]), conf["settings"]
        # A mask in other labels could not be saved.
        self.bundles = {name: each for name, each in bundles.items() if bundle_classes(each) or self._fits(each, task)}
        self.workspace = Workspace(Path(studies), Path(conf["output_dir"]), conf["choices"], task)
        self.store = Store(self.workspace, conf["view"])
        self.tuner = Tuner(self.bundles[self.first], self.workspace, **self.settings)
        super().__init__(app_dir, studies, conf, "brainbundles", NOTICE, VERSION, all_segments(task))

    @staticmethod
    def _fits(bundle: Path, task: Task) -> bool:
        other = bundle_task(bundle)
        return (other.labels, other.reference) == (task.labels, task.reference)

    def init_datastore(self) -> Store:
        return self.store

    def init_infers(self) -> Models:
        kinds = {name: Classifier if bundle_classes(folder) else Segmenter for name, folder in self.bundles.items()}
        return {name: kinds[name](self.bundles[name], **self.settings) for name in (self.first, *self.bundles)}

    def init_trainers(self) -> dict[str, Tuner]:
        return {self.first: self.tuner}

    def init_strategies(self) -> dict[str, InOrder]:
        self.ranking = MostUncertain(self.datastore(), lambda: cast(Segmenter, next(iter(self.models().values()))))
        return {"uncertain": self.ranking, "in_order": InOrder(self.datastore())}

    def _load_sessions(self, load: bool = False) -> PrivateSessions:
        return PrivateSessions()

    def models(self) -> Models:
        """Put each newly tuned bundle first, since that is the model that ranks, and that Slicer runs unasked."""
        for run in reversed(self.tuner.finished()):
            if run.name not in self._infers and self._fits(find_bundle(run), self.workspace.task):
                self._infers: Models = {run.name: Segmenter(find_bundle(run), **self.settings)} | self._infers
        return self._infers

    def info(self) -> dict[str, object]:
        self.models()
        self.ranking.last_request = time.monotonic()
        return super().info()

    def on_init_complete(self) -> None:
        super().on_init_complete()
        self.ranking.rank_when_idle(lambda: processes("train"))

    def next_sample(self, request: Params) -> dict[str, object]:
        if request["strategy"] not in self._strategies:
            raise unknown("strategy", request["strategy"], self._strategies)
        if sample := super().next_sample(request):
            self.store.clients.served(request, sample["id"])
            sample["checksum"] = self.store.checksum(sample["id"])
        return sample

    def _exam(self, request: Params) -> tuple[Exam, bool]:
        """Return a request's exam, and whether it was uploaded, and so has the grid that Slicer has."""
        name, workspace = str(request["image"]), self.workspace
        chosen = str(request["sequence"]) if request.get("sequence") in workspace.task.sequences else None
        if upload := None if name in workspace.exams else uploaded(name):
            if is_picture(upload):
                raise BundleError("a 2D picture is no exam. Send a volume, or use the model saetcn.")
            return uploaded_exam(upload, workspace.task, chosen), True
        case = self.store.case(name, request)
        if chosen and case in workspace.given:
            workspace.note(case, chosen)
        return workspace.exam(case), case not in workspace.own

    def _picture(self, model: Classifier, image: str) -> Path:
        upload = uploaded(image)
        picture = upload or self.workspace.pictures.get(image)
        if picture is None or not is_picture(picture):
            task = read_json(model.bundle / METADATA)["name"]
            raise BundleError(f"{task} reads a 2D picture, uploaded or in the studies. For exams, use {self.first}.")
        return picture

    def infer(self, request: Params, datastore: Store | None = None) -> dict[str, object]:
        """MONAI Label's own would open any path that a request names."""
        if (model := self.models().get(str(request["model"]))) is None:
            raise unknown("model", request["model"], self.models())
        file: str | None = None
        if isinstance(model, Segmenter):
            file, params = model(request, *self._exam(request))
        else:
            params = model(self._picture(model, str(request["image"])))
        return {"label": file, "tag": "original", "file": file, "params": params}

    def bundle_path(self, model: str) -> str:
        """Called just before a training starts, so a refusal reaches the user. Without a path here, a request could
        put its own on the training's PYTHONPATH."""
        if model not in self._trainers:
            raise unknown("trainer", model, self._trainers)
        self.workspace.trainable()
        return os.path.join(os.devnull, "none")

    def train(self, request: Params) -> dict[str, object]:
        return self.tuner(request, self.datastore())
