"""A wrong argument gives one of Lionet's errors, and not whatever Python raises deep inside."""

import numpy as np
import pytest
from PIL import Image

import lionet as ln
from lionet.singa import (
    autograd,
    device,
    image_tool,
    initializer,
    layer,
    loss,
    metric,
    net,
    opt,
    optimizer,
    singa_wrap,
    tensor,
    utils,
)

pytestmark = [pytest.mark.usefixtures("reference", "training"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def ones(*shape):
    return tensor.ones(shape or (2, 2))


def images():
    return ones(2, 4, 2, 2)


def wrong_arguments():
    return None, "text", -1, 1.5, [], [1, 2, 3], np.ones((2, 2), "f4"), ones(3), ones().data, tensor.Tensor()


def each(owner, names, *arguments):
    return [(getattr(owner, name), *arguments) for name in names.split()]


def built(cls, *inputs):
    """A function of a layer's settings that also calls the layer."""
    return lambda *settings: cls(*settings)(*inputs)


def of_tensor():
    return [
        *each(tensor, "abs to_numpy to_host zeros_like ones_like contiguous sum_rows sum_columns", ones()),
        *each(tensor, "add pow softmax lt", ones(), ones()),
        *each(tensor, "sum average", ones(), 0),
        *each(tensor, "reshape transpose", ones(), (1, 0)),
        *each(tensor, "zeros random", (2, 2), device.get_default_device()),
        *each(tensor, "gaussian uniform", 0, 1, ones()),
        *each(tensor, "add_row add_column", 1, ones(2), 1, ones()),
        *each(ones(), "copy_data copy_from reset_like add_row __add__ __iadd__", ones()),
        *each(ones(), "set_value bernoulli as_type to_type __getitem__ copy_from_numpy to_device", 1),
        (tensor.Tensor, (2, 2), None, 0, None),
        (tensor.product, (2, 2)),
        (tensor.from_numpy, np.ones(2), None),
        (tensor.from_raw_tensors, [ones().data]),
        (tensor.repeat, ones(), 2, 0),
        (tensor.concatenate, [ones()], 0),
        (tensor.axpy, 1, ones(), ones()),
        (tensor.mult, ones(), ones(), ones(), 1, 1),
        (tensor.tensordot, ones(), ones(), 1),
        (tensor.einsum, "ij,jk->ik", ones(), ones()),
        (tensor.copy_data_to_from, ones(), ones(), 1, 0, 0),
    ]


def of_singa_wrap():
    x = ones().data
    return [
        *each(singa_wrap, "Abs DefaultTranspose", x),
        *each(singa_wrap, "__add__ Mult", x, x),
        *each(singa_wrap, "Reshape Transpose", x, [1, 0]),
        *each(x, "GetFloatValue SetFloatValue AsType CopyFloatDataFromHostPtr", 1),
        (singa_wrap.SoftMax, x, 1),
        (singa_wrap.SliceOn, x, 0, 1, 0),
        (singa_wrap.ConcatOn, [x], 0),
        (singa_wrap.Gaussian, 0, 1, x),
        (singa_wrap.Axpy, 1, x, x),
    ]


def of_autograd():
    x, raw = ones(), images().data
    conv, pool = singa_wrap.ConvHandle(raw, 1, 1, 0, 4, 2, False), singa_wrap.PoolingHandle(raw, 1, 1, 0)
    return [
        *each(autograd, "add sum max prelu matmul cossim embedding mse_loss cross_entropy softmax_cross_entropy", x, x),
        *each(autograd, "leakyrelu elu softmax flatten cast unsqueeze squeeze reduce_sum constant_of_shape", x, 1),
        *each(autograd, "selu hardsigmoid clip dropout", x, 0, 1),
        *each(autograd, "reshape transpose tile expand", x, [1, 0]),
        *each(autograd, "depth_to_space space_to_depth", images(), 2, "DCR"),
        (autograd.ctensor2numpy, raw),
        (autograd.gradients, autograd.mse_loss(x, x), 1.0),
        (autograd.where, x, x, [1, 0]),
        (autograd.add_bias, x, ones(2), 0),
        (autograd.gemm, x, x, x, 2, 2),
        (autograd.ranking_loss, x, x, 0.2),
        (autograd.globalaveragepool, images(), "channels_first"),
        (autograd.cat, [x], 0),
        (autograd.split, x, 0, [1, 1], 2),
        (autograd.slice, x, [0], [1], [0], [1]),
        (autograd.gather, x, 0, [0]),
        (autograd.scatter_elements, x, x, x, 0),
        (autograd.pad, x, "constant", [0] * 4, 0),
        (autograd.upsample, x, "nearest", [1, 1]),
        (autograd.onehot, 0, x, 2, [0, 1]),
        (autograd.conv2d, conv, images(), ones(2, 4), None, (0,) * 4),
        (autograd.pooling_2d, pool, images(), (0,) * 4),
        (autograd.batchnorm_2d, singa_wrap.BatchNormHandle(0.9, raw), images(), *(ones(4) for _ in range(4))),
    ]


def of_layer():
    x, dense = ones(), layer.Linear(2)
    dense(x)
    return [
        *each(dense, "set_params set_states", dense.get_params()),
        *each(dense, "device_check dtype_check", x, ones()),
        *((lambda x, cls=cls: cls(2)(x), x) for cls in (layer.Linear, layer.Gemm, layer.MaxPool2d, layer.BatchNorm2d)),
        *((lambda x, cls=cls: cls(2, 2)(x), x) for cls in (layer.Embedding, layer.Conv2d, layer.SeparableConv2d)),
        (lambda *inputs: layer.RNN(2, 2)(*inputs), [x], x),
        (lambda *inputs: layer.LSTM(2, 2)(*inputs), [x], (x, x)),
        (lambda *inputs: layer.CudnnRNN(2, use_mask=True)(*inputs), ones(2, 1, 2), None, None, ones(2)),
        (built(layer.Gemm, x), 2, 1.0, 1.0),
        (built(layer.Conv2d, images()), 4, 2, 1, 1, 0),
        (built(layer.Pooling2d, images()), 2, 1, 0),
        (built(layer.MaxPool1d, images()), 2, 1, 0),
    ]


def of_opt():
    sgd = opt.SGD(momentum=0.9)
    return [
        *each(sgd, "update", ones(), ones()),
        (sgd, ones(1)),
        (opt.Adam().apply, "w", ones(), ones()),
        (sgd.set_states, sgd.get_states()),
        (sgd.register, [ones()], {"lr": 0.1}),
        (opt.SGD, 0.1, 0.9, 0, 0),
        (lambda *settings: opt.ExponentialDecay(*settings)(ones(1)), 0.1, 2, 0.5),
        (opt.Constant(0.1), ones(1)),
    ]


def of_the_classic_modules():
    x, labels = ones(), ones(2)
    ffn = net.FeedForwardNet(loss.SoftmaxCrossEntropy(), metric.Accuracy())
    dense = ffn.add(layer.Dense("d", 2, input_sample_shape=(2,)))
    return [
        *each(ffn, "train evaluate", x, labels),
        (ffn.forward, True, x, ["d"], "d"),
        (lambda *arguments: ffn.forward(True, x) and list(ffn.backward(*arguments)), x, ["d"], "d"),
        (dense.forward, True, x),
        (lambda dy: dense.forward(True, x) and dense.backward(True, dy), x),
        (layer.GRU("g", 2).forward, True, [x, tensor.Tensor()]),
        (lambda *settings: layer.Conv2D("c", *settings, input_sample_shape=(1, 3, 3)), 2, 3, 1, "same"),
        (lambda *settings: layer.Activation("a", *settings), "relu", (2,)),
        (loss.SquaredError().forward, True, x, x),
        (metric.Precision(1).forward, x, x),
        (optimizer.SGD().apply_with_lr, 0, 0.1, x, ones(), "w"),
        (optimizer.SGD().register, "w", {"lr_mult": 2}),
        (optimizer.L2Regularizer(0.1).apply, 0, x, ones()),
    ]


def of_the_rest():
    picture = Image.new("RGB", (4, 4))
    return [
        *each(initializer, "he_normal lecun_uniform eye xavier glorot msra", ones()),
        *each(initializer, "orthogonal gaussian uniform", ones(), 1),
        *each(utils, "get_output_shape get_padding_shape", "SAME_UPPER", [4], [3], [1]),
        *each(utils, "handle_odd_pad_fwd handle_odd_pad_bwd", images().data, (0, 1, 0, 1)),
        *each(device.get_default_device(), "SetRandSeed SetSkipIteration", 5),
        *each(image_tool, "crop crop_and_resize", picture, (2, 2), "center"),
        *each(image_tool, "resize color_cast enhance", picture, 1),
        *each(image_tool.ImageTool().set([picture]), "crop5 resize_by_range", (1, 2)),
        (image_tool.resize_by_hw, picture, (2, 2)),
        (image_tool.flip, picture),
    ]


@pytest.mark.parametrize(
    "calls", [of_tensor, of_singa_wrap, of_autograd, of_layer, of_opt, of_the_classic_modules, of_the_rest]
)
def test_any_argument_may_be_wrong(calls):
    faults = []
    for function, *arguments in calls():
        for place in range(len(arguments)):
            for wrong in wrong_arguments():
                try:
                    function(*arguments[:place], wrong, *arguments[place + 1 :])
                except ln.LionetError:
                    pass
                except Exception as error:
                    name = getattr(function, "__qualname__", function)
                    faults.append(f"{name}, with a {type(wrong).__name__} at {place}: {error!r:.90}")
    assert not faults, "\n".join(faults)


def test_an_array_in_the_place_of_a_tensor_is_explained():
    with pytest.raises(ln.DTypeError, match=r"make one with tensor\.from_numpy"):
        tensor.reshape(np.ones(4), (2, 2))


def test_a_fraction_is_not_cut_to_an_integer():
    with pytest.raises(ln.DTypeError, match=r"whole numbers, but got \[1\.5, 1\.0\]"):
        autograd.tile(ones(), [1.5, 1])


def test_what_singa_accepts_is_accepted():
    assert autograd.cat(ones() for _ in range(2)).shape == tensor.concatenate({0: ones(), 1: ones()}.values(), 0).shape
    weight = ones(1)
    opt.SGD(0.25, momentum=0.9).apply(id(weight), weight, ones(1))
    assert tensor.to_numpy(weight).tolist() == [0.75]


def test_weights_before_the_first_call_are_explained():
    with pytest.raises(AttributeError, match="Linear has no W before its first call"):
        layer.Linear(2).W.set_value(0)
    with pytest.raises(AttributeError, match="no attribute 'weight'"):
        layer.Linear(2).weight.set_value(0)
