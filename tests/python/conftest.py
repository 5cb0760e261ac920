import numpy as np
import pytest

import backends


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["numpy", "torch-cpu", "torch-cuda", "cupy"])
def backend(request):
    """segfold's functions on one kind of array, taking and returning NumPy arrays."""
    return backends.create(request.param)


@pytest.fixture(params=["numpy", "torch-cpu"])
def cpu_backend(request):
    return backends.create(request.param)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """The name of a torch device."""
    backends.create(f"torch-{request.param}")
    return request.param


@pytest.fixture
def torch_backend(device):
    """The back end of `device`, whose `put` and `get` move arrays there and back."""
    return backends.create(f"torch-{device}")
