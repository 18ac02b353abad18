"""The private folder through which the worker and the panel pass replies and voxels. Each file is deleted once read."""

import pickle
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

Reply = dict[str, Any]


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.voxels = folder / "owt-voxels"  # one whole scan, raw; the message that goes with it has its shape and type
        self._count = 0

    def post(self, message: dict[str, Any]) -> None:
        """The message may hold built-in types and arrays, so that reading it imports nothing of the engine."""
        draft = self.folder / "owt-draft"
        with draft.open("wb") as file:
            pickle.dump(message, file, pickle.HIGHEST_PROTOCOL)
        draft.replace(self.folder / f"owt-{self._count}")
        self._count += 1

    def take(self) -> dict[str, Any] | None:
        path = self.folder / f"owt-{self._count}"
        if not path.exists():
            return None
        with path.open("rb") as file:
            message = pickle.load(file)
        path.unlink()
        self._count += 1
        return message

    def remove(self) -> None:
        """Both ends call this, since either may be the last one alive."""
        for path in self.folder.glob("owt-*"):
            with suppress(OSError):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
        with suppress(OSError):
            self.folder.rmdir()
