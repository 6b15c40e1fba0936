"""The one error that users are meant to read."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence


class BundleError(Exception):
    """One or more problems with the input or the settings. Each is a line naming the file, cause and remedy."""

    def __str__(self) -> str:
        return "\n".join(self.args)


def find_bundle_error(error: BaseException | None) -> BundleError | None:
    """Return the `BundleError` behind `error`, if any. MONAI wraps whatever a transform or component raises."""
    while error is not None and not isinstance(error, BundleError):
        error = error.__cause__
    return error


def unknown(kind: str, name: object, known: Iterable[str]) -> BundleError:
    """Return the error for a name that is not among `known`, suggesting the nearest one."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    advice = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
    return BundleError(f"unknown {kind} '{name}'. {advice}")


def first_few(problems: Sequence[str], limit: int = 50) -> list[str]:
    """Cut short a list of problems that one mistake can make thousands long."""
    return [*problems[:limit], *([f"... and {len(problems) - limit} more."] if len(problems) > limit else [])]


def raise_failures(rows: Sequence[Mapping[str, object]]) -> None:
    """End with an error if any case has failed, once the rest are done."""
    if failed := sum(row["status"] == "failed" for row in rows):
        raise BundleError(f"{failed} of {len(rows)} cases failed. The reasons are above.")
