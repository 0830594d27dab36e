"""Every op in the table, against its NumPy reference in float64 and against finite differences."""

import numpy as np
import pytest
from support.compare import TOLERANCE, assert_close, assert_gradients, widened
from support.drawing import draw_inputs, exact, op_cases

import lionet as ln
from lionet._engine.core import dtypes
from lionet._engine.core.dispatch import apply
from lionet._engine.core.op import OP_TABLE, Op
from lionet._engine.ops.composite import Composite
from lionet._engine.ops.functions import MathFunction


def expected_outputs(op, arrays):
    with np.errstate(all="ignore"):
        outputs = op.reference(*map(widened, arrays))
    return outputs if isinstance(outputs, tuple) else (outputs,)


def check_outputs(op, arrays, outputs):
    specs = op.infer(*(exact(x, device="reference")._value for x in arrays))
    specs = specs if isinstance(specs, tuple) else (specs,)
    for y, expected, spec in zip(outputs, expected_outputs(op, arrays), specs, strict=True):
        assert (y.shape, y.dtype) == (spec.shape, spec.dtype)
        expected = expected if y.dtype in TOLERANCE else np.asarray(expected).astype(y.dtype)
        assert_close(y, expected, note=f"for {[str(x.dtype) for x in arrays]}")


def is_differentiable(cls):
    has_rule = hasattr(cls, "grad") or cls.backward is not Op.backward
    takes_floats = ln.float64 in cls.accepts and cls.samples[0].inputs
    return bool(has_rule and takes_floats and cls.differentiable_outputs)


def test_every_op_has_samples_and_a_reference():
    assert len(OP_TABLE) > 40
    assert [cls.__name__ for cls in OP_TABLE if not cls.samples or not hasattr(cls, "reference")] == []


@pytest.mark.parametrize(("op", "sample"), op_cases())
def test_values_in_each_type(op, sample, device, native):
    rng = np.random.default_rng(0)
    for dtype in op.accepts:
        arrays = draw_inputs(rng, sample, dtype)
        check_outputs(op, arrays, apply(op, *map(exact, arrays)))


@pytest.mark.parametrize(("op", "sample"), op_cases(lambda cls: issubclass(cls, Composite)))
def test_decomposition_agrees_with_reference(op, sample, reference):
    rng = np.random.default_rng(1)
    for dtype in op.accepts:
        arrays = draw_inputs(rng, sample, dtype)
        check_outputs(op, arrays, op.expand([exact(x) for x in arrays]))


@pytest.mark.parametrize(("op", "sample"), op_cases(lambda cls: cls.accepts != dtypes.ALL))
def test_other_types_are_refused(op, sample, reference):
    for dtype in set(dtypes.ALL) - set(op.accepts):
        with pytest.raises(ln.DTypeError, match=op.name):
            op(*map(exact, draw_inputs(np.random.default_rng(0), sample, dtype)))


@pytest.mark.parametrize("prepare", [lambda function: function, ln.compile], ids=["eager", "compiled"])
def test_an_op_that_forgets_to_save_what_its_gradient_reads_is_told_so(prepare, reference):
    class Forgetful(MathFunction):
        function = np.exp

        def derivative(self, x, y):
            return y

    with pytest.raises(ln.GradientError, match=r"float32\[2\] that was not kept.*`saves`"):
        prepare(lambda x: ln.grad(Forgetful()(x).sum(), [x]))(ln.tensor([1.0, 2.0], requires_grad=True))


def differentiable_cases():
    # A cast to a narrow type has steps that are too coarse for finite differences.
    cases = op_cases(is_differentiable)
    return [case for case in cases if case.values[1].settings.get("dtype", ln.float64) == ln.float64]


def leaves(arrays):
    return [exact(x, requires_grad=x.dtype == ln.float64) for x in arrays]


def gradients_of(loss, xs, **options):
    """One for each input, and None for integers."""
    found = iter(ln.grad(loss, [x for x in xs if x.requires_grad], **options))
    return [next(found) if x.requires_grad else None for x in xs]


@pytest.mark.parametrize(("op", "sample"), differentiable_cases())
def test_gradients(op, sample, device, native):
    rng = np.random.default_rng(2)
    arrays = draw_inputs(rng, sample, ln.float64)
    xs = leaves(arrays)
    y = op(*xs)
    weights = np.asarray(rng.standard_normal(y.shape))
    gradients = gradients_of((y * exact(weights)).sum(), xs)
    assert_gradients(lambda *moved: (expected_outputs(op, moved)[0] * weights).sum(), arrays, gradients, rng)


@pytest.mark.parametrize(("op", "sample"), differentiable_cases())
def test_gradients_in_narrow_types(op, sample, reference):
    rng = np.random.default_rng(3)
    for dtype in (ln.float16, ln.bfloat16, ln.float32):
        xs = [exact(x, requires_grad=x.dtype == dtype) for x in draw_inputs(rng, sample, dtype)]
        gradients = gradients_of(op(*xs).sum(), xs)
        assert all(
            (dx.shape, dx.dtype) == (x.shape, x.dtype) for x, dx in zip(xs, gradients, strict=True) if dx is not None
        )


@pytest.mark.parametrize(("op", "sample"), differentiable_cases())
def test_gradients_of_gradients(op, sample, device):
    rng = np.random.default_rng(4)
    arrays = draw_inputs(rng, sample, ln.float64)
    arrays.append(np.asarray(rng.standard_normal(expected_outputs(op, arrays)[0].shape)))  # the result's gradient
    probes = [np.asarray(rng.standard_normal(x.shape)) for x in arrays[:-1]]

    def probed_gradients(xs):
        *inputs, weights = xs
        gradients = gradients_of((op(*inputs) * weights).sum(), inputs, create_graph=True)
        terms = [(dx * probe).sum() for dx, probe in zip(gradients, probes, strict=True) if dx is not None]
        return sum(terms, 0 * weights.sum())

    def on_reference(*moved):
        return probed_gradients([x.to("reference") for x in leaves(moved)]).item()

    # Compiled, so that the CPU device fuses the many small steps into a few kernels.
    second = ln.compile(lambda *xs: gradients_of(probed_gradients(xs), xs))(*leaves(arrays))
    assert_gradients(on_reference, arrays, second, rng, directions=2)
