"""A comparison's files: two tables, and one page that needs nothing else."""

import base64
import io
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from OWTEngine.files import atomic, replacing
from OWTEngine.pages import load_template
from OWTEngine.studies.follow_up import pictures, wording
from OWTEngine.studies.follow_up.api import FILES, JSON, PAGE, TABLE, check_folder
from OWTEngine.studies.follow_up.comparison import Comparison
from OWTEngine.studies.follow_up.lesions import LesionChange
from OWTEngine.studies.follow_up.organs import OrganPair
from OWTEngine.studies.follow_up.shapes import Shape, moved
from OWTEngine.studies.tables import write_measurements

_TEMPLATE = Path(__file__).with_name("page.html.j2")
_MOST_LESIONS = 24  # that get pictures
_LEAST_FIELD_MM = 80
_LESION_WINDOW_HU = 110  # either side of the organ's mean

type _Windows = Sequence[tuple[float, float]]


def save_comparison(comparison: Comparison, folder: str | Path, overwrite: bool = False) -> Path:
    """Write ``compare.html``, ``compare.csv`` and ``compare.json``, and return the page's path.

    Without ``overwrite``, a file that the user has edited is refused.
    """
    folder = Path(folder)
    check_folder(folder)
    with replacing([folder / name for name in FILES], overwrite):
        texts = {PAGE: _page(comparison), JSON: json.dumps(comparison.as_json(), indent=1) + "\n"}
        rows = [{"kind": "organ"} | asdict(row) for row in comparison.organs]
        rows += [{"kind": "lesion"} | asdict(row) for row in comparison.lesions]
        rows += [{"kind": "burden"} | asdict(row) for row in comparison.burden]
        write_measurements([row | {"notes": " ".join(comparison.notes)} for row in rows], folder / TABLE)
        for name, text in texts.items():
            with atomic(folder / name) as scratch:
                scratch.write_text(text, "utf-8", errors="replace")
    return folder / PAGE


def _page(comparison: Comparison) -> str:
    """HTML that loads nothing and runs nothing. It holds no name, ID or path."""
    pairs = {name: pair for name, pair in comparison.pairs.items() if pair.comparable}
    with ThreadPoolExecutor(2) as pool:
        organs = dict(zip(pairs, pool.map(partial(_organ_pictures, comparison), pairs.values()), strict=True))
        lesions = list(pool.map(partial(_lesion_pictures, comparison), comparison.lesions[:_MOST_LESIONS]))
    template = load_template(_TEMPLATE)
    return template.render(
        comparison=comparison, organ_pictures=organs, lesion_pictures=lesions, wording=wording, pictures=pictures
    )


def _organ_pictures(comparison: Comparison, pair: OrganPair) -> list[str]:
    """Axial before and after, coronal before and after, and the surface from the front and from behind."""
    part = pair.parts[0]
    points = part.shape.points[part.kept]
    centre = points[np.linalg.norm(points - points.mean(0), axis=1).argmin()]  # a curved organ's mean lies outside it
    field_mm = max(_LEAST_FIELD_MM, *(1.15 * np.ptp(one.ends, axis=0).max() for one in (pair.before, pair.after)))
    reach = (np.quantile(points @ part.shape.axes.T, (0, 1), 0).mean(0) - part.shape.axes @ centre) * part.shape.axes.T
    windows = [one.case.tokens.window for one in (comparison.before, comparison.after)]
    images = []
    for across, coronal in ((0, False), (1, True)):
        middle = centre + np.delete(reach, across, 1).sum(1)  # of the organ, within the slice
        section = pictures.section(comparison.before, middle, field_mm, coronal)
        images += _both(comparison, section, pair.alignment.rigid, windows, [pair.before], [pair.after])
    return [_jpeg(image) for image in (*images, *pictures.movement(pair, field_mm))]


def _lesion_pictures(comparison: Comparison, row: LesionChange) -> list[str]:
    """Axial before and after, each through the lesion's centre."""
    timepoints = (comparison.before, comparison.after)
    matrix = comparison.alignment(row.organ).rigid.copy()
    matrix[:3, 3] += np.subtract(row.after_ras, moved(np.array(row.before_ras), matrix))
    field_mm = max(_LEAST_FIELD_MM, 2 * sum(row.before_diameters_mm), 2 * sum(row.after_diameters_mm))
    windows = []
    for one in timepoints:
        mean = one.means.get(row.organ) if one.model.modality == "CT" else None
        if comparison.conditions.compares_attenuation:
            mean = comparison.before.means.get(row.organ)
        windows.append(one.case.tokens.window if mean is None else (mean - _LESION_WINDOW_HU, mean + _LESION_WINDOW_HU))
    section = pictures.section(comparison.before, np.array(row.before_ras), min(field_mm, 300))
    shapes = (one.lesions for one in timepoints)
    return [_jpeg(image) for image in _both(comparison, section, matrix, windows, *shapes)]


def _both(
    comparison: Comparison,
    section: np.ndarray,
    matrix: np.ndarray,
    windows: _Windows,
    earlier: Sequence[Shape],
    later: Sequence[Shape],
) -> list[Image.Image]:
    """One slice in both scans. The later has the earlier outline too."""
    aligned = moved(section, matrix)
    outlines = {pictures.EARLIER: pictures.inside(earlier, section)}
    first = pictures.drawn(comparison.before, section, windows[0], outlines)
    outlines[pictures.LATER] = pictures.inside(later, aligned)
    return [first, pictures.drawn(comparison.after, aligned, windows[1], outlines)]


def _jpeg(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=90, subsampling=0)
    return base64.b64encode(content.getvalue()).decode()
