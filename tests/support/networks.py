"""The zoo's families as PyTorch functions of a published state dict, whose names and shapes give the structure."""

import itertools

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional


class State:
    def __init__(self, tensors, prefix=""):
        self.tensors, self.prefix = tensors, prefix

    def __getitem__(self, name):
        return State(self.tensors, f"{self.prefix}{name}.")

    def __contains__(self, name):
        return any(key.startswith(self[name].prefix) for key in self.tensors)

    def numbered(self, pattern="{}", first=0):
        names = map(pattern.format, itertools.count(first))
        return [self[name] for name in itertools.takewhile(self.__contains__, names)]

    def get(self, name):
        return self.tensors.get(self.prefix + name)

    def conv(self, x, stride=1, valid=False):
        weight = self.get("weight")
        padding = 0 if valid else [length // 2 for length in weight.shape[2:]]
        return F.conv2d(x, weight, self.get("bias"), stride, padding, groups=x.shape[1] // weight.shape[1])

    def norm(self, x, eps=1e-5):
        return F.batch_norm(x, *map(self.get, ("running_mean", "running_var", "weight", "bias")), eps=eps)

    def head(self, x):
        return F.linear(x.mean((2, 3)), self.get("weight").flatten(1), self.get("bias"))


def resnet(s, x):
    x = F.max_pool2d(s["bn1"].norm(s["conv1"].conv(x, 2)).relu(), 3, 2, 1)
    for number, stage in enumerate(s.numbered("layer{}", 1)):
        for place, block in enumerate(stage.numbered()):
            stride, depth = 2 if number and not place else 1, 3 if "conv3" in block else 2
            y = x
            for at in range(1, depth + 1):
                y = block[f"bn{at}"].norm(block[f"conv{at}"].conv(y, stride if at == depth - 1 else 1))
                y = y.relu() if at < depth else y
            if "downsample" in block:
                x = block["downsample.1"].norm(block["downsample.0"].conv(x, stride))
            x = (x + y).relu()
    return s["fc"].head(x)


def addbn_resnet(s, x):
    x = F.max_pool2d(s["bn1"].norm(s["conv1"].conv(x, 2)).relu(), 3, 2, 1)
    for number, stage in enumerate(s.numbered("layer{}", 1)):
        for place, block in enumerate(stage.numbered()):
            stride, y = 2 if number and not place else 1, block["bn1"].norm(block["conv1"].conv(x)).relu()
            y = block["conv3"].conv(block["bn2"].norm(block["conv2"].conv(y, stride)).relu())
            x = block["bn3"].norm(y + (x if place else block["downsample"].conv(x, stride))).relu()
    return s["fc"].head(x)


def preact_resnet(s, x):
    x = F.max_pool2d(s["stem.conv"].conv(x, 2), 3, 2, 1)
    for number, stage in enumerate(s["stages"].numbered()):
        for place, block in enumerate(stage["blocks"].numbered()):
            stride, y = 2 if number and not place else 1, block["norm1"].norm(x).relu()
            if "downsample" in block:
                x = block["downsample.conv"].conv(y, stride)
            y = block["conv2"].conv(block["norm2"].norm(block["conv1"].conv(y)).relu(), stride)
            x = x + block["conv3"].conv(block["norm3"].norm(y).relu())
    return s["head.fc"].head(s["norm"].norm(x).relu())


def densenet(s, x):
    f = s["features"]
    x = F.max_pool2d(f["norm0"].norm(f["conv0"].conv(x, 2)).relu(), 3, 2, 1)
    for block, transition in itertools.zip_longest(f.numbered("denseblock{}", 1), f.numbered("transition{}", 1)):
        maps = [x]
        for layer in block.numbered("denselayer{}", 1):
            y = layer["conv1"].conv(layer["norm1"].norm(torch.cat(maps, 1)).relu())
            maps.append(layer["conv2"].conv(layer["norm2"].norm(y).relu()))
        x = torch.cat(maps, 1)
        if transition:
            x = F.avg_pool2d(transition["conv"].conv(transition["norm"].norm(x).relu()), 2)
    return s["classifier"].head(f["norm5"].norm(x).relu())


def timm_vgg11(s, x):
    for place in (0, 3, 6, 8, 11, 13, 16, 18):
        x = s[f"features.{place}"].conv(x).relu()
        x = x if place in (6, 11, 16) else F.max_pool2d(x, 2)
    x = s["pre_logits.fc1"].conv(F.adaptive_avg_pool2d(x, 7), valid=True).relu()
    return s["head.fc"].head(s["pre_logits.fc2"].conv(x).relu())


def timm_mobilenet_v2(s, x):
    x = F.relu6(s["bn1"].norm(s["conv_stem"].conv(x, 2)))
    for stage, first_stride in zip(s["blocks"].numbered(), (1, 2, 2, 2, 1, 2, 1), strict=True):
        for place, block in enumerate(stage.numbered()):
            names = ("conv_pw", "conv_dw", "conv_pwl") if "conv_pwl" in block else ("conv_dw", "conv_pw")
            y = x
            for at, name in enumerate(names, 1):
                y = block[f"bn{at}"].norm(block[name].conv(y, first_stride if name == "conv_dw" and not place else 1))
                y = F.relu6(y) if at < len(names) else y
            x = x + y if place else y
    return s["classifier"].head(F.relu6(s["bn2"].norm(s["conv_head"].conv(x))))


def xception(s, x):
    def separable(part, x):
        return part["pointwise"].conv(part["conv1"].conv(x))

    x = s["bn1"].norm(s["conv1"].conv(x, 2, valid=True)).relu()
    x = s["bn2"].norm(s["conv2"].conv(x, valid=True)).relu()
    for block in s.numbered("block{}", 1):
        y = x
        for place in (place for place in range(9) if f"rep.{place}.pointwise" in block):
            y = block[f"rep.{place + 1}"].norm(separable(block[f"rep.{place}"], y.relu() if place else y))
        x = F.max_pool2d(y, 3, 2, 1) + block["skipbn"].norm(block["skip"].conv(x, 2)) if "skip" in block else x + y
    for number in (3, 4):
        x = s[f"bn{number}"].norm(separable(s[f"conv{number}"], x)).relu()
    return s["fc"].head(x)


def _units(parts, x, last_stride=1, last_is_valid=False):
    for part in parts:
        stride, valid = (last_stride, last_is_valid or last_stride > 1) if part is parts[-1] else (1, False)
        x = part["bn"].norm(part["conv"].conv(x, stride, valid), 1e-3).relu()
    return x


def _forked(block, name, first, x, last_stride=1):
    """The ends of a branch that is one unit, or a numbered row of them, which may end in a pair."""
    parts = [block[name]] if name in block else block.numbered(name + "_{}", first)
    x, fork = _units(parts, x, last_stride), f"{name}_{first + len(parts)}"
    return [_units([block[fork + end]], x) for end in "ab"] if fork + "a" in block else [x]


def inception_v3(s, x):
    x = _units([s["Conv2d_2a_3x3"]], _units([s["Conv2d_1a_3x3"]], x, 2), last_is_valid=True)
    x = F.max_pool2d(_units([s["Conv2d_2b_3x3"]], x), 3, 2)
    x = F.max_pool2d(_units([s["Conv2d_3b_1x1"], s["Conv2d_4a_3x3"]], x, last_is_valid=True), 3, 2)
    for name in ("5b", "5c", "5d", "6a", "6b", "6c", "6d", "6e", "7a", "7b", "7c"):
        block, stride = s[f"Mixed_{name}"], 2 if name.endswith("a") else 1
        branches = (f"branch{kind}" for kind in ("1x1", "5x5", "3x3", "3x3dbl", "7x7", "7x7dbl", "7x7x3"))
        present = [branch for branch in branches if branch in block or f"{branch}_1" in block]
        ends = [end for branch in present for end in _forked(block, branch, 1, x, stride)]
        pooled = F.max_pool2d(x, 3, 2) if stride > 1 else _units([block["branch_pool"]], F.avg_pool2d(x, 3, 1, 1))
        x = torch.cat([*ends, pooled], 1)
    return s["fc"].head(x)


def inception_v4(s, x):
    f = s["features"].numbered()
    x = _units(f[2:3], _units(f[1:2], _units(f[:1], x, 2), last_is_valid=True))
    x = torch.cat([F.max_pool2d(x, 3, 2), _units([f[3]["conv"]], x, 2)], 1)
    x = torch.cat([_units(branch.numbered(), x, last_is_valid=True) for branch in f[4].numbered("branch{}")], 1)
    x = torch.cat([_units([f[5]["conv"]], x, 2), F.max_pool2d(x, 3, 2)], 1)
    for block in f[6:]:
        stride, ends = 1 if "branch3" in block else 2, []
        for name in ("branch0", "branch1", "branch2")[: 4 - stride]:
            is_row = f"{name}.0" in block
            ends += [_units(block[name].numbered(), x, stride)] if is_row else _forked(block, name, 0, x, stride)
        smoothed = F.avg_pool2d(x, 3, 1, 1, count_include_pad=False) if stride == 1 else None
        x = torch.cat([*ends, F.max_pool2d(x, 3, 2) if stride > 1 else _units([block["branch3.1"]], smoothed)], 1)
    return s["last_linear"].head(x)


def logits(network, arrays, x):
    with torch.no_grad():
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        return network(State(tensors), torch.tensor(x)).numpy()
