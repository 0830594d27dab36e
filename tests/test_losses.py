import itertools

import numpy as np
import pytest
from support.training import assert_close, assert_matches, drawn, exact
from support.twins import assert_like_differences, assert_like_torch, assert_native, torch_module

import lionet as ln
from lionet import losses

pytestmark = pytest.mark.usefixtures("device")

REDUCTIONS = {"mean": np.mean, "sum": np.sum, "none": np.asarray}
PAIRED = [losses.mse, losses.l1, losses.huber, losses.binary_cross_entropy_with_logits]
LABELS = np.array([0, 3, 1, 1, 2])


def surprise(logits):
    return np.logaddexp.reduce(logits, 1, keepdims=True) - logits


@pytest.mark.parametrize("reduction", REDUCTIONS)
class TestValuesAndGradients:
    def test_cross_entropy(self, reduction):
        assert_matches(
            lambda x: losses.cross_entropy(x, LABELS, reduction=reduction),
            lambda x: REDUCTIONS[reduction](surprise(x)[range(5), LABELS]),
            drawn(5, 4),
        )

    def test_cross_entropy_with_every_option(self, reduction):
        weight = np.array([0.5, 2, 0, 1])

        def formula(x):
            target = 0.8 * np.eye(4)[LABELS] + 0.05
            terms = (target * weight * surprise(x)).sum(1) * (LABELS != 3)
            return (
                terms.sum() / weight[LABELS[LABELS != 3]].sum() if reduction == "mean" else REDUCTIONS[reduction](terms)
            )

        settings = {"weight": weight, "ignore_index": 3, "label_smoothing": 0.2, "reduction": reduction}
        assert_matches(lambda x: losses.cross_entropy(x, LABELS, **settings), formula, drawn(5, 4))

    def test_cross_entropy_with_probabilities(self, reduction):
        assert_matches(
            lambda x, target: losses.cross_entropy(x, target, reduction=reduction),
            lambda x, target: REDUCTIONS[reduction]((target * surprise(x)).sum(1)),
            drawn(2, 3, 4),
            drawn(2, 3, 4, seed=1).clip(0),
        )

    def test_binary_cross_entropy(self, reduction):
        weight = np.array([1, 2, 0.5])
        assert_matches(
            lambda x, y: losses.binary_cross_entropy_with_logits(x, y, pos_weight=weight, reduction=reduction),
            lambda x, y: REDUCTIONS[reduction](weight * y * np.logaddexp(0, -x) + (1 - y) * np.logaddexp(0, x)),
            np.array([[0, -2, 3], [40, -40, 0.5]]),
            np.array([[1, 0, 0.3], [0, 1, 1]]),
        )

    @pytest.mark.parametrize(
        ("loss", "settings", "formula"),
        [
            (losses.mse, {}, np.square),
            (losses.l1, {}, np.abs),
            (losses.huber, {"delta": 0.7}, lambda d: np.where(abs(d) < 0.7, d * d / 2, 0.7 * (abs(d) - 0.35))),
        ],
    )
    def test_regression(self, reduction, loss, settings, formula):
        assert_matches(
            lambda a, b: loss(a, b, reduction=reduction, **settings),
            lambda a, b: REDUCTIONS[reduction](formula(a - b)),
            drawn(4, 3),
            drawn(4, 3, seed=1),
        )


def test_cross_entropy_agrees_with_pytorch():
    torch = pytest.importorskip("torch")
    logits, labels = drawn(2, 4, 3), np.array([[0, 3, 1], [1, 2, 2]])
    targets = [(labels, {}), (labels, {"ignore_index": 2}), (np.exp(-surprise(drawn(2, 4, 3, seed=1))), {})]
    for (target, more), weight, smoothing in itertools.product(targets, (None, np.arange(1.0, 5)), (0.0, 0.1)):
        settings = {"label_smoothing": smoothing, **more}
        wanted = torch.nn.functional.cross_entropy(
            torch.tensor(logits), torch.tensor(target), None if weight is None else torch.tensor(weight), **settings
        )
        assert_close(losses.cross_entropy(exact(logits), target, weight=weight, **settings), wanted.item())


@pytest.mark.parametrize("target", [[0], [[1.0, 0, 0]]])
def test_a_masked_class_gives_no_nan(target):
    logits = ln.tensor([[1e4, -np.inf, 1e4]], requires_grad=True)
    loss = losses.cross_entropy(logits, target)
    assert_close(loss, np.log(2), 1e-6)
    assert_close(ln.grad(loss, logits), [[-0.5, 0, 0.5]], 1e-6)


def test_a_certain_and_right_binary_prediction_costs_nothing():
    assert losses.binary_cross_entropy_with_logits([np.inf, -np.inf, 1e30], [1, 0, 1]).item() == 0


def test_nothing_to_average_gives_zero():
    logits = ln.tensor(drawn(2, 3), requires_grad=True)
    loss = losses.cross_entropy(logits, [-100, -100], ignore_index=-100)
    assert loss.item() == 0
    assert not ln.grad(loss, logits).any()
    assert losses.cross_entropy(ln.zeros((0, 3)), np.zeros(0, np.int64)).item() == 0


def test_half_precision_is_summed_in_float32():
    loss = losses.mse(ln.full(8, 300, ln.float16), np.zeros(8, np.uint8), reduction="sum")
    assert (loss.dtype, loss.item()) == (ln.float32, 720_000)
    assert losses.cross_entropy(ln.zeros((1, 2), ln.bfloat16), np.zeros(1, np.uint8)).dtype == ln.float32


@pytest.mark.parametrize("wrap", [lambda function: function, ln.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("ignored", [None, 255])
@pytest.mark.parametrize("bad", [-1, -100, 4, 2**40])
def test_a_bad_label_is_named(wrap, ignored, bad):
    loss = wrap(lambda x, y: losses.cross_entropy(x, y, ignore_index=ignored))
    good = loss(drawn(5, 4), LABELS).item()
    with pytest.raises(ln.BoundsError, match=f"label {bad} at position 2 .* from 0 to 3"):
        loss(drawn(5, 4), np.array([0, 1, bad, 1, 0]))
    assert loss(drawn(5, 4), LABELS).item() == good


@pytest.mark.parametrize("loss", [*PAIRED, losses.binary_cross_entropy])
def test_a_column_is_not_broadcast_against_a_vector(loss):
    with pytest.raises(ln.ShapeError, match=r"\(5, 1\) and \(5,\).*target.reshape\(\(5, 1\)\)"):
        loss(np.zeros((5, 1)), np.zeros(5))
    with pytest.raises(ln.ShapeError, match="broadcast_to"):
        loss(np.zeros((5, 1)), 0.0)


@pytest.mark.parametrize(
    ("shape", "target", "settings", "error", "message"),
    [
        ((5, 4), LABELS[:, None], {}, ln.ShapeError, r"\(5, 4\), but got \(5, 1\); use labels.reshape"),
        ((5, 1), np.ones((5, 1)), {}, ln.ShapeError, "always 0.*mse"),
        ((5, 4), LABELS[:1], {}, ln.ShapeError, "one label for each"),
        ((5, 4), np.eye(4, dtype=int)[LABELS], {}, ln.ShapeError, "argmax"),
        ((5, 4), LABELS * 1.0, {}, ln.DTypeError, "integer labels"),
        ((4,), 1, {}, ln.ShapeError, "batch axis"),
        ((2, 5, 4), [LABELS, LABELS], {}, ln.ShapeError, "moveaxis"),
        ((5, 4), LABELS, {"weight": [1.0]}, ln.ShapeError, "each of 4 classes"),
        ((5, 4), LABELS, {"reduction": "average"}, ln.ArgumentError, "'mean', 'sum', 'none'"),
        ((5, 4), LABELS, {"label_smoothing": 2}, ln.ArgumentError, "from 0 to 1"),
        ((5, 4), np.eye(4)[LABELS], {"ignore_index": 0}, ln.ArgumentError, "integer labels"),
    ],
)
def test_mistakes_with_cross_entropy_are_named(shape, target, settings, error, message):
    with pytest.raises(error, match=message):
        losses.cross_entropy(np.zeros(shape), target, **settings)


def test_pos_weight_cannot_enlarge_the_loss():
    with pytest.raises(ln.ShapeError, match="pos_weight"):
        losses.binary_cross_entropy_with_logits(np.zeros((5, 1)), np.zeros((5, 1)), pos_weight=np.ones(5))


A, B, C = (drawn(6, 4, seed=seed) for seed in range(3))
SIGNS = np.array([1, -1, -1, 1, -1, 1])
COMPARING = {
    "binary_cross_entropy": ([1 / (1 + np.exp(A)), 1 / (1 + np.exp(B))], {}),
    "margin_ranking": ([A[:, 0], B[:, 0], SIGNS], {"margin": 0.5}),
    "triplet_margin": ([A, B, C], {"margin": 0.3}),
    "cosine_embedding": ([A, B, SIGNS], {"margin": -0.1}),
}


@pytest.mark.parametrize("name", COMPARING)
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_losses_that_compare(name, reduction):
    arrays, settings = COMPARING[name]

    def call(loss, inputs):
        return loss(*inputs, reduction=reduction, **settings)

    assert_like_differences(getattr(losses, name), *arrays, call=call)
    twins = torch_module().nn.functional
    twin = getattr(twins, name if name.startswith("binary") else f"{name}_loss")
    assert_like_torch(getattr(losses, name), twin, *arrays, call=call)


@pytest.mark.parametrize("name", COMPARING)
def test_losses_that_compare_run_on_generated_kernels_and_widen_half_precision(name, native):
    loss, (arrays, _) = getattr(losses, name), COMPARING[name]
    assert_native(loss, *arrays)
    assert loss(*(ln.tensor(x, ln.float16) for x in arrays)).dtype == ln.float32


def test_certain_probabilities_cost_at_most_100_and_have_finite_gradients():
    p = ln.tensor([0, 1, 0, 1, 1e-42], requires_grad=True)
    terms = losses.binary_cross_entropy(p, [0, 1, 1, 0, 1], reduction="none")
    assert terms.tolist() == [0, 0, 100, 100, 100]
    assert np.isfinite(ln.grad(terms.sum(), p).numpy()).all()


def test_vectors_of_zeros_have_finite_gradients():
    zeros = ln.tensor(np.zeros((2, 3)), requires_grad=True)
    total = losses.cosine_embedding(zeros, A[:2, :3], [1, -1]) + losses.triplet_margin(zeros, zeros, zeros)
    assert total.item() == pytest.approx(1.5) and np.isfinite(ln.grad(total, zeros).numpy()).all()


@pytest.mark.parametrize(
    ("loss", "arrays", "message"),
    [
        (losses.binary_cross_entropy, ([0.5, 1.01], [0, 1]), "probability rounded to 2 at position 1"),
        (losses.binary_cross_entropy, ([0.5, 0.5], [-0.1, 1]), "target rounded to -1 at position 0"),
        (losses.binary_cross_entropy_with_logits, ([0.5, 0.5], [0, 255]), "target rounded to 255 at position 1"),
        (losses.margin_ranking, ([1, 2], [2, 1], [1, 0]), "targets of 1 or -1.* at position 1"),
        (losses.margin_ranking, ([1, 2], [[2], [1]], [1, 1]), r"\(2,\) and \(2, 1\)"),
        (losses.cosine_embedding, (A, B, SIGNS[:, None]), "never broadcasts"),
        (losses.cosine_embedding, (A, B, SIGNS > 0), "targets of 1 or -1"),
        (losses.triplet_margin, (A, B, C[:1]), "never broadcasts"),
    ],
)
def test_mistakes_with_losses_that_compare(loss, arrays, message):
    for function in (loss, ln.compile(loss)):
        with pytest.raises(ln.LionetError, match=message):
            function(*map(np.asarray, arrays))


@pytest.mark.usefixtures("reference")
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_nll_is_like_pytorchs(reduction):
    torch, weight = torch_module(), np.arange(4.0)
    assert_like_torch(
        lambda x, y: losses.nll(x, y, weight=weight, ignore_index=3, reduction=reduction),
        lambda x, y: torch.nn.functional.nll_loss(x, y, torch.tensor(weight), ignore_index=3, reduction=reduction),
        drawn(5, 4, 2),
        np.stack([LABELS, LABELS[::-1]], 1),
    )


@pytest.mark.usefixtures("reference")
@pytest.mark.filterwarnings("ignore:reduction. 'mean'")
@pytest.mark.parametrize(
    ("reduction", "log_target"), list(itertools.product([*REDUCTIONS, "batchmean"], [False, True]))
)
def test_kl_div_is_like_pytorchs(reduction, log_target):
    assert_like_torch(
        lambda *pair: losses.kl_div(*pair, log_target=log_target, reduction=reduction),
        lambda *pair: torch_module().nn.functional.kl_div(*pair, log_target=log_target, reduction=reduction),
        -surprise(drawn(5, 4)),
        np.exp(-surprise(drawn(5, 4, seed=1))),
    )


def test_an_impossible_class_adds_nothing_to_kl_div():
    log_p = ln.tensor([[0, -np.inf]], requires_grad=True)
    loss = losses.kl_div(log_p, [[1.0, 0.0]], reduction="sum")
    assert (loss.item(), ln.grad(loss, log_p).tolist()) == (0, [[-1, 0]])
