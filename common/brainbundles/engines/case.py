"""What a case of either kind carries from step to step, and the status that follows from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

from brainbundles.core.errors import BundleError

# The statuses of a case that has a result.
ANSWERED = ("ok", "review", "unfamiliar")


class Doubt(NamedTuple):
    """A reason not to call a result `ok`. The message names the file, the cause and what to do.

    With "unfamiliar" the input is unlike the training data. With "review" it is ordinary, but the result needs a look.
    """

    status: Literal["review", "unfamiliar"]
    message: str


class Case(TypedDict, total=False):
    """The fields that the engines know. It is a dictionary, so that MONAI's dictionary transforms fit in."""

    with_truth: bool
    """Whether the true answer is to be read too."""
    skipped: bool
    """Set where an earlier run or another shard has the result. The case is then not prepared."""
    left_out: str
    """The split, "train" or "val", in which the bundle has seen this patient."""
    error: BundleError
    """Why the case has failed. Later steps pass it on untouched."""
    doubts: list[Doubt]
    """Every reason not to call the result `ok`."""
    incomplete: bool
    """Set by a handler that has left one of the case's files unwritten, so that the next run tries again."""


def verdict(doubts: Sequence[Doubt]) -> dict[str, str | None]:
    """Return a result's `status`, and a `message` with all of the reasons."""
    if not doubts:
        return {"status": "ok", "message": None}
    status = "unfamiliar" if any(doubt.status == "unfamiliar" for doubt in doubts) else "review"
    return {"status": status, "message": " ".join(dict.fromkeys(doubt.message for doubt in doubts))}
