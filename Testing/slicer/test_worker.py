"""The worker process: its files, locks on them, and the ways in which it ends."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest

import OWTEngine
from OWTEngine import Scan
from OWTEngine.worker import mailbox
from Testing.scans.dicom_writer import write_series
from Testing.slicer.user import assert_alike, picture_on, shown

# Every use of a file in the mailbox fails at its first try, as when a virus scanner has just opened it.
LOCKS = """
import errno, pathlib

def lock_once(patch):
    for name in ("open", "unlink", "replace"):
        def locked(path, *arguments, _use=getattr(pathlib.Path, name), _held=set(), **options):
            if path.name.startswith("owt-") and "progress" not in path.name:
                _held ^= {path}
                if path in _held:
                    raise PermissionError(errno.EACCES, "Locked", str(path))
            return _use(path, *arguments, **options)
        patch(pathlib.Path, name, locked)
"""


def assert_drawn(abdomen, names):
    expected = OWTEngine.reconstruct(abdomen, names)
    assert_alike(picture_on(expected), expected.voxels)


def test_brief_locks_change_nothing(user, volume, abdomen, in_worker, monkeypatch):
    in_worker("sitecustomize", LOCKS + "lock_once(setattr)")
    exec(LOCKS + "lock_once(patch)", {"patch": monkeypatch.setattr})
    for tick, names in (("liver", "liver"), ("spleen", "liver,spleen"), ("liver", "spleen")):
        user.tick(tick)
        assert not user.panel.error.text
        assert_drawn(abdomen, names)


def test_a_reply_that_nobody_waited_for_is_not_taken_for_the_next(user, volume, abdomen):
    user.tick("liver")
    next(user.logic.jobs.worker.call("preview", organs=["spleen"], mask="direct", threshold=None), None)
    user.tick("spleen")
    assert_drawn(abdomen, "liver,spleen")


@pytest.mark.parametrize("error", [PermissionError(errno.EACCES, "Locked", "Jane Doe"), KeyError("Jane Doe")])
def test_a_lasting_lock_or_any_other_error_stops_the_worker_visibly(user, volume, abdomen, monkeypatch, caplog, error):
    def fail(path):
        raise error

    user.tick("liver")
    process = user.logic.jobs.worker.process
    with monkeypatch.context() as patch:
        patch.setattr(mailbox, "LOCK_PATIENCE_S", 0.05)
        patch.setattr(Path, "read_bytes", fail)
        user.tick("spleen")
    assert "was stopped" in user.panel.error.text and process.poll() is not None and shown() is volume
    assert type(error).__name__ in caplog.text and "Jane" not in caplog.text + user.panel.error.text
    user.view("reconstruction")
    assert_drawn(abdomen, "liver,spleen")


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("raise ValueError('numpy.dtype size changed')", ["exit status 1", "ValueError: numpy.dtype size changed"]),
        ("os.write(2, b'/data/Jane Doe/ct 1.nii: bad tag'); os._exit(3)", ["exit status 3", "[path]: bad tag"]),
        ("os.kill(os.getpid(), signal.SIGILL)", [signal.strsignal(signal.SIGILL)]),
        ("os.kill(os.getpid(), signal.SIGKILL)", ["killed", "memory"]),
    ],
)
def test_a_worker_that_exits_gives_its_real_cause(user, volume, in_worker, caplog, code, words):
    in_worker("cc3d", f"import os, resource, signal\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n{code}")
    user.view("reconstruction")
    text = user.panel.error.text
    assert all(word in text for word in words) and ("memory" in text) == ("SIGKILL" in code)
    assert "Jane" not in text + caplog.text
    assert ("cc3d.py" in caplog.text) == ("raise" in code or "SIGILL" in code)  # the log says where


def test_the_worker_cleans_up_when_slicer_is_gone(tmp_path):
    (folder := tmp_path / "mailbox").mkdir()
    (folder / "owt-voxels").write_bytes(b"a patient")
    (folder / "owt-decoding").mkdir()
    (folder / "owt-decoding/frame.dcm").write_bytes(b"a slice")
    subprocess.run([sys.executable, "-m", "OWTEngine.worker", folder], input=b"", check=True, timeout=60)
    assert not folder.exists()


def test_compressed_slices_are_decoded_in_the_folder_that_a_kill_clears(user, tmp_path, scratch, monkeypatch):
    write_series(Scan(np.zeros((4, 8, 8), np.int16), np.eye(4), "CT"), tmp_path / "series")
    for file in (tmp_path / "series").iterdir():
        dataset = pydicom.dcmread(file)
        dataset.compress(pydicom.uid.RLELossless)
        dataset.save_as(file)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    os.utime(elsewhere, (0, 0))
    monkeypatch.setenv("TMPDIR", str(elsewhere))
    similar = user.logic.similar
    similar.use_library(tmp_path / "library")
    similar.start_indexing(tmp_path / "series")
    user.wait()
    assert "blank" in str(similar.failures)  # so its pixels were read
    assert elsewhere.stat().st_mtime == 0 and not list(scratch.iterdir())


def test_a_broken_package_is_named(user, volume, in_worker, caplog):
    in_worker("cc3d", "raise ImportError('DLL load failed: cc3d')")
    for _ in range(2):
        user.view("reconstruction")
        assert "does not load (DLL load failed: cc3d)" in user.panel.error.text
    assert "ImportError" in caplog.text
