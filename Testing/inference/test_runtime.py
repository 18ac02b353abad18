import os
import subprocess
import sys

import pytest

from OWTEngine.inference.folder import describe
from OWTEngine.inference.runtime import Graphs, import_runtime

WATCH = """
import os, sys
def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(watch)
"""


@pytest.mark.parametrize(
    "use",
    [
        "import OWTEngine; OWTEngine.load_model('ct').codec.warm_up()",
        "from OWTEngine.worker.session import Session; next(Session(None).chores)()",
        "from OWTEngine.training.quantize import quantize; quantize(None, None)",
    ],
)
def test_telemetry_is_off_before_onnx_runtime_loads(use):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    result = subprocess.run([sys.executable, "-c", WATCH + use], env=environment, capture_output=True, check=True)
    assert result.stdout.strip() == b"1"


@pytest.mark.parametrize(("graph", "first"), [("encoder", "CPU"), ("decoder", "CUDA")])
def test_an_8_bit_graph_stays_on_the_cpu_beside_a_gpu(monkeypatch, graph, first):
    runtime = import_runtime()
    monkeypatch.setattr(runtime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"])
    monkeypatch.setattr(runtime, "InferenceSession", lambda content, options, providers: providers)
    assert Graphs(describe("ct")).load(graph)[0] == f"{first}ExecutionProvider"
