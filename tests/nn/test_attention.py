import numpy as np
import pytest
from support.compare import assert_close
from support.training import drawn, exact
from support.twins import assert_like_differences, assert_like_torch, assert_native, torch_module

import lionet as ln
from lionet import nn
from lionet.nn import functional as F
from lionet.nn.functional._attention import attend

pytestmark = pytest.mark.usefixtures("reference")

Q, K, V = drawn(2, 3, 4, 5), drawn(2, 3, 6, 5), drawn(2, 3, 6, 2)
X, MEMORY = drawn(4, 3, 6), drawn(5, 3, 6)
PADDING = np.arange(5) >= np.array([[5], [1], [3]])
LATER = ~np.tri(4, 5, dtype=bool)


def seen_but_for_a_row():
    seen = drawn(2, 1, 4, 6) > -0.5
    seen[0, 0, 2] = False
    return seen


@pytest.mark.parametrize(
    ("masks", "settings"),
    [
        ([], {}),
        ([], {"is_causal": True, "scale": 0.7}),
        ([drawn(4, 6)], {}),
        ([seen_but_for_a_row()], {}),
        ([np.where(seen_but_for_a_row(), 0.5, -np.inf)], {}),
    ],
)
def test_scaled_dot_product_attention(masks, settings):
    def call(function, inputs):
        return function(*inputs, **settings)

    assert_like_differences(F.scaled_dot_product_attention, Q, K, V, *masks, call=call)
    twin = torch_module().nn.functional.scaled_dot_product_attention
    assert_like_torch(F.scaled_dot_product_attention, twin, Q, K, V, *masks, call=call)


@pytest.mark.parametrize(
    ("key_heads", "value_heads", "mask_shape"), [(2, 2, (6, 4, 5)), (3, 2, (2, 1, 4, 5)), (1, 6, (4, 5))]
)
def test_grouped_query_heads(key_heads, value_heads, mask_shape):
    def call(function, inputs):
        return function(*inputs, enable_gqa=True)

    inputs = drawn(2, 6, 4, 3), drawn(2, key_heads, 5, 3), drawn(2, value_heads, 5, 2), drawn(*mask_shape)
    twin = torch_module().nn.functional.scaled_dot_product_attention
    assert_like_torch(F.scaled_dot_product_attention, twin, *inputs, call=call)


def test_a_fully_masked_query_gives_zeros_and_passes_no_gradient(device, native):
    q = ln.tensor(Q, requires_grad=True)
    for create_graph in (False, True):
        y = F.scaled_dot_product_attention(q, K, V, seen_but_for_a_row(), is_causal=True)
        dq = ln.grad(y.sum(), q, create_graph=create_graph).numpy()
        assert not y.numpy()[0, :, 2].any() and not dq[0, :, 2].any() and np.isfinite(dq).all()


def test_half_precision_scores_cannot_overflow(device, native):
    q, k, v = (ln.tensor(x, ln.float16) for x in (300 * Q, 300 * K, V))
    y = F.scaled_dot_product_attention(q, k, v, np.zeros((4, 6)))
    assert y.dtype == ln.float16
    assert_close(y, F.scaled_dot_product_attention(*(ln.tensor(x, ln.float64, "reference") for x in (q, k, v))))


def with_masks(*names, **settings):
    """A call that passes its last inputs by these names."""

    def call(layer, inputs):
        count = len(inputs) - len(names)
        return layer(*inputs[:count], **dict(zip(names, inputs[count:], strict=True)), **settings)

    return call


@pytest.mark.parametrize(
    ("inputs", "call"),
    [
        ([], with_masks()),
        ([], with_masks(need_weights=False)),
        ([PADDING], with_masks("key_padding_mask", average_attn_weights=False)),
        ([PADDING, LATER], with_masks("key_padding_mask", "attn_mask")),
        ([drawn(3, 5), drawn(6, 4, 5)], with_masks("key_padding_mask", "attn_mask", need_weights=False)),
    ],
)
@pytest.mark.parametrize("batch_first", [False, True])
def test_multihead_attention(inputs, call, batch_first):
    inputs = [*(x.swapaxes(0, 1) if batch_first else x for x in (X, MEMORY, -MEMORY)), *inputs]
    assert_like_differences(nn.MultiheadAttention(2, batch_first=batch_first), *inputs, call=call)
    twin = torch_module().nn.MultiheadAttention(6, 2, batch_first=batch_first)
    assert_like_torch(nn.MultiheadAttention(2, batch_first=batch_first), twin, *inputs, call=call)


def test_attention_with_other_widths_no_bias_and_no_batch():
    twin = torch_module().nn.MultiheadAttention(6, 3, kdim=4, vdim=7, bias=False)
    inputs = drawn(4, 6), drawn(5, 4), drawn(5, 7), PADDING[2], drawn(3, 4, 5) > 1
    call = with_masks("key_padding_mask", "attn_mask")
    assert_like_torch(nn.MultiheadAttention(3, bias=False), twin, *inputs, call=call)


def test_short_forms_of_a_call():
    layer = nn.MultiheadAttention(2)
    assert_close(layer(X)[0], layer(X, X, X)[0])
    wanted = layer(X, MEMORY, MEMORY, attn_mask=LATER, key_padding_mask=PADDING)[0]
    assert_close(layer(X, MEMORY, is_causal=True, key_padding_mask=PADDING)[0], wanted)
    assert_close(layer(X, MEMORY, attn_mask=LATER | PADDING[:, None, None])[0], wanted)


def test_attention_starts_as_pytorchs_does():
    layer = nn.MultiheadAttention(2)
    layer(drawn(2, 1, 64))
    assert not layer.in_proj_bias.numpy().any() and not layer.out_proj.bias.numpy().any()
    assert abs(layer.in_proj_weight).max().item() == pytest.approx((6 / (4 * 64)) ** 0.5, 0.01)
    assert abs(layer.out_proj.weight).max().item() == pytest.approx(1 / 8, 0.01)


def test_dropout_acts_on_the_weights_while_training():
    layer, x = nn.MultiheadAttention(2, dropout=0.25), drawn(30, 2, 4)
    dropped, whole = (layer.train(mode)(x, average_attn_weights=False)[1].numpy() for mode in (True, False))
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert_close(dropped, np.where(dropped == 0, 0, whole / 0.75))

    def seeded(function, inputs):
        ln.seed(1)
        return function(*inputs, dropout_p=0.5, is_causal=True)

    assert_like_differences(F.scaled_dot_product_attention, Q, K, V, call=seeded)


def test_the_returned_weights_are_those_behind_the_result():
    q, k, v = map(exact, (Q, K, V))
    y, weights = attend(q, k, v, None, dropout_p=0.5, causal=False, need_weights=True)
    assert_close(y, weights.numpy() @ V)


@pytest.mark.parametrize(
    "settings", [{}, {"norm_first": True, "activation": "gelu", "bias": False}, {"batch_first": True}]
)
def test_transformer_block(settings):
    x = X.swapaxes(0, 1) if "batch_first" in settings else X
    inputs, call = (x, PADDING[:, :4]), with_masks("key_padding_mask", is_causal=True)
    assert_like_differences(nn.TransformerBlock(2, 7, dropout=0, **settings), *inputs, call=call)
    torch = torch_module()
    assert_like_torch(
        nn.TransformerBlock(2, 7, dropout=0, **settings),
        torch.nn.TransformerEncoderLayer(6, 2, 7, dropout=0, **settings),
        *inputs,
        call=call,
        their_call=lambda twin, xs: twin(xs[0], torch.tensor(LATER[:, :4]), xs[1]),
    )


def test_a_block_drops_out_only_while_training():
    block = nn.TransformerBlock(2, 7, activation=nn.SiLU())
    assert not ln.array_equal(block(X), block(X))
    assert ln.array_equal(block.eval()(X), block(X))


def test_a_block_can_be_differentiated_twice():
    def gradient(block, inputs):
        return ln.grad(block(*inputs, is_causal=True).square().sum(), inputs[0], create_graph=True)

    block = nn.TransformerBlock(2, 7, dropout=0, activation="gelu", norm_first=True)
    block(exact(X))
    assert_like_differences(block, X, call=gradient)


def test_attention_runs_on_generated_kernels(native):
    call = with_masks("key_padding_mask", is_causal=True)
    assert_native(nn.TransformerBlock(2, 6, dropout=0), X, PADDING[:, :4], call=call)
    dropping = ln.compile(nn.MultiheadAttention(2, dropout=0.5).to("cpu"))
    assert not any(kernel.fallback for kernel in ln.profile(dropping, X, runs=1).kernels)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: nn.MultiheadAttention(6, 2), r"write MultiheadAttention\(heads\)"),
        (lambda: nn.TransformerBlock(6, 2, 7), r"write TransformerBlock\(heads, hidden\)"),
        (lambda: nn.TransformerBlock(2, 7, activation="swish"), "activation"),
        (lambda: nn.TransformerBlock(4, 7)(X), "4 heads"),
        (lambda: nn.MultiheadAttention(2)(X, MEMORY[:, :1]), "one batch size"),
        (lambda: nn.MultiheadAttention(2)(X, MEMORY, X), "a value for each key"),
        (lambda: nn.MultiheadAttention(2)(X, MEMORY[:0]), "some keys"),
        (lambda: nn.MultiheadAttention(2)(X, MEMORY, key_padding_mask=PADDING.T), r"\(batch, keys\) = \(3, 5\)"),
        (lambda: nn.MultiheadAttention(2)(X, MEMORY, key_padding_mask=1 * PADDING), "could mean either"),
        (lambda: nn.MultiheadAttention(2)(X, MEMORY, attn_mask=drawn(3, 4, 5)), r"batch \* heads = 6"),
        (lambda: F.scaled_dot_product_attention(Q, V, V), "depth"),
        (lambda: F.scaled_dot_product_attention(Q, K[:, :2], V[:, :2], enable_gqa=True), "divide those of the query"),
        (lambda: F.scaled_dot_product_attention(Q, K, V, drawn(2, 4, 6), enable_gqa=True), "1 head or the query's 3"),
        (lambda: F.scaled_dot_product_attention(Q, K, V, drawn(6, 4), dropout_p=0.1), "a mask that broadcasts"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(ln.LionetError, match=message):
        attempt()


@pytest.mark.parametrize("bias", [True, False])
def test_loaded_names_are_checked_before_the_first_call(bias):
    trained = nn.TransformerBlock(2, 6, bias=bias)
    trained(drawn(3, 4))
    state = trained.state_dict()
    assert nn.TransformerBlock(2, 6, bias=bias).load_state_dict(state) == ([], [])
    lost, extra = ["linear2.weight", "self_attn.out_proj.weight"], ["self_attn.bias_k", "norm3.weight"]
    state = {key: value for key, value in state.items() if key not in lost} | dict.fromkeys(extra, np.ones(4))
    assert nn.TransformerBlock(2, 6, bias=bias).load_state_dict(state, strict=False) == (lost, extra)
    with pytest.raises(ln.ArgumentError, match=r"missing keys: linear2\.weight"):
        nn.TransformerBlock(2, 6, bias=bias).load_state_dict(state)


def test_separate_projections_must_all_be_loaded():
    state = dict.fromkeys(["q_proj_weight", "k_proj_weight", "out_proj.weight"], np.eye(4))
    assert nn.MultiheadAttention(2, bias=False).load_state_dict(state, strict=False) == (["v_proj_weight"], [])


def test_parts_that_are_set_before_the_first_call_stay():
    first, second = nn.TransformerBlock(2, 6), nn.TransformerBlock(2, 6)
    first(drawn(3, 4))
    second.linear1, second.self_attn.in_proj_weight = first.linear1, first.self_attn.in_proj_weight
    second(drawn(3, 4))
    assert second.linear1 is first.linear1
    assert second.self_attn.in_proj_weight is first.self_attn.in_proj_weight


@pytest.mark.parametrize("follower", [nn.ReLU, nn.Dropout, nn.LayerNorm])
def test_a_pair_is_not_taken_for_a_tensor(follower):
    x = drawn(4, 4, 4)  # the result and the weights then have one shape, and could be stacked
    with pytest.raises(ln.DTypeError, match=r"lambda pair: pair\[0\]"):
        nn.Sequential(nn.MultiheadAttention(2), follower())(x)
    assert nn.Sequential(nn.MultiheadAttention(2), nn.Identity(), lambda pair: pair[0], follower())(x).shape == x.shape
