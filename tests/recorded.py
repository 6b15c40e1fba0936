"""Compares predictions with those that scripts/reproduce/record_outputs.py stored."""

import json

import pytest

from tests.support import ROOT

VERSION_1, SHIPPED = (json.loads((ROOT / f"tests/stored/{name}.json").read_text()) for name in ("outputs1", "shipped"))
# A few voxels lie so near the threshold that another processor's rounding moves them.
TOLERANCES = {"p": {"abs": 0.005}, "size": {"rel": 0.005, "abs": 3}, "centre": {"abs": 0.2}}


def assert_as_recorded(found, recorded):
    assert found == {
        case: {name: pytest.approx(value, **TOLERANCES[name.partition("_")[0]]) for name, value in values.items()}
        for case, values in recorded.items()
    }
