"""What all optimisers share: finding parameters, the learning rate, clipping, and atomic updates."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from lionet._array.elementwise import minimum, where
from lionet._array.operands import cast
from lionet._autograd import reached_gradients
from lionet._checks import as_non_negative, as_positive
from lionet._engine.core import DType, Tensor, TensorLike, apply, dtypes
from lionet._engine.core.batch import batch_of
from lionet._engine.core.context import changed, context
from lionet._engine.core.handles import rebind
from lionet._engine.core.writes import Write, apply_writes
from lionet._engine.ops.composite import Fused
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.lookup import RowGradient
from lionet._host.errors import DistributedError
from lionet._host.interrupts import uninterrupted
from lionet._layers.state_dicts import Unmatched, exact_tensor, reject_mismatches, require_named_tensors
from lionet._layers.torch_hints import absent
from lionet._optim.base import OptimizerBase, Rule, UpdatePlan
from lionet._optim.conditions import both, reach_conditions
from lionet._optim.gradients import (
    Gradient,
    condition_of,
    no_gradients_error,
    scaled,
    sum_of_squares,
    unconditional,
    unscaled,
    with_conditions,
)
from lionet._optim.sparse import RowCollector, SparseRows, is_worth_keeping_sparse
from lionet._optim.state import OptimizerState
from lionet.nn import State
from lionet.optim._schedules import Schedule, as_rate
from lionet.optim._slots import COUNT, ParameterState, SlotStore

_UNWRAPPED = (
    "each rank would train a model of its own, on only its share of the batches. To train one model, call minimize "
    "on a distributed.DistOpt(optimizer). To train apart on all of the data, give the Loader shard=False."
)


def rule(formula: Rule) -> Rule:
    """Wrap an update formula, which runs as one fused op, in the clipping and weight decay of all optimisers.

    The formula takes the weight and the gradient, and by name its slots, scalars and settings. It gives the new
    weight and the new slots, and never sees half precision.
    """

    @functools.wraps(formula)
    def wrapped(
        weight: Tensor,
        grad: Tensor,
        *tensors: Tensor,
        names: tuple[str, ...],
        clip_value: float | None,
        decay: float = 0.0,
        **settings: Any,
    ) -> Sequence[Tensor]:
        named = dict(zip(names, tensors, strict=True))
        wide = widened(weight)
        grad = cast(grad, wide.dtype)
        if "clip_factor" in named:
            grad = grad * named.pop("clip_factor")
        if clip_value is not None:
            grad = grad.clip(-clip_value, clip_value)
        if decay:
            grad = grad + decay * wide
        moved, *slots = formula(wide, grad, **named, **settings)
        return cast(moved, weight.dtype), *slots

    return wrapped


class Optimizer(OptimizerBase):
    """The base of the optimisers. Each trains a layer, a parameter, or lists and dicts of them.

    `lr` is a number or a `Schedule`. Before an update, `clip_norm` scales all gradients down together to at most
    that norm, and then `clip_value` holds each element within that distance of zero. Last, `weight_decay` times the
    weight is added. Only the subclasses in this package are supported; for a rule of your own, `assign` to the
    parameters what you make of `ln.grad`.
    """

    step = absent("an optimiser has no .step: minimize(loss) takes the gradients and makes the update")
    zero_grad = absent("an optimiser has no .zero_grad: no gradients are kept, so there is nothing to zero")
    param_groups = absent("an optimiser has no .param_groups: set .lr, or a parameter's .lr_mult and .decay_mult")

    def __init__(
        self,
        parameters: object,
        lr: float | Schedule,
        weight_decay: float,
        clip_norm: float | None,
        clip_value: float | None,
    ) -> None:
        self._state = OptimizerState(parameters)
        self.weight_decay = as_non_negative(weight_decay, "weight_decay")
        self.clip_norm = None if clip_norm is None else as_positive(clip_norm, "clip_norm")
        self.clip_value = None if clip_value is None else as_positive(clip_value, "clip_value")
        self._store = SlotStore()
        self.lr = lr

    def _slots(self) -> tuple[str, ...]:
        """The names of the tensors to keep for each parameter, in the order in which the rule gives them."""
        return ()

    def _ignores_zeros(self) -> bool:
        """Whether an element whose gradient is zero stays as it is, with its slots, if there is no weight decay."""
        return False

    def _keeps_sparse(self, parameter: Tensor, gradient: RowGradient) -> bool:
        is_exact = self._ignores_zeros() and not self.weight_decay * getattr(parameter, "decay_mult", 1.0)
        return gradient.is_lazy or (is_exact and is_worth_keeping_sparse(gradient))

    def _sparse_plan(self, rate: Tensor, count: Tensor, decay: float) -> UpdatePlan:
        """`_plan` for the rows of a gradient that is kept sparse."""
        return self._plan(rate, count, decay)

    @property
    def lr(self) -> float:
        """The rate of the next update. Setting a number costs no new capture, unless it replaces a schedule."""
        return float(self._state.next_rate())

    @lr.setter
    def lr(self, lr: float | Tensor | Schedule) -> None:
        rate = lr if isinstance(lr, Tensor) else as_rate(lr)
        if not isinstance(rate, Schedule):
            self._state.rate.assign(rate)
        self._state.schedule = rate if isinstance(rate, Schedule) else None

    @property
    def steps(self) -> int:
        """The number of updates so far."""
        return int(self._state.steps)

    def parameters(self) -> dict[str, Tensor]:
        """The parameters that exist by now, under the names that `apply` and `state_dict` use."""
        return self._state.trained.parameters()

    # Updating

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`. Parameters that are frozen or not reached are left alone."""
        if (batch := batch_of(loss)) and batch.sizes:
            raise DistributedError(_UNWRAPPED)
        self._update(self._gradients(loss))

    def _gradients(self, loss: Tensor, scale: Tensor | None = None) -> dict[Tensor, Gradient]:
        parameters, lookups = self._state.trainable_parameters(loss), RowCollector(self._keeps_sparse)
        conditions = reach_conditions(loss, parameters)
        gradients = reached_gradients(scaled(loss, scale), parameters, claim=lookups.claim)
        reached: dict[Tensor, Tensor | SparseRows] = {}
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if gradient is not None:
                reached[parameter] = unscaled(lookups.added_to(gradient, parameter), scale)
            elif parameter in lookups.terms:
                sparse = lookups.coalesced(parameter)
                reached[parameter] = sparse._replace(values=unscaled(sparse.values, scale))
        if not reached:
            raise no_gradients_error(len(parameters))
        return with_conditions(reached, conditions)

    def apply(self, grads: Mapping[Any, TensorLike | None] | Sequence[TensorLike | None]) -> None:
        """Take one step with given gradients: a dict by name or by parameter, or a list in the order of `parameters`.

        Parameters that are frozen, left out or given None are left alone.
        """
        self._update(self._state.checked_gradients(grads))

    def _update(
        self, gradients: Mapping[Tensor, Gradient], only_if: Tensor | None = None, squared_norm: Tensor | None = None
    ) -> None:
        if context.recorder is not None:
            context.recorder.called.append(self)
        self._state.move_to_device_of(gradients)
        if self._store.loaded:
            self._store.attach_loaded(self._state.trained)
        with (
            changed(taping=False, autocast=None, scope=type(self).__name__),
            context.unobserved(self, gradients, apart_from=self._state.trained),
        ):
            writes, row_writes = self._new_values(gradients, only_if, squared_norm)
            with uninterrupted():
                apply_writes(row_writes)  # first, since only this can fail
                for handle, value in writes.items():
                    rebind(handle, value)

    def _new_values(
        self, gradients: Mapping[Tensor, Gradient], only_if: Tensor | None, squared_norm: Tensor | None
    ) -> tuple[dict[Tensor, Tensor], list[Write]]:
        """What whole handles will hold, and the writes of rows. Nothing is written, so an error changes nothing."""
        slots = self._slots()
        groups = self._states_by_condition(gradients, only_if)
        counts = {
            counter: counter + 1 for counter in dict.fromkeys(each.step for _, states in groups for each in states)
        }
        writes = _only_if(only_if, {self._state.steps: self._state.steps + 1})
        row_writes: list[Write] = []
        rate = self._state.next_rate()
        shared = {}
        if self.clip_norm is not None:
            norm = (sum_of_squares(gradients.values()) if squared_norm is None else squared_norm).sqrt()
            shared["clip_factor"] = minimum(self.clip_norm / (norm + 1e-6), 1)

        @functools.cache
        def update_op(
            counter: State, dtype: DType, lr_mult: float, decay_mult: float, is_sparse: bool
        ) -> tuple[Fused, list[Tensor]]:
            own_rate = rate if lr_mult == 1 else rate * as_non_negative(lr_mult, "lr_mult")
            decay = self.weight_decay * as_non_negative(decay_mult, "decay_mult")
            plan = (self._sparse_plan if is_sparse else self._plan)(own_rate, counts[counter], decay)
            scalars = plan.scalars | shared
            settings = {**plan.settings, "names": (*slots, *scalars), "clip_value": self.clip_value}
            return Fused(plan.rule, tuple(settings.items())), [cast(scalar, dtype) for scalar in scalars.values()]

        for condition, states in groups:
            values: dict[Tensor, Tensor] = {state.step: counts[state.step] for state in states}
            for parameter, counter, kept in states:
                multipliers = getattr(parameter, "lr_mult", 1.0), getattr(parameter, "decay_mult", 1.0)
                gradient, handles = unconditional(gradients[parameter]), [parameter, *(kept[name] for name in slots)]
                is_sparse = isinstance(gradient, SparseRows)
                op, scalars = update_op(counter, dtypes.working(parameter.dtype), *multipliers, is_sparse)
                if isinstance(gradient, SparseRows):
                    row_writes += gradient.updates(op, handles, scalars, condition)
                else:
                    values.update(zip(handles, apply(op, parameter, gradient, *handles[1:], *scalars), strict=True))
            writes |= _only_if(condition, values)
        return writes, row_writes

    def _states_by_condition(
        self, gradients: Mapping[Tensor, Gradient], only_if: Tensor | None
    ) -> list[tuple[Tensor | None, list[ParameterState]]]:
        """Groups that are updated or skipped as a whole, with the condition for it. No two share a step count."""
        groups: dict[Tensor | None, list[Tensor]] = {}
        for parameter, gradient in gradients.items():
            groups.setdefault(condition_of(gradient), []).append(parameter)
        return [(both(own, only_if), self._store.prepare(group, self._slots())) for own, group in groups.items()]

    # Saving

    def state_dict(self) -> dict[str, Tensor]:
        """The step count, the rate, and the count and moments of each parameter, as in `0.weight.exp_avg`.

        Settings and the schedule are not included: give them to the constructor again.
        """
        state = {COUNT: self._state.steps.detach(), "lr": self._state.next_rate().detach()}
        for name, slots in self._store.save(self.parameters()).items():
            state |= {f"{name}.{slot}": slots[slot].detach() for slot in (COUNT, *self._slots()) if slot in slots}
        return state

    def load_state_dict(self, state: Mapping[str, TensorLike]) -> None:
        """Resume from a `state_dict`, also before the parameters exist. On an error nothing changes."""
        require_named_tensors(state)
        values = {key: exact_tensor(key, value) for key, value in state.items()}
        names = list(dict.fromkeys(key.rpartition(".")[0] for key in values if "." in key))
        slots = (COUNT, *self._slots())
        wanted = dict.fromkeys([COUNT, "lr", *(f"{name}.{slot}" for name in names for slot in slots)])
        numbers = {key: value for key, value in values.items() if key == "lr" or key.rpartition(".")[2] == COUNT}
        shape_errors = [
            f"{key} has shape {x.shape} where a single number is needed" for key, x in numbers.items() if x.shape
        ]
        missing, unexpected = [key for key in wanted if key not in values], [key for key in values if key not in wanted]
        reject_mismatches(Unmatched(missing, unexpected), shape_errors)
        for key, number in numbers.items():
            as_non_negative(float(number), key)

        store = SlotStore()
        store.loaded = {name: {slot: values[f"{name}.{slot}"] for slot in slots} for name in names}
        store.attach_loaded(self._state.trained)
        steps, rate = int(values[COUNT]), float(values["lr"])
        with uninterrupted():
            self._state.steps.assign(steps)
            self._state.rate.assign(rate)
            self._store = store

    def __repr__(self) -> str:
        with changed(recorder=None):
            shown = [f"lr={self._state.schedule or self.lr!r}"]
        shown += [f"{name}={value!r}" for name, value in vars(self).items() if value and not name.startswith("_")]
        return f"{type(self).__name__}({', '.join(shown)})"


def _only_if(condition: Tensor | None, writes: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    return writes if condition is None else {handle: where(condition, new, handle) for handle, new in writes.items()}
