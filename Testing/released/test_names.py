"""The names, arguments, keys and options that the docs of release 0.1.0 show outside their examples."""

import inspect
import json
import pkgutil
import re

import pytest

import OWTEngine
from OWTEngine.cli import main
from Testing.released.relocate import STORED

QUERY = STORED / "query/phantom40_image.nii.gz"
CALLS = {
    "OWTEngine:segment": "scan organs model mask threshold",
    "OWTEngine:reconstruct": "scan organs model",
    "OWTEngine:encode": "scan model",
    "OWTEngine:segment_many": "paths folder organs model mask threshold extension",
    "OWTEngine:evaluate": "models data output",
    "OWTEngine.scans.read:read_scan": "path series frame",
}
OPTIONS = {
    "demo": "-o",
    "segment": "-o --organs --mask --threshold --json --format --model --series --frame",
    "reconstruct": "-o --organs --model --series --frame",
    "encode": "-o --model --series --frame",
    "index": "--model --rebuild",
    "cases": "--json --note --notes --remove",
    "search": "-o --organ --top --farthest --json --model",
    "blend": "-o --organ --weight --plain",
    "map": "-o --organ",
    "train": "-o --from --preset --set --validation",
    "evaluate": "-o --labels --window --tolerance --lpips-slices --lpips-weights",
}


@pytest.mark.parametrize(("name", "arguments"), CALLS.items())
def test_a_call_keeps_its_arguments_in_their_order(name, arguments):
    shown = arguments.split()
    signature = inspect.signature(pkgutil.resolve_name(name))
    assert list(signature.parameters)[: len(shown)] == shown
    signature.bind(*shown)  # a new argument must have a default


@pytest.mark.parametrize(("command", "options"), OPTIONS.items())
def test_a_command_keeps_its_options(command, options, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(options.split()) <= set(re.findall(r"--?[a-z-]+", capsys.readouterr().out))


def test_results_keep_their_types_and_attributes(tmp_path):
    model = STORED / "model"
    case = OWTEngine.open_case(QUERY, model=model, series=None, frame=None)
    result = OWTEngine.segment(case)
    assert isinstance(result, OWTEngine.Segmentation)
    assert (result.model, list(result.notes), len(result.measurements)) == ("compact-ct", [], 5)
    assert isinstance(result.mask, OWTEngine.Scan)

    OWTEngine.save_tokens(OWTEngine.encode(QUERY, model), tmp_path / "case.owt")
    tokens = OWTEngine.load_tokens(tmp_path / "case.owt")
    assert isinstance(tokens, OWTEngine.Tokens)
    picture = OWTEngine.reconstruct(tokens, "liver,background", model)
    assert (picture.voxels.shape, picture.affine.shape) == ((16, 64, 64), (4, 4))

    batch = OWTEngine.segment_many([QUERY, tmp_path / "absent.nii"], tmp_path / "masks", model=model)
    assert (len(batch.rows), len(batch.failures)) == (5, 1)


def test_bad_input_raises_one_error_under_both_its_names():
    assert OWTEngine.InputError is pkgutil.resolve_name("OWTEngine.errors:InputError")
    with pytest.raises(OWTEngine.InputError):
        OWTEngine.segment(QUERY, "heart", STORED / "model")


def test_segment_keeps_its_json_keys(tmp_path, capsys):
    words = ["segment", QUERY, "-o", tmp_path / "mask.nii", "--model", STORED / "model", "--json"]
    assert main(list(map(str, words))) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed.keys() >= {"model", "notes", "organs"}
    keys = "organ label found volume_ml length_mm mean_intensity centre_ras cut_off quality mark"
    assert printed["organs"][0].keys() >= set(keys.split())


def test_search_keeps_its_json_keys(stored, capsys):
    assert main(["search", str(stored / "library"), str(QUERY), "--json"]) == 0
    keys = "path distance id series missing modality note volume_ml cut_off organs"
    assert json.loads(capsys.readouterr().out)[0].keys() >= set(keys.split())
