"""Runs one case: checks every contender's result, times them, and scores segfold."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from benchmarks import check, machine, memory
from benchmarks.arrays import to_tensors
from benchmarks.case import Case, Contender, Contest, Goal, Metric, Outputs
from benchmarks.optional import MissingPeerError
from benchmarks.settings import Settings
from benchmarks.timing import Timer, race


@dataclass(frozen=True)
class Score:
    goal: Goal
    mode: str
    value: float


@dataclass
class Result:
    """Times and peaks are keyed by mode for segfold, and by name for the peers."""

    name: str
    seconds: dict[str, float] = field(default_factory=dict)
    peer_seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    bandwidth_share: dict[str, float] = field(default_factory=dict)
    scores: list[Score] = field(default_factory=list)
    peer_notes: dict[str, str] = field(default_factory=dict)
    error: str | None = None


class WrongResultError(Exception):
    pass


class Runner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._seen: set[tuple[Goal, str, str]] = set()

    def run(self, case: Case) -> Result | None:
        """None if the case's peer is missing. A failure is recorded, so the other cases go on."""
        result = Result(case.name)
        try:
            self._measure(case.build(), result)
        except MissingPeerError:
            return None
        except Exception as error:
            return Result(case.name, error=_describe(error))
        return result

    def _measure(self, contest: Contest, result: Result) -> None:
        peers, expected = self._start_peers(contest, result)
        ours = {}
        for contender in contest.ours:
            ours[contender.name], outputs = self._start(contender)
            difference = check.difference(outputs, expected, contest.has_ties)
            if difference and contest.arbiter:
                expected = self._start(contest.arbiter())[1]
                difference = check.difference(outputs, expected, contest.has_ties)
            if difference:
                raise WrongResultError(f"{contender.name}: {difference}")
        moved = contest.bytes_read + sum(x.nbytes for x in outputs if self._settings.on_gpu)
        del expected, outputs

        groups = [list(group.values()) for group in peers.values()]
        race([[timer] for timer in ours.values()] + groups, self._settings)

        all_peers = {name: timer for group in peers.values() for name, timer in group.items()}
        result.seconds = {mode: timer.seconds for mode, timer in ours.items()}
        result.peer_seconds = {name: timer.seconds for name, timer in all_peers.items()}
        if contest.bytes_read >= machine.beyond_cache_bytes(self._settings):
            # Measured anew, since a virtual machine's changes when the host moves its cores.
            bandwidth = machine.measure_bandwidth(self._settings)
            for mode, seconds in result.seconds.items():
                result.bandwidth_share[mode] = moved / seconds / bandwidth
        if contest.memory_unit:
            for name, timer in (ours | all_peers).items():
                result.peak_bytes[name] = memory.peak_bytes(timer.call, self._settings.on_gpu)
        for goal, group in peers.items():
            result.scores += _scores(goal, group, contest, result)

    def _start_peers(
        self, contest: Contest, result: Result
    ) -> tuple[dict[Goal, dict[str, Timer]], Outputs]:
        """Makes each peer's first call. Returns those that ran, and the expected result."""
        expected = self._start(contest.reference)[1] if contest.reference else None
        timers: dict[Goal, dict[str, Timer]] = {goal: {} for goal in contest.peers}
        for goal, group in contest.peers.items():
            for peer in group:
                key = (goal, contest.ours[0].name, peer.name)
                try:
                    timers[goal][peer.name], outputs = self._start(peer, key in self._seen)
                except RuntimeError as error:  # how torch refuses a dtype or a derivative
                    result.peer_notes[peer.name] = f"could not run ({_describe(error)})"
                    continue
                self._seen.add(key)
                if expected is None:
                    expected = outputs
                elif check.difference(outputs, expected, contest.has_ties):
                    result.peer_notes[peer.name] = "disagrees with the reference but still counts"
                del outputs
        if expected is None:
            raise WrongResultError(f"no peer to check against: {result.peer_notes}")
        return timers, expected

    def _start(self, contender: Contender, code_is_loaded: bool = False) -> tuple[Timer, Outputs]:
        timer = Timer(contender.prepare(), self._settings.on_gpu, code_is_loaded=code_is_loaded)
        first = timer.first_result()
        return timer, to_tensors(contender.tidy(first) if contender.tidy else first)


def _scores(
    goal: Goal, peers: dict[str, Timer], contest: Contest, result: Result
) -> Iterator[Score]:
    for mode, seconds in result.seconds.items():
        match goal.metric:
            case Metric.SPEEDUP if peers:
                yield Score(goal, mode, min(peer.seconds for peer in peers.values()) / seconds)
            case Metric.BANDWIDTH if mode in result.bandwidth_share:
                yield Score(goal, mode, result.bandwidth_share[mode])
            case Metric.LATENCY:
                yield Score(goal, mode, seconds)
            case Metric.MEMORY:
                # A geometric mean cannot take the 0 of a call that touches no new page.
                yield Score(goal, mode, max(result.peak_bytes[mode], 1) / contest.memory_unit)


def _describe(error: Exception) -> str:
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
