"""Gives the examples in docstrings their imports."""

from typing import Any

import numpy as np
import pytest

import segfold as sf


@pytest.fixture(autouse=True)
def _example_imports(doctest_namespace: dict[str, Any]) -> None:
    doctest_namespace.update(np=np, sf=sf)
