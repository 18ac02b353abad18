"""A t-SNE map of a library's token groups."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw

from OWTEngine.errors import InputError
from OWTEngine.inference.pictures import font
from OWTEngine.organs import Organ
from OWTEngine.search.library import Library, choose_organs
from OWTEngine.search.pictures import short
from OWTEngine.search.ranking import is_cut, points
from OWTEngine.search.results import Entry

_LEAST = 3  # points that t-SNE can place
_MOST_OF_EACH = 1000  # points of each organ where there are several: more take minutes, and hide each other
_NEIGHBOURS = 5  # whose mean distance tells how unusual a case is
_MOST_OUTLIERS = 8  # labels that fit
_SIZE = 800  # pixels
_BORDER = 110  # pixels, for the legend and the labels
_COLOURS = ("#E69F00", "#0072B2", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")  # Okabe and Ito's


@dataclass
class Map:
    """One modality's groups."""

    modality: str
    organs: Sequence[Organ]
    kinds: np.ndarray  # each point's index into ``organs``
    places: np.ndarray  # (points, 2), from 0 to 1
    cut_off: int  # groups left out
    outliers: dict[int, Entry] = field(default_factory=dict)  # by point, the most unusual first


def make_maps(library: Library, organs: str | Sequence[str] = "all") -> list[Map]:
    """A map for each modality. For one organ, it names the cases that are farthest from their nearest neighbours."""
    models = library.store.models()
    maps = []
    refusals = []
    for modality in models:
        description = library.model(modality).description
        try:
            _, chosen = choose_organs(description, organs)
        except InputError as error:
            refusals.append(error)
            continue
        if one := _map(library, modality, description.hash, chosen):
            maps.append(one)
    if not maps:
        few = InputError(f"A map needs at least {_LEAST} organs that are not cut off. Index more scans.")
        raise refusals[0] if refusals and len(refusals) == len(models) else few
    return maps


def _map(library: Library, modality: str, model: str, organs: Sequence[Organ]) -> Map | None:
    vectors = []
    numbers = []
    kinds = []
    cut_off = 0
    for kind, organ in enumerate(organs):
        with library.store.transaction() as database:
            ids, levels = database.levels(model, organ.name)
        whole = np.flatnonzero(~is_cut(levels))
        cut_off += len(ids) - len(whole)
        if len(organs) > 1:
            whole = np.random.default_rng(0).permutation(whole)[:_MOST_OF_EACH]
        vectors.append(points(levels[whole]))
        numbers += ids[whole].tolist()
        kinds += [kind] * len(whole)
    if len(numbers) < _LEAST:
        return None

    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE
    from sklearn.neighbors import NearestNeighbors

    every = np.concatenate(vectors)
    fewer = PCA(min(50, len(every)), random_state=0).fit_transform(every)
    places = TSNE(perplexity=min(30, max((len(every) - 1) / 3, 1)), random_state=0).fit_transform(fewer)
    places = (places - places.min(0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    result = Map(modality, organs, np.array(kinds), places, cut_off)
    if len(organs) == 1:
        apart = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(every) - 1)).fit(every).kneighbors()[0].mean(1)
        unusual = np.argsort(-apart)[: np.clip(len(every) // 10, 1, _MOST_OUTLIERS)]
        result.outliers = {int(point): library.entry(numbers[point]) for point in unusual}
    return result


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
    left_out = f"; {one.cut_off} cut off and left out" if one.cut_off else ""
    draw.text((12, 10), f"t-SNE of {len(one.kinds)} {one.modality} token groups{left_out}", "black", letters)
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
    for point, entry in sorted(one.outliers.items(), key=lambda pair: pixels[pair[0]][1]):
        x, height = pixels[point]
        label = short(f"#{entry.id} {entry.name}")
        taken = max(height - 14, taken + 18)  # labels keep clear of each other
        side = 1 if x < _SIZE / 2 else -1
        draw.circle((x, height), 7, outline="black", width=2)
        draw.line((x, height, x + 14 * side, taken), "black")
        draw.text((x + 16 * side, taken), label, "black", letters, "lm" if side > 0 else "rm")
    return image
