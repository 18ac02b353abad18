import pytest
import tomlkit

from OWTEngine.errors import InputError
from OWTEngine.training.export import _least_ml
from OWTEngine.training.methods import METHODS
from OWTEngine.training.optimizers import learning_rate
from OWTEngine.training.preset import load_preset
from OWTEngine.training.preset_files import preset_names
from Testing.training.tiny import CHANGES, tiny


@pytest.mark.parametrize("name", sorted(set(preset_names()) - {"fine-tune"}))
def test_a_preset_is_the_same_after_it_is_stored(name, tmp_path):
    preset = load_preset(name)
    (tmp_path / f"{name}.toml").write_text(tomlkit.dumps(preset.table()))
    assert load_preset(tmp_path / f"{name}.toml") == preset


def test_every_design_has_a_scaled_down_test():
    def design(preset):
        return preset.method, preset.modality, preset.network, preset.data, preset.text, preset.loss

    tested = [design(load_preset(name)) for name in CHANGES if name != "fine-tune"]
    assert all(design(load_preset(name)) in tested for name in set(preset_names()) - CHANGES.keys())


@pytest.mark.parametrize(("name", "batch", "slab"), [("paper-2d", 96, 1), ("paper-4slice", 64, 4)])
def test_the_published_preprocessing_and_schedule(name, batch, slab):
    preset = load_preset(name)
    framing, schedule, peak = preset.framing, preset.schedule, 1e-4 * batch / 256
    assert (framing.spacing, framing.window, preset.data.slices) == ((2, 2, 2), (-1000, 1000), 112)
    assert preset.classes == ["background", "liver", "kidneys", "spleen", "pancreas"]
    assert (preset.input_shape, schedule.batch, schedule.epochs) == ((1, slab, 224, 224), batch, 1200)
    rates = [learning_rate(schedule, epoch / 1200) for epoch in (0, 30, 60, 630, 1200)]
    assert rates == pytest.approx([0, peak / 2, peak, peak / 2, 0])
    framing = load_preset(name, ["modality=MR"]).framing
    assert (framing.window, framing.percentile) == (None, 99)


def test_another_modality_drops_the_augmentation_that_is_for_ct():
    ct, mr = (load_preset("compact-ct", [f"modality={name}"]).augmentation for name in ("CT", "MR"))
    assert ct.contrast_phase and ct.enhancement
    assert (mr.contrast_phase, mr.enhancement, mr.turn) == (0, 0, ct.turn)


def test_a_file_extends_another_beside_it(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "compact-ct"\n[organs]\nlung = 6\n[card]\nresults = "Dice 90"')
    (tmp_path / "own.toml").write_bytes(b'\xef\xbb\xbfextends = "base.toml"\r\n[schedule]\r\nsteps = 7\r\n')
    preset = load_preset(tmp_path / "own.toml", ["organs.heart=[1, 2]", "schedule.decay=cosine"])
    assert (preset.name, preset.organs, preset.extra_labels) == ("own", {"lung": [6], "heart": [1, 2]}, {})
    assert (preset.schedule.steps, preset.schedule.decay, preset.schedule.optimizer) == (7, "cosine", "muon")
    assert (load_preset(tmp_path / "base.toml").card.results, preset.card.results) == ("Dice 90", "")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("schedule.stpes=3", "schedule.stpes is not a key"),
        ("framing.windw=[0, 1]", "framing.windw is not a key"),
        ("schedule.batch=0", "schedule.batch is 0 but should be greater"),
        ("schedule.learning_rate=nan", "learning_rate is nan but should be a finite"),
        ("schedule=3", "schedule is 3 but should be a table"),
        ("framing.window=[5, 1]", "lower end first"),
        ("framing.spacing=[1, 1]", "three sizes"),
        ("method=owt", "'framed', 'paper'"),
        ("organs.lung=[1]", "value 1 belongs to two organs"),
        ("organs.Background=[9]", "is taken"),
        ("augmentation.lesions=0.5", 'only method "framed" takes lesions'),
        ("network.tokns=5", "network.tokns is not a key"),
        ("network.tokens=0", "network.tokens must be above 0"),
        ("network.heads=5", "multiple of the 5 heads"),
        ("framing.field=[30, 30]", "multiples of 8"),
        ("tokens", "Write it like"),
        ("start=nowhere", "is not a model"),
    ],
)
def test_a_wrong_value_is_named(change, message):
    with pytest.raises(InputError, match=message):
        METHODS["paper"](tiny("paper-2d", change))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps = ", "Cannot read the preset"),
        ("", "modality is missing"),
        ('extends = "own.toml"', "extends itself"),
        ('extends = "papr"', "no preset papr.*paper-2d"),
        ('version = 2\nextends = "mae"', "newer"),
    ],
)
def test_a_wrong_file_is_named(text, message, tmp_path):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_preset(tmp_path / "own.toml")


def test_a_change_drops_only_what_was_inherited():
    changes = ["card.results=Mine", "framing.window=[0, 500]", "network.width=48", "extra_labels.aorta=6"]
    preset = load_preset("paper-2d", [*changes, "modality=MR", "method=mae", "organs={liver=1}"])
    assert (preset.card.results, preset.framing.window, preset.network) == ("Mine", (0, 500), {"width": 48})
    assert preset.classes == ["background", "liver", "aorta"]


def test_an_organ_without_a_least_size_of_its_own_gets_the_tables():
    sizes = _least_ml(load_preset("compact-ct", ["card.least_ml={liver=1}"]))
    assert (sizes["liver"], sizes["stomach"]) == (1, 20)
    assert not _least_ml(load_preset("compact-ct", ["card.least_ml={}"]))
