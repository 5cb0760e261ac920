"""Checkpoints of sharded tables, on a `torch.distributed` world."""

import torch
import torch.distributed.checkpoint as dcp

import segfold as sf
from checks import raises
from sharded_cases import OPTIMIZERS, ROWS, WIDTH, pair_of_bags, train


def case_training_resumes_on_another_number_of_ranks(world):
    fewer = world.subgroup(list(range(world.size))[1:] or [0])
    for name, make in OPTIMIZERS.items():
        _, whole = pair_of_bags(world)
        reference = make(whole.parameters())
        folder = world.folder / name
        for stage, part in enumerate([world, fewer, world]):
            torch.distributed.barrier()
            if part is None:
                continue
            sharded, _ = pair_of_bags(part)
            optimizer = make(sharded.parameters())
            if stage > 0:
                saved = sf.distributed.load_checkpoint(folder, sharded, optimizer, group=part.group)
                whole.load_state_dict(saved["whole"])
                reference.load_state_dict(saved["reference"])
            train(part, sharded, whole, [optimizer, reference], steps=2)
            extra = {"whole": whole.state_dict(), "reference": reference.state_dict()}
            sf.distributed.save_checkpoint(folder, sharded, optimizer, extra, group=part.group)
        assert [path.name for path in folder.iterdir()] == ["checkpoint-3"]


def case_a_model_may_mix_sharded_tables_and_dense_layers(world):
    def build(seed):
        torch.manual_seed(seed)
        # Two rows leave some ranks with none.
        model = torch.nn.Sequential(sf.distributed.ShardedEmbeddingBag(2, 3), torch.nn.Linear(3, 1))
        model.to(world.backend.device)
        return model, [
            sf.optim.FTRL(model[0].parameters()),
            torch.optim.Adam(model[1].parameters()),
        ]

    def step(model, optimizers):
        model.zero_grad()
        model(torch.tensor([[0, 1]], device=world.backend.device)).sum().backward()
        for optimizer in optimizers:
            optimizer.step()

    first, second = build(0), build(1)
    step(*first)
    sf.distributed.save_checkpoint(world.folder / "mixed", *first)
    assert sf.distributed.load_checkpoint(world.folder / "mixed", *second) is None
    step(*first)
    step(*second)
    assert all(map(torch.equal, first[0].parameters(), second[0].parameters()))


def case_torch_alone_saves_and_reads_the_table(world):
    sharded, whole = pair_of_bags(world)
    dcp.save(sharded.state_dict(), checkpoint_id=world.folder / "plain")
    loaded = {"weight": torch.empty_like(whole.weight)}
    dcp.load(loaded, checkpoint_id=world.folder / "plain")
    assert torch.equal(loaded["weight"], whole.weight)


def case_a_missing_or_foreign_checkpoint_raises_on_all(world):
    sharded, _ = pair_of_bags(world)
    folder = world.folder / "foreign"
    with raises(FileNotFoundError, "no whole checkpoint"):
        sf.distributed.load_checkpoint(folder, sharded)
    sf.distributed.save_checkpoint(folder, sharded)
    with raises(ValueError, f"model.weight has shape (9, {WIDTH})", f"({ROWS}, {WIDTH})"):
        sf.distributed.load_checkpoint(folder, pair_of_bags(world, 9)[0])
    with raises(ValueError, "got 1 optimizers"):
        sf.distributed.load_checkpoint(folder, sharded, sf.optim.FTRL(sharded.parameters()))
    with raises(RuntimeError, "save_checkpoint: on rank 0, "):
        sf.distributed.save_checkpoint(folder / "checkpoint-1" / ".metadata", sharded)
    sf.distributed.load_checkpoint(folder, sharded)
