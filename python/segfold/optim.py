"""torch optimizers whose step takes time for the rows in the batch, and none for the others.

They take float32 and float64 parameters, and add up the rows of a repeated id in a sparse gradient,
which need not be coalesced.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, overload

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from segfold._dispatch import call
from segfold._optimizers import sparse_apply_adam

__all__ = ["FTRL", "Adagrad", "SparseAdam"]

_Group = dict[str, Any]
# Takes the tables, the gradient's rows, their ids, and hyper-parameters.
_Operator = Callable[..., object]
_ftrl_step = partial(call, "ftrl_step")
_adagrad_step = partial(call, "adagrad_step")


class _RowOptimizer(torch.optim.Optimizer):
    """What the optimizers share. Each adds only the step of one parameter."""

    # The entries of a parameter's state that have its shape.
    _TABLES: ClassVar[tuple[str, ...]]

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Updates each parameter that has a gradient, and returns the result of `closure`."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        work = []
        for group in self.param_groups:
            self._check_group(group)
            for parameter in group["params"]:
                if (grad := parameter.grad) is not None:
                    self._check_gradient(grad, group)
                    work.append((parameter, grad, group))
        with torch.no_grad():
            for parameter, grad, group in work:
                self._update(parameter, -grad if group.get("maximize") else grad, group)
        return loss

    def add_param_group(self, param_group: _Group) -> None:
        """Adds parameters, with options that override the constructor's."""
        if isinstance(param_group, dict):
            self._check_group(self.defaults | param_group)
        super().add_param_group(param_group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # `load_state_dict` ends here, so a refused checkpoint has changed nothing.
        for group in state["param_groups"]:
            try:
                self._check_group(group)
                for parameter in group["params"]:
                    self._check_state(parameter, state["state"].get(parameter))
            except KeyError as key:
                raise ValueError(
                    f"{self._name}: the checkpoint has no {key}, so it is another optimizer's"
                ) from None
        super().__setstate__(state)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _require(self, name: str, value: float, holds: bool, what: str) -> None:
        if not (holds and math.isfinite(value)):
            raise ValueError(f"{self._name}: {name} must be finite and {what}, but is {value}")

    def _require_not_negative(self, group: _Group, *names: str) -> None:
        for name in names:
            self._require(name, group[name], group[name] >= 0, "at least 0")

    def _check_state(self, parameter: Tensor, state: Mapping[str, Any] | None) -> None:
        for name in self._TABLES:
            if state and state[name].shape != parameter.shape:
                raise ValueError(
                    f"{self._name}: the checkpoint's {name} has shape {tuple(state[name].shape)}, "
                    f"but its parameter has shape {tuple(parameter.shape)}"
                )

    def _check_gradient(self, grad: Tensor, group: _Group) -> None:
        if grad.dtype not in (torch.float32, torch.float64):
            raise TypeError(
                f"{self._name}: parameters must be float32 or float64, but one is {grad.dtype}"
            )

    def _check_group(self, group: _Group) -> None:
        raise NotImplementedError

    def _update(self, parameter: Tensor, grad: Tensor, group: _Group) -> None:
        raise NotImplementedError


def _apply(operator: _Operator, tables: Sequence[Tensor], grad: Tensor, *scalars: object) -> None:
    if not grad.is_sparse:
        operator(*tables, grad, None, *scalars)
    elif grad.sparse_dim() == 1:
        operator(*tables, grad._values(), grad._indices()[0], *scalars)
    else:
        # An entry has several coordinates or none, so it is no row. Step copies of the entries.
        grad = grad.unsqueeze(0).coalesce()
        where, values = tuple(grad.indices()), grad.values()
        entries = [table[None][where] for table in tables]
        operator(*entries, values, torch.arange(len(values), device=values.device), *scalars)
        for table, stepped in zip(tables, entries, strict=True):
            table[None][where] = stepped


class FTRL(_RowOptimizer):
    """FTRL-Proximal (McMahan et al., 2013), for sparse and dense gradients.

    Unlike plain FTRL, it keeps pretrained weights and lets a scheduler change `lr`. From zero
    weights and with a constant `lr`, it agrees with `sparse_apply_ftrl(..., duplicates="sum")`.

    Args:
        params: Parameters, or groups of them with their own options.
        lr: The learning rate.
        l1: Holds at exactly 0 each weight whose summed gradients stay within it.
        l2: Damps the steps.
        lr_power: The power of a weight's summed squared gradients that scales its learning rate.
        initial_accumulator: Where that sum starts.
        l2_shrinkage: Adds `2 * l2_shrinkage * weight` to the gradient, but not to that sum.
        beta: Adds `beta / (2 * lr)` to `l2`, as in Keras.

    Example:
        >>> weight = torch.zeros(3, requires_grad=True)
        >>> optimizer = FTRL([weight], lr=1.0, l1=1.0, initial_accumulator=0.0)
        >>> weight.grad = torch.tensor([4.0, 0.5, -2.0])
        >>> optimizer.step()
        >>> weight.tolist()
        [-0.75, 0.0, 0.5]
    """

    # The version of `state_dict()`, which each parameter group holds under "format".
    FORMAT: ClassVar[int] = 1
    _TABLES = ("accum", "linear")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 0.05,
        l1: float = 0.0,
        l2: float = 0.0,
        lr_power: float = -0.5,
        initial_accumulator: float = 0.1,
        l2_shrinkage: float = 0.0,
        beta: float = 0.0,
    ) -> None:
        defaults = {
            "lr": lr,
            "l1": l1,
            "l2": l2,
            "lr_power": lr_power,
            "initial_accumulator": initial_accumulator,
            "l2_shrinkage": l2_shrinkage,
            "beta": beta,
            "format": self.FORMAT,
        }
        # A schedule may pass through 0, but a model that starts there would never learn.
        self._require("lr", float(lr), float(lr) > 0, "above 0")
        super().__init__(params, defaults)

    def _check_group(self, group: _Group) -> None:
        if group["format"] != self.FORMAT:
            raise ValueError(
                f"{self._name}: the state has format {group['format']}, but this version of "
                f"segfold reads format {self.FORMAT}"
            )
        self._require_not_negative(
            group, "lr", "l1", "l2", "initial_accumulator", "l2_shrinkage", "beta"
        )
        self._require("lr_power", group["lr_power"], group["lr_power"] <= 0, "at most 0")

    def _update(self, parameter: Tensor, grad: Tensor, group: _Group) -> None:
        state = self.state.get(parameter) or self._first_state(parameter, group)
        scalars = (group[name] for name in ("lr", "l1", "l2", "lr_power", "l2_shrinkage", "beta"))
        _apply(_ftrl_step, (parameter, state["accum"], state["linear"]), grad, *scalars)
        self.state[parameter] = state

    @staticmethod
    def _first_state(parameter: Tensor, group: _Group) -> dict[str, Tensor]:
        """The state whose solution is the parameter's present value."""
        lr, accum = float(group["lr"]), group["initial_accumulator"]
        divisor = accum ** -group["lr_power"] + 2 * group["l2"] * lr + group["beta"]
        linear = parameter.sign().mul_(-group["l1"] * lr).sub_(parameter, alpha=divisor)
        return {"accum": torch.full_like(parameter, accum), "linear": linear}


class Adagrad(_RowOptimizer, torch.optim.Adagrad):
    """`torch.optim.Adagrad`, with its arguments, results and checkpoints.

    `foreach` and `fused` choose among torch's implementations, and so change nothing here.
    `differentiable=True` is refused, as is `weight_decay` with a sparse gradient.

    Example:
        >>> table = torch.nn.Embedding.from_pretrained(torch.zeros(3, 1), freeze=False, sparse=True)
        >>> optimizer = Adagrad(table.parameters(), lr=0.5)
        >>> table(torch.tensor([2, 2])).sum().backward()
        >>> optimizer.step()
        >>> table.weight.tolist()
        [[0.0], [0.0], [-0.5]]
    """

    _TABLES = ("sum",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        # With `fused`, a GradScaler would leave it to the step to unscale the gradients.
        torch.optim.Adagrad.__init__(
            self,
            params,
            lr,
            lr_decay,
            weight_decay,
            initial_accumulator_value,
            eps,
            foreach,
            maximize=maximize,
            differentiable=differentiable,
        )

    def _check_group(self, group: _Group) -> None:
        self._require_not_negative(group, "lr", "lr_decay", "weight_decay", "eps")
        if group.get("differentiable"):
            raise ValueError(f"{self._name}: differentiable must be False: a step has no gradient")

    def _check_gradient(self, grad: Tensor, group: _Group) -> None:
        super()._check_gradient(grad, group)
        if group["weight_decay"] and grad.is_sparse:
            raise ValueError(
                f"{self._name}: weight_decay must be 0 for a sparse gradient, but is "
                f"{group['weight_decay']}"
            )

    def _update(self, parameter: Tensor, grad: Tensor, group: _Group) -> None:
        state = self.state.get(parameter) or {
            "step": torch.tensor(0.0, device="cpu"),
            "sum": torch.full_like(parameter, self.defaults["initial_accumulator_value"]),
        }
        if group["weight_decay"]:
            grad = grad.add(parameter, alpha=group["weight_decay"])
        steps = state["step"].item()
        lr = group["lr"] / (1 + steps * group["lr_decay"])
        _apply(_adagrad_step, (parameter, state["sum"]), grad, lr, group["eps"])
        state["step"].fill_(steps + 1)
        self.state[parameter] = state


class SparseAdam(_RowOptimizer, torch.optim.SparseAdam):
    """`torch.optim.SparseAdam`, with its arguments, results and checkpoints.

    Example:
        >>> table = torch.nn.Embedding.from_pretrained(torch.zeros(3, 1), freeze=False, sparse=True)
        >>> optimizer = SparseAdam(table.parameters(), lr=0.5)
        >>> table(torch.tensor([2, 2])).sum().backward()
        >>> optimizer.step()
        >>> table.weight.detach().round(decimals=3).tolist()
        [[0.0], [0.0], [-0.5]]
    """

    _TABLES = ("exp_avg", "exp_avg_sq")

    def _check_group(self, group: _Group) -> None:
        self._require_not_negative(group, "lr", "eps")
        for beta in group["betas"]:
            self._require("each of betas", beta, 0 <= beta < 1, "in [0, 1)")

    def _check_gradient(self, grad: Tensor, group: _Group) -> None:
        super()._check_gradient(grad, group)
        if not grad.is_sparse:
            raise TypeError(
                f"{self._name}: gradients must be sparse, but one of shape {tuple(grad.shape)} is "
                "dense; give its parameter to torch.optim.Adam"
            )

    def _update(self, parameter: Tensor, grad: Tensor, group: _Group) -> None:
        state = self.state.get(parameter) or {
            "step": 0,
            **{name: torch.zeros_like(parameter) for name in self._TABLES},
        }
        step = state["step"] + 1
        tables = (parameter, state["exp_avg"], state["exp_avg_sq"])
        _apply(self._step_rows, tables, grad, step, group)
        state["step"] = step
        self.state[parameter] = state

    @staticmethod
    def _step_rows(
        var: Tensor, m: Tensor, v: Tensor, grad: Tensor, ids: Tensor, step: int, group: _Group
    ) -> None:
        if var.ndim == 1:
            var, m, v, grad = var[:, None], m[:, None], v[:, None], grad[:, None]
        sparse_apply_adam(
            var, m, v, grad, ids, group["lr"], step, betas=group["betas"], eps=group["eps"]
        )
