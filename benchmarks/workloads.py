"""Which graphs, widths and dtypes a run covers.

Crossing every graph, width, dtype and reduction would take hours of the peers' time. So each graph
gets the main widths, and the graphs take turns with the other forms and with twin reductions.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice

import torch
from torch import Tensor, bfloat16, float32

from benchmarks import graphs
from benchmarks.arrays import normal
from benchmarks.case import Case, Contest
from benchmarks.graphs import Edges, GraphSource
from benchmarks.settings import Settings

MAIN_FORMS = [(1, float32), (8, float32), (64, float32)]
OTHER_FORMS = [(100, float32), (8, bfloat16), (256, float32), (7, float32), (64, bfloat16)]
WIDE = 64


@dataclass(frozen=True)
class Workload:
    graph: GraphSource
    width: int
    dtype: torch.dtype = float32
    with_backward: bool = False

    def __str__(self) -> str:
        return f"{self.graph.name}/w{self.width}/{dtype_name(self.dtype)}"

    @property
    def edges(self) -> Edges:
        return self.graph.edges

    @property
    def is_wide(self) -> bool:
        return self.width >= WIDE

    def per_edge(self) -> Tensor:
        return self._rows(self.graph.num_edges)

    def per_node(self) -> Tensor:
        return self._rows(self.edges.num_nodes)

    def cases(self, label: str, build: Callable[..., Contest], *options: object) -> Iterator[Case]:
        """The cases of `build(self, *options, backward=...)`."""
        return passes(f"{label}/{self}", partial(build, self, *options), self.with_backward)

    def _rows(self, count: int) -> Tensor:
        # The peers are at their best on 1-D tensors at width 1.
        shape = (count,) if self.width == 1 else (count, self.width)
        return normal(*shape, device=self.graph.device, dtype=self.dtype)


def passes(name: str, build: Callable[..., Contest], with_backward: bool) -> Iterator[Case]:
    yield Case(f"{name}/forward", partial(build, backward=False))
    if with_backward:
        yield Case(f"{name}/backward", partial(build, backward=True))


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def take_turns(turn: int, twins: Sequence[str]) -> str:
    """One of several reductions that share a loop, such as min and max."""
    return twins[(turn + turn // 4) % len(twins)]  # the second term shifts the order per graph


def cpu_graphs(settings: Settings) -> list[GraphSource]:
    power_laws = settings.pick(
        tiny=[400], quick=[20_000, 200_000], full=[20_000, 200_000, 2_000_000, 20_000_000]
    )
    return [
        *(graphs.from_folder(settings.data) if settings.data else []),
        *(graphs.power_law(num_edges, "cpu") for num_edges in power_laws),
        graphs.hub(settings.pick(tiny=400, quick=200_000, full=1_000_000), "cpu"),
    ]


def on_cpu(settings: Settings, cost: float = 1) -> Iterator[Workload]:
    """`cost` is the peers' time per element, relative to a segment reduction's."""
    max_elements = settings.pick(tiny=10**6, quick=67 * 10**6, full=160 * 10**6) / cost
    other_forms = cycle(OTHER_FORMS)
    for graph in cpu_graphs(settings):
        max_width = max_elements / graph.num_edges
        fitting = (form for form in islice(other_forms, len(OTHER_FORMS)) if form[0] <= max_width)
        for width, dtype in [*MAIN_FORMS, *islice(fitting, settings.pick(tiny=2, quick=1, full=1))]:
            if width <= max_width:
                # The peers' backward passes cost several times their forward ones. In bfloat16
                # ties are common, and each library sends their gradient somewhere else.
                with_backward = dtype == float32 and width <= max_width / 4
                yield Workload(graph, width, dtype, with_backward)


def on_cuda(settings: Settings) -> list[Workload]:
    """Each fills an H100 and exceeds its 50 MB of L2 cache, except in a tiny run."""
    million = settings.pick(tiny=200, quick=10**6, full=10**6)
    long = graphs.power_law(32 * million, settings.device)
    short = graphs.power_law(4 * million, settings.device)
    hub = graphs.hub(2 * million, settings.device)
    return [
        Workload(long, 1, with_backward=True),
        Workload(long, 7),
        Workload(long, 8, with_backward=True),
        Workload(short, 64, with_backward=True),
        Workload(short, 100),
        Workload(short, 256, bfloat16),
        Workload(hub, 64),
    ]
