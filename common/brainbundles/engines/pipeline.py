"""A bundle's inference config, kept ready for cases that come one at a time."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from brainbundles.core.errors import plain_errors
from brainbundles.engines import host
from brainbundles.engines.case import Case
from brainbundles.engines.workflows import open_workflow


class Pipeline:
    """Runs the config's `preprocessing` and `evaluator`, and writes nothing."""

    @host.unchanged()
    def __init__(self, bundle: str | Path, **overrides: object) -> None:
        parser = open_workflow(bundle, ["inference.json"], {"dataset#data": [], "handlers": [], **overrides}).parser
        with plain_errors():
            self.preprocessing, self.evaluator = map(parser.get_parsed_content, ("preprocessing", "evaluator"))

    @host.quiet_meanwhile()
    def __call__[C: Case](self, items: Sequence[C]) -> list[C]:
        """Take items with an `exam` or a `slice`, and return them after postprocessing."""
        with plain_errors():
            results = self.evaluator.predict(list(map(self.preprocessing, items)))
            for result in results:
                if "error" in result:
                    raise result["error"]
        return results
