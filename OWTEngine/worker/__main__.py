"""Read requests, answer them in turn, and leave when the panel does."""

import json
import os
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from OWTEngine.errors import InputError
from OWTEngine.worker.mailbox import Mailbox


def main(folder: Path) -> None:
    mailbox, requests = Mailbox(folder), SimpleQueue[bytes]()
    tempfile.tempdir = str(folder)  # so that a kill leaves no slice of a scan elsewhere
    # On Windows, loading a library can hang while a thread waits on the standard handle: wait on a copy of it.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_listen, args=(pipe, requests, mailbox), daemon=True).start()
    try:
        from OWTEngine.worker.session import Session
    except ImportError as error:
        mailbox.post(_explain(error))
        threading.Event().wait()  # the panel ends the process once it has read that
    session = Session(mailbox)
    while True:
        with suppress(Exception):  # the request that needs this work will meet the same error, and report it
            while requests.empty() and session.chores:
                session.chores.pop(0)()
        request = json.loads(requests.get())
        try:
            mailbox.post({"result": getattr(session, request["method"])(**request["arguments"])})
        except Exception as error:
            mailbox.post(_explain(error))


def _listen(pipe: int, requests: SimpleQueue[bytes], mailbox: Mailbox) -> None:
    with os.fdopen(pipe, "rb") as lines:
        for line in lines:
            requests.put(line)
    mailbox.remove()
    os._exit(0)


def _explain(error: Exception) -> dict[str, Any]:
    if isinstance(error, InputError):
        return {"error": str(error)}
    if isinstance(error, MemoryError):
        text = "There is not enough memory for this scan. Close other programs, or crop the scan."
    elif isinstance(error, ImportError):
        text = f"A package that the engine needs does not load ({error}). Install it again."
    else:
        text = f"The engine failed on this input ({type(error).__name__}). Report it with Slicer's error log."
    # The trace is for the log. It leaves out the error's own text, which may hold a patient's file name.
    return {"error": text, "trace": "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__}


if __name__ == "__main__":
    main(Path(sys.argv[1]))
