"""Chooses a new training's task, from the flags or else from the data."""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import replace

from brainbundles.core.errors import BundleError, unknown
from brainbundles.core.settings import SCAN_FLAGS
from brainbundles.core.types import Config
from brainbundles.exams.bundle_task import bundle_task, config_task
from brainbundles.exams.reading.declaration import named_values, sequence_name
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.schemes import TASKS_OWN, Scheme
from brainbundles.exams.task import OWN, TASKS, WHOLE_TUMOUR, Task, own_task, sequence_title
from brainbundles.exams.training.datasets import labelled_exams

logger = logging.getLogger(__name__)

UNCHANGED = "pretrained"


def _words(value: object) -> list[str]:
    words = value if isinstance(value, list) else str(value).split(",")
    return [str(word).strip() for word in words]


def _flagged_labels(labels: object) -> Task:
    """Names alone stand for the values from 1 on."""
    table = labels if isinstance(labels, dict) else {name: value for value, name in enumerate(_words(labels), start=1)}
    task, values = own_task(named_values(table, "--labels"))
    if len(values) > len(task.labels):
        raise BundleError("--labels: some values are not told apart. Give each a name, or use a dataset.json.")
    return task


def _stated_schemes(exams: Collection[Exam]) -> list[Scheme]:
    """Problems are left for the check of the exams, which lists them all."""
    schemes = {}
    for mask in (mask for exam in exams for mask in exam.masks):
        try:
            scheme = mask.stated_scheme()
        except BundleError:
            continue
        if scheme and scheme is not TASKS_OWN:
            schemes[scheme.task, scheme.regions] = scheme
    return list(schemes.values())


def _task_of_masks(schemes: list[Scheme], current: Task) -> Task:
    """Return the task with the most regions into which every mask fits, or else one with the labels of them all."""
    if not (stated := [scheme.task for scheme in schemes if not scheme.whole_tumour_only]):
        return WHOLE_TUMOUR if schemes and len(current.regions) > 1 else current
    for task in sorted(stated, key=lambda task: (-len(task.regions), task != current)):
        if all(scheme.translation(task) for scheme in schemes):
            return task
    titles = {label.name: label.title for task in stated for label in task.labels}
    if any(task.name != OWN or len(region.labels) > 1 for task in stated for region in task.regions):
        raise BundleError(
            f"the masks' labels ({', '.join(titles.values())}) do not make one task. "
            "Name the same regions alike in each dataset.json, or pass --task."
        )
    return own_task({title: [value] for value, title in enumerate(titles.values(), start=1)})[0]


def _chosen(config: Config, defaults: Config) -> Task:
    current = bundle_task(config["init"]) if config["init"] else config_task(defaults)
    sequences = list(map(sequence_name, _words(config["sequences"]))) if config["sequences"] else []
    if config["task"] != defaults["task"]:
        known = TASKS | {UNCHANGED: current}
        if not isinstance(config["task"], dict) and config["task"] not in known:
            raise unknown("task", config["task"], known)
        if config["labels"]:
            raise BundleError("--task already states the labels. Leave out --task or --labels.")
        task = config_task(config) if isinstance(config["task"], dict) else known[config["task"]]
        return task.with_sequences(sequences) if sequences else task
    if config["dataset_dir"] is None:
        return config_task(defaults)
    exams = labelled_exams(config["dataset_dir"], config["label_scheme"], sequences or current.sequences).values()
    if config["labels"]:
        task, config["label_scheme"] = _flagged_labels(config["labels"]), config["label_scheme"] or TASKS_OWN.name
    else:
        task = _task_of_masks(_stated_schemes(exams), current)
    found = [*(name for exam in exams for name in exam.images), *(name for name in SCAN_FLAGS if config[name])]
    same_labels = task.name == current.name and task.regions == current.regions
    task = replace(task, keep_skull=current.keep_skull) if same_labels else task
    return task.with_sequences(sequences or found or task.sequences)


def choose_task(config: Config, defaults: Config) -> None:
    """Write the task into a training's config, and into its metadata. The flags that declared it are then cleared."""
    task = _chosen(config, defaults)
    task = task if config["keep_skull"] is None else replace(task, keep_skull=bool(config["keep_skull"]))
    config |= {"task": defaults["task"] | task.config(), "sequences": None, "labels": None, "keep_skull": None}
    if task == config_task(defaults):
        return
    marks, reads = ", ".join(each.title for each in task.regions), ", ".join(map(sequence_title, task.sequences))
    logger.info("The task is to mark %s, from %s.", marks, reads)
    metadata = config["_meta_"]
    metadata["task"] = f"segmentation of {', '.join(task.region_names)} from {', '.join(task.sequences)}"
    for side, key, names in (("inputs", "image", task.sequences), ("outputs", "pred", task.region_names)):
        channels = {str(index): name for index, name in enumerate(names)}
        metadata["network_data_format"][side][key] |= {"num_channels": len(names), "channel_def": channels}
