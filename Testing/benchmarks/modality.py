"""Measure the choice of modality on altered scans. With --fit, first fit the weights of scans/appearance.py.

python -m Testing.benchmarks.modality DATA [--fit]
"""

import json
import sys
from collections import Counter, defaultdict

import numpy as np
from scipy import ndimage

from OWTEngine.errors import InputError
from OWTEngine.scans import appearance
from OWTEngine.scans.modality import guess_modality
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid, Scan
from Testing.benchmarks.data import data_parser, images

FITTED = ("ct/train/", "mr/train/", "mr_t1/train/", "unlabelled/")
WINDOWS = [(-125, 275), (-160, 240), (-175, 250), (-100, 200), (-200, 300), (-500, 500), (-1000, 400), (-1000, 1000)]
EXAMPLES = 1500  # of each kind


def load(path):
    """Twelve slices as acquired, and their pixel size."""
    scan = read_scan(path)
    axis = int(np.add(scan.grid.spacing, [0.01, 0, 0]).argmax())
    chosen = np.linspace(0, scan.voxels.shape[axis] - 1, 14)[1:-1].astype(int)
    planes = np.moveaxis(scan.voxels, axis, 0)[chosen].astype(np.float32)
    return planes, float(np.delete(scan.grid.spacing, axis).mean())


def as_scan(planes, pixel):
    return Scan(planes.astype(np.float32), np.diag([pixel, pixel, 10, 1]))


def with_pixels(planes, pixel, new, smooth=True):
    shape = [int((side - 1) * pixel / new) + 1 for side in planes.shape[1:]]
    return resample(as_scan(planes, pixel), Grid((len(planes), *shape), np.diag([new, new, 10, 1])), smooth=smooth)


def blur(planes, pixels):
    return ndimage.gaussian_filter(planes, (0, *np.broadcast_to(pixels, 2)), truncate=3)


def grain(random, shape):
    return random.standard_normal(shape, np.float32)


def field(random, shape, pixels):
    """Smooth noise of unit deviation, with blobs of about that many pixels."""
    coarse = grain(random, (shape[0], *(int(side / pixels) + 3 for side in shape[1:])))
    return 1.5 * with_pixels(coarse, pixels, 1)[:, : shape[1], : shape[2]]


def subtracted(random, planes):
    """After contrast less before, with motion between."""
    before = np.roll(planes, random.integers(1, 4), random.integers(1, 3))
    return planes - random.uniform(0.3, 0.7) * before + 0.02 * planes.std() * grain(random, planes.shape)


def tissues(hu, fat, muscle, enhanced, bone, lung):
    """A value for each tissue of a CT, which may have been clipped to a window."""
    if hu.min() > -500:
        return np.interp(hu, [-124, -110, -60, 20, 60, 130, 200, 275], [0, fat, fat, *[muscle] * 2, *enhanced, bone])
    knots = [-950, -800, -400, -120, -60, 20, 60, 130, 200, 350]
    return np.interp(hu, knots, [0, lung, lung, fat, fat, muscle, muscle, *enhanced, bone])


def simulated_pet(random, hu, pixel):
    """Uptake by tissue, with hot spots, counting noise and a scanner's blur, at a PET's pixel size."""
    new = random.uniform(2, 5.5)
    fat, lung, bone = random.uniform([0.2, 0.1, 0.5], [0.8, 0.7, 2])
    uptake = tissues(blur(hu, 1), fat, 1, random.uniform(1.2, 6, 2), bone, lung)
    uptake = with_pixels(uptake, pixel, new)
    uptake *= np.exp(random.uniform(0.05, 0.4) * field(random, uptake.shape, 40 / new))
    spots = field(random, uptake.shape, random.uniform(10, 30) / new) > random.uniform(2, 4)
    uptake = blur(uptake * (1 + random.uniform(1, 12) * spots), random.uniform(4, 9) / 2.355 / new)
    uptake += random.uniform(0, 0.05) * blur(uptake, 15 / new)
    noise = blur(grain(random, uptake.shape), random.uniform(4, 9) / 2.355 / new)
    uptake = (uptake + random.uniform(0.03, 0.3) * np.sqrt(uptake) * noise / noise.std()).clip(0)
    return (with_pixels(uptake, new, 2), 2) if random.random() < 0.25 else (uptake, new)


def simulated_mr(random, hu):
    """Any contrast, under a coil's shading: sequences that the real scans lack, such as fat-suppressed T1."""
    fat, muscle, bone, *enhanced = random.uniform([0.1, 0.25, 0.05, 0.3, 0.3], [1.2, 0.6, 0.5, 1, 1.3])
    signal = tissues(hu, fat, muscle, enhanced, bone, 0.03)
    signal *= np.exp(random.uniform(0.12, 0.3) * field(random, hu.shape, 60) + 0.08 * field(random, hu.shape, 5))
    noise = random.uniform(0.005, 0.03)
    return np.hypot(signal + noise * grain(random, hu.shape), noise * grain(random, hu.shape))


def varied_ct(random, hu):
    hu = hu + random.uniform(0, 20) * grain(random, hu.shape) * (hu > hu.min())
    if hu.min() < -500 and random.random() < 0.65:
        if random.random() < 0.3:  # padding outside a round field
            rows, columns = np.ogrid[-1 : 1 : hu.shape[1] * 1j, -1 : 1 : hu.shape[2] * 1j]
            return np.where(rows**2 + columns**2 > 1, random.choice([-2048, -3024]), hu)
        return hu.clip(-1024, random.choice([400, 1000, 3000]))
    return hu.clip(*(WINDOWS[random.integers(6)] + random.uniform(-30, 30, 2)))


def varied_mr(random, planes):
    planes = (planes.clip(0) / planes.max()) ** random.uniform(0.7, 1.3)
    planes *= np.exp(random.uniform(0, 0.2) * field(random, planes.shape, 60))
    if random.random() < 0.4:
        planes = np.hypot(planes, random.uniform(0, 0.15) * planes.std() * grain(random, planes.shape))
    if random.random() < 0.2:
        planes = planes * (blur(planes, 2) > 0.3 * planes.mean())
    if random.random() < 0.25:
        return subtracted(random, planes)
    return planes.clip(None, np.percentile(planes, random.uniform(98, 100))) if random.random() < 0.3 else planes


def example(random, kind, scans):
    """The figures of a scan of that kind, altered at random."""
    real_mr = kind == "MR" and random.random() < 0.75
    pool = scans["MR"] if real_mr else scans[random.choice(["clipped", "whole"])]
    planes, pixel = pool[random.integers(len(pool))]
    planes = planes[random.integers(len(planes) - 5) :][:6] if random.random() < 0.5 else planes[::2]
    pixel *= random.uniform(0.8, 1.15)
    if kind == "PT":
        planes, pixel = simulated_pet(random, planes, pixel)
    else:
        if kind == "MR":
            planes = varied_mr(random, planes if real_mr else simulated_mr(random, planes))
        else:
            planes = varied_ct(random, planes)
        if random.random() < 0.25:  # thick slices, seen from the side
            planes = blur(planes, (random.uniform(0, 3.5) / pixel, 0))
        if random.random() < 0.6:
            new = random.uniform(2, 4.2)
            planes = with_pixels(planes, pixel, new, smooth=random.random() < 0.6)
            pixel = new
    if random.random() < 0.3:
        rows, columns = (random.uniform(0, 0.2, 2) * planes.shape[1:]).astype(int) + 1
        planes = planes[:, rows:-rows, columns:-columns]
    elif random.random() < 0.3:
        planes = np.pad(planes, ((0, 0), *random.integers(0, 30, (2, 2))), constant_values=planes.min())
    return appearance.describe(as_scan(planes, pixel))


def fit(loaded):
    from sklearn.neural_network import MLPClassifier

    scans = defaultdict(list)
    for kind, planes, pixel in loaded:
        scans[kind if kind == "MR" else "whole" if planes.min() < -500 else "clipped"].append((planes, pixel))
    random = np.random.default_rng(0)
    kinds = np.tile(range(len(appearance.KINDS)), EXAMPLES)
    figures = np.array([example(random, appearance.KINDS[kind], scans) for kind in kinds])
    mean = figures.mean(0)
    deviation = figures.std(0)
    network = MLPClassifier((24,), alpha=0.05, learning_rate_init=0.005, max_iter=300, random_state=0)
    network.fit((figures - mean) / deviation, kinds)
    hidden = network.coefs_[0] / deviation[:, None]
    weights = {
        "hidden": hidden,
        "hidden_bias": network.intercepts_[0] - mean @ hidden,
        "output": network.coefs_[1],
        "output_bias": network.intercepts_[1],
    }
    appearance.WEIGHTS.write_text(json.dumps({name: array.round(4).tolist() for name, array in weights.items()}) + "\n")


def trials(random, kind, planes, pixel):
    """The row of the table, the right answer, and the altered scan."""
    coarse = with_pixels(planes, pixel, 3)
    yield f"{kind} as it is", kind, as_scan(planes, pixel)
    yield f"{kind} at 3 mm", kind, as_scan(coarse, 3)
    if kind == "MR":
        yield "MR at 4 mm", kind, as_scan(with_pixels(planes, pixel, 4), 4)
        yield "MR subtracted", kind, as_scan(subtracted(random, planes), pixel)
        for scaled in (planes / planes.max(), (planes - planes.mean()) / planes.std(), planes - planes.mean()):
            yield "MR normalised", kind, as_scan(scaled, pixel)
        yield "MR normalised", kind, as_scan(2000 * planes / planes.max() - 1000, pixel)
        yield "MR padded", kind, as_scan(np.pad(planes, ((0, 0), (20, 20), (20, 20)), constant_values=-1024), pixel)
        return
    for low, high in (WINDOWS[1], WINDOWS[3], WINDOWS[6]):
        windowed = planes.clip(low, high)
        yield "CT clipped", kind, as_scan(windowed, pixel)
        yield "CT rescaled", "refused", as_scan(np.rint((windowed - low) / (high - low) * 255), pixel)
    yield "CT rescaled", "refused", as_scan((planes - planes.mean()) / planes.std(), pixel)
    yield "CT rescaled", "refused", as_scan(coarse.clip(-1024) + 1024, 3)
    for _ in range(3):
        yield "PET, simulated", "refused", as_scan(*simulated_pet(random, planes, pixel))


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--fit", action="store_true", help="first rewrite the weights of scans/appearance.py")
    arguments = parser.parse_args()
    scans = {}
    for path in images(arguments.data, "**/*"):
        name = path.relative_to(arguments.data).as_posix()
        scans[name] = ("MR" if name.startswith("mr") or "cmbcrc" in name else "CT", *load(path))
    fitted = {name for name in scans if name.startswith(FITTED) and "hcc009" not in name}
    if arguments.fit:
        fit([scans[name] for name in sorted(fitted)])
    random = np.random.default_rng(1)
    table = defaultdict(Counter)
    for name, (kind, planes, pixel) in scans.items():
        for row, right, scan in trials(random, kind, planes[::2], pixel):
            try:
                answer = guess_modality(scan)
            except InputError:
                answer = "refused"
            table[row, "fitted" if name in fitted else "held out"][answer] += 1
            if answer != right:
                print(name, row, answer, appearance.likelihoods(scan), file=sys.stderr)
    for (row, part), answers in sorted(table.items()):
        print(f"{row:16}{part:10}{dict(answers)}")


if __name__ == "__main__":
    main()
