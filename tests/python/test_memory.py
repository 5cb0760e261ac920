"""Peak memory, results too large to allocate, and sizes beyond 32 bits."""

import json
from pathlib import Path

import numpy as np
import pytest

import segfold as sf
from checks import assert_equal, raises, run_python

# A fresh process has no freed memory to hide an allocation in. Its peak only ever grows, so the
# step that is meant to use a lot comes last, to show that the measurement would notice.
MEASURE = """
    import json, re
    import numpy as np
    import segfold as sf
    import torch

    def peak():
        with open("/proc/self/status") as status:
            return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", status.read())[1])

    def steps(edges):
        nodes, heads, width = 500, 2, 128
        edge_index = torch.randint(nodes, (2, edges))
        graph = sf.Graph(edge_index, nodes)
        x = torch.rand(nodes, heads, width, requires_grad=True)
        score = torch.rand(nodes, heads, requires_grad=True)
        weight = torch.rand(edges, heads, requires_grad=True)
        for reduce in ["sum", "mean", "min", "max"]:
            graph.aggregate(x, reduce).sum().backward()
            graph.aggregate(x, reduce, weight=weight).sum().backward()
            yield f"aggregate {reduce}"
        graph.attend(score, score, x, edge_scale=weight).sum().backward()
        yield "attend"
        graph.edge_dot(x, x).sum().backward()
        yield "edge_dot"
        sf.gather(x, edge_index[0])
        yield "gather"

    list(steps(1000))
    start, edges = peak(), 200_000
    print(json.dumps({step: (peak() - start) / (edges * 256 * 4) for step in steps(edges)}))
"""


def test_message_passing_and_its_gradient_create_no_edges_by_features_array():
    pytest.importorskip("torch")
    if "VmHWM" not in Path("/proc/self/status").read_text():
        pytest.skip("this kernel does not report peak memory")
    arrays = json.loads(run_python(MEASURE))  # growth, in units of one such array
    assert arrays.pop("gather") > 0.8
    assert max(arrays.values()) < 0.25, arrays


def test_a_result_that_cannot_be_allocated_is_a_memory_error(backend):
    for size in [10**15, 2**62]:  # the second overflows a count of bytes
        with raises(MemoryError, "scatter_reduce"):
            backend.scatter_reduce(np.ones((1, 8)), [0], dim_size=size)
        with raises(MemoryError, "segment_expand"):
            backend.segment_expand(np.ones((1, 8)), [0, size])
        with raises(MemoryError, "index_from_indptr"):
            backend.index_from_indptr(np.array([0, size]))


@pytest.mark.full
def test_more_than_two_billion_elements_work(backend):
    count = 2**31 + 64
    src = np.zeros(count, "int8")
    src[[5, count - 3]] = 1, 7
    src = backend.put(src)
    rows, last = src.reshape(-1, 64), count // 64 - 1

    result = backend.segment_reduce(src, [0, 2**31, count], "max", return_arg=True)
    assert_equal(result, (np.array([1, 7], "int8"), np.array([5, count - 3])))
    assert backend.axis_reduce(src) == 8
    assert backend.axis_reduce(rows, 0, "max", return_arg=True)[1][-3] == last
    assert backend.gather(rows, np.array([last], "int32"))[0, -3] == 7
    assert backend.gather_reduce(rows, np.array([last, last], "int32"), [0, 2])[0, -3] == 14
    expanded = sf.segment_expand(backend.put(np.array([1, 2], "int8")), [0, count - 1, count])
    assert_equal(backend.get(expanded[-2:]), np.array([1, 2], "int8"))
