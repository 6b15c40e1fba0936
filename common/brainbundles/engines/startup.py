"""What every config runs first: finds its bundle, checks the overrides, and fills in what depends on them."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from pydoc import locate
from types import TracebackType
from typing import cast

from monai.bundle import ConfigComponent, ConfigParser, ConfigWorkflow

from brainbundles.core.catalog import find_bundle
from brainbundles.core.errors import BundleError, find_bundle_error, unknown
from brainbundles.core.files import new_folder
from brainbundles.core.progress import show_messages
from brainbundles.core.renames import migrated, read_config
from brainbundles.core.settings import PATHS, Settings, checked_value, references
from brainbundles.core.types import Config
from brainbundles.engines import host, processes
from brainbundles.engines.training.run_folder import RunFolder, saved_config

PHANTOM_RUN = {"epochs": 4, "steps_per_epoch": 40, "val_interval": 2}
# A resumed run may move to another disk or device. All else has to stay.
MOVABLE = ("bundle_root", "dataset_dir", "output_dir", "resume", "device", "workers", "cache_dir", "distributed")
_MONAI_IDS = {"_meta_", "save_execute_config"}
# `current_workflow` as an expression, by which a packed config puts its own copy of the package on the path. MONAI does
# so only as a bundle runs, too late for `initialize`, the exports and `load`.
FIND_CODE = (
    "$sys.path.extend([folder for folder in [os.path.abspath(@bundle_root)] + "
    "[os.path.abspath(frame.f_locals['self'].config_root_path.parent) for frame, _ in traceback.walk_stack(None) "
    "if isinstance(frame.f_locals.get('self'), monai.bundle.ConfigWorkflow)] "
    "if os.path.isdir(os.path.join(folder, '{}')) and folder not in sys.path])"
)


def current_workflow() -> ConfigWorkflow:
    """Return the workflow that is evaluating this call. MONAI tells a config neither its folder nor its overrides."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(workflow := frame.f_locals.get("self"), ConfigWorkflow):
            return workflow
        frame = frame.f_back
    raise BundleError("this config runs only as a workflow. Use brainbundles, or python -m monai.bundle run.")


def start(config_name: str, settle: str | None = None) -> None:
    """Prepare the running workflow, whose config is `config_name` with any overlays and overrides.

    `settle` names a function that completes a new training's config from its data, given the config and its defaults.
    """
    show_messages()
    if getattr(sys.modules["__main__"], "__package__", None) == "monai.bundle" and not host.is_command():
        host.claim()
        sys.excepthook = functools.partial(_one_line_errors, sys.excepthook)
    workflow = current_workflow()
    parser, configs = workflow.parser, workflow.config_root_path
    defaults = read_config(configs / config_name)
    config = migrated(parser.get())
    for name in config.keys() - defaults.keys() - references(config) - _MONAI_IDS:
        raise unknown("setting", name, defaults)
    for name, default in defaults.items():
        config[name] = checked_value(name, config.get(name, default), default)
    if config["bundle_root"] == defaults["bundle_root"]:
        config["bundle_root"] = configs.parent
    _settle_paths(config)
    if config_name == "train.json":
        _settle_training(config, defaults)
        if settle and config["resume"] is None:
            cast("Callable[[Config, Config], None]", locate(settle))(config, defaults)
    if config["output_dir"] is None:
        kind = "" if config_name == "train.json" else f"{Path(config_name).stem}-"
        config["output_dir"] = new_folder(Path("runs", config["_meta_"]["name"]), kind)
    if config.get("distributed"):
        config["device"] = processes.join(on_cpu=config["device"] == "cpu")
        config["output_dir"] = processes.gathered([config["output_dir"]])[0]
    _check_arguments(config, parser)
    if "report" in config:
        config["report"] = config["report"] | {"settings": Settings(dict(config), _resolved(defaults))}
    parser.set(config)
    parser.parse(reset=True)


def open_run() -> RunFolder:
    """Claim the folder of the running workflow's training."""
    return RunFolder(current_workflow().parser.get())


def _settle_paths(config: Config) -> None:
    """Make paths absolute `Path`s. In a string, MONAI's parser reads "#" as "::" and "@" as a reference."""
    if config.get("init") not in (None, "pretrained"):
        config["init"] = find_bundle(
            config["init"] if isinstance(config["init"], Path) else str(config["init"]).replace("::", "#")
        )
    for name in PATHS:
        value = config.get(name)
        if isinstance(value, bool):
            raise BundleError(f"--{name} needs a path after it.")
        if isinstance(value, list) and name == "dataset_dir" and "task" in config and "split_file" in config:
            config[name] = list(map(_absolute, value))
        elif isinstance(value, list):
            raise BundleError(f"--{name} takes one path here, not several.")
        elif value is not None and not (isinstance(value, str) and value.startswith(("$", "@"))):
            config[name] = _absolute(value)


def _absolute(value: object) -> Path:
    path = value if isinstance(value, Path) else Path(str(value).replace("::", "#"))
    return Path(os.path.abspath(path.expanduser()))


def _resolved(defaults: Config) -> Config:
    """Spell a config file's content as the workflow's parser has it."""
    parser = ConfigParser(defaults)
    parser.resolve_macro_and_relative_ids()
    return parser.get()


def _settle_training(config: Config, defaults: Config) -> None:
    if config["init"] == "pretrained":
        config["init"] = config["bundle_root"]
    if config["resume"] is None:
        if config["dataset_dir"] is None:
            config |= {name: value for name, value in PHANTOM_RUN.items() if config[name] == defaults[name]}
        return
    if config["output_dir"] not in (None, config["resume"]):
        raise BundleError("a resumed run carries on in its own folder. Leave out --output_dir.")
    saved = saved_config(config["resume"])
    _settle_paths(saved)
    if saved["_meta_"]["name"] != config["_meta_"]["name"]:
        raise BundleError(f"{config['resume']}: this run trains {saved['_meta_']['name']}. Resume it with that bundle.")
    unchanged = _resolved(defaults)
    for name, value in saved.items():
        given = config.get(name) != unchanged.get(name) and name != "_meta_"
        if not given:
            config[name] = value
        elif config[name] != value and name not in MOVABLE and (name, value) != ("label_scheme", None):
            raise BundleError(
                f"{config['resume']}: this run has {name} = {value}. Leave out --{name}, or start a new run."
            )
    config["output_dir"] = config["resume"]


def _check_arguments(node: object, parser: ConfigParser) -> None:
    """Refuse a component that does not exist, or an argument that it does not take."""
    if isinstance(node, dict) and ConfigComponent.is_instantiable(node) and isinstance(node["_target_"], str):
        component = ConfigComponent(node, locator=parser.locator)
        target = locate(component.resolve_module_name())
        if not callable(target):
            raise BundleError(f"unknown component '{node['_target_']}'. Give a MONAI class, or a full import path.")
        parameters = inspect.signature(target).parameters
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
            for name in component.resolve_args().keys() - parameters.keys():
                raise unknown(f"{node['_target_'].rpartition('.')[2]} argument", name, parameters)
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            _check_arguments(child, parser)


def _one_line_errors(
    previous: Callable[..., object], kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    """An exception hook that prints a `BundleError` without the traceback, and leaves all others to the old hook."""
    if cause := find_bundle_error(error):
        print(cause, file=sys.stderr)
    else:
        previous(kind, error, traceback)
