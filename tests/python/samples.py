"""The dtypes, sizes, layouts and random inputs that the tests share."""

import math

import ml_dtypes
import numpy as np

from reference import is_float

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64", "bfloat16"]
NUMBERS = INTEGERS + FLOATS
DTYPES = ["bool", *NUMBERS]
REDUCTIONS = ["sum", "mean", "prod", "min", "max", "var", "std", "logsumexp"]

# Either side of each vector size, and more than one block of columns.
WIDTHS = [1, 2, 3, 7, 8, 9, 16, 17, 33, 64, 100, 129, 300, 1100]

# Lengths of segments. Hubs are longer than a tile, so their partial results must be merged.
LAYOUTS = {
    "no_segments": [],
    "all_empty": [0, 0, 0],
    "singles": [1] * 70,
    "empty_at_both_ends": [0, 0, 3, 0, 1, 2, 0],
    "every_length": list(range(70)),
    "one_hub": [50_001],
    "hubs_among_short": [1, 0, 60_001, 2, 0, 0, 50_003, 9_000, 5],
}


def reductions(dtype):
    if dtype == "bool":
        return ["min", "max"]
    return REDUCTIONS if is_float(dtype) else REDUCTIONS[:5]


def variants(dtype):
    """Yields `(reduce, options)` for each reduction, with and without the arg where it has one."""
    for reduce in reductions(dtype):
        yield reduce, {}
        if reduce in ("min", "max"):
            yield reduce, {"return_arg": True}


def extremes(dtype):
    """The lowest and highest finite values."""
    if dtype == "bool":
        return False, True
    if is_float(dtype):
        return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def values(rng, shape, dtype="float32", reduce="sum"):
    """Values with many ties, whose sum (or product, for prod) is exact in any order."""
    shape = (shape,) if isinstance(shape, int) else shape
    if dtype == "bool":
        pool = np.array([False, True])
    elif not is_float(dtype):
        drawn = rng.integers(*extremes(dtype), 30, dtype, endpoint=True)
        pool = np.concatenate([drawn, np.array(extremes(dtype), dtype)])
        if reduce == "prod":
            pool |= 1  # even factors would soon wrap to zero
    elif reduce == "prod":
        ones = 1 + math.prod(shape) // 100  # enough that no partial product leaves float32's range
        pool = np.array([2, -2, 0.5, -0.5] + [1, -1] * ones).astype(dtype)
    else:
        pool = (np.arange(-32, 33) / 4).astype(dtype)
    return np.asarray(pool[rng.integers(0, len(pool), shape)])


def special_values(rng, shape, dtype, reduce, share=0.1):
    """Floats among which are NaN, infinities and zeros of both signs."""
    specials = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    if reduce in ("min", "max", "logsumexp"):  # in the others, overflow depends on the order
        specials += extremes(dtype)
    array = values(rng, shape, dtype, reduce)
    chosen = rng.random(shape) < share
    array[chosen] = rng.choice(specials, chosen.sum()).astype(dtype)
    return array


def indptr_of(lengths):
    return np.cumsum([0, *lengths])


def shuffled_index(rng, lengths):
    """An index in random order that holds each `i` exactly `lengths[i]` times."""
    return rng.permutation(np.repeat(np.arange(len(lengths)), np.array(lengths, np.int64)))


def random_indptr(rng, batch, num_segments, length):
    """Rows of bounds that may start above 0, repeat, and end before `length`."""
    return np.sort(rng.integers(0, length + 1, (*batch, num_segments + 1)), axis=-1)


def random_shape(rng, rank, largest=5):
    return tuple(rng.integers(1, largest + 1, rank).tolist())


def broadcastable(rng, shape):
    return tuple(n if rng.random() < 0.6 else 1 for n in shape)


def random_edges(rng, num_sources, num_targets, count):
    """Unsorted edges, with repeats, that leave the last source and the last target isolated."""
    return np.stack([rng.integers(0, n - 1, count) for n in (num_sources, num_targets)])


def restrided(array, folder):
    """Yields `(name, view)`: the elements of `array`, laid out in memory in awkward ways."""
    everywhere = (slice(None),) * array.ndim

    def holding(view):
        view[...] = array
        return view

    def inside(shape, window):
        return holding(np.full(shape, 113, array.dtype)[window])

    yield "transposed", np.asfortranarray(array)
    yield "stepped", inside([2 * n for n in array.shape], (slice(None, None, 2),) * array.ndim)
    yield "cropped", inside([n + 3 for n in array.shape], (slice(1, -2),) * array.ndim)
    yield "offset", holding(np.zeros(array.size + 1, array.dtype)[1:].reshape(array.shape))
    yield "reversed", inside(array.shape, (slice(None, None, -1),) * array.ndim)
    yield "rows reversed", inside(array.shape, (slice(None, None, -1), *everywhere[1:]))

    frozen = array.copy()
    frozen.flags.writeable = False
    yield "read-only", frozen

    path = folder / f"{len(list(folder.iterdir()))}.bin"
    array.tofile(path)
    yield "memory-mapped", np.memmap(path, array.dtype, "r", shape=array.shape)

    if array.dtype.name != "bfloat16":
        yield "byte-swapped", array.astype(array.dtype.newbyteorder())
    unaligned = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype)
    yield "unaligned", holding(unaligned.reshape(array.shape))
    records = np.zeros(array.shape, [("tag", "uint8"), ("field", array.dtype)])
    yield "packed record field", holding(records["field"])


def random_scatter(rng):
    """Returns a shape, a `dim` of either sign, and an index that broadcasts to that shape."""
    rank = int(rng.integers(1, 5))
    shape, dim = list(random_shape(rng, rank, largest=3)), int(rng.integers(-rank, rank))
    shape[dim] = int(rng.integers(1, 12))
    index_rank = rng.integers(1, rank + 1)
    index_shape = (shape[dim],) if index_rank == 1 else broadcastable(rng, shape[:index_rank])
    return tuple(shape), dim, rng.integers(0, 4, index_shape)
