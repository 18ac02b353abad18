"""Notes and diagnoses from a spreadsheet."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from OWTEngine.errors import InputError
from OWTEngine.search.library import Library
from OWTEngine.search.names import Names

_PATH_COLUMNS = ("path", "filepath", "file", "filename", "scan")
_CASE_COLUMNS = (*_PATH_COLUMNS, "case", "caseid", "id")  # the first that is there
_NOTE_COLUMNS = ("diagnosis", "diagnoses", "note", "notes")  # all that are there
_WHOLE_NUMBER = re.compile(r"^(\d+)\.0$")  # as pandas writes a column of numbers that has a gap


class _Row(NamedTuple):
    line: int
    column: str  # the one that names the case
    name: str
    texts: list[str]


def import_notes(library: Library, path: str | Path) -> tuple[int, list[str]]:
    """Set the notes that a CSV gives. Returns how many cases got one, and why each row that was not used was not."""
    names = Names(library.entries())
    rows = list(_rows(Path(path)))
    # One number that is also a scan's name casts doubt on the whole column: the others' scans may just be missing.
    doubtful = next((row.name for row in rows if row.name.isdecimal() and names.is_in_another_path(row.name)), None)
    notes: defaultdict[int, list[str]] = defaultdict(list)
    problems = []
    for row in rows:
        try:
            notes[_case_of(row, names, doubtful)] += row.texts
        except InputError as error:
            problems.append(f"Line {row.line} of {path}: {error}")
    library.set_notes({number: "; ".join(dict.fromkeys(texts)) for number, texts in notes.items()})
    return len(notes), problems


def _case_of(row: _Row, names: Names, doubtful: str | None) -> int:
    if row.column in _PATH_COLUMNS:
        return names.find(row.name)
    if row.column != "id" or not names.is_case_number(row.name):
        return names.find_one_meaning(row.name)
    if doubtful:
        raise InputError(
            f"The id {row.name} could mean case #{row.name} or a scan called {row.name}, since a file or folder of "
            f"another case is called {doubtful}. Write '#{row.name}' for the case, or call the column 'file' for names."
        )
    return int(row.name)


def _rows(path: Path) -> Iterator[_Row]:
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
            cells = [cell.replace("\0", "").strip() for cell in row] + [""] * len(header)
            line = start + reader.line_num
            if any(cells[len(header) :]):
                raise InputError(
                    f"Line {line} of {path} has more cells than the header. Put quotes round text that holds "
                    f"{separator!r}."
                )
            texts = [" ".join(cells[column].split()) for column in wanted if cells[column]]
            if texts and _plain(cells[key]) != header[key]:
                name = cells[key] if header[key] in _PATH_COLUMNS else _WHOLE_NUMBER.sub(r"\1", cells[key])
                yield _Row(line, header[key], name, texts)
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
