"""The panel's end of the worker process.

Threads starve inside Slicer, so whatever takes time is a generator that yields whenever Slicer should have a turn.
"""

import json
import logging
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import OWTEngine
from OWTEngine.errors import InputError
from OWTEngine.worker.mailbox import Mailbox
from OWTSlicerLib import packages

T = TypeVar("T")
Steps = Generator[None, None, T]
_SLAB_BYTES = 2**24


class Worker:
    """Starts when first asked for something."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.progress: tuple[int, int] = (0, 0)  # done and total, where the request counts its work
        self._mailbox: Mailbox | None = None

    def call(self, method: str, **arguments: Any) -> Steps[Any]:
        mailbox = self._start()
        assert self.process and self.process.stdin
        with suppress(OSError):  # it has died, which check() reports
            self.process.stdin.write(json.dumps({"method": method, "arguments": arguments}).encode() + b"\n")
        self.progress = (0, 0)
        while True:
            while (message := mailbox.take()) is None:
                self.check()
                yield
            if "progress" not in message:
                break
            self.progress = message["progress"]
        self.progress = (0, 0)
        if "trace" in message:
            logging.error("The OWT engine failed:\n%s", message["trace"])
            self.stop()
        if "error" in message:
            raise InputError(message["error"])
        return message["result"]

    def send(self, voxels: np.ndarray) -> Steps[None]:
        """Leave a scan for the next request to pick up."""
        try:
            with self._start().voxels.open("wb") as file:
                for slab in _slabs(voxels):
                    file.write(slab.data)
                    yield
        except OSError as error:
            self.stop()
            raise InputError(
                f"The scan cannot be passed to the engine: {error.strerror}. Make room in {tempfile.gettempdir()}."
            ) from error

    def receive(self, voxels: np.ndarray) -> Steps[None]:
        """Fill ``voxels`` with the scan that the last request left."""
        path = self._start().voxels
        with path.open("rb") as file:
            for slab in _slabs(voxels):
                file.readinto(slab.data)
                yield
        path.unlink()

    def check(self) -> None:
        if self.process and self.process.poll() is not None:
            self.stop()
            raise InputError(
                "The engine stopped unexpectedly, perhaps for lack of memory. It starts again at your next click."
            )

    def stop(self) -> None:
        if self.process and self.process.stdin:
            self.process.stdin.close()  # PythonSlicer is only a launcher: this is what ends the real process
            self.process.kill()
            self.process.wait()
        if self._mailbox:
            self._mailbox.remove()
        self.process, self._mailbox, self.progress = None, None, (0, 0)

    def _start(self) -> Mailbox:
        if self._mailbox is None:
            if packages.missing():
                raise InputError("Some packages are missing. Click Install in the panel.")
            self._mailbox = Mailbox(Path(tempfile.mkdtemp(prefix="OWTSlicer-")))
            python = shutil.which("PythonSlicer") or sys.executable
            try:
                self.process = subprocess.Popen(
                    [python, "-m", "OWTEngine.worker", str(self._mailbox.folder)],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd=Path(OWTEngine.__file__).parent.parent,
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                )
            except OSError as error:
                self.stop()
                raise InputError(f"Slicer's Python cannot be started: {error.strerror}. Reinstall Slicer.") from error
        return self._mailbox


def _slabs(voxels: np.ndarray) -> list[np.ndarray]:
    return np.array_split(voxels.reshape(-1), voxels.nbytes // _SLAB_BYTES + 1)
