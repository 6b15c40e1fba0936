"""Chooses the next case to label."""

from __future__ import annotations

import itertools
import logging
import threading
import time
from collections.abc import Callable

from monailabel.interfaces.tasks.strategy import Strategy

from brainbundles.core.errors import case_error
from brainbundles.label.clients import Params
from brainbundles.label.models import TURN, Segmenter
from brainbundles.label.store import Store

logger = logging.getLogger(__name__)
# The longest that a request waits for cases to be ranked, and the quiet after a request before ranking goes on.
PATIENCE_SECONDS, QUIET_SECONDS = 15, 5


class InOrder(Strategy):
    """Serves the unlabelled cases by name. One that was served and not saved goes to the back."""

    def __init__(self, store: Store, description: str = "The next case by name") -> None:
        super().__init__(description)
        self.store, self.served, self.turns = store, dict[str, int](), itertools.count(1)

    def doubts(self) -> dict[str, float]:
        return dict.fromkeys(self.store.get_unlabeled_images(), 0.0)

    def __call__(self, request: Params, datastore: Store) -> dict[str, object] | None:
        doubts = self.doubts()
        for case in sorted(doubts, key=lambda case: (self.served.get(case, 0), -doubts[case])):
            self.served[case] = next(self.turns)
            try:
                self.store.get_image_uri(case)
            except Exception as error:
                logger.error("%s", case_error(error, case))
                continue
            return {"id": case, "weight": doubts[case]}
        return None


class MostUncertain(InOrder):
    """Ranks by the newest model, between requests too. Cases that it cannot segment are passed over."""

    def __init__(self, store: Store, newest: Callable[[], Segmenter]) -> None:
        super().__init__(store, "The case that the newest model is least sure of")
        self.newest, self.last_request = newest, time.monotonic()
        self.scores: dict[tuple[Segmenter, str], float | None] = {}

    def _rank_one(self) -> bool:
        with TURN:
            model = self.newest()
            case = next((case for case in self.store.get_unlabeled_images() if (model, case) not in self.scores), None)
            if case is None:
                return False
            self.scores[model, case] = None
            try:
                self.scores[model, case] = model.uncertainty(self.store.workspace.exam(case))
            except Exception as error:
                logger.error("%s", case_error(error, case))
            return True

    def _ranked(self) -> dict[str, float]:
        model = self.newest()
        scores = {case: self.scores.get((model, case)) for case in self.store.get_unlabeled_images()}
        return {case: score for case, score in scores.items() if score is not None}

    def doubts(self) -> dict[str, float]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        with TURN:
            while (time.monotonic() < deadline or not self._ranked().keys() - self.served.keys()) and self._rank_one():
                pass
            return self._ranked()

    def rank_when_idle(self, training: Callable[[], object]) -> None:
        def work() -> None:
            while True:
                if time.monotonic() - self.last_request < QUIET_SECONDS or training() or not self._rank_one():
                    time.sleep(1)

        threading.Thread(target=work, daemon=True).start()
