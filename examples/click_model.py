"""Trains logistic regression with FTRL on a click file, and prints how well it predicts.

The file is an .npz archive (see `numpy.savez`) of N rows with F categorical fields each:

    ids            [N, F] each row's id in each field; no two fields share an id
    field_offsets  [F + 1] the first id of each field, and then the number of ids
    y              [N] 1 for a click, else 0
    train_mask     [N] booleans; the other rows test the model
"""

import argparse
import pickle
import sys
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from tqdm import tqdm

import segfold as sf


@dataclass
class Clicks:
    """The bias is one more id, the last, which every row has."""

    ids: Tensor
    y: Tensor
    is_train: Tensor
    field_offsets: Tensor

    @property
    def bias(self) -> int:
        return int(self.field_offsets[-1])

    def checksum(self) -> int:
        return zlib.crc32(b"".join(x.numpy().tobytes() for x in (self.ids, self.y, self.is_train)))


def load(path: Path) -> Clicks:
    with path.open("rb") as stream:
        if not zipfile.is_zipfile(stream):
            raise ValueError("is not an .npz archive")
    with np.load(path) as file:
        names = ("ids", "field_offsets", "y", "train_mask")
        if missing := [name for name in names if name not in file]:
            raise ValueError(f"has no array {missing[0]!r}; --help gives the format")
        ids, offsets, y, is_train = (file[name] for name in names)

    if ids.ndim != 2 or ids.dtype.kind not in "iu":
        raise ValueError(f"ids must be a matrix of integers, but is {ids.dtype}{list(ids.shape)}")
    if offsets.shape != (ids.shape[1] + 1,) or offsets.dtype.kind not in "iu":
        raise ValueError(f"field_offsets must hold {ids.shape[1] + 1} integers")
    ids, offsets = ids.astype(np.int64), offsets.astype(np.int64)
    for name, flags in (("y", y), ("train_mask", is_train)):
        if flags.shape != ids.shape[:1] or not np.isin(flags, (0, 1)).all():
            raise ValueError(f"{name} must hold a 0 or 1 for each of the {len(ids)} rows")
    for row, field in np.argwhere((ids < offsets[:-1].clip(0)) | (ids >= offsets[1:]))[:1]:
        raise ValueError(
            f"ids[{row}, {field}] is {ids[row, field]}, but that field has the ids from "
            f"{offsets[field]} to {offsets[field + 1] - 1}"
        )
    is_train = is_train.astype(bool)
    if not is_train.any() or len(np.unique(y[~is_train])) < 2:
        raise ValueError("train_mask must pick some rows, and leave both a click and a non-click")
    with_bias = np.pad(ids, ((0, 0), (0, 1)), constant_values=offsets[-1])
    return Clicks(*map(torch.from_numpy, (with_bias, y.astype(np.float32), is_train, offsets)))


class Training:
    """A model, its optimizer, and how many batches they have seen."""

    def __init__(self, clicks: Clicks, arguments: argparse.Namespace) -> None:
        self.model = sf.nn.EmbeddingBag.from_pretrained(
            torch.zeros(clicks.bias + 1, 1), freeze=False, mode="sum", sparse=True
        )
        options = {name: getattr(arguments, name) for name in ("lr", "l1", "l2")}
        self.optimizer = sf.optim.FTRL(self.model.parameters(), **options)
        self.settings = {**options, "batch-size": arguments.batch_size, "data": clicks.checksum()}
        self.steps = 0

    def step(self, ids: Tensor, y: Tensor) -> float:
        """Returns the batch's mean loss."""
        self.optimizer.zero_grad()
        loss = binary_cross_entropy_with_logits(self.model(ids)[:, 0], y, reduction="sum")
        loss.backward()
        self.optimizer.step()
        self.steps += 1
        return loss.item() / len(y)

    def save(self, path: Path) -> None:
        state = {
            "settings": self.settings,
            "steps": self.steps,
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
        }
        # Renamed once whole, so that an interruption leaves the last checkpoint intact.
        partial = path.with_name(f"{path.name}.partial")
        with partial.open("wb") as stream:
            torch.save(state, stream)
        partial.replace(path)

    def resume(self, path: Path) -> None:
        try:
            state = dict(torch.load(path, weights_only=True))
            changed = [key for key, now in self.settings.items() if state["settings"][key] != now]
        except (pickle.UnpicklingError, EOFError, RuntimeError, LookupError, TypeError, ValueError):
            raise ValueError("is not a checkpoint of this program") from None
        if "data" in changed:
            raise ValueError("was trained on another file")
        if changed:
            raise ValueError(f"was trained with --{changed[0]} {state['settings'][changed[0]]}")
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.steps = state["steps"]


def train(training: Training, clicks: Clicks, arguments: argparse.Namespace) -> None:
    ids, y = (x[clicks.is_train].split(arguments.batch_size) for x in (clicks.ids, clicks.y))
    total = arguments.epochs * len(ids)
    if training.steps > total:
        raise ValueError(f"was trained for more than --epochs {arguments.epochs}")
    with tqdm(total=total, initial=training.steps, unit="batch", leave=False, disable=None) as bar:
        while training.steps < total:
            batch = training.steps % len(ids)
            bar.set_postfix(loss=f"{training.step(ids[batch], y[batch]):.3f}", refresh=False)
            bar.update()
            is_due = training.steps % arguments.save_every == 0 or training.steps == total
            if arguments.checkpoint and is_due:
                training.save(arguments.checkpoint)


def area_under_curve(scores: Tensor, y: Tensor) -> float:
    """The chance that a click outscores a non-click, where a tie counts half."""
    clicked, others = scores[y == 1], scores[y == 0].sort().values
    beaten = sum(torch.searchsorted(others, clicked, side=side).sum() for side in ("left", "right"))
    return float(beaten) / (2 * len(clicked) * len(others))


@torch.no_grad()
def report(model: torch.nn.EmbeddingBag, clicks: Clicks, top: int) -> None:
    scores, y = model(clicks.ids[~clicks.is_train])[:, 0].double(), clicks.y[~clicks.is_train]
    weights = model.weight[:, 0]
    print(f"log-loss: {binary_cross_entropy_with_logits(scores, y.double()):.5f}")
    print(f"AUC: {area_under_curve(scores, y):.5f}")
    print(f"zero weights: {(weights == 0).double().mean():.1%} of {len(weights):,}")

    features = weights[: clicks.bias]
    _, strongest = sf.topk(features.abs(), min(top, int(features.count_nonzero())))
    fields = torch.searchsorted(clicks.field_offsets, strongest, right=True) - 1
    if len(strongest):
        print(f"strongest features:\n{'id':>12} {'field':>6} {'weight':>9}")
    for feature, field in zip(strongest.tolist(), fields.tolist(), strict=True):
        print(f"{feature:12} {field:6} {features[feature]:9.4f}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("file", type=Path)
    add("--epochs", type=int, default=3, metavar="N", help="default: %(default)s")
    add("--batch-size", type=int, default=256, metavar="N", help="default: %(default)s")
    add("--lr", type=float, default=0.05, help="default: %(default)s")
    add("--l1", type=float, default=1.0, help="more gives more zeros; default: %(default)s")
    add("--l2", type=float, default=1.0, help="default: %(default)s")
    add("--top", type=int, default=10, metavar="K", help="list the K strongest features")
    add("--checkpoint", type=Path, metavar="FILE", help="save here, and resume if it exists")
    add("--save-every", type=int, default=1000, metavar="N", help="batches; default: %(default)s")
    arguments = parser.parse_args()
    if min(arguments.epochs, arguments.batch_size, arguments.save_every) < 1 or arguments.top < 0:
        parser.error("--epochs, --batch-size and --save-every must be at least 1, and --top 0")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    try:
        clicks = load(arguments.file)
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        sys.exit(f"{arguments.file}: {error}")
    try:
        training = Training(clicks, arguments)
    except ValueError as error:
        sys.exit(str(error))
    try:
        if arguments.checkpoint and arguments.checkpoint.exists():
            training.resume(arguments.checkpoint)
            print(f"resuming after batch {training.steps}")
        train(training, clicks, arguments)
    except (OSError, ValueError) as error:
        sys.exit(f"{arguments.checkpoint}: {error}")
    report(training.model, clicks, arguments.top)


if __name__ == "__main__":
    main()
