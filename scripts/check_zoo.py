"""Pack every shipped bundle, and run the model zoo's own verifier on it, in full.

    python scripts/check_zoo.py ZOO [--schema FILE]

ZOO is a clone of Project-MONAI/model-zoo. FILE is the schema that the bundles' metadata names. Without it, a stand-in
demands the fields that MONAI's bundle specification makes mandatory.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import fire

import brainbundles
from brainbundles.core.catalog import shipped
from brainbundles.core.files import read_json, write_json


def _object(*required: str, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "required": [*required, *properties], "properties": properties}


_TENSOR = _object(
    "type",
    "format",
    "modality",
    "num_channels",
    "spatial_shape",
    "dtype",
    "value_range",
    "is_patch_data",
    "channel_def",
)
STAND_IN = _object(
    *("version", "monai_version", "pytorch_version", "numpy_version", "required_packages_version"),
    *("task", "description", "authors", "copyright"),
    network_data_format=_object(inputs=_object(image=_TENSOR), outputs=_object(pred=_TENSOR)),
)


def main(zoo: str, schema: str | None = None) -> None:
    failed = False
    with tempfile.TemporaryDirectory() as models:
        write_json(Path(models, "model_info.json"), read_json(Path(zoo, "models", "model_info.json")))
        for name in shipped():
            with zipfile.ZipFile(brainbundles.pack(name, models)) as archive:
                archive.extractall(models)
            write_json(Path(models, name, "eval", "schema.json"), read_json(Path(schema)) if schema else STAND_IN)
            verifier = [
                sys.executable,
                str(Path(zoo, "ci", "verify_bundle.py")),
                "-b",
                name,
                "-p",
                models,
                "-m",
                "full",
            ]
            done = subprocess.run(verifier, capture_output=True, text=True)
            failed |= bool(done.returncode)
            print(f"{name}: {done.stderr if done.returncode else 'passed'}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    fire.Fire(main)
