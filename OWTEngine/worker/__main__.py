"""Read requests, answer them in turn, and leave when the panel does."""

import faulthandler
import os
import sys
import tempfile
import threading
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from queue import SimpleQueue

from OWTEngine.errors import InputError
from OWTEngine.worker.failures import explain
from OWTEngine.worker.mailbox import Mailbox

type Requests = SimpleQueue[int]


def main(folder: Path) -> None:
    faulthandler.enable()  # so that a crash in a library says where it happened
    mailbox = Mailbox(folder)
    mailbox.temporary.mkdir(exist_ok=True)
    tempfile.tempdir = str(mailbox.temporary)  # so that a kill leaves no slice of a scan elsewhere
    # On Windows, loading a library can hang while a thread waits on the standard handle: wait on a copy of it.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    requests: Requests = SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, requests, mailbox), daemon=True).start()
    try:
        from OWTEngine.worker.session import Session
    except ImportError as error:
        while True:
            mailbox.post(requests.get(), {"failure": tuple(explain(error))})
    session = Session(mailbox)
    while True:
        with suppress(Exception):  # the request that needs this work will meet the same error, and report it
            while requests.empty() and (chore := next(session.chores, None)):
                chore()
        number = requests.get()
        session.progress = partial(mailbox.post_progress, number)
        try:
            method, arguments = mailbox.take_request(number)
            mailbox.post(number, {"result": attrgetter(method)(session)(**arguments)})
        except InputError as error:
            mailbox.post(number, {"refusal": str(error)})
        except Exception as error:
            mailbox.post(number, {"failure": tuple(explain(error))})


def _listen(pipe: int, requests: Requests, mailbox: Mailbox) -> None:
    try:
        with os.fdopen(pipe, "rb") as lines:
            for line in lines:
                requests.put(int(line))
    finally:
        mailbox.remove()
        os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
