"""Saves a model with sharded tables, and its optimizers, through `torch.distributed.checkpoint`.

A folder holds checkpoints named `checkpoint-N`. One is whole once it has its `.metadata` file,
which is written last. Format 1 has these entries:

    model.NAME              each entry of the model's `state_dict()`
    optimizer.I.P.NAME      optimizer I's state for parameter P, where that state is sharded
    rest                    `torch.save` of the format, the optimizers' other state, and `extra`
"""

import io
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.optim import Optimizer

from segfold.distributed._collectives import all_reduce
from segfold.distributed._embedding import ShardedEmbeddingBag
from segfold.distributed._groups import Communicator, MpiCommunicator, communicator_for, together

FORMAT = 1


def save_checkpoint(
    folder: str | os.PathLike[str],
    model: torch.nn.Module,
    optimizers: Optimizer | Sequence[Optimizer] = (),
    extra: Any = None,
    *,
    group: Any = None,
) -> None:
    """Adds a checkpoint to `folder`, and removes the earlier ones only once it is whole.

    Args:
        folder: The same folder on all ranks, on a file system that they share.
        model: Each rank writes its rows of each `ShardedEmbeddingBag`. All else must be the same
            on all ranks, and is written once.
        optimizers: One or several. The state of a sharded table is sharded like it.
        extra: Plain data and tensors, such as a count of steps, for `load_checkpoint` to return.
        group: The `torch.distributed` process group, by default the world.
    """
    name = "save_checkpoint"
    communicator = _torch_communicator(name, group)
    with together(name, communicator):
        earlier = _checkpoints_in(Path(folder))
        entries = {f"model.{key}": value for key, value in model.state_dict().items()}
        states = []
        for number, optimizer in enumerate(_listed(optimizers)):
            saved = optimizer.state_dict()
            state = {position: dict(values) for position, values in saved["state"].items()}
            for position, bag in _sharded_parameters(model, optimizer):
                for key, value in saved["state"].get(position, {}).items():
                    if isinstance(value, Tensor) and value.shape == bag.weight.shape:
                        entries[f"optimizer.{number}.{position}.{key}"] = bag.as_whole(value)
                        state[position][key] = None
            states.append(saved | {"state": state})
        entries["rest"] = _to_bytes({"format": FORMAT, "optimizers": states, "extra": extra})
        _from_bytes(entries["rest"])  # Refuses now what could not be loaded later.

    path = _path_of(folder, _greatest(max(earlier, default=0), communicator) + 1)
    with together(name, communicator):
        path.mkdir(parents=True, exist_ok=True)
    _run(name, save, entries, path, group)
    with together(name, communicator):
        for old in earlier.values() if communicator.rank == 0 else ():
            shutil.rmtree(old)


def load_checkpoint(
    folder: str | os.PathLike[str],
    model: torch.nn.Module,
    optimizers: Optimizer | Sequence[Optimizer] = (),
    *,
    group: Any = None,
) -> Any:
    """Loads the newest whole checkpoint in `folder`, and returns its `extra`.

    Any number of ranks may have saved it. Without `optimizers`, it loads the model alone. It raises
    `FileNotFoundError` if there is none. torch unpickles the files, so load only those you trust.
    """
    name = "load_checkpoint"
    communicator = _torch_communicator(name, group)
    with together(name, communicator):
        found = _checkpoints_in(Path(folder))
        whole = [number for number, path in found.items() if (path / ".metadata").exists()]
    if (newest := _greatest(max(whole, default=0), communicator)) == 0:
        raise FileNotFoundError(f"{name}: {folder} holds no whole checkpoint")
    path = _path_of(folder, newest)
    blob = {"rest": b""}
    _run(name, load, blob, path, group)

    with together(name, communicator):
        rest = _from_bytes(blob["rest"])
        if rest["format"] != FORMAT:
            raise ValueError(
                f"{name}: {path} has format {rest['format']}, but this version of segfold reads "
                f"format {FORMAT}"
            )
        wanted, states = _listed(optimizers), rest["optimizers"]
        if wanted and len(wanted) != len(states):
            raise ValueError(f"{name}: got {len(wanted)} optimizers, but {path} has {len(states)}")
        stored = FileSystemReader(path).read_metadata().state_dict_metadata
        model_state = model.state_dict()
        entries = {f"model.{key}": value for key, value in model_state.items()}
        for number, optimizer in enumerate(wanted):
            for position, bag in _sharded_parameters(model, optimizer):
                state = states[number]["state"].get(position, {})
                for key in state:
                    if (entry := f"optimizer.{number}.{position}.{key}") in stored:
                        state[key] = torch.empty_like(bag.weight)
                        entries[entry] = bag.as_whole(state[key])
        _require_same_shapes(name, entries, stored, path)
    _run(name, load, entries, path, group)
    with together(name, communicator):
        model.load_state_dict({key: entries[f"model.{key}"] for key in model_state})
        for optimizer, saved in zip(wanted, states, strict=False):
            optimizer.load_state_dict(saved)
    return rest["extra"]


def _torch_communicator(name: str, group: Any) -> Communicator:
    communicator = communicator_for(name, group)
    if isinstance(communicator, MpiCommunicator):
        raise TypeError(f"{name}: group must be a torch.distributed process group, but is MPI's")
    return communicator


def _listed(optimizers: Optimizer | Sequence[Optimizer]) -> Sequence[Optimizer]:
    return [optimizers] if isinstance(optimizers, Optimizer) else optimizers


def _sharded_parameters(
    model: torch.nn.Module, optimizer: Optimizer
) -> Iterator[tuple[int, ShardedEmbeddingBag]]:
    """Each table that the optimizer trains, with its position in the optimizer's state."""
    bags = {id(bag.weight): bag for bag in model.modules() if isinstance(bag, ShardedEmbeddingBag)}
    parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
    for position, parameter in enumerate(parameters):
        if id(parameter) in bags:
            yield position, bags[id(parameter)]


def _require_same_shapes(
    name: str, entries: dict[str, Any], stored: dict[str, Any], path: Path
) -> None:
    for key, value in entries.items():
        if not isinstance(value, Tensor):
            continue
        if (shape := getattr(stored.get(key), "size", None)) != value.shape:
            found = "lacks it" if shape is None else f"has it with shape {tuple(shape)}"
            raise ValueError(f"{name}: {key} has shape {tuple(value.shape)}, but {path} {found}")


def _path_of(folder: str | os.PathLike[str], number: int) -> Path:
    return Path(folder, f"checkpoint-{number}")


def _checkpoints_in(folder: Path) -> dict[int, Path]:
    """By number, whole or not."""
    paths = folder.iterdir() if folder.exists() else ()
    named = ((re.fullmatch(r"checkpoint-([1-9][0-9]*)", path.name), path) for path in paths)
    return {int(match[1]): path for match, path in named if match}


def _greatest(number: int, communicator: Communicator) -> int:
    return int(all_reduce([np.array(number)], "max", group=communicator)[0])


def _to_bytes(value: Any) -> bytes:
    stream = io.BytesIO()
    torch.save(value, stream)
    return stream.getvalue()


def _from_bytes(data: bytes) -> Any:
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _run(
    name: str, action: Callable[..., object], entries: dict[str, Any], path: Path, group: Any
) -> None:
    try:
        action(entries, checkpoint_id=path, process_group=group)
    except CheckpointException as error:  # No `Exception`, and raised on all ranks.
        rank, (cause, _) = min(error.failures.items())
        raise RuntimeError(f"{name}: on rank {rank}, {path}: {cause!r}") from None
