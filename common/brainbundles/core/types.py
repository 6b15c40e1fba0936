"""The types that the package's parts hand to each other."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast  # noqa: TID251

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

type Json = bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None
# A config as MONAI's parser holds it: any id may be overridden, with JSON, an expression or a Python object.
type Config = dict[str, Any]
# An object from `json.loads` or `torch.load`, whose nesting only its format knows.
type Document = dict[str, Any]
# Values for some of a config's ids, as the user gave them. `startup` checks them.
type Overrides = Mapping[str, object]

# A table's cell. An empty one is None.
type Cell = str | int | float | None
# While a run lasts, a row may also carry its case's further files, and its rows of another table.
type Row = dict[str, Cell | list[str] | list[Row]]

type Floats = NDArray[np.floating]
type Integers = NDArray[np.integer]
# A scan or a mask, in whichever type its file or an earlier step gave it.
type Voxels = NDArray[np.floating | np.integer | np.bool_]


def number(cell: object) -> float:
    """Return the content of a cell that must hold a number."""
    if not isinstance(cell, numbers.Real):
        raise TypeError(f"{cell!r} is not a number")
    return cast(float, cell)
