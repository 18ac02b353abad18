"""Put the files of release 0.1.0 in a test's folder, as if that release had written them there.

This knows version 1 of the formats, and so calls nothing of today's engine.
"""

import hashlib
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

STORED = Path(__file__).parent / "stored"
VALUES = json.loads((STORED / "recorded.json").read_bytes())
with np.load(STORED / "recorded.npz") as _arrays:
    ARRAYS = dict(_arrays)


def copy_stored(folder):
    """Copy ``stored/`` to the new ``folder``. The library and the batches then refer to the scans in its archive."""
    shutil.copytree(STORED, folder)
    for path in (folder / "archive").rglob("*"):
        os.utime(path, (VALUES["scan_date"], VALUES["scan_date"]))
    scans = [case["path"] for case in VALUES["library"]["cases"]]
    places = {_place(f"{VALUES['root']}/{scan}"): _place(str(folder / scan)) for scan in scans}

    with closing(sqlite3.connect(folder / "library/library.sqlite")) as database, database:
        for key, path in database.execute("SELECT key, path FROM places").fetchall():
            moved = os.fsencode(folder) + path.removeprefix(VALUES["root"].encode())
            database.execute("UPDATE places SET key = ?, path = ? WHERE key = ?", (places[key], moved, key))
    for path in folder.glob("batch*/.done/*_organs.*.json"):
        record = json.loads(path.read_bytes())
        path.write_text(json.dumps(record | {"place": places[record["place"]]}))
    return folder


def _place(path):
    """How version 1 knows the scan at a path that holds one series."""
    return hashlib.sha256(ascii((path, None)).encode()).hexdigest()
