"""Real jobs of 2, 3 and 4 ranks, against one process and against NumPy. The ranks run support/rank_cases.py."""

import math

import numpy as np
import pytest
from support import jobs
from support import rank_cases as cases

import lionet as ln
from lionet import optim

pytestmark = [jobs.needs_mpi, pytest.mark.usefixtures("reference")]


@pytest.fixture(scope="module", params=[2, 3, 4])
def size(request):
    return request.param


@pytest.fixture(scope="module")
def found(size, tmp_path_factory):
    return jobs.results(tmp_path_factory.mktemp("job"), "rank_cases", size)


def assert_same(got, wanted, tolerance=1e-5):
    assert got.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(got[name], wanted[name], rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("case", ["eager", "compiled", "made_beforehand"])
def test_plain_matches_one_process_on_the_combined_batch(found, case):
    assert_same(found[case][0], cases.alone())
    assert all(each == found[case][0] for each in found[case])


def test_a_compiled_step_may_change_its_shapes_on_each_rank(found, size):
    weight = np.ones(3)
    for batches in zip(*map(cases.sequences, range(size)), strict=True):
        weight -= 0.1 * np.mean([2 * weight * np.square(x).mean((0, 1)) / 3 for x in batches], 0)
    np.testing.assert_allclose(found["changing_shapes"], [weight] * size, rtol=1e-5)


def test_weights_that_rank_0_changes_before_the_first_step_reach_all(found):
    net, (x, y) = cases.network(), cases.images(12)
    net(x)
    net[3].weight.assign(0.02)
    cases.stepper(net, optim.SGD(net, lr=0.1), graph=False)(x, y)
    for each in found["loaded_by_rank_0_later"]:
        assert_same(each, net.state_dict())


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_sync_batch_norm_matches_plain_batch_norm_in_one_process(found, mode):
    uneven, empty = cases.alone(lambda: cases.normalised(sync=False)), cases.with_an_empty_rank(graph=False)
    for each in found["sync_batch_norm"]:
        assert_same(each[mode]["uneven"], uneven)
        assert_same(each[mode]["empty"], empty)


def test_sync_batch_norm_keeps_its_digits_and_refuses_what_it_cannot_do(found, size):
    results, ranks = found["sync_batch_norm"], np.arange(size)
    np.testing.assert_allclose([each["far from zero"] for each in results], (ranks - ranks.mean()) / ranks.std())
    assert all("more than one value" in each["one value"] and "second derivative" in each["twice"] for each in results)


def test_the_weight_of_a_branch_is_updated_only_if_some_rank_takes_it(found, size):
    np.testing.assert_allclose(found["branches"], np.full((size, 2), 1 - 0.1 * (1 / size + 1)), rtol=1e-6)


def test_a_sparse_embedding_updates_the_rows_that_any_rank_looked_up(found):
    for place, (_, tied) in enumerate(cases.SPARSE_CASES):
        for states in found["sparse_embedding"]:
            assert_same(states[place], cases.sparse_embedding(wrap=False, tied=tied))


def test_ranks_count_by_the_samples_that_they_name(found, size):
    samples = size * (size - 1) // 2
    np.testing.assert_allclose(found["given_samples"], [[-(samples + 1) / 2, -(size - 1) / 2]] * size, rtol=1e-6)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize("loop", [*cases.LOOPS, "indices", "apply"])
def test_sample_counts_follow_the_data_whatever_other_loaders_are_open(found, loop, mode):
    state, _ = found["loops"][0][f"{loop}, {mode}"]
    assert_same({key.replace("layer.", ""): value for key, value in state.items()}, cases.alone())
    assert all(each[f"{loop}, {mode}"][1] <= 2 for each in found["loops"])  # captures: full batches, and the last


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize("program", cases.EXACT)
def test_uneven_batches_give_the_weights_of_one_process(found, program, mode):
    state, warned = found["programs"][0][mode][program]
    assert_same(state, cases.run_program(cases.EXACT[program])[0])
    assert warned == []


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize("program", cases.INEXACT)
def test_ranks_that_cannot_be_weighted_exactly_cause_a_warning(found, program, mode):
    warned = found["programs"][0][mode][program]
    assert warned and all(cases.INEXACT[program][2] in message for message in warned)


def test_ranks_count_the_same_for_batches_that_no_loader_has_split(found, size):
    assert found["own_batches"] == pytest.approx([(size - 1) / 2] * size)


def test_sample_counts_cause_no_captures_and_do_not_show_in_results(found, size):
    assert found["loader_in_the_step"] == [[1, "ndarray", "int64"]] * size


def test_the_all_reduce_overlaps_the_backward_pass(found):
    assert min(found["overlap"]) >= 40_000


def flat_gradients(size, step):
    pairs = (cases.gradients(rank, step) for rank in range(size))
    return np.array([np.concatenate([(m * np.float32(1e-6**step)).ravel(), v]) for m, v in pairs], np.float64)


@pytest.mark.parametrize("scheme", ["topk:0.1", "threshold:1.5", "threshold:0.01"])
def test_sparse_exchanges_follow_singas_formula(found, size, scheme):
    name, setting = scheme.split(":")
    residuals, total = np.zeros((size, 127)), 0
    for step in range(3):
        owed = residuals + flat_gradients(size, step)
        least = np.sort(abs(owed))[:, [-math.ceil(float(setting) * 127)]] if name == "topk" else float(setting)
        kept = np.where(abs(owed) >= least, owed, 0)
        residuals, total = owed - kept, total + kept.mean(0)
        np.testing.assert_allclose(
            [each[scheme]["totals"][step] for each in found["formulas"]], [total] * size, atol=1e-5
        )
    for rank, each in enumerate(found["formulas"]):
        np.testing.assert_allclose(each[scheme]["state"]["exchange:0.residual"], residuals[rank, :120], atol=1e-5)


def test_powersgd_sends_a_low_rank_and_loses_nothing(found, size):
    results = [each["powersgd:2"] for each in found["formulas"]]
    first, last = np.array(results[0]["totals"])[[0, -1]]
    mean = flat_gradients(size, 0).mean(0)[:120].reshape(12, 10)
    basis = np.linalg.svd(first[:120].reshape(12, 10)).U[:, :2]
    np.testing.assert_allclose(first[:120].reshape(12, 10), basis @ basis.T @ mean, atol=1e-5)

    held_back = np.mean(
        [each["state"]["exchange:0.residual"] + each["state"]["exchange:1.residual"] for each in results], 0
    )
    np.testing.assert_allclose(
        last + held_back, sum(flat_gradients(size, step).mean(0) for step in range(3)), atol=1e-5
    )
    assert all(each["totals"] == results[0]["totals"] for each in results)


def test_half_rounds_and_does_not_overflow(found, size):
    exact = flat_gradients(size, 0).mean(0)
    errors = abs(found["formulas"][0]["half"]["totals"][0] - exact)
    assert 1e-5 < errors.max() < 2e-3
    huge = np.diff(found["formulas"][0]["huge"]["totals"], axis=0)[0, :120]
    np.testing.assert_allclose(huge / 1e6, flat_gradients(size, 1).mean(0)[:120], atol=2e-3)


def test_partial_averages_one_bucket_of_weights_after_another(found, size):
    totals = np.zeros((size, 127))
    for step, bucket in enumerate([slice(0, 120), slice(120, None), slice(0, 120)]):
        totals += flat_gradients(size, step)
        totals[:, bucket] = totals[:, bucket].mean(0)
        np.testing.assert_allclose([each["partial"]["totals"][step] for each in found["formulas"]], totals, atol=1e-5)


@pytest.mark.parametrize("scheme", cases.SCHEMES)
def test_each_scheme_learns_with_one_capture(found, scheme):
    results = [each[scheme] for each in found["learning"]]
    assert all(each == results[0] for each in results)
    assert results[0]["accuracy"] > 0.95
    assert results[0]["captures"] == 1


def test_compressed_exchanges_send_less(found, size):
    sent = found["bytes"][0]
    assert sent["plain"] == pytest.approx(2 * 360_000 * (size - 1) / size, rel=0.001)
    assert sent["plain"] / sent["half"] == pytest.approx(2, rel=0.01)
    assert sent["plain"] / sent["topk"] > 20
    assert sent["plain"] / sent["powersgd"] > 20


def test_asynchronous_ranks_do_not_wait_and_no_update_is_lost(found, size):
    assert found["not_waiting"] == [dict.fromkeys(["downpour", "hogwild"], [size * (size + 1) / 2] * 5)] * size


def test_a_failed_step_changes_no_residual(found):
    for undisturbed, disturbed in found["failed_step"]:
        assert any("residual" in key for key in undisturbed)
        assert disturbed == undisturbed


def test_collectives(found, size):
    stacked = np.array([[[1.0, -2.0]]]) * np.arange(1, size + 1)[:, None, None]
    wanted = {op: getattr(stacked, op)(0) for op in ("sum", "mean", "max", "min")}
    for rank, each in enumerate(found["collectives"]):
        for mode in ("eager", "compiled"):
            assert_same(each[mode], wanted | {"broadcast": stacked[-1], "gather": stacked})
        assert each["kinds"] == [
            ["int64", size],
            ["int64", size * 2**40 + sum(range(size))],
            ["float64", pytest.approx(0.1 * size, rel=1e-15)],
            ["int64", [200 * size]],
            ["bfloat16", [size, size]],
            ["float32", []],
        ]
        assert each["large mean"] == 60000 - 32 * (size - 1)
        assert math.isnan(each["nan"])
        assert each["gradient"] == [sum(range(size + 1)) * (1 + (rank < 2))] * 2
        assert each["world"] == {"rank": rank, "size": size, "local_rank": rank, "local_size": size}


def test_long_messages_go_in_chunks(found, size):
    numbers = np.arange(100.0) + np.arange(size)[:, None]
    assert found["long_messages"] == [[numbers.tolist(), numbers.sum(0).tolist(), numbers[0].tolist()]] * size


def test_the_loader_splits_each_global_batch_into_local_batches(found, size):
    def joined(name):
        return [
            np.concatenate(shares).tolist() for shares in zip(*(each[name] for each in found["loader"]), strict=True)
        ]

    *early, full, short = (batch.tolist() for batch in ln.data.Loader(np.arange(41), 10, shuffle=True, seed=0))
    assert joined("shuffled") == [*early, full + short]
    assert joined("dropping") == np.arange(40).reshape(4, 10).tolist()
    weighted = ln.data.Loader(np.arange(41), 10, seed=0, sampler=ln.data.WeightedRandomSampler(np.arange(41), 20))
    assert joined("weighted") == [batch.tolist() for batch in weighted]
    assert joined("foreign") == np.arange(20).reshape(2, 10).tolist()  # rank 0's order
    for each in found["loader"]:
        assert each["length"] == 4
        assert {len(batch) for batch in each["dropping"]} <= {10 // size, -(-10 // size)}
        assert np.concatenate(each["whole"]).tolist() == list(range(41))
        assert f"a batch of 1 cannot be shared among {size} ranks" in each["too small"]


def test_ranks_that_are_seeded_alike_draw_other_noise_for_their_local_batches(found, size):
    before, *later = np.transpose(found["noise"])
    assert len(set(before)) == 1
    assert len(set(np.ravel(later))) == 2 * size
    assert found["noise"][0] == [ln.random.uniform().item() for _ in range(3)]


def test_an_optimiser_without_distopt_refuses_to_train_on_local_batches(found):
    for (error,), unsharded, wrapped in found["unwrapped"]:
        assert error.startswith("DistributedError") and "DistOpt" in error
        assert unsharded == wrapped == [None]


def test_no_shared_memory_has_a_name_that_a_killed_job_could_leave_behind(found):
    assert all(line.endswith("(deleted)") for lines in found["shared_files"] for line in lines)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_split_layers_match_whole_ones(found, size, mode):
    assert_same(found["split"][0][mode], cases.alone())
    assert [each["rows"] for each in found["split"]] == [len(part) for part in np.array_split(range(7), size)]


def test_the_hybrid_alexnet_matches_the_unsplit_one(found):
    ln.seed(0)
    untrained = cases.small_alexnet()
    untrained(cases.photos()[0])
    wanted = cases.alone(cases.small_alexnet, dataset=cases.photos(), batch_size=9)
    assert abs(wanted["ip6.weight"] - untrained.ip6.weight).max() > 1e-4
    assert_same(found["hybrid_alexnet"][0], wanted, tolerance=1e-6)


@pytest.mark.parametrize("mode", ["eager", "compiled", "wholly"])
def test_pinned_layers_match_ordinary_ones(found, mode):
    assert_same({key.replace("layer.", ""): value for key, value in found["pinned"][0][mode].items()}, cases.alone())


def test_a_pinned_layer_is_on_its_rank_only(found, size):
    own = [[name for name in each["own"] if name.endswith("layer.weight")] for each in found["pinned"]]
    assert own == [["5.layer.weight"], ["3.layer.weight"], [], []][:size]


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_gradients_come_back_through_send_and_receive(found, mode):
    net = cases.network()
    step = cases.stepper(net, optim.SGD(net, lr=0.1), graph=False)
    for _ in range(3):
        step(*cases.images(8))
    assert_same(found["pipeline"][0][mode] | found["pipeline"][1][mode], net.state_dict())
