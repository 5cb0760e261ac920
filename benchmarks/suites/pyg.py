"""Training epochs of PyG models after `accelerate`, against stock and tuned PyG."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import memory, optional
from benchmarks.case import BACKWARD, Case, Contender, Contest, Goal, Metric
from benchmarks.pyg_training import Setup, Task, start, start_without_huge_pages
from benchmarks.settings import Settings

STOCK = Goal("PyG training epoch against stock", 5, None)
TUNED = Goal("PyG training epoch against its best tuned set-up", 2, 1.2)
SMALL = Goal("PyG training on Cora and on mini-batches against stock", 1, 1)
MEMORY = Goal("PyG training's peak memory over stock's", 0.25, None, Metric.MEMORY)
ON_GPU = Goal("PyG training epoch on a GPU against stock", 1)

MODELS = ["gcn", "sage_max", "gat"]
ACCELERATED = Setup(accelerated=True)


def cpu_cases(settings: Settings) -> Iterator[Case]:
    def task(model: str, source: Path | int) -> Task:
        return Task(model, source, "cpu", settings.threads)

    large: dict[str, Path | int] = {**_files(settings, "amazon_computers", "tolokers")}
    generated = settings.pick(tiny=1_000, quick=200_000, full=1_000_000)
    for name, source in (large or {"powerlaw": generated}).items():
        for model in MODELS:
            work = task(model, source)
            yield Case(f"{name}/{model}/stock", partial(_against_stock, work, STOCK))
            # Compiling takes up to a minute for each model.
            yield Case(f"{name}/{model}/tuned", partial(_tuned, work, settings.size == "full"))
            yield Case(f"{name}/{model}/memory", partial(_memory, work))
    for name, path in _files(settings, "cora", "nci1").items():
        for model in [*MODELS, "gin"]:
            yield Case(f"{name}/{model}/stock", partial(_against_stock, task(model, path), SMALL))


def cuda_cases(settings: Settings) -> Iterator[Case]:
    num_edges = settings.pick(tiny=1_000, quick=4 * 10**6, full=4 * 10**6)
    for model in MODELS:
        task = Task(model, num_edges, settings.device, settings.threads)
        yield Case(f"powerlaw/{model}/stock", partial(_contest, task, ON_GPU, {"PyG": Setup()}))


def _files(settings: Settings, *names: str) -> dict[str, Path]:
    paths = {name: settings.data / f"{name}.npz" for name in names if settings.data}
    return {name: path for name, path in paths.items() if path.exists()}


def _contest(task: Task, goal: Goal, peers: dict[str, Setup]) -> Contest:
    optional.require("torch_geometric")
    return Contest(
        [Contender(BACKWARD, partial(start, task, ACCELERATED))],
        {goal: [Contender(name, partial(start, task, setup)) for name, setup in peers.items()]},
    )


def _against_stock(task: Task, goal: Goal) -> Contest:
    """Both run as a user who has tuned nothing would run them."""
    optional.require("torch_geometric")
    return Contest(
        [Contender(BACKWARD, partial(start_without_huge_pages, task, ACCELERATED))],
        {goal: [Contender("PyG", partial(start_without_huge_pages, task, Setup()))]},
    )


def _tuned(task: Task, compiles: bool) -> Contest:
    """All have huge pages, and GCN's peers keep their normalised graph."""
    peers = {"huge pages": Setup(cached=True), "CSR": Setup(cached=True, csr=True)}
    if compiles:
        peers["torch.compile"] = Setup(cached=True, compiled=True)
    return _contest(task, TUNED, peers)


def _memory(task: Task) -> Contest:
    """Ours builds its graph in the measured epoch, so that the cache counts too."""
    optional.require("torch_geometric")
    stock = start(task, Setup())
    return Contest(
        [Contender(BACKWARD, partial(start, task, Setup(accelerated=True, fresh_edges=True)))],
        {MEMORY: [Contender("PyG", lambda: stock)]},
        memory_unit=max(memory.peak_bytes(stock, on_gpu=False), 1),
    )
