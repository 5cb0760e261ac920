"""Times the collectives against Gloo's own. Start it with torchrun, and torch in its best form:

THP_MEM_ALLOC_ENABLE=1 torchrun --nproc-per-node 2 -m benchmarks.collectives
"""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import torch
import torch.distributed as dist
from torch import Tensor

import segfold as sf
from benchmarks.case import TORCH, Goal
from benchmarks.runner import Result, Score
from benchmarks.summary import format_score, format_seconds, summarise

SMALL = Goal("reduce, 200 small tensors", 20)
LARGE = Goal("reduce, one large tensor", 1)
LARGE_TO_ALL = Goal("all_reduce, one large tensor", 1)
SPARSE = Goal("sparse all-reduce", 3)

Call = Callable[[], Sequence[Tensor]]


@dataclass(frozen=True)
class Duel:
    """Gloo works in place, so `gloo` copies the inputs, untimed, and returns the call to time."""

    name: str
    goal: Goal
    ours: Call
    gloo: Callable[[], Call]


def dense(
    name: str, goal: Goal, sizes: Sequence[int], dtype: torch.dtype, to_all: bool = False
) -> Duel:
    tensors = [torch.randint(8, (size,)).to(dtype) for size in sizes]

    def loop(copies: list[Tensor]) -> list[Tensor]:
        for copy in copies:
            dist.all_reduce(copy) if to_all else dist.reduce(copy, 0)
        return copies

    def ours() -> list[Tensor]:
        return sf.distributed.all_reduce(tensors) if to_all else sf.distributed.reduce(tensors, 0)

    return Duel(name, goal, ours, lambda: partial(loop, [x.clone() for x in tensors]))


def sparse(table: int, count: int, width: int, skewed: bool) -> Duel:
    # A skewed id is as likely as the inverse of its size, as in click logs.
    ids = (
        (table ** torch.rand(count).double()).long() - 1
        if skewed
        else torch.randint(table, (count,))
    )
    rows = torch.randint(8, (count, width)).float()

    def theirs(gradient: Tensor) -> list[Tensor]:
        dist.all_reduce(gradient)
        return [gradient._indices()[0], gradient._values()]

    def prepare() -> Call:
        parts = ids[None].clone(), rows.clone(), (table, width)
        return partial(theirs, torch.sparse_coo_tensor(*parts, check_invariants=False))

    name = f"sparse/{'skewed' if skewed else 'uniform'}/{count} of {table} rows/width {width}"
    return Duel(name, SPARSE, partial(sf.distributed.sparse_all_reduce, ids, rows), prepare)


def duels(shrink: int) -> Iterator[Duel]:
    yield dense("small/256 values", SMALL, [256] * 200, torch.float32)
    yield dense("small/1 to 2000 values", SMALL, range(1, 2000, 10), torch.float32)
    for to_all, goal in ((False, LARGE), (True, LARGE_TO_ALL)):
        for dtype in (torch.float32, torch.bfloat16):
            name = f"{'all_reduce' if to_all else 'reduce'}/64 MB of {dtype}"
            yield dense(name, goal, [(64 << 20) // dtype.itemsize // shrink], dtype, to_all)
    for count, width in ((100_000, 64), (200_000, 16), (20_000, 128)):
        for skewed in (False, True):
            yield sparse(1_000_000, count // shrink, width, skewed)


def seconds_of(call: Call) -> float:
    """The time of the slowest rank."""
    dist.barrier()
    start = perf_counter()
    call()
    elapsed = torch.tensor(perf_counter() - start)
    dist.all_reduce(elapsed, dist.ReduceOp.MAX)
    return elapsed.item()


def fight(duel: Duel, repeats: int) -> Result:
    """Takes medians, since a time that involves several processes can be short by luck."""
    results, expected = duel.ours(), duel.gloo()()
    if dist.get_rank() == 0:
        torch.testing.assert_close(list(results), list(expected), rtol=0, atol=0)
    del results, expected
    times = [(seconds_of(duel.ours), seconds_of(duel.gloo())) for _ in range(repeats)]
    ours, theirs = map(median, zip(*times, strict=True))
    scores = [Score(duel.goal, TORCH, theirs / ours)]
    return Result(duel.name, {TORCH: ours}, {"Gloo": theirs}, scores=scores)


def table_of(results: Sequence[Result]) -> str:
    lines = ["| Case | segfold | Gloo | Speed-up |", "|---|---|---|---|"]
    for result in results:
        ours, theirs = result.seconds[TORCH], result.peer_seconds["Gloo"]
        times = f"{format_seconds(ours)} | {format_seconds(theirs)}"
        lines.append(f"| {result.name} | {times} | {theirs / ours:.3g}x |")
    lines += ["", "| Work | Goal | Geometric mean | Worst | Met |", "|---|---|---|---|---|"]
    for row in summarise(results):
        scores = (
            format_score(row.goal, x) for x in (row.goal.target, row.geometric_mean, row.worst)
        )
        lines.append(f"| {row.goal.work} | {' | '.join(scores)} | {'yes' if row.met else 'no'} |")
    return "\n".join(lines)


def main(command_line: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--size", choices=["tiny", "quick", "full"], default="quick")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="run the cases whose names hold it"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("build", "benchmarks", "collectives"), metavar="DIR"
    )
    arguments = parser.parse_args(command_line)
    shrink, repeats = {"tiny": (1000, 1), "quick": (1, 7), "full": (1, 21)}[arguments.size]

    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    results = [fight(duel, repeats) for duel in duels(shrink) if arguments.only in duel.name]
    if dist.get_rank() == 0:
        setup = f"{dist.get_world_size()} ranks, threads per rank: {torch.get_num_threads()}"
        report = f"{setup}, torch {torch.__version__}\n\n{table_of(results)}\n"
        arguments.out.mkdir(parents=True, exist_ok=True)
        (arguments.out / "results.md").write_text(report)
        (arguments.out / "results.json").write_text(
            json.dumps([asdict(result) for result in results], default=str)
        )
        print(report)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
