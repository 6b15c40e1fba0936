"""Runs `python -m` in forks of a process that has already imported PyTorch and the other slow libraries.

Importing them takes longer than most commands do on phantoms. Each command still has a process of its own, in which
it imports MONAI and brainbundles. The README's commands and the tests of installing and sharing start new interpreters.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

LIBRARIES = (
    "torch._dynamo",
    "torch.export",
    "ignite.engine",
    "scipy.ndimage",
    "scipy.signal",
    "sklearn.metrics",
    "nibabel",
    "SimpleITK",
    "pydicom",
    "h5py",
    "cv2",
    "onnx",
    "jsonschema",
    "requests",
    "torch.utils.tensorboard",
)


@functools.cache
def _server():
    server = subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    )
    atexit.register(server.communicate)
    return server


class Fork:
    """A running command. It leads its own process group, and writes to the files `stdout` and `stderr`."""

    def __init__(self, module, words, folder):
        self.stdout, self.stderr, self.returncode = folder / "stdout", folder / "stderr", None
        outputs = [self.stdout, self.stderr]
        for path in outputs:
            path.touch()
        request = [module, words, os.getcwd(), dict(os.environ), outputs]
        print(json.dumps(request, default=str), file=_server().stdin)
        self.pid = int(_server().stdout.readline())
        self._waiting = threading.Thread(target=self._reap)
        self._waiting.start()

    def _reap(self):
        self.returncode = int(_server().stdout.readline())

    def wait(self, timeout=None):
        """Return the exit status, or None if it still runs after `timeout` seconds."""
        self._waiting.join(timeout)
        return self.returncode

    def kill(self):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.wait()


@contextmanager
def started(*words, module="brainbundles"):
    """Start a command, and kill it if it outlasts the block. One runs at a time."""
    with ExitStack() as stack:
        fork = Fork(module, list(map(str, words)), Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.callback(fork.kill)
        yield fork


def run(*words, module="brainbundles", timeout=900):
    """As `subprocess.run` with captured text."""
    with started(*words, module=module) as fork:
        if fork.wait(timeout) is None:
            raise subprocess.TimeoutExpired([module, *words], timeout, stderr=fork.stderr.read_text())
        return subprocess.CompletedProcess(words, fork.returncode, fork.stdout.read_text(), fork.stderr.read_text())


def _become(module, words, folder, environment, outputs):
    os.setpgid(0, 0)
    for number, path in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path.insert(0, folder)
    sys.argv = [module, *words]
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        return 1
    return 0


def _leave(status):
    """End as the interpreter does, short of freeing the libraries' objects one by one."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _serve():
    gc.disable()
    for name in LIBRARIES:
        importlib.import_module(name)
    assert "monai" not in sys.modules
    gc.freeze()
    gc.enable()
    for line in sys.stdin:
        if not (pid := os.fork()):
            _leave(_become(*json.loads(line)))
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
