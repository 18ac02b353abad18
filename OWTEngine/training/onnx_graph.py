"""Save a torch module as a small ONNX file."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn


class _Call(nn.Module):
    def __init__(self, owner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def save_graph(
    owner: nn.Module, function: Callable[..., Any], inputs: Mapping[str, tuple[Tensor, Sequence[int]]], path: Path
) -> None:
    """Trace ``function``, which uses ``owner``'s weights. Each input has an example and the axes whose size varies."""
    examples = tuple(example for example, _ in inputs.values())
    varying = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _, axes in inputs.values())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            _Call(owner, function).eval(),
            examples,
            input_names=list(inputs),
            dynamic_shapes=(varying,) if any(varying) else None,
            opset_version=20,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    items: list[Any] = [model, graph, *graph.node, *graph.value_info, *graph.input, *graph.output]
    for item in items:
        item.ClearField("metadata_props")  # stack traces, with this machine's paths
    _halve_weights(graph)
    onnx.save(model, path)


def _halve_weights(graph: onnx.GraphProto) -> None:
    """Store large weights as float16. ONNX Runtime turns them back once, when it loads the graph."""
    for weight in graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT and np.prod(weight.dims) > 4096:
            name = weight.name
            values = onnx.numpy_helper.to_array(weight).astype(np.float16)
            weight.CopyFrom(onnx.numpy_helper.from_array(values, f"{name}.half"))
            graph.node.insert(0, onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT))
