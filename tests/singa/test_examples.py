"""Programs in the manner of SINGA's examples. Each must learn, eagerly and in graph mode, to the same losses."""

import numpy as np
import pytest
from support import jobs
from support.singa_tensors import drawn

from lionet.singa import autograd, device, layer, model, opt, tensor

pytestmark = pytest.mark.filterwarnings("error::lionet.RecompileWarning")

LABELS = np.arange(8, dtype=np.int32) % 2


class Trained(model.Model):
    def __init__(self):
        super().__init__()
        self.softmax_cross_entropy = layer.SoftMaxCrossEntropy()

    def set_optimizer(self, optimizer):
        self.optimizer = optimizer

    def train_one_batch(self, x, y, dist_option="plain", spars=None):
        out = self.forward(x)
        loss = self.softmax_cross_entropy(out, y)
        if dist_option == "plain":
            self.optimizer(loss)
        return out, loss


def marked(*shape):
    """Noise in which the samples of class 1 are brighter."""
    return drawn(8, *shape, low=-1, high=1) + LABELS.reshape(-1, *[1] * len(shape)).astype(np.float32)


def fit(net, dev, use_graph, x, optimizer, precision=tensor.float32, steps=10):
    tx, ty = tensor.Tensor(x.shape, dev, precision), tensor.Tensor((8,), dev, tensor.int32)
    net.set_optimizer(optimizer)
    net.compile([tx], is_train=True, use_graph=use_graph, sequential=False)
    for step in range(steps):
        tx.copy_from_numpy(np.roll(x, step, 0))
        ty.copy_from_numpy(np.roll(LABELS, step))
        yield net(tx, ty, "plain", None)[1]
    net.eval()
    assert tensor.to_numpy(net(tx)).shape == (8, 2)


def cnn(dev, use_graph):
    class Block(layer.Layer):
        def __init__(self, shortcut):
            super().__init__()
            self.layers = [layer.SeparableConv2d(4, 4, 3, 1, 1), layer.BatchNorm2d(4), layer.ReLU()]
            self.register_layers(*self.layers)
            self.shortcut, self.add = shortcut, layer.Add()

        def forward(self, x):
            y = x
            for each in self.layers:
                y = each(y)
            return self.add(y, self.shortcut(x))

    class Cnn(Trained):
        def __init__(self):
            super().__init__()
            self.conv, self.pool = layer.Conv2d(1, 4, 3, padding=0, activation="RELU"), layer.MaxPool2d(2, 2, padding=0)
            conv, norm = layer.Conv2d(4, 4, 1, bias=False), layer.BatchNorm2d(4)
            self.block, self.average = Block(lambda x: norm(conv(x))), layer.AvgPool2d(3, stride=1)
            self.flatten, self.dropout, self.linear = layer.Flatten(), layer.Dropout(0.1), layer.Linear(2)

        def forward(self, x):
            return self.linear(self.dropout(self.flatten(self.average(self.block(self.pool(self.conv(x)))))))

    return fit(Cnn(), dev, use_graph, marked(1, 8, 8), opt.SGD(lr=0.1, momentum=0.9, weight_decay=1e-5))


def mlp_in_half_precision(dev, use_graph):
    class Mlp(Trained):
        def __init__(self):
            super().__init__()
            self.w0 = tensor.Tensor((5, 6), dev, tensor.float16, stores_grad=True).gaussian(0, 0.5)
            self.b0 = tensor.Tensor(data=np.zeros(6), device=dev, dtype=tensor.float16, stores_grad=True)
            self.linear = layer.Linear(2)

        def forward(self, x):
            return self.linear(autograd.relu(autograd.add_bias(autograd.matmul(x, self.w0), self.b0)))

    return fit(Mlp(), dev, use_graph, marked(5), opt.SGD(0.1, 0.8, dtype=tensor.float16), tensor.float16)


def imdb(dev, use_graph):
    class Sentiment(Trained):
        def __init__(self):
            super().__init__()
            self.lstm, self.linear = layer.CudnnRNN(hidden_size=6, return_sequences=False), layer.Linear(2)

        def forward(self, x):
            y = self.lstm(x)
            return self.linear(autograd.reshape(y, (y.shape[0], -1)))

    return fit(Sentiment(), dev, use_graph, marked(3, 5), opt.SGD(0.5, momentum=0.9))


def char_rnn(dev, use_graph):
    class CharRnn(Trained):
        def __init__(self):
            super().__init__()
            self.rnn, self.cat, self.reshape = layer.LSTM(3, 6), layer.Cat(), layer.Reshape()
            self.dense, self.optimizer = layer.Linear(6, 3), opt.Adam(0.1)

        def initialize(self, inputs):
            self.hx, self.cx = (tensor.Tensor((inputs[0].shape[0], 6)) for _ in range(2))
            self.hx.to_device(inputs[0].device)
            self.cx.to_device(inputs[0].device)

        def forward(self, inputs):
            x, hx, cx = self.rnn(inputs, (self.hx, self.cx))
            self.hx.copy_data(hx)
            self.cx.copy_data(cx)
            return self.dense(self.reshape(self.cat(x), (-1, 6)))

        def get_states(self):
            return {**super().get_states(), self.hx.name: self.hx, self.cx.name: self.cx}

    net, text = CharRnn(), np.add.outer(np.arange(3), np.arange(2)) % 3
    net.graph(use_graph, False)
    net.train()
    for _ in range(12):
        inputs = [tensor.from_numpy(np.eye(3)[letters], dev) for letters in text]
        yield net(inputs, tensor.from_numpy((text.reshape(-1, 1) + 1) % 3, dev))[1]
    net.eval()
    assert {"hx", "rnn.Wx_i", "dense.b"} < net.get_states().keys()
    assert tensor.softmax(net([tensor.from_numpy(np.eye(3)[:1], dev)])[-1]).shape == (1, 3)


def rbm(dev, use_graph):
    class Rbm(model.Model):
        def train_one_batch(self, data):
            hidden = tensor.sigmoid(tensor.mult(data, weight) + hidden_bias)
            sample = tensor.gt(hidden, tensor.Tensor(hidden.shape, dev).uniform(0.0, 1.0))
            dream = tensor.sigmoid(tensor.mult(sample, weight.T()))
            echo = tensor.sigmoid(tensor.mult(dream, weight) + hidden_bias)
            sgd.apply("w", weight, tensor.mult(dream.T(), echo) - tensor.mult(data.T(), hidden))
            sgd.apply("hb", hidden_bias, tensor.sum(echo, 0) - tensor.sum(hidden, 0))
            return tensor.sum(tensor.square(data - dream))

    weight, hidden_bias = tensor.Tensor((6, 4), dev).gaussian(0.0, 0.1), tensor.from_numpy(np.zeros(4))
    hidden_bias.to_device(dev)
    net, sgd = Rbm(), opt.SGD(lr=0.05, momentum=0.9, weight_decay=2e-4)
    net.graph(use_graph)
    return (net(tensor.from_numpy(np.tile([1.0, 1, 0], (8, 2)), dev)) for _ in range(10))


def gan(dev, use_graph):
    class Gan(model.Model):
        def __init__(self):
            super().__init__()
            self.gen_net, self.dis_net, self.sigmoid = layer.Linear(3), layer.Linear(1), layer.Sigmoid()
            self.binary_cross_entropy, self.optimizer = layer.BinaryCrossEntropy(), opt.Adam(0.05)

        def forward(self, noise):
            return self.sigmoid(self.dis_net(self.gen_net(noise)))

        def descend(self, loss, part):
            for p, g in autograd.backward(loss):
                if part in p.name:
                    self.optimizer.apply(p.name, p, g)

        def train_one_batch(self, noise, real):
            self.descend(loss := self.binary_cross_entropy(self.forward(noise), real), "gen_net")
            return loss

    net, noise, real = Gan(), tensor.Tensor((8, 2), dev), tensor.Tensor((8, 1), dev).set_value(1.0)
    net.compile([noise], is_train=True, use_graph=use_graph, sequential=True)
    net.descend(net.binary_cross_entropy(net.forward(noise.uniform(-1, 1)), real - 1), "dis_net")
    judge = tensor.to_numpy(net.dis_net.W)
    yield from (net(noise.uniform(-1, 1), real) for _ in range(15))
    assert (tensor.to_numpy(net.dis_net.W) == judge).all()


def qabot(dev, use_graph):
    class Answers(model.Model):
        def __init__(self):
            super().__init__()
            self.lstm_q, self.lstm_a = (layer.CudnnRNN(3, bidirectional=True) for _ in range(2))
            self.pool, self.optimizer = layer.MaxPool2d((3, 1)), opt.SGD(0.5)

        def forward(self, q, a):
            q = autograd.reduce_mean(self.lstm_q(q), [1], keepdims=0)
            a = autograd.reshape(self.pool(autograd.reshape(self.lstm_a(a), (8, 1, 3, 6))), (8, -1))
            return [autograd.cossim(q, half) for half in autograd.split(a, 0, [4, 4])]

        def train_one_batch(self, q, a):
            out = self.forward(q, a)
            self.optimizer(loss := autograd.ranking_loss(*out))
            return out, loss

    net, q, a = Answers(), tensor.random((4, 3, 5), dev), tensor.random((8, 3, 5), dev)
    net.compile([q, a], is_train=True, use_graph=use_graph)
    return (net(q, a)[1] for _ in range(10))


def trans(dev, use_graph):
    class Attention(layer.Layer):
        def initialize(self, x):
            self.W = tensor.Tensor((4, 4), dtype=x.dtype, requires_grad=True, stores_grad=True).gaussian(0.0, 0.5)
            self.add, self.relu = layer.Add(), layer.ReLU()

        def forward(self, x):
            self.device_check(x, self.W)
            self.dtype_check(x, self.W)
            scores = autograd.matmul(autograd.matmul(x, self.W), autograd.transpose(x, [0, 2, 1]))
            scores = autograd.div(scores, tensor.Tensor((1,), dev).set_value(2))
            scores = autograd.where(tensor.Tensor((8, 2, 2), dev).set_value(-1e6), scores, np.triu(np.ones((2, 2)), 1))
            return self.add(x, self.relu(autograd.matmul(autograd.softmax(scores, axis=-1), x)))

    class Transformer(Trained):
        def __init__(self):
            super().__init__()
            self.words, self.places, self.linear = layer.Embedding(2, 4), layer.Embedding(2, 4), layer.Linear(2)

        def initialize(self, x):
            self.places.initialize(x)
            self.places.from_pretrained(W=tensor.from_numpy(np.eye(2, 4)), freeze=True)
            self.layers = [Attention(), Attention()]

        def forward(self, x):
            y = autograd.add(self.words(x), self.places(tensor.from_numpy(np.array([[0, 1]]), dev)))
            for each in self.layers:
                y = each(y)
            return self.linear(autograd.reshape(y, [8, -1]))

    net, words = Transformer(), np.stack([LABELS, np.arange(8) // 4], 1)
    yield from fit(net, dev, use_graph, words, opt.SGD(0.01, momentum=0.5), tensor.int32)
    assert {
        "layers.0.W",
        "layers.1.W",
        "words.W",
    } < net.optimizer.moments.keys() and "places.W" not in net.optimizer.moments


@pytest.mark.parametrize("program", [cnn, mlp_in_half_precision, imdb, char_rnn, rbm, gan, qabot, trans])
def test_a_program_learns_alike_in_both_modes(program, monkeypatch, capsys):
    monkeypatch.setenv("LIONET_DEBUG", "recapture")
    curves = []
    for use_graph, name in ((False, "reference"), (True, "cpu")):
        monkeypatch.setenv("LIONET_CUDA_AS", name)
        dev = device.create_cuda_gpu_on(0)
        dev.SetRandSeed(0)
        curves.append([tensor.to_numpy(loss).item() for loss in program(dev, use_graph)])
    assert curves[0][-1] < 0.6 * curves[0][0]
    np.testing.assert_allclose(curves[1], curves[0], atol=2e-2 if program is mlp_in_half_precision else 1e-3)
    assert len(capsys.readouterr().err.splitlines()) == 1


@jobs.needs_mpi
def test_a_distributed_script_runs_unchanged(tmp_path):
    (tmp_path / "train_mpi.py").write_text("""
import numpy as np
from singa import autograd, device, layer, model, opt, tensor

class Net(model.Model):
    def __init__(self):
        super(Net, self).__init__()
        self.linear = layer.Linear(2)

    def forward(self, x):
        return self.linear(x)

    def train_one_batch(self, x, y):
        loss = autograd.softmax_cross_entropy(self.forward(x), y)
        self.optimizer(loss)
        return loss

sgd = opt.DistOpt(opt.SGD(lr=0.5, momentum=0.9))
dev = device.create_cuda_gpu_on(sgd.local_rank)
dev.SetRandSeed(0)
dev.SetVerbosity(3)
net, x = Net(), np.eye(2, dtype=np.float32)[sgd.global_rank :][:1]
tx, ty = tensor.from_numpy(x, dev), tensor.from_numpy(np.array([sgd.global_rank]), dev)
net.optimizer = sgd
net.compile([tx], is_train=True, use_graph=True, sequential=hasattr(sgd, "communicator"))
for _ in range(20):
    loss = net(tx, ty)
sgd.all_reduce(loss.data)
sgd.wait()
loss /= sgd.world_size
print(tensor.to_numpy(loss)[0], sgd.world_size)
dev.PrintTimeProfiling()
""")
    ended = jobs.finish(jobs.start(jobs.lionet("run", "-n", 2, "--cuda-as", "cpu", "train_mpi.py"), tmp_path))
    assert ended.returncode == 0, ended.stderr
    loss, ranks, *profile = ended.stdout.split()
    assert float(loss) < 0.05 and ranks == "2" and "(communication)" in profile
