"""Notes and diagnoses from a spreadsheet."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.search.library import Library
from OWTEngine.search.names import Names

_CASE_COLUMNS = ("path", "filepath", "file", "filename", "scan", "case", "caseid", "id")  # the first that is there
_NOTE_COLUMNS = ("diagnosis", "diagnoses", "note", "notes")  # all that are there


def import_notes(library: Library, path: str | Path) -> tuple[int, list[str]]:
    """Set the notes that a CSV gives. Returns how many cases got one, and why each row that was not used was not."""
    names, problems = Names(library.entries()), []
    notes: defaultdict[int, list[str]] = defaultdict(list)
    for line, name, texts in _rows(Path(path)):
        try:
            notes[names.find(name)] += texts
        except InputError as error:
            problems.append(f"Line {line} of {path}: {error}")
    library.set_notes({case: "; ".join(dict.fromkeys(texts)) for case, texts in notes.items()})
    return len(notes), problems


def _rows(path: Path) -> Iterator[tuple[int, str, list[str]]]:
    """Each row that has a note. The header is the first row that names both columns, and it sets the separator."""
    try:
        lines = io.StringIO(path.read_text("utf-8-sig")).readlines()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    try:
        start, separator, header = _header(lines, path)
        key = header.index(next(name for name in _CASE_COLUMNS if name in header))
        wanted = [column for name in _NOTE_COLUMNS for column, title in enumerate(header) if title == name]
        reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
        for row in reader:
            cells, line = [cell.replace("\0", "").strip() for cell in row] + [""] * len(header), start + reader.line_num
            if any(cells[len(header) :]):
                raise InputError(
                    f"Line {line} of {path} has more cells than the header. Put quotes round text that holds "
                    f"{separator!r}."
                )
            texts = [" ".join(cells[column].split()) for column in wanted if cells[column]]
            if texts and _plain(cells[key]) != header[key]:
                yield line, cells[key], texts
    except csv.Error as error:
        raise InputError(f"{path} is not well-formed CSV ({error}). Check its quotes, or save it again.") from error


def _header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines, 1):
        for separator in ",;\t|":
            header = [_plain(cell) for cell in next(csv.reader([line], delimiter=separator), [])]
            if set(header) & set(_CASE_COLUMNS) and set(header) & set(_NOTE_COLUMNS):
                return number, separator, header
    raise InputError(
        f"{path} has no header row that names a column 'path' (or 'file', 'scan', 'case') and a column 'note' "
        "(or 'diagnosis'). Add one, and save the file as CSV UTF-8."
    )


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title.casefold())
