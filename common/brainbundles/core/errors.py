"""The one error that users are meant to read."""

from __future__ import annotations

import contextlib
import difflib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence

logger = logging.getLogger(__name__)


class BundleError(Exception):
    """One or more problems with the input or the settings. Each is a line naming the file, cause and remedy."""

    def __str__(self) -> str:
        return "\n".join(self.args)


def find_bundle_error(error: BaseException | None) -> BundleError | None:
    """Return the `BundleError` behind `error`, if any. MONAI wraps whatever a transform or component raises."""
    # By name, since a packed bundle raises the class of its own copy of this package.
    while error is not None and type(error).__name__ != BundleError.__name__:
        error = error.__cause__
    return error if error is None or isinstance(error, BundleError) else BundleError(*error.args)


def root_cause(error: BaseException) -> str:
    """Describe in one line the exception that began a chain."""
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".removesuffix(": ")


def case_error(error: Exception, source: object) -> BundleError:
    """Return why the case at `source` has failed. It has no traceback, which would keep the case's voxels alive."""
    if cause := find_bundle_error(error):
        return BundleError(*cause.args)
    logger.debug("%s has failed.", source, exc_info=error)
    return BundleError(
        f"{source}: could not be processed ({root_cause(error)}). Check its files, or else report this fault."
    )


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Raise the `BundleError` behind any error in its place."""
    try:
        yield
    except Exception as error:
        if cause := find_bundle_error(error):
            raise cause from None
        raise


def unknown(kind: str, name: object, known: Iterable[str]) -> BundleError:
    """Return the error for a name that is not among `known`, suggesting the nearest one."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    advice = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
    return BundleError(f"unknown {kind} '{name}'. {advice}")


def first_few(problems: Sequence[str], limit: int = 50) -> list[str]:
    """Cut short a list of problems that one mistake can make thousands long."""
    if len(problems) <= limit:
        return list(problems)
    return [*problems[:limit], f"... and {len(problems) - limit} more."]


def raise_failures(rows: Sequence[Mapping[str, object]]) -> None:
    """End with an error if any case has failed, once the rest are done."""
    if failed := sum(row["status"] == "failed" for row in rows):
        raise BundleError(f"{failed} of {len(rows)} cases failed. The reasons are above.")
