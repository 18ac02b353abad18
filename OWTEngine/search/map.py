"""A t-SNE map of a library's organs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from OWTEngine.errors import InputError
from OWTEngine.inference.pictures import font
from OWTEngine.organs import Organ
from OWTEngine.search import unusual
from OWTEngine.search.aspects import ALL, SHAPE, TOKENS, has_plain_tokens, parse_aspects
from OWTEngine.search.catalogue import Catalogue
from OWTEngine.search.library import Library
from OWTEngine.search.pictures import short
from OWTEngine.search.question import aspects_of, check_up_to_date, choose_organs
from OWTEngine.search.results import Entry

_LEAST = 3  # points that t-SNE can place
_MOST_OF_EACH = 1000  # points of each organ where there are several: more take minutes, and hide each other
_MOST_OUTLIERS = 8  # labels that fit
_SIZE = 800  # pixels
_BORDER = 110  # pixels, for the legend and the labels
_OKABE_AND_ITO = ("#E69F00", "#0072B2", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
_COLOURS = (*_OKABE_AND_ITO, "#999999", "#7B4A12", "#6A3D9A")


@dataclass
class Map:
    """One modality's groups."""

    modality: str
    organs: Sequence[Organ]
    kinds: np.ndarray  # each point's index into ``organs``
    places: np.ndarray  # (points, 2), from 0 to 1
    numbers: np.ndarray  # each point's case
    fragments: int  # groups left out
    # For a map of one organ: each point's mean distance to its nearest neighbours, over the most that is usual.
    scores: np.ndarray | None = None
    outliers: dict[int, Entry] = field(default_factory=dict)  # by point: those that score over 1, the highest first

    def as_json(self, entries: Mapping[int, Entry]) -> list[dict[str, Any]]:
        """A row for each point. ``entries`` holds the library's, by number."""
        return [
            entries[number].as_json()
            | {"organ": self.organs[kind].name, "place": self.places[point].round(4).tolist()}
            | {"score": None if self.scores is None else round(float(self.scores[point]), 2)}
            | {"outlier": point in self.outliers}
            for point, (number, kind) in enumerate(zip(self.numbers.tolist(), self.kinds, strict=True))
        ]


def make_maps(library: Library, organs: str | Sequence[str] = ALL, by: str | Sequence[str] = ALL) -> list[Map]:
    """A map for each modality. For one organ, it scores each case and names those that are far from all others."""
    aspects = parse_aspects(by)
    models = library.store.models()
    maps = []
    refusals = []
    for modality in models:
        model = library.model(modality)
        with library.catalogue(model) as catalogue:
            try:
                check_up_to_date(library.store.folder, model.description, organs, aspects)
                groups, used = _choose(catalogue, organs, aspects)
            except InputError as error:
                refusals.append(error)
                continue
            vectors, rows, fragments = _points(catalogue, groups, used)
            patients = catalogue.patients
        if sum(map(len, rows)) >= _LEAST:
            kinds = np.repeat(np.arange(len(groups)), [len(own) for own in rows])
            one = Map(modality, groups, kinds, _lay_out(vectors), catalogue.numbers[np.concatenate(rows)], fragments)
            if len(groups) == 1:
                one.scores = _scores(vectors, patients[rows[0]], TOKENS not in used)
                outlying = [point for point in np.argsort(-one.scores).tolist() if one.scores[point] > 1]
                one.outliers = {point: library.entry(int(one.numbers[point])) for point in outlying}
            maps.append(one)
    if not maps:
        few = InputError(f"A map needs at least {_LEAST} whole organs. Index more scans.")
        raise refusals[0] if refusals and len(refusals) == len(models) else few
    return maps


def _choose(catalogue: Catalogue, names: str | Sequence[str], by: Sequence[str]) -> tuple[list[Organ], list[str]]:
    """The groups to draw, and the aspects that place them. By default, several organs are placed by shape."""
    model = catalogue.model
    named, organs = choose_organs(model, names)
    if not by and has_plain_tokens(model) and catalogue.has_tokens():
        return [*[model.groups[0]] * (len(named) < len(organs)), *organs], [TOKENS]
    if not by:
        return organs, aspects_of(model, organs[0], named=True) if len(organs) == 1 else [SHAPE]
    organs = [organ for organ in organs if set(by) <= set(aspects_of(model, organ, named=True))]
    if not organs:
        raise InputError(f"The model {model.name} looks for no lesions there. Name another organ, or leave out --by.")
    return organs, list(by)


def _points(
    catalogue: Catalogue, groups: Sequence[Organ], aspects: Sequence[str]
) -> tuple[np.ndarray, list[np.ndarray], int]:
    """A vector for each point, the catalogue's rows of each group's points, and how many fragments were left out."""
    vectors = []
    rows = []
    fragments = 0
    for group in groups:
        whole = np.flatnonzero(catalogue.whole(group))
        fragments += int(np.count_nonzero(catalogue.traits(group).fragment))
        if len(groups) > 1:
            whole = np.random.default_rng(0).permutation(whole)[:_MOST_OF_EACH]
        rows.append(whole)
        if len(whole):
            tables = (catalogue.table(group, aspect) for aspect in aspects)
            vectors.append(np.hstack([table.points(np.searchsorted(held, whole)) for held, table in tables]))
    return np.concatenate(vectors or [np.empty((0, 0))]) / len(aspects) ** 0.5, rows, int(fragments)


def _lay_out(vectors: np.ndarray) -> np.ndarray:
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    jitter = np.random.default_rng(0).normal(0, 1e-6, vectors.shape).astype(np.float32)  # equal points break t-SNE
    fewer = PCA(min(50, *vectors.shape), random_state=0).fit_transform(vectors + jitter)
    places = TSNE(perplexity=min(30, max((len(fewer) - 1) / 3, 1)), random_state=0).fit_transform(fewer)
    return (places - places.min(0)) / np.maximum(np.ptp(places, axis=0), 1e-9)


def _scores(vectors: np.ndarray, patients: np.ndarray, scaled: bool) -> np.ndarray:
    """A patient's own other scans are not counted as neighbours."""
    from sklearn.neighbors import NearestNeighbors

    count = unusual.neighbours(len(vectors))
    sought = min(count + np.bincount(patients).max() - 1, len(vectors) - 1)
    distances, nearest = NearestNeighbors(n_neighbors=sought).fit(vectors).kneighbors()
    isolations = unusual.isolation(np.where(patients[nearest] == patients[:, None], np.nan, distances), count)
    return np.nan_to_num(isolations / unusual.fence(isolations, scaled))


def draw_maps(maps: Sequence[Map]) -> Image.Image:
    """Side by side."""
    page = Image.new("RGB", (_SIZE * len(maps), _SIZE), "white")
    for column, one in enumerate(maps):
        page.paste(_draw(one), (_SIZE * column, 0))
    return page


def _draw(one: Map) -> Image.Image:
    image = Image.new("RGB", (_SIZE, _SIZE), "white")
    draw = ImageDraw.Draw(image)
    letters = font(14)
    left_out = f"; fragments left out: {one.fragments}" if one.fragments else ""
    draw.text((12, 10), f"t-SNE of {len(one.kinds)} {one.modality} groups{left_out}", "black", letters)
    colours = [_COLOURS[n] if n < len(_COLOURS) else organ.colour for n, organ in enumerate(one.organs)]
    x = 12.0
    y = 36
    for organ, colour in zip(one.organs, colours, strict=True):
        width = draw.textlength(organ.title, letters) + 36
        if x + width > _SIZE:
            x = 12
            y += 20
        draw.circle((x + 6, y + 9), 5, colour)
        draw.text((x + 16, y), organ.title, "black", letters)
        x += width
    pixels = (_BORDER + one.places * (_SIZE - 2 * _BORDER)).tolist()
    for place, kind in zip(pixels, one.kinds, strict=True):
        draw.circle(place, 5 if len(pixels) < 500 else 2, colours[kind])
    taken = -np.inf
    for point, entry in sorted(list(one.outliers.items())[:_MOST_OUTLIERS], key=lambda pair: pixels[pair[0]][1]):
        x, height = pixels[point]
        label = short(f"#{entry.id} {entry.name}")
        taken = max(height - 14, taken + 18)  # labels keep clear of each other
        side = 1 if x < _SIZE / 2 else -1
        draw.circle((x, height), 7, outline="black", width=2)
        draw.line((x, height, x + 14 * side, taken), "black")
        draw.text((x + 16 * side, taken), label, "black", letters, "lm" if side > 0 else "rm")
    return image
