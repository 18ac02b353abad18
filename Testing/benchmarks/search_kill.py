"""Kill ``index`` at random moments, and check the library after each: ``python -m Testing.benchmarks.search_kill``."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from OWTEngine import Library, index, read_scan
from OWTEngine.inference.demo import sample_scan
from OWTEngine.scans.nifti import write_nifti
from OWTEngine.scans.scan import Scan

KILLS, SCANS = 12, 48


def whole_cases(folder):
    """The numbers of the library's cases, after checking that each has all its parts."""
    library = Library(folder)
    with library.store.transaction() as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        rows = set(database.execute("SELECT id, organ FROM organs JOIN thumbnails USING (number)"))
    entries = library.entries()
    assert not any(entry.missing for entry in entries)
    assert all((entry.id, "liver") in rows for entry in entries)
    assert rows <= {(one.id, organ) for one in entries for organ in library.open(one.id, False).tokens.groups}
    return {entry.id for entry in entries}


def summary(model="ct"):
    rng, sample, held, faults = np.random.default_rng(0), read_scan(sample_scan()), set(), 0
    with tempfile.TemporaryDirectory() as scratch:
        library, scans = Path(scratch, "library"), Path(scratch, "scans")
        scans.mkdir()
        for number in range(SCANS):
            write_nifti(Scan(sample.voxels[:16] + number, sample.affine), scans / f"{number}.nii", "")
        command = [sys.executable, "-m", "OWTEngine", "index", library, scans, "--model", model]
        for _ in range(KILLS):
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
                assert process.stderr.readline().startswith("Indexing: 1/")
                start = time.perf_counter()
                assert process.stderr.readline().startswith("Indexing: 2/")
                time.sleep(rng.uniform(0, time.perf_counter() - start))  # anywhere within the next case
                process.kill()
                finished = 2 + sum(line.startswith("Indexing") for line in process.stderr)
            now = whole_cases(library)
            faults += not (held <= now and len(now - held) >= finished)
            held = now
        report = index(library, [scans], model)
        assert (report.unchanged, len(whole_cases(library))) == (len(held), SCANS)
    return f"Kills of `index` that lost a finished case or left half of one | {faults} of {KILLS}"


if __name__ == "__main__":
    print(f"| {summary()} |")
