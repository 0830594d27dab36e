"""The schedules that have PyTorch's names, against PyTorch's."""

import numpy as np
import pytest

import lionet as ln
from lionet import nn, optim

torch = pytest.importorskip("torch")

CASES = {
    "MultiStepLR": (optim.MultiStepLR(0.5, [9, 3, 9], gamma=0.3), {"milestones": [3, 9, 9], "gamma": 0.3}),
    "LinearLR": (optim.LinearLR(0.5, 20, final=0.1), {"start_factor": 1, "end_factor": 0.2, "total_iters": 20}),
    "OneCycleLR": (optim.OneCycleLR(0.5, 45), {"max_lr": 0.5, "total_steps": 45, "cycle_momentum": False}),
    "CosineAnnealingWarmRestarts": (optim.CosineAnnealingWarmRestarts(0.5, 7, final=0.1), {"T_0": 7, "eta_min": 0.1}),
    "CosineAnnealingWarmRestarts, growing": (
        optim.CosineAnnealingWarmRestarts(0.5, 3, growth=3),
        {"T_0": 3, "T_mult": 3},
    ),
}


def torch_rates(name, settings, arguments):
    sgd = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.5)
    scheduler = getattr(torch.optim.lr_scheduler, name)(sgd, **settings)
    for each in arguments:
        yield sgd.param_groups[0]["lr"]
        sgd.step()
        scheduler.step(*each)


@pytest.mark.parametrize("name", CASES)
def test_rates(name):
    schedule, settings = CASES[name]
    wanted = list(torch_rates(name.partition(",")[0], settings, [()] * 45))
    np.testing.assert_allclose(ln.compile(lambda steps: schedule(steps))(np.arange(45)), wanted, rtol=1e-9)


@pytest.mark.usefixtures("reference")
@pytest.mark.parametrize("steps", [1, 2, 3, 4])
def test_a_very_short_cycle_stays_within_its_rates(steps):
    rates = optim.OneCycleLR(1, steps)(np.arange(6)).numpy()
    assert ((rates > 0) & (rates <= 1)).all() and rates[-1] == pytest.approx(4e-6)


@pytest.mark.usefixtures("reference")
@pytest.mark.parametrize("mode", ["min", "max"])
def test_a_plateau_with_a_new_scheduler_at_each_epoch(mode):
    settings = {"mode": mode, "factor": 0.5, "patience": 1, "threshold": 0.05, "cooldown": 2, "min_lr": 0.02}
    values, sgd, state = 1 + np.random.default_rng(0).random(40), optim.SGD(nn.Linear(1), lr=0.5), None
    for value, wanted in zip(values, torch_rates("ReduceLROnPlateau", settings, values[:, None]), strict=False):
        assert sgd.lr == wanted
        plateau = optim.ReduceLROnPlateau(sgd, **settings)
        plateau.load_state_dict(state or plateau.state_dict())
        plateau.step(value)
        state = plateau.state_dict()
    assert sgd.lr == 0.02


def test_a_plateau_does_not_replace_a_schedule():
    with pytest.raises(ln.ArgumentError, match="not a schedule"):
        optim.ReduceLROnPlateau(optim.SGD(nn.Linear(1), lr=optim.LinearLR(1, 5)))
