"""Sends a call to the native module, converting its arrays first only where that is needed."""

import sys
from typing import Any

import numpy as np

from segfold import _native
from segfold._frameworks import add_cupy, learn_numpy_dtype
from segfold._registry import ARRAY_KINDS, OPERATORS, Parameter, dtype_name


def call(name: str, *args: Any) -> Any:
    """Runs a registered operator on all its arguments, and returns one result or a tuple."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling() and torch.is_tensor(args[0]):
        from segfold.torch_ops import call_while_compiling

        return call_while_compiling(name, args)
    result = _native.call(name, args)
    return result if result is not NotImplemented else _convert_and_call(name, args)


def library_of(value: Any) -> str | None:
    """The library of an array: "numpy", "torch" or "cupy"."""
    if isinstance(value, (np.ndarray, np.generic)):
        return "numpy"
    for library, array_type in (("torch", "Tensor"), ("cupy", "ndarray")):
        module = sys.modules.get(library)
        if module is not None and isinstance(value, getattr(module, array_type)):
            return library
    return None


def _convert_and_call(name: str, args: tuple[Any, ...]) -> Any:
    parameters = OPERATORS[name].parameters
    library = library_of(args[0]) or "numpy"
    converted = list(args)
    for position, (parameter, value) in enumerate(zip(parameters, args, strict=False)):
        if parameter.kind not in ARRAY_KINDS or (value is None and parameter.accepts_none):
            continue
        if library_of(value) != library:
            value = _adopt(name, parameter, value, args[0], library)
        _require_supported(name, parameter, value)
        converted[position] = _readable(name, parameter, value) if library == "numpy" else value

    if library == "torch":
        from segfold.torch_ops import call_on_tensors

        return call_on_tensors(name, tuple(converted))
    if library == "cupy":
        add_cupy()
    return unpack(_native.run(name, *converted))


def unpack(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _require_supported(name: str, parameter: Parameter, array: Any) -> None:
    dtype = dtype_name(array.dtype)
    if dtype not in _native.DTYPES:
        expected = "int32 or int64" if parameter.kind == "index" else "bool, integer or floating"
        raise TypeError(f"{name}: {parameter.name} must be {expected}, but is {dtype}")
    if array.ndim > _native.MAX_RANK:
        raise ValueError(
            f"{name}: {parameter.name} has {array.ndim} axes, but the limit is {_native.MAX_RANK}"
        )


def _adopt(name: str, parameter: Parameter, value: Any, first: Any, library: str) -> Any:
    """Turns an index that is a list, or another library's host array, into one of `library`."""
    found = library_of(value)
    if parameter.kind != "index" or not (found or isinstance(value, list | tuple | range)):
        expected = f"a {library} array, like the first" if found else "a NumPy, torch or CuPy array"
        given = f"a {found} array" if found else f"of type {type(value).__name__}"
        raise TypeError(f"{name}: {parameter.name} must be {expected}, but is {given}")
    if found is None:
        value = _index_from_list(name, parameter.name, value)
    elif str(value.device) != "cpu" or str(first.device) != "cpu":
        raise ValueError(
            f"{name}: {parameter.name} is on device {value.device}, but the values are on "
            f"{first.device}"
        )
    _require_supported(name, parameter, value)
    if library == "torch":
        shareable = np.require(_readable(name, parameter, value), requirements=["C", "W"])
        return sys.modules["torch"].as_tensor(shareable, device=first.device)
    if library == "cupy":
        with first.device:
            return sys.modules["cupy"].asarray(value)
    return np.asarray(value)


def _index_from_list(name: str, argument: str, entries: Any) -> np.ndarray[Any, Any]:
    try:
        array = np.array(entries)
    except ValueError as error:
        raise ValueError(f"{name}: {argument} is not a regular array: {error}") from None
    return array if array.size else array.astype(np.int64)


def _readable(name: str, parameter: Parameter, value: Any) -> np.ndarray[Any, Any]:
    """A plain, aligned array in native byte order. Only a table is never copied to get one."""
    masked = sys.modules.get("numpy.ma")
    if masked is not None and isinstance(value, masked.MaskedArray):
        raise TypeError(f"{name}: {parameter.name} is a masked array; fill or compress it first")
    array = np.asarray(value)
    dtype = array.dtype.newbyteorder("=")
    learn_numpy_dtype(dtype)
    usable = array.dtype.isnative and array.flags.aligned
    if parameter.kind == "table" and not (usable and array.flags.writeable):
        fault = "read-only" if usable else "unaligned or byte-swapped"
        raise ValueError(f"{name}: {parameter.name} is updated in place, but it is {fault}")
    return array if usable else array.astype(dtype)
