"""Updates of an embedding that cost by the rows looked up, against PyTorch."""

import numpy as np
import pytest
from support.twins import torch_module

import lionet as ln
from lionet import nn, optim
from lionet._optim import sparse
from lionet._optim.loss_scaling import LossScaler

TABLE = np.random.default_rng(0).standard_normal((40, 3))
BATCHES = np.array([[1, 5, 5, 0, 9], [9, 2, 1, 1, 39], [7, 7, 7, 7, 7], [0, 5, 3, 2, 9]])
FACTORS = np.array([[1.0], [2], [-1], [3], [0]])  # so the last row is looked up, but has a gradient of zero


@pytest.fixture(autouse=True)
def _small_tables_count(monkeypatch):
    monkeypatch.setattr(sparse, "MIN_TABLE_SIZE", 0)


def loss_of(table, ids, factors, tied):
    loss = (table(ids).square() * factors).sum() + table(ids[:2]).sum()
    return loss + (table(ids) @ table.weight.T).tanh().sum() if tied else loss


def trainer(make, *, compiled=False, tied=False, **options):
    table = nn.Embedding(*TABLE.shape, **options).to(ln.float64)
    table.load_state_dict({"weight": TABLE})
    optimizer, factors = make(table), ln.tensor(FACTORS, ln.float64)

    def step(ids):
        optimizer.minimize(loss_of(table, ids, factors, tied))

    return table, optimizer, ln.compile(step) if compiled else step


def trained(make, **options):
    table, _, step = trainer(make, **options)
    for ids in BATCHES:
        step(ids)
    return table.weight.numpy()


def trained_by_torch(name, settings, *, clip_norm=None, tied=False, **options):
    torch = torch_module()
    table = torch.nn.Embedding.from_pretrained(torch.tensor(TABLE), freeze=False, **options)
    optimizer = getattr(torch.optim, name)(table.parameters(), lr=0.1, **settings)
    for ids in BATCHES:
        optimizer.zero_grad()
        loss_of(table, torch.tensor(ids), torch.tensor(FACTORS), tied).backward()
        if clip_norm:  # PyTorch's own function takes no sparse gradients
            table.weight.grad *= min(clip_norm / (table.weight.grad.to_dense().norm().item() + 1e-6), 1)
        optimizer.step()
    return table.weight.detach().numpy()


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("options", [{}, {"padding_idx": 5}, {"clip_norm": 0.5}, {"tied": True}], ids=str)
@pytest.mark.parametrize(
    ("ours", "theirs", "settings", "is_sparse"),
    [
        (optim.SGD, "SGD", {}, False),
        (optim.SGD, "SGD", {"weight_decay": 0.1}, False),
        (optim.AdaGrad, "Adagrad", {}, False),
        (optim.Adam, "Adam", {}, False),
        (optim.SGD, "SGD", {"momentum": 0.9}, True),
        (optim.AdaGrad, "Adagrad", {}, True),
        (optim.Adam, "SparseAdam", {"eps": 0.1}, True),
    ],
)
def test_updates_match_pytorch(ours, theirs, settings, is_sparse, options, reference):
    theirs = "Adam" if theirs == "SparseAdam" and "tied" in options else theirs  # a tied weight's gradient is dense
    expected = trained_by_torch(theirs, settings, sparse=is_sparse, **options)
    layer_options = {name: value for name, value in options.items() if name != "clip_norm"}

    def make(table):
        return ours(table, lr=0.1, clip_norm=options.get("clip_norm"), **settings)

    np.testing.assert_allclose(trained(make, sparse=is_sparse, **layer_options), expected, atol=1e-10)


def test_a_compiled_lazy_step_matches_pytorch():
    got = trained(lambda table: optim.Adam(table, lr=0.1), compiled=True, sparse=True, padding_idx=0)
    np.testing.assert_allclose(got, trained_by_torch("SparseAdam", {}, sparse=True, padding_idx=0), atol=1e-10)


@pytest.mark.parametrize("kind", [optim.AdamW, optim.Adamax, optim.RMSProp, optim.AdaDelta])
def test_a_lazy_update_is_the_ordinary_one_on_the_rows_looked_up(kind, reference):
    def make(table):
        return kind(table, lr=0.1, eps=1e-30, weight_decay=0.1, clip_value=1)

    (lazy, _, lazy_step), (dense, _, dense_step) = trainer(make, sparse=True), trainer(make)
    for step in (lazy_step, dense_step) * 2:
        step(BATCHES[0])
    is_used = np.isin(np.arange(40), BATCHES[0])[:, None]
    np.testing.assert_allclose(lazy.weight, np.where(is_used, dense.weight, TABLE), atol=1e-12)


def test_a_lazy_run_resumes_from_a_file(tmp_path, reference):
    table, adam, step = trainer(optim.Adam, sparse=True)
    step(BATCHES[0])
    step(BATCHES[1])
    for name, part in (("table", table), ("adam", adam)):
        ln.save(tmp_path / name, part.state_dict())
    table, adam, step = trainer(optim.Adam, sparse=True)
    table.load_state_dict(ln.load(tmp_path / "table"))
    adam.load_state_dict(ln.load(tmp_path / "adam"))
    step(BATCHES[2])
    step(BATCHES[3])
    np.testing.assert_array_equal(table.weight, trained(optim.Adam, sparse=True))


def test_an_overflow_or_an_empty_batch_changes_no_row(reference):
    table, adam, _ = trainer(optim.Adam, sparse=True)
    LossScaler().minimize(adam, (table(BATCHES[0]) * np.inf).sum())
    assert adam.steps == 0
    adam.minimize(table(BATCHES[0][:0]).sum())
    np.testing.assert_array_equal(table.weight, TABLE)


@pytest.mark.parametrize("graph", [False, True])
def test_accumulated_batches_get_the_lazy_update_of_one_large_batch(graph, reference):
    def fitted(batch_size, accumulate):
        table = nn.Embedding(*TABLE.shape, sparse=True)
        table.load_state_dict({"weight": TABLE})
        ids, adam = BATCHES.ravel(), optim.AdamW(table, lr=0.1, weight_decay=0.5)
        batches = ln.data.Loader((ids, ids % 3), batch_size, shuffle=False)
        ln.fit(table, batches, epochs=2, optimizer=adam, accumulate=accumulate, graph=graph)
        return table.weight.numpy()

    got = fitted(5, 2)
    np.testing.assert_allclose(got, fitted(10, 1), atol=1e-6)
    np.testing.assert_array_equal(got[10:39], TABLE[10:39].astype(np.float32))


def test_grad_gives_a_dense_gradient(reference):
    table, _, _ = trainer(optim.SGD, sparse=True)
    gradient = ln.grad(table(BATCHES[0]).sum(), table.weight)
    np.testing.assert_array_equal(gradient[:, 0], np.bincount(BATCHES[0], minlength=40))


@pytest.mark.parametrize("kind", [optim.SGD, optim.AdaGrad])
def test_an_exact_step_makes_no_pass_over_the_table(kind):
    table = nn.Embedding(2000, 8)
    optimizer = kind(table, lr=0.1, clip_norm=1)

    def step(ids):
        optimizer.minimize(table(ids).square().sum() + table.weight[ids].sum())

    kernels = ln.profile(ln.compile(step), BATCHES[0], runs=1).kernels
    assert [each.name for each in kernels if each.nbytes >= table.weight.nbytes and "rows" not in each.name] == []
    address = table.weight._value.data.address
    step(BATCHES[1])
    assert table.weight._value.data.address == address
