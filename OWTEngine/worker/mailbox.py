"""The private folder through which the panel and the worker pass messages and voxels. Each is deleted once read."""

import pickle
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import BufferedReader, BufferedWriter
from pathlib import Path
from typing import Any

type Reply = dict[str, Any]
LOCK_PATIENCE_S = 10.0  # a virus scanner holds a new file for as long as it takes to read it, and a scan is large


class Mailbox:
    """A reply is filed under its request's number, so that it can never be taken for another's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.temporary = folder / "owt-temporary"  # for the worker's own temporary files
        self._voxels = folder / "owt-voxels"

    def post_request(self, number: int, method: str, arguments: dict[str, Any]) -> None:
        _write(self._file("request", number), (method, arguments))

    def take_request(self, number: int) -> tuple[str, dict[str, Any]]:
        return _take(self._file("request", number))

    def post(self, number: int, reply: Reply) -> None:
        """The reply may hold built-in types, arrays and outlines, so that reading it imports nothing heavy."""
        _write(self._file("reply", number), reply)

    def take(self, number: int) -> Reply | None:
        """The reply to that request, if it has come."""
        path = self._file("reply", number)
        if not _patiently(path.exists):
            return None
        _patiently(partial(self._file("progress", number).unlink, missing_ok=True))
        return _take(path)

    def post_progress(self, number: int, done: int, total: int) -> None:
        _write(self._file("progress", number), (done, total))

    def progress(self, number: int) -> tuple[int, int] | None:
        """Done and total, if that request has reported any and they can be read just now."""
        with suppress(FileNotFoundError, PermissionError):
            return pickle.loads(self._file("progress", number).read_bytes())
        return None

    def write_voxels(self) -> BufferedWriter:
        """The file for one whole scan, raw. The request or reply that goes with it has its shape and type."""
        return _patiently(lambda: self._voxels.open("wb"))

    def read_voxels(self) -> BufferedReader:
        return _patiently(lambda: self._voxels.open("rb"))

    def delete_voxels(self) -> None:
        _patiently(self._voxels.unlink)

    def remove(self) -> None:
        """Both ends call this, since either may be the last one alive."""
        for path in self.folder.glob("owt-*"):
            with suppress(OSError):
                _patiently(partial(shutil.rmtree, path) if path.is_dir() else path.unlink)
        with suppress(OSError):
            _patiently(self.folder.rmdir)

    def _file(self, kind: str, number: int) -> Path:
        return self.folder / f"owt-{kind}-{number}"


def _take(path: Path) -> Any:
    content = pickle.loads(_patiently(path.read_bytes))
    _patiently(path.unlink)
    return content


def _write(path: Path, content: object) -> None:
    """Through a draft, so that no reader sees half a file."""
    draft = path.with_suffix(".draft")
    with _patiently(lambda: draft.open("wb")) as file:
        pickle.dump(content, file, pickle.HIGHEST_PROTOCOL)
    _patiently(partial(draft.replace, path))


def _patiently[T](action: Callable[[], T]) -> T:
    """Try again while another program has the file locked."""
    deadline = time.monotonic() + LOCK_PATIENCE_S
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return action()
        time.sleep(0.01)
    return action()
