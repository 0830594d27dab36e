"""Everyday lines of SINGA 1.1, 1.2 and 2.0, and the attributes that their programs assign to."""

import numpy as np
import pytest
from PIL import Image
from support.singa_tensors import assert_holds, drawn, elements, of, parameter

import lionet as ln
from lionet.singa import autograd, data, layer, net, opt, optimizer, sonnx, tensor

pytestmark = pytest.mark.usefixtures("reference", "training")

X = drawn(3, 4)


def test_the_sum_of_everything_serves_as_a_number():
    total = 0.5 + tensor.sum(of([[1.0, 2.0]]))
    assert ("%.2f %d" % (total, total), f"{total / 2:.2f}", float(total)) == ("3.50 3", "1.75", 3.5)  # noqa: UP031
    with pytest.raises(ln.DTypeError, match="one element"):
        float(of(X))
    assert (-total, abs(0 - total), total**2, round(total / 3, 2)) == (-3.5, 3.5, 12.25, 1.17)


def test_only_a_single_sum_or_comparison_can_be_false():
    total = tensor.sum(of([1.0, -1.0]))
    assert not any([total, total > 0, total + 1 < 1, total != 0, tensor.gt(total, 0)])
    assert all([total == 0, total + 1 > 0, of([0.0]), of([0.0, 0.0]) > 1])
    assert max(5.0, total) == 5


def test_older_names():
    x = of(X)
    assert_holds(tensor.relu(x), X.clip(0))
    assert_holds(autograd.soft_max(x), np.exp(X) / np.exp(X).sum(1, keepdims=True))
    assert_holds(autograd.soft_max(x, 1), np.exp(X) / np.exp(X).sum(0))
    x.singa_tensor = of([1.0]).singa_tensor
    assert_holds(x, [1])


def test_same_pads_by_half_the_kernel_where_later_versions_refuse():
    x = of(drawn(1, 1, 8, 9))
    same, padded = (layer.MaxPooling2D("p", 3, 2, pad=pad).forward(False, x) for pad in (None, 1))
    assert_holds(same, elements(padded))
    assert layer.MaxPooling2D("p", 3, 2, input_sample_shape=(1, 9, 9)).get_output_sample_shape() == (1, 4, 4)


def test_gradients_are_found_by_their_parameter_and_stop_at_a_frozen_operator():
    first, second = parameter([2.0]), parameter([3.0])
    hidden = autograd.mul(first, first)
    assert_holds(autograd.gradients(autograd.mul(hidden, second))[first], [12])
    hidden.creator.requires_grad = False
    assert list(autograd.gradients(autograd.mul(hidden, second))) == [id(second)]


def test_an_imported_model_is_trained_through_tensors():
    pytest.importorskip("onnx")
    x, dense = of(X), layer.Gemm(1, bias=False)
    rep = sonnx.prepare(sonnx.to_onnx([x], [dense(x)]), x.device)
    opt.SGD(1)(autograd.reduce_sum(rep.run([x])[0]))
    assert_holds(rep.tensor_map["W"], elements(dense.W) - X.sum(0))
    rep.layers.pop()
    with pytest.raises(ln.UnsupportedError, match="layers cannot be changed"):
        rep.run([x])


def test_what_is_assigned_to_a_classic_optimiser_counts():
    sgd, weight = optimizer.SGD(lr=1), of([8.0])
    sgd.lr_gen = lambda epoch: epoch / 2
    sgd.learning_rate_multiplier["w"], sgd.regularizers["w"] = 2, optimizer.L2Regularizer(0.25)
    assert_holds(sgd.apply(1, of([1.0]), weight, "w"), [5])
    sgd.lr, sgd.constraints["v"] = 3, optimizer.L2Constraint(0.5)
    assert_holds(sgd.apply(1, of([1.0]), weight, "v"), [3.5])


def test_a_nets_last_layer_can_be_replaced():
    ffn = net.FeedForwardNet()
    ffn.add(layer.Dense("hidden", 3, input_sample_shape=(4,)))
    ffn.add(layer.Dense("head", 9))
    ffn.layers = ffn.layers[:-1]
    ffn.add(layer.Dense("head", 2))
    assert ffn.predict(of(X)).shape == (3, 2)


def test_a_batch_iterator_starts_with_its_attributes_as_they_are(tmp_path):
    (tmp_path / "list").write_text("a.png 1\n")
    batches = data.ImageBatchIter(tmp_path / "list", 1, None)
    batches.batch_size, batches.image_transform = 3, lambda path: [Image.new("RGB", (2, 2))]
    batches.start()
    try:
        assert next(batches)[0].shape == (3, 3, 2, 2)
    finally:
        batches.end()
