"""The panel's end of the worker process.

Threads starve inside Slicer, so whatever takes time is a generator that yields whenever Slicer should have a turn.
"""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np

import OWTEngine
from OWTEngine.errors import InputError
from OWTEngine.worker.failures import Failure, explain_exit
from OWTEngine.worker.mailbox import Mailbox
from OWTSlicerLib import packages

type Steps[T] = Generator[None, None, T]
_SLAB_BYTES = 2**24  # a few milliseconds of copying


class Worker:
    """Starts when first asked for something."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.progress = (0, 0)  # done and total, where the request counts its work
        self.holds: set[str] = set()  # of "scan", "match" and "visit": what need not be sent to the process again
        self._mailbox: Mailbox | None = None
        self._number = 0  # of the latest request
        self._stderr: IO[bytes] | None = None
        self._old_stderr = 0  # bytes of it that belong to answered requests

    def call(self, method: str, **arguments: Any) -> Steps[Any]:
        """Ask for a method of the worker's ``Session``, such as "open" or "review.judge", and return its result."""
        mailbox = self._start()
        assert self.process and self.process.stdin and self._stderr
        self._number += 1
        mailbox.post_request(self._number, method, arguments)
        with suppress(OSError):  # it has died, which check() reports
            self.process.stdin.write(b"%d\n" % self._number)
        while (reply := mailbox.take(self._number)) is None:
            self.progress = mailbox.progress(self._number) or self.progress
            self.check()
            yield
        self.progress = (0, 0)
        self._old_stderr = os.fstat(self._stderr.fileno()).st_size
        if "failure" in reply:
            self.fail(Failure(*reply["failure"]))
        if "refusal" in reply:
            raise InputError(reply["refusal"])
        return reply["result"]

    def send(self, voxels: np.ndarray) -> Steps[None]:
        """Leave a scan for the next request to pick up."""
        with self._start().write_voxels() as file:
            for slab in _slabs(voxels):
                file.write(slab.data)
                yield

    def receive(self, voxels: np.ndarray) -> Steps[None]:
        """Fill ``voxels``, which may be a part of a larger array, with those that the last request left."""
        mailbox = self._start()
        with mailbox.read_voxels() as file:
            for number, slab in enumerate(_slabs(voxels)):
                if number:
                    yield
                if slab.flags.c_contiguous:
                    file.readinto(slab.data)
                else:
                    for plane in slab:
                        plane[:] = np.frombuffer(file.read(plane.nbytes), plane.dtype).reshape(plane.shape)
        mailbox.delete_voxels()

    def check(self) -> None:
        """Raise the cause if the process has ended unasked."""
        if self.process and self._stderr and (status := self.process.poll()) is not None:
            self._stderr.seek(self._old_stderr)
            self.fail(explain_exit(status, self._stderr.read().decode(errors="replace")))

    def fail(self, failure: Failure) -> NoReturn:
        """After an unexpected error nothing that the process holds can be trusted."""
        logging.error("The OWT engine failed:\n%s", failure.trace)
        self.stop()
        raise InputError(failure.text) from None

    def stop(self) -> None:
        if self.process and self.process.stdin:
            self.process.stdin.close()  # PythonSlicer is only a launcher: this is what ends the real process
            self.process.kill()
            self.process.wait()
        if self._stderr:
            self._stderr.close()
        if self._mailbox:
            self._mailbox.remove()
        self.process = self._mailbox = self._stderr = None
        self.progress = (0, 0)
        self.holds.clear()
        self._old_stderr = 0

    def _start(self) -> Mailbox:
        if self._mailbox is None:
            if packages.missing():
                raise InputError("Some packages are missing. Click Install in the panel.")
            self._mailbox = Mailbox(Path(tempfile.mkdtemp(prefix="OWTSlicer-")))
            # It may name a patient's file. The system deletes it with the last process, however that ends.
            self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
            python = shutil.which("PythonSlicer") or sys.executable
            try:
                self.process = subprocess.Popen(
                    [python, "-m", "OWTEngine.worker", str(self._mailbox.folder)],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=self._stderr,
                    cwd=Path(OWTEngine.__file__).parent.parent,
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                )
            except OSError as error:
                self.stop()
                raise InputError(f"Slicer's Python cannot be started: {error.strerror}. Reinstall Slicer.") from error
        return self._mailbox


def _slabs(voxels: np.ndarray) -> list[np.ndarray]:
    return [slab for slab in np.array_split(voxels, voxels.nbytes // _SLAB_BYTES + 1) if slab.size]
