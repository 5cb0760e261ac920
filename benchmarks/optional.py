"""Peers that may be absent. The report lists those that were asked for in vain."""

import importlib
from functools import cache
from typing import Any

# Why each of them could not be used.
missing: dict[str, str] = {}


class MissingPeerError(Exception):
    """Skips the case that is being built."""


@cache
def load(module: str) -> Any:
    """The module, or None."""
    try:
        return importlib.import_module(module)
    except Exception as error:  # a peer made for another torch can fail in any way
        is_absent = isinstance(error, ModuleNotFoundError)
        missing[module] = "is not installed" if is_absent else f"fails to import: {error}"
        return None


def require(module: str) -> Any:
    """The module, for a case that has no other peer."""
    if (loaded := load(module)) is None:
        raise MissingPeerError(module)
    return loaded
