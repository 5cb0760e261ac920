"""What each operator must return, one group at a time, in float64 or exact integers."""

import math

import numpy as np


def is_float(dtype):
    return "float" in np.dtype(dtype).name


def widen(array):
    return array.astype(np.float64) if is_float(array.dtype) else array


@np.errstate(all="ignore")
def narrow(array, dtype):
    if isinstance(array, tuple):
        return narrow(array[0], dtype), array[1]
    return np.asarray(array).astype(dtype)


@np.errstate(all="ignore")
def reduce_rows(rows, reduce, fill=None, correction=1):
    """Reduces the first axis of an array of float64, integers or bool."""
    if len(rows) == 0:
        default = {"prod": 1, "logsumexp": -np.inf}.get(reduce, 0)
        return np.full(rows.shape[1:], default if fill is None else fill, rows.dtype)
    match reduce:
        case "sum" | "prod":
            return getattr(np, reduce)(rows, axis=0, dtype=rows.dtype)
        case "min" | "max":
            return getattr(np, reduce)(rows, axis=0)
        case "mean" if is_float(rows.dtype):
            return rows.mean(axis=0)
        case "mean":
            return np.array(rows.astype(object).sum(axis=0) // len(rows), rows.dtype)
        case "var" | "std" if len(rows) <= correction:
            return np.zeros(rows.shape[1:])
        case "var" | "std":
            return getattr(np, reduce)(rows, axis=0, ddof=correction)
        case "logsumexp":
            return np.logaddexp.reduce(rows, axis=0)
    raise ValueError(reduce)


def reduce_groups(src, groups, reduce="sum", *, initial=None, return_arg=False, **options):
    """Reduces `src[positions]` for each array of ascending positions in `groups`."""
    wide = widen(src)
    values = np.empty((len(groups), *src.shape[1:]), wide.dtype)
    arg = np.full(values.shape, len(src), np.int64)
    for group, positions in enumerate(groups):
        rows = wide[positions]
        if initial is not None:
            rows = np.concatenate([widen(initial[group : group + 1]), rows])
            positions = np.concatenate([[len(src)], positions])
        values[group] = reduce_rows(rows, reduce, **options)
        if return_arg and len(rows):
            # NumPy's argmin and argmax return the first NaN, or else the first of the best.
            arg[group] = positions[getattr(np, f"arg{reduce}")(rows, axis=0)]
    return narrow((values, arg) if return_arg else values, src.dtype)


@np.errstate(all="ignore")
def softmax_groups(src, groups, log=False):
    """Normalises `src[positions]` for each array of positions in `groups`."""
    out = np.full(src.shape, -np.inf)
    for positions in groups:
        if len(positions):
            rows = widen(src[positions])
            top = rows.max(axis=0)
            logs = (rows - top) - np.log(np.exp(rows - top).sum(axis=0))
            out[positions] = np.where(top == -np.inf, -np.inf, logs)
    return narrow(out if log else np.exp(out), src.dtype)


def segments(indptr):
    return [np.arange(indptr[s], indptr[s + 1]) for s in range(len(indptr) - 1)]


def buckets(index, count):
    return [np.flatnonzero(index == bucket) for bucket in range(count)]


def _stack(results, shape, axis):
    """Joins the 1-D results, or tuples of them, of all the lines along `axis`."""
    if isinstance(results[0], tuple):
        return tuple(_stack(part, shape, axis) for part in zip(*results, strict=True))
    return np.moveaxis(np.stack(results).reshape(*shape, len(results[0])), -1, axis)


def _by_line(function, src, keys, axis, **options):
    """Calls `function(src, keys)` with `axis` first, for keys that broadcast over other axes."""
    initial = options.pop("initial", None)

    def call(src, keys, initial):
        return function(src, keys, **options, **({} if initial is None else {"initial": initial}))

    if keys.ndim == 1:
        initial = None if initial is None else np.moveaxis(initial, axis, 0)
        result = call(np.moveaxis(src, axis, 0), keys, initial)
        if isinstance(result, tuple):
            return tuple(np.moveaxis(part, 0, axis) for part in result)
        return np.moveaxis(result, 0, axis)

    keys = keys.reshape(keys.shape + (1,) * (src.ndim - keys.ndim))
    src, keys = np.moveaxis(src, axis, -1), np.moveaxis(keys, axis, -1)
    initial = None if initial is None else np.moveaxis(initial, axis, -1)
    shape = src.shape[:-1]
    keys = np.broadcast_to(keys, (*shape, keys.shape[-1]))
    lines = [
        call(src[i], keys[i], None if initial is None else initial[i]) for i in np.ndindex(shape)
    ]
    return _stack(lines, shape, axis)


def segment_reduce(src, indptr, reduce="sum", **options):
    def line(src, indptr, **options):
        return reduce_groups(src, segments(indptr), reduce, **options)

    return _by_line(line, src, np.asarray(indptr), np.ndim(indptr) - 1, **options)


def segment_softmax(src, indptr, *, log=False):
    def line(src, indptr):
        return softmax_groups(src, segments(indptr), log)

    return _by_line(line, src, np.asarray(indptr), np.ndim(indptr) - 1)


def segment_expand(src, indptr, *, size=None):
    def line(src, bounds):
        out = np.zeros((np.max(indptr) if size is None else size, *src.shape[1:]), src.dtype)
        for segment, positions in enumerate(segments(bounds)):
            out[positions] = src[segment]
        return out

    return _by_line(line, src, np.asarray(indptr), np.ndim(indptr) - 1)


def _by_bucket(function, src, index, dim, dim_size, **options):
    count = np.max(index, initial=-1) + 1 if dim_size is None else dim_size

    def line(src, index, **options):
        return function(src, buckets(np.broadcast_to(index, len(src)), count), **options)

    return _by_line(line, src, np.asarray(index), dim, **options)


def scatter_reduce(src, index, reduce="sum", *, dim=0, dim_size=None, **options):
    return _by_bucket(reduce_groups, src, index, dim, dim_size, reduce=reduce, **options)


def scatter_softmax(src, index, *, dim=0, dim_size=None, log=False):
    return _by_bucket(softmax_groups, src, index, dim, dim_size, log=log)


def _messages(src, index, weight):
    rows = widen(src)[index]
    if weight is None:
        return rows
    return rows * widen(weight).reshape(weight.shape + (1,) * (rows.ndim - weight.ndim))


def gather_reduce(src, index, indptr, reduce="sum", *, weight=None, **options):
    messages = _messages(src, index, weight)
    return narrow(reduce_groups(messages, segments(indptr), reduce, **options), src.dtype)


def aggregate(edge_index, num_targets, x, reduce="sum", *, weight=None, **options):
    sources, targets = edge_index
    messages = _messages(x, sources, weight)
    groups = buckets(targets, num_targets)
    return narrow(reduce_groups(messages, groups, reduce, **options), x.dtype)


def edge_dot(edge_index, a, b):
    sources, targets = edge_index
    return narrow((widen(a)[sources] * widen(b)[targets]).sum(axis=-1), a.dtype)


def attend(edge_index, source_score, target_score, x, *, negative_slope=0.2, edge_scale=None):
    sources, targets = edge_index
    scores = widen(source_score)[sources] + widen(target_score)[targets]
    scores = np.where(scores > 0, scores, negative_slope * scores)
    weight = softmax_groups(scores, buckets(targets, len(target_score)))
    if edge_scale is not None:
        weight = weight * widen(edge_scale)
    return aggregate(edge_index, len(target_score), x, weight=weight)


def axis_reduce(x, axes=None, reduce="sum", *, keep_dims=False, **options):
    axes = range(x.ndim) if axes is None else sorted({a % x.ndim for a in np.atleast_1d(axes)})
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    count = math.prod(x.shape[axis] for axis in axes)
    shape = [x.shape[axis] for axis in kept]
    rows = x.transpose(*axes, *kept).reshape(count, *shape)
    result = reduce_groups(rows, [np.arange(count)], reduce, **options)
    if keep_dims:
        shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    if isinstance(result, tuple):
        return tuple(part.reshape(shape) for part in result)
    return result.reshape(shape)
