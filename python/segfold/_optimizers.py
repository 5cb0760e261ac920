"""In-place updates of the rows of a table."""

from typing import Any

from segfold._dispatch import call


def sparse_apply_ftrl(*args: Any) -> Any:
    return call("sparse_apply_ftrl", *args)


def sparse_apply_adagrad(*args: Any) -> Any:
    return call("sparse_apply_adagrad", *args)


def sparse_apply_adam(*args: Any) -> Any:
    return call("sparse_apply_adam", *args)
