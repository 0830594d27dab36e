"""RMSNorm, rotary embeddings, the decoder layer, the KV cache and bags of embeddings."""

import copy

import numpy as np
import pytest
from support.compare import assert_close
from support.interpreted import plan_of
from support.training import drawn
from support.twins import assert_like_torch, assert_native, torch_module

import lionet as ln
from lionet import nn
from lionet.nn import functional as F


@pytest.mark.parametrize(("start", "options"), [(-1, {}), (1, {"eps": 0.1}), (-1, {"elementwise_affine": False})])
def test_rms_norm(start, options, reference):
    x = drawn(2, 3, 5)
    assert_like_torch(nn.RMSNorm(start=start, **options), torch_module().nn.RMSNorm(x.shape[start:], **options), x)


def test_rms_norm_sums_half_precision_in_float32(reference):
    x = ln.full((2, 8), 300, ln.float16)
    assert nn.RMSNorm()(x).dtype == ln.float16 and ln.array_equal(F.rms_norm(x), np.ones((2, 8)))


@pytest.mark.parametrize("dim", [None, 4])
@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding_multiplies_by_complex_phases(interleaved, dim, reference):
    torch, places, count = torch_module(), np.array([[[3, 4, 900]], [[0, 1, 2]]]), dim or 6

    def theirs(x):
        angles = torch.tensor(places[..., None] * 100.0 ** -(np.arange(0, count, 2) / count))
        pairs = x[..., :count].unflatten(-1, (-1, 2)) if interleaved else x[..., :count].unflatten(-1, (2, -1)).mT
        turned = torch.view_as_real(torch.view_as_complex(pairs.contiguous()) * torch.exp(1j * angles))
        return torch.cat([(turned if interleaved else turned.mT).flatten(-2), x[..., count:]], -1)

    rotary = nn.RotaryEmbedding(base=100, interleaved=interleaved, dim=dim)
    assert_like_torch(lambda x: rotary(x, places), theirs, drawn(2, 2, 3, 6))


def test_the_new_layers_have_kernels():
    assert_native(nn.Sequential(nn.RMSNorm(), nn.RotaryEmbedding()), drawn(3, 4).astype(np.float32))


@pytest.mark.parametrize(
    "options", [{}, {"norm_first": True, "batch_first": True, "bias": False, "activation": "gelu"}]
)
def test_decoder_layer(options, reference):
    torch = torch_module()
    ours, theirs = nn.TransformerDecoderLayer(2, 7, **options), torch.nn.TransformerDecoderLayer(4, 2, 7, **options)
    inputs = [drawn(2, length, 4, seed=length) for length in (3, 5)]
    hidden, later = np.arange(5) > np.array([[2], [4]]), ~np.tri(3, dtype=bool)
    assert_like_torch(
        ours.eval(),
        theirs.eval(),
        *(x if options else x.swapaxes(0, 1) for x in inputs),
        call=lambda layer, xs: layer(*xs, tgt_is_causal=True, memory_key_padding_mask=hidden),
        their_call=lambda layer, xs: layer(
            *xs, tgt_mask=torch.tensor(later), memory_key_padding_mask=torch.tensor(hidden)
        ),
    )


def test_positions_for_each_sample_are_not_taken_for_those_of_each_head(reference):
    x, places = drawn(2, 2, 3, 4).astype(np.float32), np.arange(6).reshape(2, 3)
    with pytest.raises(ln.ShapeError, match=r"positions\[:, None\]"):
        F.rotary_embedding(x, places)
    assert_close(F.rotary_embedding(x, places[:, None])[1], F.rotary_embedding(x[1], places[1]).numpy())


# The KV cache


def block(kind=nn.TransformerBlock):
    return kind(2, 6, batch_first=True, rotary=nn.RotaryEmbedding()).eval()


TOKENS = drawn(2, 6, 4).astype(np.float32)


def test_tokens_in_pieces_give_what_the_whole_sequence_does(reference):
    layer, cache, memory = block(nn.TransformerDecoderLayer), nn.KVCache(8), TOKENS[:, ::2]
    padding = np.arange(8) == np.array([[1], [7]])
    whole = layer(TOKENS, memory, tgt_is_causal=True, tgt_key_padding_mask=padding[:, :6])
    layer(TOKENS * np.nan, memory, cache=cache)
    cache.reset()
    parts = np.split(TOKENS, [3, 4], 1)
    pieces = [layer(x, memory, tgt_is_causal=True, tgt_key_padding_mask=padding, cache=cache) for x in parts]
    assert_close(ln.concat(pieces, 1), whole.numpy())
    assert cache.length == 6


def test_a_first_piece_has_the_results_and_gradients_that_it_has_without_a_cache(reference):
    layer = block()
    ys = [layer(TOKENS, cache=cache) for cache in (nn.KVCache(9), None)]
    got, expected = ([y, ln.grad((y * TOKENS).sum(), layer.self_attn.in_proj_weight)] for y in ys)
    for a, b in zip(got, expected, strict=True):
        assert_close(a, b.numpy())


def test_one_compiled_step_decodes_and_samples_in_place():
    layer, cache = block(), nn.KVCache(600)

    def step(x):
        y = layer(x, is_causal=True, cache=cache)
        return y, ln.random.categorical(y)

    compiled = ln.compile(step)
    ys = [compiled(TOKENS[:, [place]])[0] for place in range(6)]
    assert_close(ln.concat(ys, 1), layer(TOKENS, is_causal=True).numpy())
    assert len(compiled._captures.causes) == 1
    assert [job for job in plan_of(compiled, TOKENS[:, :1]).jobs if _copies(job, cache.keys)] == []

    before = {name: x.numpy() for name, x in cache.state_dict().items()}
    with pytest.raises(ln.ArgumentError, match="NaN"):
        compiled(TOKENS[:, :1] * np.nan)
    assert all(ln.array_equal(x, before[name]) for name, x in cache.state_dict().items())


def test_under_autocast_the_cache_is_half_precision(reference):
    layer, cache = block(), nn.KVCache(8)
    with ln.autocast():
        pieces = ln.concat([layer(x, is_causal=True, cache=cache) for x in np.split(TOKENS, 2, 1)], 1)
        assert_close(pieces, layer(TOKENS, is_causal=True).numpy(), tolerance=2e-2)
    assert cache.keys.dtype == cache.values.dtype == ln.bfloat16


def test_a_cache_that_was_filled_under_autocast_goes_on_without_it(reference):
    layer, cache = block(), nn.KVCache(8)
    with ln.autocast():
        layer(TOKENS[:, :3], is_causal=True, cache=cache)
    rest = layer(TOKENS[:, 3:], is_causal=True, cache=cache)
    assert_close(rest, layer(TOKENS, is_causal=True).numpy()[:, 3:], tolerance=2e-2)


@pytest.mark.parametrize("wrap", [lambda function: function, ln.compile], ids=["eager", "compiled"])
def test_two_layers_cannot_share_a_cache(wrap, reference):
    first, second, cache = block(), block(), nn.KVCache(20)
    with pytest.raises(ln.ArgumentError, match="keys of another attention layer"):
        wrap(lambda x: second(first(x, cache=cache), cache=cache))(TOKENS)
    with pytest.raises(ln.DTypeError, match=r"one nn\.KVCache, not a list"):
        first(TOKENS, cache=[cache])
    cache.reset()
    assert_close(second(TOKENS, cache=cache), second(TOKENS).numpy())
    twin, twins_cache = copy.deepcopy((second, cache))
    assert_close(twin(TOKENS, cache=twins_cache), second(TOKENS, cache=cache).numpy())


class Repeated(nn.Layer):
    """One block at every depth, as in ALBERT."""

    def __init__(self):
        self.block = block()

    def forward(self, x, caches):
        for cache in caches:
            x = self.block(x, is_causal=True, cache=cache)
        return x


@pytest.mark.parametrize("wrap", [lambda function: function, ln.compile], ids=["eager", "compiled"])
def test_a_layer_that_is_applied_twice_needs_two_caches(wrap, reference):
    model, caches = Repeated(), [nn.KVCache(20), nn.KVCache(20)]
    pieces = [wrap(model)(x, caches) for x in np.split(TOKENS, 2, 1)]
    assert_close(ln.concat(pieces, 1), model(TOKENS, [None, None]).numpy())
    with pytest.raises(ln.ArgumentError, match="one call of this Repeated appends twice"):
        wrap(model)(TOKENS, [nn.KVCache(20)] * 2)


def test_a_layer_that_resets_a_cache_may_loop_over_tokens(reference):
    layer, cache = block(), nn.KVCache(6)

    def generate(tokens):
        cache.reset()
        return ln.concat([layer(x, is_causal=True, cache=cache) for x in ln.split(tokens, 3, 1)], 1)

    assert_close(nn.Sequential(generate)(TOKENS), layer(TOKENS, is_causal=True).numpy())


def _copies(job, state):
    return job.work.name == "copy" and any(buffer.external and buffer.nbytes == state.nbytes for buffer in job.writes)


@pytest.mark.parametrize("wrap", [lambda function: function, ln.compile], ids=["eager", "compiled"])
def test_a_full_cache_and_another_batch_are_refused(wrap, reference):
    layer, cache = block(), nn.KVCache(7)
    step = wrap(lambda x: layer(x, cache=cache))
    step(TOKENS)
    with pytest.raises(ln.BoundsError, match="KV cache of 7 tokens is full"):
        step(TOKENS[:, :2])
    with pytest.raises(ln.ShapeError, match="cache holds shape"):
        step(TOKENS[:1, :1])
    assert cache.length == 6


# Bags

INDICES = np.array([3, 1, 1, 0, 4, 2, 2, 0])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        ([INDICES.reshape(2, 4)], {}),
        ([INDICES, np.array([0, 0, 3, 4, 8])], {"padding_idx": 0}),
        ([INDICES, np.array([0, 2, 2, 8])], {"include_last_offset": True}),
    ],
)
def test_embedding_bag(inputs, options, mode, reference):
    ours, theirs = (kind(5, 3, mode=mode, **options) for kind in (nn.EmbeddingBag, torch_module().nn.EmbeddingBag))
    assert_like_torch(ours, theirs, *inputs)


def test_embedding_bag_with_weights(reference):
    ours, theirs = (kind(5, 3, mode="sum") for kind in (nn.EmbeddingBag, torch_module().nn.EmbeddingBag))
    assert_like_torch(ours, theirs, INDICES, np.array([0, 5]), drawn(8))


@pytest.mark.parametrize("offsets", [[1, 2], [0, 3, 2], [0, 9], [0, -1]])
def test_bad_offsets_are_refused(offsets, reference):
    with pytest.raises(ln.BoundsError, match="offsets must start at 0"):
        nn.EmbeddingBag(5, 3)(INDICES, offsets)
