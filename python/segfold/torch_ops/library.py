"""Declares the operators to torch's dispatcher, with schemas and fake kernels from the registry."""

import functools
from typing import Any

import torch
from torch import Tensor

from segfold import _native
from segfold._registry import OPERATORS, Operator, dtype_name
from segfold.torch_ops.autograd import register_gradient, transformable_function
from segfold.torch_ops.rules import VALUE_POSITIONS

_LIBRARY = torch.library.Library("segfold", "DEF")

_SCHEMA_TYPES = {
    "values": "Tensor",
    "index": "Tensor",
    "size": "SymInt",
    "integer": "int",
    "integers": "int[]",
    "real": "float",
    "pair": "float[]",
    "scalar": "Scalar",
    "flag": "bool",
    "text": "str",
}


def works_in_place(op: Operator) -> bool:
    return op.parameters[0].kind == "table"


def _schema(op: Operator) -> str:
    arguments = ", ".join(
        f"Tensor(t{position}!) {p.name}"
        if p.kind == "table"
        else f"{_SCHEMA_TYPES[p.kind]}{'?' * p.accepts_none} {p.name}"
        for position, p in enumerate(op.parameters)
    )
    return f"{op.name}({arguments}) -> {'()' if works_in_place(op) else 'Tensor[]'}"


def _fake(op: Operator, *args: Any) -> list[Tensor] | None:
    """Runs the shape rule. Symbolic sizes pass through it as names, and so are never pinned."""
    symbols: dict[str, Any] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, Tensor):
            return dtype_name(value.dtype), tuple(map(describe, value.shape))
        if isinstance(value, torch.SymInt):
            symbols[str(value)] = value
            return str(value)
        return value

    for parameter, value in zip(op.parameters, args, strict=True):
        if isinstance(value, Tensor) and value.device != args[0].device:
            raise ValueError(
                f"{op.name}: {parameter.name} is on device {value.device}, but "
                f"{op.parameters[0].name} is on {args[0].device}"
            )
    described = (
        int(value) if p.kind == "scalar" and isinstance(value, torch.SymInt) else describe(value)
        for p, value in zip(op.parameters, args, strict=True)
    )
    specs = _native.infer(op.name, tuple(described))
    if works_in_place(op):
        return None

    @functools.cache
    def measured() -> Any:
        if type(args[0]) is Tensor:
            raise ValueError(
                f"{op.name}: a size would have to be read from the data, but meta tensors have "
                "none; pass the size as an argument"
            )
        return torch.library.get_ctx().new_dynamic_size()

    def size(entry: int | tuple[str, int] | None) -> Any:
        if isinstance(entry, tuple):
            return symbols[entry[0]] + entry[1]
        return measured() if entry is None else entry

    return [
        args[0].new_empty([*map(size, shape or ())], dtype=getattr(torch, dtype))
        for dtype, shape in specs
    ]


@torch.no_grad()
def _run_in_place(name: str, *args: Any) -> None:
    _native.run(name, *args)


def _run_transformed(name: str, *args: Any) -> list[Tensor]:
    return list(transformable_function(name)(*args))


def register_operators() -> None:
    for name, op in OPERATORS.items():
        if op.parameters[0].kind == "list":
            continue  # A collective needs a group of processes, which no schema can hold.
        _LIBRARY.define(_schema(op), tags=(torch.Tag.pt2_compliant_tag,))
        kernel = _run_in_place if works_in_place(op) else _native.run
        for device in ("CPU", "CUDA"):
            _LIBRARY.impl(name, functools.partial(kernel, name), device)
        torch.library.register_fake(f"segfold::{name}", functools.partial(_fake, op), lib=_LIBRARY)
        if works_in_place(op):
            continue
        # This key comes first under any `torch.func` transform, inside compiled code too.
        _LIBRARY.impl(
            name, functools.partial(_run_transformed, name), "FuncTorchDynamicLayerFrontMode"
        )
        if VALUE_POSITIONS[name]:
            register_gradient(name, _LIBRARY)
