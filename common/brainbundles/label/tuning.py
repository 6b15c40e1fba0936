"""Fine-tunes a bundle on the saved labels, into a new one."""

from __future__ import annotations

from pathlib import Path

from monailabel.interfaces.tasks.train import TrainTask

from brainbundles.core.catalog import METADATA, RUN_BUNDLE
from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json, write_json
from brainbundles.core.outputs.results_folder import is_run
from brainbundles.core.tables import read_table
from brainbundles.core.types import Config
from brainbundles.engines.runs import train
from brainbundles.engines.training.run_folder import CONFIG, HISTORY
from brainbundles.exams.training.task_choice import UNCHANGED
from brainbundles.label.clients import Params
from brainbundles.label.workspace import Workspace

OPTIONS = {"max_epochs": 4, "steps_per_epoch": 100}
# With fewer labelled patients, all of them train.
MIN_FOR_VALIDATION = 5
DONE = "done.json"


def chosen_options(request: Params) -> list[int]:
    """Only whole numbers pass from a request into the config, which would run text as code."""
    values = {name: str(request.get(name, default)) for name, default in OPTIONS.items()}
    for name, value in values.items():
        if not value.isdecimal() or not int(value):
            raise BundleError(f"{name} must be a whole number above 0, not {value!r}.")
    return list(map(int, values.values()))


class Tuner(TrainTask):
    """Each run starts from `bundle`, and learns from the latest label of every case."""

    def __init__(self, bundle: Path, workspace: Workspace, **settings: object) -> None:
        super().__init__("Fine-tunes on the saved labels. The result appears as a new model.")
        self.bundle, self.workspace, self.settings = bundle, workspace, settings

    def config(self) -> dict[str, int]:
        return dict(OPTIONS)

    def runs(self) -> list[Path]:
        """Newest first."""
        return sorted(self.workspace.runs.glob("tuned_[0-9][0-9][0-9]"), reverse=True)

    def finished(self) -> list[Path]:
        return [run for run in self.runs() if (run / DONE).exists() and (run / RUN_BUNDLE / METADATA).exists()]

    def stats(self) -> dict[str, object]:
        """Describe the newest run in the words of Slicer's progress bar."""
        run = next(iter(self.runs()), None)
        if run is None or not is_run(run):
            return {"epoch": 0, "total_epochs": 1}
        history = list(read_table(run / HISTORY, ["epoch"]).values()) if (run / HISTORY).exists() else []
        stats = {"model": run.name, "epoch": len(history), "total_epochs": read_json(run / CONFIG)["epochs"]}
        if scores := [float(row["val_dice_mean"]) for row in history if row.get("val_dice_mean")]:
            stats["best_metric"] = max(scores)
        return stats | (read_json(run / DONE) if (run / DONE).exists() else {})

    def __call__(self, request: Params, datastore: object) -> dict[str, object]:
        epochs, steps = chosen_options(request)
        run = self.workspace.runs / f"tuned_{max((int(run.name[-3:]) for run in self.runs()), default=0) + 1:03d}"
        dataset, patients = self.workspace.write_dataset()
        # The labels so far may lack a region or a sequence, and must not change the task. Version 0.1 knew only one.
        settings: Config = dict(self.settings)
        if "task" in read_json(self.bundle / "configs" / "train.json"):
            settings["task"] = UNCHANGED
        training = train(
            self.bundle,
            dataset,
            output_dir=run,
            split_file=dataset / "split.csv",
            val_fraction=0.2 if patients >= MIN_FOR_VALIDATION else 0.0,
            init="pretrained",
            allow_missing=True,
            epochs=epochs,
            steps_per_epoch=steps,
            val_interval=1,
            **settings,
        )
        write_json(run / DONE, {"total_time": f"{sum(row['seconds'] for row in training.history):.0f} s"})
        return self.stats()
