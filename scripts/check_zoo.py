"""Pack every shipped bundle, and check its metadata against the model zoo's schema.

    python -m scripts.check_zoo SCHEMA [--zoo ZOO]

SCHEMA is the file that the bundles' metadata names (see docs/sharing.md). With ZOO, a clone of Project-MONAI/model-zoo,
the zoo's own verifier then runs on each bundle, in full.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import fire
from jsonschema.validators import validator_for

import brainbundles
from brainbundles.core.catalog import METADATA, shipped
from brainbundles.core.files import read_json


def schema_faults(bundle: Path, schema: Path) -> list[str]:
    metadata, rules = read_json(bundle / METADATA), read_json(schema)
    if (named := metadata["schema"].rpartition("/")[2]) != schema.name:
        return [f"its metadata names the schema {named}, not {schema.name}"]
    return [f"{error.json_path}: {error.message}" for error in validator_for(rules)(rules).iter_errors(metadata)]


def verifier_faults(bundle: Path, schema: Path, zoo: Path) -> list[str]:
    shutil.copy(zoo / "models" / "model_info.json", bundle.parent)
    (bundle / "eval").mkdir()
    shutil.copy(schema, bundle / "eval" / "schema.json")  # where the verifier would download it to
    words = [sys.executable, zoo / "ci" / "verify_bundle.py", "-b", bundle.name, "-p", bundle.parent, "-m", "full"]
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    return [done.stderr] if done.returncode else []


def main(schema: str, zoo: str | None = None) -> None:
    failed, checks = False, "the schema and the zoo's verifier" if zoo else "the schema"
    with tempfile.TemporaryDirectory() as models:
        for name in shipped():
            with zipfile.ZipFile(brainbundles.pack(name, models)) as archive:
                archive.extractall(models)
            faults = schema_faults(Path(models, name), Path(schema))
            if zoo and not faults:
                faults = verifier_faults(Path(models, name), Path(schema), Path(zoo))
            failed |= bool(faults)
            print(f"{name}: {'; '.join(faults) or f'passed {checks}'}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    fire.Fire(main)
