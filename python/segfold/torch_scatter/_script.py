"""Lets TorchScript call functions that it cannot compile.

Such a function is registered as a torch operator, and begins by calling that operator if it is
being scripted. TorchScript compiles nothing after that `return`, and the operator runs the rest.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.jit import is_scripting  # type: ignore[attr-defined]

__all__ = ["is_scripting", "script_operator"]

Function = TypeVar("Function", bound=Callable[..., Any])

_LIBRARY = torch.library.Library("segfold_scatter", "DEF")


def script_operator(function: Function) -> Function:
    """Registers `function` as `torch.ops.segfold_scatter.<its name>`."""
    schema = torch.library.infer_schema(function, mutates_args=())
    # The operators write to `out` and return it, so no call may be dropped or moved.
    _LIBRARY.define(function.__name__ + schema, alias_analysis="CONSERVATIVE")
    _LIBRARY.impl(function.__name__, function, "CompositeImplicitAutograd")
    return function
