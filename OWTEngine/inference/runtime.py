"""Run a model's ONNX graphs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from threading import Lock
from typing import Any

import numpy as np

from OWTEngine.inference.folder import Description, damaged, sha256
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.threads import thread_count

_PROVIDERS = ("CUDAExecutionProvider", "DmlExecutionProvider", "CPUExecutionProvider")  # all run on this machine
# An operator that only 8-bit graphs name. Their ranges were set for the CPU's integer kernels, which a GPU lacks.
_EIGHT_BIT = b"QuantizeLinear"
_encoding_long = Lock()


class Graphs:
    """Each graph is checked against its hash and loaded when first run."""

    frugal = False  # keep no working memory between runs: that saves 0.3 GB, and costs some time

    def __init__(self, description: Description) -> None:
        self._description = description
        self._sessions: dict[str, Any] = {}
        self._loading = Lock()

    def run(self, name: str, **inputs: np.ndarray) -> list[np.ndarray]:
        session = self.load(name)
        options = None
        if self.frugal:
            options = import_runtime().RunOptions()
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        return session.run(None, {key: np.ascontiguousarray(value) for key, value in inputs.items()}, options)

    def load(self, name: str) -> Any:
        with self._loading:
            if name not in self._sessions:
                path = self._description.folder / f"{name}.onnx"
                content = path.read_bytes() if path.is_file() else b""
                if sha256(content) != self._description.graphs.get(path.name):
                    raise damaged(path)
                self._sessions[name] = _session(content)
        return self._sessions[name]


@contextmanager
def sparing(scan: Scan) -> Iterator[None]:
    """For the encoding of a scan. Long ones take turns, and graphs are frugal until the next that is not."""
    Graphs.frugal = scan.is_long
    with _encoding_long if scan.is_long else nullcontext():
        yield


def import_runtime() -> Any:
    """ONNX Runtime, with its telemetry off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


@cache
def _share_memory() -> None:
    """One arena for all graphs, so that each uses the pages that the encoder has already paid for."""
    ort = import_runtime()
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({}))


def _session(content: bytes) -> Any:
    onnxruntime = import_runtime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = thread_count()  # its own default counts cores that this process may not use
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # numpy needs the cores between runs
    options.add_session_config_entry("session.dynamic_block_base", "4")  # small shares, so that no thread waits
    _share_memory()
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.enable_mem_pattern = False  # no two scans have one shape
    available = [name for name in _PROVIDERS if name in onnxruntime.get_available_providers()]
    providers = ["CPUExecutionProvider"] if _EIGHT_BIT in content else available
    return onnxruntime.InferenceSession(content, options, providers=providers)
