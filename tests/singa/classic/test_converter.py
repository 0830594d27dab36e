"""`converter.CaffeConverter`, against OpenCV's reading of the same files."""

import numpy as np
import pytest
from support.photo_folders import shared

import lionet as ln
from lionet.singa import layer, loss, metric, tensor
from lionet.singa.converter import CaffeConverter

EVERY_KIND = """
input: "data" input_dim: 9 input_dim: 4 input_dim: 11 input_dim: 11
layer { name: "c" type: "Convolution" bottom: "data" top: "c" param { lr_mult: 3 } param { decay_mult: 0 }
  convolution_param { num_output: 6 kernel_size: 3 group: 2 weight_filler { type: "gaussian" std: 0.25 } } }
layer { name: "r" type: "ReLU" bottom: "c" top: "r" relu_param { negative_slope: 0.1 } }
layer { name: "p" type: "Pooling" bottom: "r" top: "p" pooling_param { pool: AVE kernel_size: 2 stride: 2 pad: 1 } }
layer { name: "n" type: "LRN" bottom: "p" top: "n" lrn_param { local_size: 3 alpha: 0.5 } }
layer { name: "t" type: "TanH" bottom: "n" top: "t" }
layer { name: "q" type: "Pooling" bottom: "t" top: "q" pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "d" type: "Dropout" bottom: "q" top: "d" dropout_param { dropout_ratio: 0.25 } }
layer { name: "f" type: "Flatten" bottom: "d" top: "f" }
layer { name: "i" type: "InnerProduct" bottom: "f" top: "i" inner_product_param { num_output: 5 } }
layer { name: "s" type: "Sigmoid" bottom: "i" top: "s" }
"""


def in_opencv(prototxt, caffemodel, x):
    net = pytest.importorskip("cv2").dnn.readNetFromCaffe(str(prototxt), str(caffemodel))
    net.setInput(np.ascontiguousarray(x, "f4"))
    return net.forward()


@pytest.mark.parametrize(("stem", "sample"), [("lenet", (1, 28, 28)), ("cifar10_quick_v1", (3, 32, 32))])
def test_a_trained_model_takes_rgb(stem, sample, reference):
    prototxt, caffemodel = (shared(f"data/caffe/{stem}.{suffix}") for suffix in ("prototxt", "caffemodel"))
    converter, x = CaffeConverter(prototxt, param_path=caffemodel), np.random.default_rng(0).random((2, *sample))
    ffn, x = converter.create_net(), x * (1 if stem == "lenet" else 100)
    converter.convert_params(ffn)
    found = tensor.to_numpy(ffn.forward(False, tensor.from_numpy(x)))
    np.testing.assert_allclose(found, in_opencv(prototxt, caffemodel, x[:, ::-1]), atol=1e-4)
    assert [each.name for each in ffn.layers if each.name.startswith("flat")] == ["flat0", "flat1"]


def test_every_kind_of_layer(tmp_path, reference):
    (tmp_path / "net").write_text(EVERY_KIND)
    converter, rng = CaffeConverter(tmp_path / "net", param_path=tmp_path / "weights"), np.random.default_rng(0)
    stored = converter.read_net_proto()
    for place, shapes in ((0, [(6, 2, 3, 3), (6,)]), (8, [(5, 54), (5,)])):
        for shape in shapes:
            stored.layer[place].blobs.add(shape={"dim": shape}, data=rng.standard_normal(shape).ravel() / 3)
    (tmp_path / "weights").write_bytes(stored.SerializeToString())
    ffn, x = converter.create_net(), rng.standard_normal((2, 4, 11, 11))
    converter.convert_params(ffn)
    found = tensor.to_numpy(ffn.forward(False, tensor.from_numpy(x)))
    np.testing.assert_allclose(found, in_opencv(tmp_path / "net", tmp_path / "weights", x), atol=1e-5)
    weight, bias, *_ = ffn.param_specs()
    assert (weight.name, weight.filler.type, weight.filler.std, weight.lr_mult) == ("c_weight", "gaussian", 0.25, 3)
    assert (bias.name, bias.filler.type, bias.decay_mult) == ("c_bias", "constant", 0)
    assert len(converter.read_caffemodel().layer[0].blobs) == 2

    (tmp_path / "net").write_text(EVERY_KIND.replace("num_output: 5", "num_output: 4"))
    with pytest.raises(ln.DataError, match="do not fit"):
        converter.convert_params(other := converter.create_net())
    assert other.param_values()[0].l1() == 0


@pytest.mark.parametrize(("mode", "engine"), [("CPU", "singacpp"), ("GPU", "cudnn")])
def test_a_training_definition_sets_the_loss_the_metric_and_the_engine(mode, engine, tmp_path):
    (tmp_path / "solver").write_text(f"base_lr: 0.5 solver_mode: {mode}")
    layer.engine, prototxt = "singacl", shared("data/caffe/definitions/cifar10_quick_train_test.prototxt")
    converter = CaffeConverter(prototxt, tmp_path / "solver", (3, 32, 32))
    ffn = converter.create_net()
    assert (type(ffn.loss), type(ffn.metric), layer.engine) == (loss.SoftmaxCrossEntropy, metric.Accuracy, engine)
    assert converter.read_solver_proto().base_lr == 0.5 and ffn.layers[1].get_output_sample_shape() == (32, 16, 16)
    with pytest.raises(ValueError, match="pass input_sample_shape"):
        CaffeConverter(prototxt).create_net()


def test_a_euclidean_loss_and_what_is_refused(tmp_path):
    (tmp_path / "net").write_text(EVERY_KIND + 'layer { name: "l" type: "EuclideanLoss" }')
    assert isinstance(CaffeConverter(tmp_path / "net").create_net().loss, loss.SquaredError)
    (tmp_path / "net").write_text(EVERY_KIND.replace("TanH", "ELU").replace("Sigmoid", "Concat"))
    with pytest.raises(ln.UnsupportedError, match=r"ELU of the layer t, the type Concat .* lionet\.caffe\.load"):
        CaffeConverter(tmp_path / "net").create_net()
    (tmp_path / "net").write_text(EVERY_KIND.replace("group: 2", "groups: 2"))
    with pytest.raises(ln.UnsupportedError, match="the setting groups in line 4"):
        CaffeConverter(tmp_path / "net").create_net()
    with pytest.raises(ValueError, match="no param_path"):
        CaffeConverter(tmp_path / "net").read_caffemodel()
