import numpy as np
import pytest
from support.training import assert_same_state, drawn

import lionet as ln
from lionet import nn, zoo

pytestmark = pytest.mark.usefixtures("reference")


def small_net():
    head = nn.Sequential(nn.Flatten(), nn.Linear(10))
    return nn.Sequential(nn.Conv2d(4, 3).freeze(), nn.ReLU(), head)


def test_the_table():
    assert str(nn.summary(small_net(), drawn(2, 3, 8, 8))).splitlines() == [
        "layer              output        parameters  operations",
        "Sequential         (2, 10)            1,562      21,600",
        "  0 (Conv2d)       (2, 4, 6, 6)         112      15,552",
        "  1 (ReLU)         (2, 4, 6, 6)           0         288",
        "  2 (Sequential)   (2, 10)            1,450       5,760",
        "    2.0 (Flatten)  (2, 144)               0           0",
        "    2.1 (Linear)   (2, 10)            1,450       5,760",
        "",
        "1,562 parameters (1,450 trainable), 21,600 operations",
    ]


def test_depth_hides_rows_but_not_their_counts():
    found = nn.summary(ln.compile(small_net()), drawn(2, 3, 8, 8), depth=1)
    assert [row.name for row in found.rows] == ["", "0", "1", "2"]
    assert (found.parameters, found.operations) == (1562, 21600)


def test_resnet18_has_its_published_counts():
    found = nn.summary(zoo.create("resnet18").eval(), np.zeros((1, 3, 224, 224)))
    assert found.parameters == 11_689_512
    assert found.operations == pytest.approx(2 * 1.814e9, rel=0.005)


def test_a_shared_layer_counts_its_parameters_once_and_its_work_twice():
    layer = nn.Linear(3, bias=False)
    found = nn.summary(nn.Sequential(layer, layer), drawn(1, 3))
    assert (len(found.rows), found.parameters, found.operations) == (3, 9, 36)


def test_several_inputs_and_outputs():
    (row,) = nn.summary(nn.LSTM(4), drawn(5, 2, 3), None, lengths=np.array([1, 5])).rows
    assert row.shapes == ((5, 2, 4), (1, 2, 4), (1, 2, 4))
    assert row.operations == pytest.approx(2 * 10 * 16 * 7, rel=0.02)


def test_a_summary_changes_no_state():
    class Keeping(nn.Layer):
        last = None

        def forward(self, x):
            self.last = x + 1
            return x

    results = []
    for summarised in (False, True):
        ln.seed(0)
        net = nn.Sequential(nn.Linear(3), nn.BatchNorm1d(), nn.Dropout(), Keeping())
        if summarised:
            nn.summary(net, drawn(4, 2))
            assert net[3].last is None
        results.append({"y": net(drawn(4, 2)), **net.state_dict()})
    assert_same_state(*results)


def test_errors_name_the_layer():
    with pytest.raises(ln.ShapeError, match=r"in 0 \(Conv2d\)"):
        nn.summary(small_net(), drawn(2, 3))
    with pytest.raises(ln.DTypeError, match="takes a layer"):
        nn.summary(ln.relu, drawn(2))
    with pytest.raises(ln.DTypeError, match="not its shape"):
        nn.summary(small_net(), (2, 3, 8, 8))
