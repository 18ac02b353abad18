"""The review page, in a browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from OWTEngine import Review, segment_many, write_review
from OWTEngine.cli import main
from OWTEngine.studies.records import Record
from Testing.phantoms import phantom
from Testing.released.relocate import STORED
from Testing.search.archive import save

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "a&lt;b"
# What a reader does and sees.
CLICKS = """<script>addEventListener("load", () => {
  const column = (n) => [...document.querySelectorAll("tbody tr")].map((row) => row.cells[n].innerText.trim());
  const liver = [...document.querySelectorAll("th button")].find((one) => one.innerText === "liver");
  const seen = { names: column(1), widths: [...document.images].map((one) => one.naturalWidth), sorted: [] };
  for (const _ of [0, 1]) {
    liver.click();
    seen.sorted.push(column(liver.parentElement.cellIndex).map(parseFloat));
  }
  seen.requests = performance.getEntriesByType("resource").length;
  seen.text = document.body.innerText;
  document.title = JSON.stringify(seen);
});</script>"""


@pytest.fixture
def batch(tmp_path):
    (tmp_path / "in").mkdir()
    for seed, name in enumerate([MARKUP, "b", "cut"]):
        scan = phantom(seed)[0]
        scan.voxels[..., 40:] = -1000 if name == "cut" else scan.voxels[..., 40:]
        save(scan, tmp_path / f"in/{name}.nii")
    (tmp_path / "in/broken.nii").write_text("cut short")
    segment_many([tmp_path / "in"], tmp_path / "out", model=STORED / "model")
    return tmp_path / "out"


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_page_shows_the_worst_first_and_sorts(batch, tmp_path):
    Review(batch).judge("b", "accepted")
    assert main(["review", str(batch)]) == 0
    page = tmp_path / "clicked.html"
    page.write_text((batch / "review.html").read_text("utf-8").replace('loading="lazy"', "") + CLICKS, "utf-8")
    options = ["--headless", "--dump-dom", "--disable-background-networking", f"--user-data-dir={tmp_path / 'profile'}"]
    options += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    shown = subprocess.run([CHROMIUM, *options, page.as_uri()], capture_output=True, text=True, check=True).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*)</title>", shown)[1]))
    assert (seen["names"][0], len(seen["names"]), seen["widths"], seen["requests"]) == ("cut", 3, [768] * 3, 0)
    assert MARKUP in seen["names"]
    rising, falling = seen["sorted"]
    assert rising == sorted(set(rising)) == falling[::-1]
    assert all(words in seen["text"] for words in ("broken: The scan is not a NIfTI", "spleen: not found", "accepted"))


def test_a_second_page_reads_only_what_changed_and_says_what_is_gone(batch, tmp_path, monkeypatch):
    write_review(batch)
    review = Review(batch)
    labels = review.read("b")[1].labels
    labels.voxels[:8] = 0
    review.save_mask("b", labels)
    read = []
    read_scan = Record.read_scan
    monkeypatch.setattr(Record, "read_scan", lambda record: read.append(record.name) or read_scan(record))
    (tmp_path / "in/b.nii").unlink()
    text = write_review(batch).read_text("utf-8")
    assert (read, text.count("<img"), len(list(batch.glob(".done/pictures/*")))) == (["b"], 2, 2)
    assert "does not know where the scan b is" in text
    (batch / "review.html").write_text("mine")
    assert main(["review", str(batch)]) == 2
