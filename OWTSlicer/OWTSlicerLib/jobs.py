"""Work that waits its turn for one worker."""

import time

from OWTEngine.errors import InputError
from OWTEngine.worker.failures import explain
from OWTSlicerLib.client import Steps, Worker


class Jobs:
    def __init__(self) -> None:
        self.worker = Worker()
        self.doing = ""  # for the user; set by the running job
        self.report = ""  # what the last finished work has to say
        self.since = 0.0  # when the latest job began
        self._running: tuple[str, Steps[None]] | None = None
        self._waiting: dict[str, Steps[None]] = {}

    @property
    def names(self) -> set[str]:
        return {*self._waiting, *(self._running[:1] if self._running else ())}

    def add(self, name: str, steps: Steps[None]) -> None:
        """A job takes the place of a waiting one of its name, so that a dragged slider builds no backlog."""
        self._waiting[name] = steps

    def step(self) -> None:
        """Advance a little. If a job fails in any way, an ``InputError`` says why, and nothing is left to do."""
        try:
            if self._running is None and self._waiting:
                name = next(iter(self._waiting))
                self._running = (name, self._waiting.pop(name))
                self.since = time.monotonic()
            if self._running:
                next(self._running[1])
            else:
                self.worker.check()
        except StopIteration:
            self._running = None
            self.doing = ""
        except InputError:
            self._clear()
            raise
        except Exception as error:
            self._clear()
            self.worker.fail(explain(error))

    def stop(self) -> None:
        self._clear()
        self.worker.stop()

    def _clear(self) -> None:
        if self._running:
            self._running[1].close()
        self._running = None
        self._waiting = {}
        self.doing = ""
