"""Check the table of ATen operators against PyTorch's own OpInfo samples, on the reference device.

    python scripts/opinfo.py [--dtype float64] [--samples N] [--every N] [--verbose] [NAME ...]

Each sample's values are compared with PyTorch's. So are its gradients, twice: as Lionet's autograd finds them for
`from_torch`, and as ATen's backward operators give them. An entry is *supported* if all its samples agree, *partial*
or *refused* if some or all raise an error, and *wrong* if any differs. The exit status is 1 if any is wrong.

In half precision PyTorch's own rounding can exceed the tolerance. There a result differs only if it is also further
from the one in float64 than PyTorch's is.
"""

import argparse
import collections
import random
import sys
import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import lionet as ln
from lionet._array.torch_tensors import torch_array
from lionet._engine.core import get_device
from lionet._torch.interpreter import Interpreter
from lionet._torch.tensors import DTYPES, missing_type
from lionet._torch.tracer import Tracer

TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-3, torch.bfloat16: 1e-1, torch.float16: 2e-2}
# Of random and uninitialised results, only the shapes and types can be compared.
UNDEFINED = ("empty", "new_empty", "rand", "normal", "uniform", "bernoulli", "multinomial", "exponential", "geometric")
UNDEFINED += (
    "cauchy",
    "log_normal",
    "nn.functional.rrelu",
    "nn.functional.multi_head_attention_forward",
)  # with dropout


class WrongResultError(Exception):
    pass


class Expected(NamedTuple):
    results: list
    seeds: dict  # a random gradient for each result that takes one, by its place
    gradients: list  # of the sources


class Case:
    """A sample, as a function of its tensors."""

    def __init__(self, info, sample):
        self.info, self.sample = info, sample
        self.leaves, self.structure = tree_flatten((sample.input, sample.args, sample.kwargs))
        self.places = [place for place, leaf in enumerate(self.leaves) if isinstance(leaf, torch.Tensor)]
        self.tensors = [self.leaves[place] for place in self.places]
        self.sources = [index for index, x in enumerate(self.tensors) if x.requires_grad]
        dropout = sample.kwargs.get("dropout_p", "dropout" in info.name and sample.kwargs.get("training", True))
        self.is_defined = not (info.name.startswith(UNDEFINED) or dropout)
        # Among equal elements these may pick any, so only their values can be compared.
        self.has_ties = info.name in ("topk", "msort") and sample.input.unique().numel() < sample.input.numel()

    def __call__(self, tensors):
        leaves = list(self.leaves)
        for place, x in zip(self.places, tensors, strict=True):
            leaves[place] = x
        first, args, kwargs = tree_unflatten(leaves, self.structure)
        results = getattr(self.info.op, "__wrapped__", self.info.op)(first, *args, **kwargs)
        return [each for each in tree_leaves(results) if each is not None]

    def in_torch(self):
        tensors = [x.detach().clone().contiguous().requires_grad_(x.requires_grad) for x in self.tensors]
        results = self(tensors)
        seeds = {place: torch.randn_like(y) for place, y in enumerate(results) if getattr(y, "requires_grad", False)}
        if not seeds or not self.is_defined or self.has_ties:
            return Expected(results, {}, [])
        return Expected(results, seeds, self.gradients(results, tensors, seeds))

    def in_float64(self, seeds):
        tensors = [
            x.detach().double().contiguous().requires_grad_(x.requires_grad) if x.is_floating_point() else x.clone()
            for x in self.tensors
        ]
        results, seeds = self(tensors), {place: seed.to(torch.float64) for place, seed in seeds.items()}
        return Expected(results, seeds, self.gradients(results, tensors, seeds) if seeds else [])

    def gradients(self, results, tensors, seeds):
        sources = [tensors[index] for index in self.sources]
        outputs = [results[place] for place in seeds]
        return list(torch.autograd.grad(outputs, sources, list(seeds.values()), materialize_grads=True))

    def in_lionet(self, seeds, *, aten_backward):
        tracer = Tracer()
        given = [*self.tensors, *seeds.values()]
        for missing in filter(None, map(missing_type, given)):
            raise ln.UnsupportedError(missing)
        examples = [
            tracer.placeholder(x.shape, x.dtype).requires_grad_(aten_backward and x.requires_grad) for x in given
        ]
        tensors, traced_seeds = examples[: len(self.tensors)], examples[len(self.tensors) :]
        with tracer.tracing(autograd=aten_backward):
            results = self(tensors)
            if aten_backward:
                results = self.gradients(results, tensors, dict(zip(seeds, traced_seeds, strict=True)))
            tracer.graph.output(tracer.node_of(results))
        interpreter = Interpreter(tracer.graph)
        inputs = [
            ln.tensor(x, DTYPES[x.dtype], "reference", requires_grad=x.requires_grad and not aten_backward)
            for x in (*given, *tracer.externals.values())
        ]
        return interpreter(inputs, get_device("reference")), inputs

    def check(self, wanted, seeds, gradients):
        results, inputs = self.in_lionet(seeds, aten_backward=False)
        if self.has_ties:
            results, wanted = results[:1], wanted[:1]
        self.compare("result", results, wanted, seeds)
        if seeds:
            loss = sum(
                (results[place] * seed).sum() for place, seed in zip(seeds, inputs[len(self.tensors) :], strict=False)
            )
            sources = [inputs[index] for index in self.sources]
            found = ln.grad(loss, sources) if loss.requires_grad else list(map(ln.zeros_like, sources))
            self.compare("gradient", found, gradients, seeds)

    def check_aten_backward(self, _, seeds, gradients):
        if seeds:
            self.compare("ATen gradient", self.in_lionet(seeds, aten_backward=True)[0], gradients, seeds)

    def compare(self, what, found, wanted, seeds):
        for place, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
            if not isinstance(theirs, torch.Tensor):
                if ours != theirs:
                    raise WrongResultError(f"{what} {place} is {ours} and not {theirs}")
            elif (ours.shape, ours.dtype) != (theirs.shape, DTYPES[theirs.dtype]):
                raise WrongResultError(f"{what} {place} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}")
            elif self.is_defined:
                tolerance = TOLERANCES.get(theirs.dtype, 0)
                a, b = (x.astype(np.float64) if tolerance else x for x in (ours.numpy(), torch_array(theirs)))
                is_close = np.isclose(a, b, tolerance, tolerance, equal_nan=True) if tolerance else a == b
                if what != "result":  # where PyTorch's gradient is not finite, there is none
                    is_close |= ~np.isfinite(b)
                if is_close.all():
                    continue
                problem = f"{what} {place} has {a[~is_close][:3]} for {b[~is_close][:3]}"
                if theirs.dtype in (torch.bfloat16, torch.float16):
                    exact = self.in_float64(seeds)
                    exact = torch_array((exact.results if what == "result" else exact.gradients)[place])
                    our_error, their_error = (np.linalg.norm((x - exact)[np.isfinite(b)]) for x in (a, b))
                    if our_error <= their_error:
                        continue
                    problem += f", and is {our_error:.2g} from float64 where PyTorch is {their_error:.2g}"
                raise WrongResultError(problem)


def verdict(outcomes):
    kinds = {kind for kind, _ in outcomes}
    if "wrong" in kinds:
        return "wrong"
    return "partial" if len(kinds) > 1 else kinds.pop()


def outcome_of(check, case, expected):
    try:
        check(case, *expected)
    except Exception as error:
        kind = "wrong" if isinstance(error, WrongResultError) else "refused"
        return kind, f"{type(error).__name__}: {str(error).splitlines()[0][:160] if str(error) else ''}"
    return "supported", ""


def check_entry(info, dtype, count):
    """The outcome of each sample, for the forward operators and for the backward ones."""
    torch.manual_seed(0)
    requires_grad = (
        info.supports_autograd and dtype.is_floating_point and dtype in info.supported_backward_dtypes("cpu")
    )
    samples = list(info.sample_inputs("cpu", dtype, requires_grad=requires_grad))
    forward, backward = [], []
    for index in sorted(random.Random(0).sample(range(len(samples)), min(count, len(samples)))):
        case = Case(info, samples[index])
        try:
            expected = case.in_torch()
        except (RuntimeError, NotImplementedError):  # PyTorch itself cannot, as for some sparse gradients
            continue
        kind, reason = outcome_of(Case.check, case, expected)
        forward.append((kind, f"sample {index}: {reason}"))
        if kind != "refused" and expected[1]:
            kind, reason = outcome_of(Case.check_aten_backward, case, expected)
            backward.append((kind, f"sample {index}: {reason}"))
        if len(forward) >= 3 and all("what Lionet lacks" in reason for _, reason in forward):
            break
    return forward, backward


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="OpInfo entries; by default all")
    parser.add_argument("--dtype", default="float64", choices=[dtype.name for dtype in DTYPES.values()])
    parser.add_argument("--samples", type=int, default=sys.maxsize, help="at most so many of each entry, seeded")
    parser.add_argument("--every", type=int, default=1, help="only every N-th entry")
    parser.add_argument("--start", type=int, default=0, help="from this entry on")
    parser.add_argument("--verbose", action="store_true", help="say why each entry is not supported")
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    entries = [info for info in op_db if dtype in info.supported_dtypes("cpu") and "jiterator" not in info.name]
    entries = [info for info in entries if not options.names or info.name in options.names]
    counts = {"forward": collections.Counter(), "backward": collections.Counter()}
    samples = 0
    for info in entries[options.start :: options.every]:
        for (route, count), outcomes in zip(counts.items(), check_entry(info, dtype, options.samples), strict=True):
            if outcomes:
                count[kind := verdict(outcomes)] += 1
                samples += len(outcomes) if route == "forward" else 0
                failures = sorted((each for each in outcomes if each[0] != "supported"), reverse=True)
                if kind == "wrong" or (options.verbose and failures):
                    share = f"{len(failures)} of {len(outcomes)}"
                    print(f"{kind} {route} {info.full_name}, {share}: {failures[0][1]}", flush=True)
    print(f"{samples} samples in {options.dtype}")
    for route, count in counts.items():
        print(f"{route}:", ", ".join(f"{count[kind]} {kind}" for kind in ("supported", "partial", "refused", "wrong")))
    return any(count["wrong"] for count in counts.values())


if __name__ == "__main__":
    sys.exit(main())
