"""Chooses how a call on tensors runs: in the native module, or through torch's dispatcher."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from segfold import _native
from segfold._dispatch import unpack
from segfold._frameworks import Framework
from segfold._registry import ARRAY_KINDS, OPERATORS
from segfold.torch_ops.autograd import padded, record, transformable_function
from segfold.torch_ops.library import works_in_place
from segfold.torch_ops.rules import unrequested_arg

# torch has no public way to ask these. Newer releases have no TorchScript tracer.
_has_transforms = torch._C._are_functorch_transforms_active
_count_modes = torch._C._len_torch_dispatch_stack
_is_tracing = getattr(torch._C, "_is_tracing", bool)


def _is_watched() -> bool:
    return (
        _has_transforms() or _count_modes() > 0 or forward_ad._current_level >= 0 or _is_tracing()
    )


def _needs_gradient(args: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(value, Tensor) and value.requires_grad for value in args
    )


def records_eagerly(args: Sequence[Any]) -> bool:
    """Whether plain autograd would record a call on these arguments, with nothing tracing it."""
    return not torch.compiler.is_compiling() and _needs_gradient(args) and not _is_watched()


def _dispatch(name: str, args: Sequence[Any], operator: Any) -> Any:
    op = OPERATORS[name]
    arguments = list(padded(name, args))
    for position, value in enumerate(arguments):
        is_array = isinstance(value, (Tensor, np.ndarray, np.generic))
        if is_array and op.parameters[position].kind not in ARRAY_KINDS:
            arguments[position] = value.item()
    if works_in_place(op):
        with torch.no_grad():
            operator(*arguments)
        return unpack(
            [v for p, v in zip(op.parameters, arguments, strict=True) if p.kind == "table"]
        )
    flag = unrequested_arg(name, arguments) if _needs_gradient(arguments) else -1
    if flag < 0:
        return unpack(operator(*arguments))
    arguments[flag] = True
    return operator(*arguments)[0]


def call_while_compiling(name: str, args: Sequence[Any]) -> Any:
    """The part of a call that `torch.compile` traces."""
    # torch 2.8 fails on a comprehension over `zip`, if a graph break makes this a frame of its own.
    arguments, parameters = list(args), OPERATORS[name].parameters
    for position, value in enumerate(args):
        if isinstance(value, (list, tuple)) and parameters[position].kind == "index":
            dtype = None if len(value) else torch.int64
            arguments[position] = torch.tensor(value, dtype=dtype, device=args[0].device)
    return _dispatch(name, arguments, getattr(torch.ops.segfold, name).default)


def call_on_tensors(name: str, args: tuple[Any, ...]) -> Any:
    """For calls that the native module declined, once all their arrays are tensors."""
    for parameter, value in zip(OPERATORS[name].parameters, args, strict=False):
        if isinstance(value, Tensor) and (value.layout != torch.strided or value.is_nested):
            raise TypeError(f"{name}: {parameter.name} must be dense, but is {value.layout}")
        if isinstance(value, Tensor) and value.device.type not in ("cpu", "cuda", "meta"):
            raise ValueError(f"{name}: {parameter.name} must be on cpu or cuda, not {value.device}")
    result = _native.call(name, args)
    if result is not NotImplemented:
        return result
    if forward_ad._current_level >= 0 and not works_in_place(OPERATORS[name]):
        # This refuses a tangent, which the dispatcher would drop in silence.
        return _dispatch(name, args, transformable_function(name))
    return _dispatch(name, args, getattr(torch.ops.segfold, name).default)


def add_torch() -> None:
    _native.add_framework(
        Framework(
            types=(Tensor, torch.nn.Parameter),
            dtypes=[getattr(torch, name) for name in _native.DTYPES],
            empty=Tensor.new_empty,
            to_dlpack=torch.utils.dlpack.to_dlpack,  # type: ignore[attr-defined]
            address=Tensor.data_ptr,
            threads=torch.get_num_threads,
            # What compiled graphs use; `torch.cuda.current_stream` takes microseconds.
            stream=getattr(torch._C, "_cuda_getCurrentRawStream", None),
            is_watched=_is_watched,
            is_negated=Tensor.is_neg,
            is_grad_enabled=torch.is_grad_enabled,
            record=record,
            mark_written=torch.autograd.graph.increment_version,
        )
    )
