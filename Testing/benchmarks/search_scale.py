"""Time and memory with 10,000 cases: ``python -m Testing.benchmarks.search_scale LIBRARY SCAN``.

A copy of the library is filled with noisy copies of its own organs, and a fresh process searches that.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from OWTEngine import Library
from OWTEngine.search.question import signatures_of
from OWTEngine.search.signature import FEATURES, LEVELS
from OWTEngine.search.traits import Traits
from Testing.benchmarks.search_scans import between
from Testing.benchmarks.timing import median_seconds

CASES = 10_000
VARIED = [Traits._fields.index(name) for name in ("volume_ml", "mean", "mottle", "lesion_ml")]


def fill(library):
    rng = np.random.default_rng(0)
    with library.store.transaction(write=True) as database:
        real = [row for (row,) in database.execute("SELECT DISTINCT id FROM organs")]
        for number in range(CASES - len(library)):
            source = real[number % len(real)]
            note = f"Diagnosis {number % 50}, confirmed by biopsy"
            case = database.execute("INSERT INTO cases VALUES (NULL, ?, 'CT', ?)", (str(number), note)).lastrowid
            database.execute("INSERT INTO places VALUES (?, ?, ?, NULL, '')", (str(number), case, b"%d.nii" % case))
            database.execute("INSERT INTO encodings SELECT ?, model FROM encodings WHERE id = ?", (case, source))
            tables = "organs JOIN traits USING (number) JOIN thumbnails USING (number)"
            organs = f"SELECT model, organ, facts, levels, traits, png FROM {tables} WHERE id = ?"
            for *row, blob, packed, png in database.execute(organs, (source,)).fetchall():
                levels = np.frombuffer(blob, "<f4").reshape(LEVELS, -1).copy()
                levels[:, :FEATURES] *= rng.uniform(0.6, 1.4, FEATURES)
                added = database.execute("INSERT INTO organs VALUES (NULL, ?, ?, ?, ?, ?)", (case, *row, levels.data))
                traits = np.frombuffer(packed, "<f4").copy()
                traits[VARIED] *= rng.uniform(0.7, 1.3, len(VARIED))
                database.execute("INSERT INTO traits VALUES (?, ?)", (added.lastrowid, traits.data))
                database.execute("INSERT INTO thumbnails VALUES (?, ?)", (added.lastrowid, png))


def measure(folder, scan):
    encoder = Library(folder)
    case = encoder.encode(scan)
    (liver,) = signatures_of(case, "liver").values()
    half = encoder.encode(between(case.scan, liver.centre_ras[2], np.inf))
    encoder.search(case, "all")  # decodes the query
    opened = []
    rows = {
        "Open the library and answer the first liver query": median_seconds(
            lambda: Library(folder).search(case, "liver"), 3
        ),
        "The same for all organs": median_seconds(
            lambda: opened.append(one := Library(folder)) or one.search(case, "all")
        ),
        "Query: liver": median_seconds(lambda: opened[0].search(case, "liver"), 9),
        "Query: a liver that is cut off": median_seconds(lambda: opened[0].search(half, "liver"), 9),
        "Query: liver, with `--where`": median_seconds(lambda: opened[0].search(case, "liver", where="biopsy 7"), 9),
        "Query: all organs": median_seconds(lambda: opened[0].search(case, "all"), 9),
    }
    undecoded = [encoder.encode(case.scan) for _ in range(5)]
    rows["Query: liver, with the decoding of the query's tokens"] = median_seconds(
        lambda: opened[0].search(undecoded.pop(), "liver"), 5
    )
    print(f"| {len(encoder):,} cases | Measured |\n|---|---|")
    for title, value in rows.items():
        print(f"| {title} | {1000 * value:.0f} ms |")
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    print(f"| Peak memory of the process, encoding included | {int(peak.split()[1]) / 1024:.0f} MB |")


def report(library, scan):
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(library, Path(scratch, "library"))
        fill(Library(folder))
        sys.stdout.flush()
        code = "import sys; from Testing.benchmarks.search_scale import measure; measure(*sys.argv[1:])"
        subprocess.run([sys.executable, "-c", code, folder, scan], check=True)


if __name__ == "__main__":
    report(*sys.argv[1:])
