"""What went wrong, in a sentence for the user and a trace for the log. The trace never holds a patient's file name."""

import re
import signal
import traceback
from typing import NamedTuple

_PATH = re.compile(r"\S*[/\\].*?(?=: |$)")  # to the next colon, since a folder's name may hold spaces
_FRAME = re.compile(r'\s+File "(?!<).+\.py", line \d+')
_HEADING = re.compile(r"\s|Traceback|Thread 0x|Current thread|Extension modules")  # and the indented lines beneath
_LAST_WORDS = 300  # characters: room for a C++ library's two lines


class Failure(NamedTuple):
    text: str
    trace: str


def explain(error: Exception) -> Failure:
    """An error that is no ``InputError``. Its own text is left out, unless it is the system's or the importer's."""
    kind = type(error).__name__
    if isinstance(error, MemoryError):
        text = "There is not enough memory for this scan. Close other programs, or crop the scan."
    elif isinstance(error, ImportError):
        text = f"A package that the engine needs does not load ({error}). Install it again."
    elif isinstance(error, OSError) and error.strerror:
        text = (
            f"The engine was stopped, since a file cannot be used ({error.strerror}). "
            "Check that the temporary folder has room, and that no other program locks its files."
        )
    else:
        text = f"The engine failed on this input ({kind}), and was stopped. Report it with Slicer's error log."
    return Failure(text, "".join(traceback.format_tb(error.__traceback__)) + kind)


def explain_exit(status: int, stderr: str) -> Failure:
    """A worker that has ended unasked, from its exit status (a signal's number, if negative) and its last output."""
    lines = [line for line in stderr.splitlines() if line.strip()]
    said = [_PATH.sub("[path]", line) for line in lines if not _HEADING.match(line)]
    last_words = " ".join(said[-2:])[-_LAST_WORDS:]
    if status < 0:
        ending = f"signal {-status}: {signal.strsignal(-status)}"
    else:
        ending = f"exit status {status}" if status < 256 else f"exit status {status:#x}"  # as Windows lists them
    sentences = [f"The engine stopped unexpectedly ({ending})."]
    if last_words:
        sentences.append(f'It last said: "{last_words}"')
    if status == -9:  # SIGKILL, which Windows lacks
        sentences.append("Another program killed it, as the system does when memory runs out.")
    sentences.append("It starts again at your next click.")
    return Failure(" ".join(sentences), "\n".join([*filter(_FRAME.match, lines), ending]))
