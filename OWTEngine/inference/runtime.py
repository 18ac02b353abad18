"""Run a model's ONNX graphs."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from OWTEngine.inference.folder import Description, damaged, digest

_PROVIDERS = ("CUDAExecutionProvider", "DmlExecutionProvider", "CPUExecutionProvider")  # all run on this machine
# An operator that only 8-bit graphs name. Their ranges were set for the CPU's integer kernels, which a GPU lacks.
_EIGHT_BIT = b"QuantizeLinear"
_MOST_THREADS = 8


class Graphs:
    """Each graph is checked against its hash and loaded when first run."""

    def __init__(self, description: Description) -> None:
        self._description = description
        self._sessions: dict[str, Any] = {}

    def run(self, name: str, **inputs: np.ndarray) -> list[np.ndarray]:
        return self.load(name).run(None, {key: np.ascontiguousarray(value) for key, value in inputs.items()})

    def load(self, name: str) -> Any:
        if name not in self._sessions:
            path = self._description.folder / f"{name}.onnx"
            content = path.read_bytes() if path.is_file() else b""
            if digest(content) != self._description.graphs.get(path.name):
                raise damaged(path)
            self._sessions[name] = _session(content)
        return self._sessions[name]


def import_runtime() -> Any:
    """ONNX Runtime, with its telemetry off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _session(content: bytes) -> Any:
    onnxruntime = import_runtime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = _threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # numpy needs the cores between runs
    options.enable_mem_pattern = False  # no two scans have one shape
    available = [name for name in _PROVIDERS if name in onnxruntime.get_available_providers()]
    providers = ["CPUExecutionProvider"] if _EIGHT_BIT in content else available
    return onnxruntime.InferenceSession(content, options, providers=providers)


def in_threads[T, R](work: Callable[[T], R], parts: Sequence[T]) -> list[R]:
    """For work in numpy, which lets other threads run, on as many cores as the graphs get."""
    threads = min(_threads() or os.cpu_count() or 1, len(parts), _MOST_THREADS)
    if threads < 2:
        return list(map(work, parts))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, parts))


def _threads() -> int:
    """ONNX Runtime's own default counts cores that this process may not use."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return int(asked)
    return min(len(os.sched_getaffinity(0)), _MOST_THREADS) if hasattr(os, "sched_getaffinity") else 0
