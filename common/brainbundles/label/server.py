"""Starts MONAI Label's server with our app."""

from __future__ import annotations

import contextlib
import io
import json
import logging
import os
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import TypedDict, Unpack

from brainbundles.core.errors import BundleError
from brainbundles.core.types import Overrides

logger = logging.getLogger(__name__)
ADDRESS = "127.0.0.1"


class Conf(TypedDict):
    """What the app is told: the sequence to `view`, the `choices` of scans, and `settings` for every model."""

    bundle: str | Path
    output_dir: str | Path
    view: str | None
    choices: Overrides
    settings: Overrides


def serve(studies: Path, port: int, **conf: Unpack[Conf]) -> None:
    """Serve until interrupted. Port 0 takes any free one."""
    try:
        listener = socket.create_server((ADDRESS, port))
    except (OSError, OverflowError) as error:
        raise BundleError(f"port {port} cannot be used ({error}). Choose another with --port.") from error
    # MONAI Label reads its settings on import, here and in the process that it trains in.
    os.environ |= {
        "MONAI_LABEL_APP_DIR": str(Path(__file__).parent),
        "MONAI_LABEL_STUDIES": str(studies),
        "MONAI_LABEL_APP_CONF": json.dumps(conf, default=os.fspath),
        "MONAI_LABEL_API_STR": "",
        "MONAI_LABEL_AUTH_ENABLE": "false",
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),  # without one, a training silently never starts
    }
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the uploads are deleted
    with listener, tempfile.TemporaryDirectory(prefix="brainbundles-") as tempfile.tempdir:
        with contextlib.redirect_stdout(io.StringIO()):  # it announces the open CORS policy that is removed below
            from monailabel.app import app
        import uvicorn
        from monailabel.interfaces.utils.app import app_instance
        from monailabel.utils.async_tasks.task import AsyncTask

        from brainbundles.label.guard import Guard

        logging.getLogger("timeloop").addFilter(lambda record: record.levelno > logging.INFO)
        logging.getLogger("task_train").setLevel(logging.INFO)
        logging.getLogger("task_train").addHandler(logging.StreamHandler())
        app.user_middleware.clear()
        app.add_middleware(Guard)
        cases = len(app_instance().workspace.exams)
        logger.info(
            "Serving %d exams at http://%s:%d. Labels go to %s", cases, *listener.getsockname(), conf["output_dir"]
        )
        try:
            uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", proxy_headers=False)).run([listener])
        finally:
            AsyncTask.stop("train")
