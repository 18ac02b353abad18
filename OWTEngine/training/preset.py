"""A preset: everything that decides a training run, and the check that it makes sense."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config

from OWTEngine.datasets.names import hosts
from OWTEngine.errors import InputError
from OWTEngine.organs import BACKGROUND
from OWTEngine.scans.body import Framing
from OWTEngine.training.preset_files import VERSION, Table, read_preset

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)
Part = Annotated[float, Field(ge=0, le=1)]
Chance = Part
Amount = Annotated[float, Field(ge=0)]
Factor = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(ge=1)]
LabelValues = Annotated[list[Positive], BeforeValidator(lambda v: [v] if type(v) is int else v), Field(min_length=1)]
_SLICE_AUGMENTATION = ("turn", "zoom", "elastic", "intensity", "enhancement")


@dataclass(frozen=True)
class Augmentation:
    """Ranges, and the chance that a sample gets each change. The defaults change nothing."""

    turn: Amount = 0.0  # degrees
    zoom: Part = 0.0
    elastic: Amount = 0.0  # millimetres
    splice: Chance = 0.0  # blotches from another case
    intensity: Chance = 0.0  # brightness, contrast, blur and noise
    field_of_view: Chance = 0.0
    thick_slices: Chance = 0.0
    contrast_phase: Chance = 0.0  # CT without contrast, or in another phase
    enhancement: Chance = 0.0  # CT with more or less contrast agent
    fatty_pancreas: Chance = 0.0
    noise: Chance = 0.0  # as in a low-dose CT
    lesions: Chance = 0.0
    painted_lesions: Chance = 0.0  # in the patches that a lesion group learns from
    bulging_tumour: Chance = 0.0
    ascites: Chance = 0.0
    bowel_contrast: Chance = 0.0
    metal: Chance = 0.0
    small_kidneys: Chance = 0.0
    pelvic_kidney: Chance = 0.0
    missing_organ: Chance = 0.0
    no_organs: Chance = 0.0
    other_contrast: Chance = 0.0  # MR with other tissue contrasts
    organ_contrast: Chance = 0.0  # MR in which each organ is darker or brighter
    coronal_slices: Chance = 0.0  # thick from front to back
    from_ct: Chance = 0.0  # CT cases, given an MR contrast


@dataclass(frozen=True, kw_only=True)
class Schedule:
    batch: Positive  # samples a step, over all processes
    steps: Count = 0
    epochs: Amount = 0.0  # in place of steps
    learning_rate: Amount = 0.0
    base_learning_rate: Amount = 0.0  # in its place: the rate for a batch of 256
    rate_factor: Factor = 1.0
    full_rate_cases: Count = 0  # with fewer training cases, the encoder learns more slowly in proportion
    optimizer: Literal["adamw", "muon"] = "adamw"
    weight_decay: Amount = 0.05
    warm_up: Annotated[float, Field(ge=0, lt=1)] = 0.03  # part of the run
    decay: Literal["cosine", "linear"] = "cosine"
    freeze_norms: Part = 1.0  # from this part of the run on, batch norms use their running statistics
    clip: Amount = 0.0  # the longest gradient; 0 for no limit
    minutes: Amount = 0.0  # if set, the schedule is hurried so that it ends in this time
    seed: Count = 0
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.0  # part of the cases that are held out
    validations: Positive = 10  # how often in a run
    validation_samples: Positive = 64
    accumulate: Positive = 1  # the batch passes through the network in this many parts
    teach: Literal["all", "labelled", "organs", "lesions"] = "all"  # "labelled": lesions only if the data names some
    workers: Count | None = None  # processes that draw samples; by default none on a CPU, and the spare cores for a GPU
    bf16: bool = True  # where the processor has it
    checkpoint_minutes: Amount = 2.0


@dataclass(frozen=True)
class Data:
    share: Annotated[float, Field(gt=0, le=1)] = 1.0  # of the training cases
    slab: Positive = 1  # slices in one input
    context: Count = 0  # further slices on each side of it, which the encoder sees and the decoder does not draw
    slices: Count = 0  # each case is cut or padded to this many round its organs; 0 keeps all
    focus: dict[str, Factor] = field(default_factory=dict)  # samples lie on these organs so many times as often
    lesion_patch: tuple[Positive, Positive, Positive] = (24, 64, 64)


@dataclass(frozen=True)
class Loss:
    lpips: Amount = 0.0  # its weight beside L2
    lpips_folder: str = ""
    attention: Amount = 0.0  # the weight of the loss that leads each group's attention to its organ
    keep: bool = False  # in fine-tuning, the starting model's organs that the data does not teach
    favour: dict[str, Factor] = field(default_factory=dict)  # the model multiplies these organs' odds by so much


@dataclass(frozen=True)
class Text:
    encoder: str = ""  # a Hugging Face name or a folder; without one, there are no prompts
    template: str = "a computerized tomography {}"
    phrases: dict[str, str] = field(default_factory=dict)  # for the groups where "of a Name" does not fit


@dataclass(frozen=True)
class Card:
    least_ml: dict[str, Amount] | None = None  # in place of the organ table's least sizes
    unmeasured: list[str] = field(default_factory=list)
    calibration: dict[str, Factor] = field(default_factory=dict)  # in place of that from held-out cases
    notice: str = ""  # shown whenever the model is used
    lesion_notice: str = ""  # what was measured of the lesion groups; shown with every list of lesions
    summary: str = ""  # this and the next three are Markdown for the card
    data: str = ""
    results: str = ""
    limits: str = ""


@with_config(STRICT)
@dataclass(frozen=True, kw_only=True)
class Preset:
    name: str
    modality: Literal["CT", "MR", "RGB"]
    method: Literal["framed", "paper", "mae", "segmenter"]
    start: str = ""  # the model that is fine-tuned
    patches: list[Annotated[list[Positive], Field(min_length=3, max_length=3)]] = field(default_factory=list)
    organs: dict[str, LabelValues] = field(default_factory=dict)  # each token group's label values in the data
    extra_labels: dict[str, LabelValues] = field(default_factory=dict)
    lesions: dict[str, LabelValues] = field(default_factory=dict)  # groups nested in the organ that their name holds
    framing: Framing
    data: Data = Data()
    network: dict[str, Any] = field(default_factory=dict)
    loss: Loss = Loss()
    text: Text = Text()
    schedule: Schedule
    augmentation: Augmentation = Augmentation()
    card: Card = Card()

    @property
    def classes(self) -> list[str]:
        """What the label values of prepared cases stand for."""
        return [BACKGROUND, *self.organs, *self.extra_labels]

    @property
    def compact(self) -> bool:
        """Whether the model learns from patches of volumes, and not from whole slices."""
        return self.method == "framed"

    @property
    def nested(self) -> dict[str, list[str]]:
        """The model's lesion groups, each with its organs. One whose organ the model lacks is left out."""
        own = (name for name in self.lesions if self.compact and name not in self.organs)
        return {name: organs for name in own if (organs := hosts(name, self.organs))}

    @property
    def teaching_all(self) -> "Preset":
        """For samples of every kind, whichever parts this run teaches."""
        return replace(self, schedule=replace(self.schedule, teach="all"))

    def by_class(self, factors: dict[str, float]) -> list[float]:
        """One for each class: 1 where ``factors`` does not name it."""
        return [factors.get(name, 1.0) for name in self.classes]

    @property
    def input_shape(self) -> tuple[int, int, int, int]:
        """(channels, D, H, W), for the methods that take whole slices."""
        assert self.framing.field
        return 3 if self.modality == "RGB" else 1, self.data.slab, self.framing.field[0], self.framing.field[1]

    def table(self) -> Table:
        """What differs from the defaults, as TOML holds it. Folders are cut to their names."""
        table = _ADAPTER.dump_python(self, mode="json", exclude={"name"}, exclude_defaults=True)
        for holder, key in ((table, "start"), (table.get("loss"), "lpips_folder"), (table.get("text"), "encoder")):
            if holder and key in holder and Path(holder[key]).is_absolute():
                holder[key] = Path(holder[key]).name
        return {"version": VERSION} | table


_ADAPTER = TypeAdapter(Preset)


def load_preset(name: str | Path, changes: Sequence[str] = ()) -> Preset:
    """A shipped preset or a TOML file, with changes such as ``"network.tokens=10"``."""
    stem = Path(name).stem
    try:
        preset = _ADAPTER.validate_python(read_preset(name, changes) | {"name": stem})
    except ValidationError as error:
        raise wrong_preset(name, explain(error)) from error
    if faults := list(_faults(preset)):
        raise wrong_preset(name, faults)
    return preset


def with_settings(preset: Preset, table: Table) -> Preset:
    """A preset with the name, the starting model and the card of ``preset``, and all else from ``table``."""
    return _ADAPTER.validate_python(table | {"name": preset.name, "start": preset.start, "card": asdict(preset.card)})


def wrong_preset(name: str | Path, faults: Sequence[str]) -> InputError:
    return InputError(f"In the preset {name}, {'; '.join(faults)}. Correct it; docs/presets.md lists the keys.")


def explain(error: ValidationError, section: str = "") -> list[str]:
    faults = []
    for fault in error.errors():
        key = ".".join(filter(None, [section, *(part for part in fault["loc"] if isinstance(part, str))]))
        if fault["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
            faults.append(f"{key} is not a key")
        elif fault["type"] == "missing":
            faults.append(f"{key} is missing")
        else:
            rule = "should be a table" if fault["type"] == "dataclass_type" else fault["msg"].partition(" ")[2]
            faults.append(f"{key} is {fault['input']!r} but {rule}")
    return faults


def _faults(preset: Preset) -> Iterator[str]:
    framing, schedule = preset.framing, preset.schedule
    for one, other in (("steps", "epochs"), ("learning_rate", "base_learning_rate")):
        if bool(getattr(schedule, one)) == bool(getattr(schedule, other)):
            yield f"schedule needs either {one} or {other}, above 0"
    if len(framing.spacing) != 3 or min(framing.spacing) <= 0:
        yield "framing.spacing needs three sizes above 0"
    if framing.window and framing.window[0] >= framing.window[1]:
        yield "framing.window needs its lower end first"
    if framing.field is not None and (len(framing.field) != 2 or min(framing.field) < 1):
        yield "framing.field needs two sizes above 0"
    if not 0 < framing.percentile <= 100:
        yield "framing.percentile must be above 0 and at most 100"
    names = Counter(name.casefold() for name in preset.classes)
    if wrong := [name for name in names if names[name] > 1 or "," in name or not name or name != name.strip()]:
        yield f"the organ name {wrong[0]!r} is taken, empty or holds a comma"
    values = Counter(value for group in (preset.organs | preset.extra_labels).values() for value in set(group))
    if shared := [value for value in values if values[value] > 1]:
        yield f"the label value {shared[0]} belongs to two organs"
    if preset.text.encoder and (preset.method != "paper" or "{}" not in preset.text.template):
        yield 'text needs method "paper", and {} in its template'
    if preset.data.context and (preset.method != "paper" or preset.modality == "RGB"):
        yield 'data.context needs method "paper", and volumes'
    if preset.loss.attention and preset.network.get("backbone") != "conv":
        yield 'loss.attention needs the backbone "conv"'
    if preset.loss.lpips and preset.method not in ("paper", "mae"):
        yield 'loss.lpips needs method "paper" or "mae"'
    if preset.loss.favour and preset.method not in ("framed", "paper"):
        yield 'loss.favour needs method "framed" or "paper"'
    if preset.augmentation.from_ct and preset.modality != "MR":
        yield 'augmentation.from_ct needs modality "MR"'
    if preset.compact:
        if not preset.patches:
            yield "patches is missing"
        if schedule.epochs or preset.modality == "RGB" or (preset.data.slab, preset.data.slices) != (1, 0):
            yield 'method "framed" cuts patches from volumes, and takes no epochs, data.slab, data.slices or "RGB"'
        return
    if framing.field is None:
        yield "framing.field is missing"
    if 0 < preset.data.slices < preset.data.slab or (preset.modality == "RGB" and preset.data.slices > 1):
        yield "data.slices must be at least data.slab, and 0 for pictures"
    unused = [key for key, value in asdict(preset.augmentation).items() if value and key not in _SLICE_AUGMENTATION]
    unused += ["patches"] if preset.patches else []
    if unused:
        yield f'only method "framed" takes {", ".join(unused)}'
    if schedule.optimizer == "muon" and preset.network.get("backbone") != "conv":
        yield 'Muon needs method "framed", or the backbone "conv"'
