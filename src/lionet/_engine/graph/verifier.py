"""The verifier: what must hold of a graph between passes, and of a finished plan. A failure is a bug in a pass."""

from collections.abc import Container, Iterator, Sequence

from lionet._engine.core import Graph, Spec, Symbol
from lionet._engine.core.dispatch import infer
from lionet._engine.graph.arena import Arena, shared_lifetimes
from lionet._engine.graph.fusion import FusionGroup
from lionet._engine.graph.jobs import Buffer, Job
from lionet._engine.graph.layouts import Layouts
from lionet._engine.ops.elementwise import Elementwise
from lionet._host.errors import LionetError


def graph_faults(graph: Graph) -> Iterator[str]:
    """Each symbol is defined once and before its uses, with the shape and type that its op infers."""
    defined = set(graph.inputs)
    for node in graph.nodes:
        name = node.op.name
        if not defined.issuperset(node.inputs):
            yield f"{name} reads a value that is not defined before it"
        if not defined.isdisjoint(node.outputs) or any(output.node is not node for output in node.outputs):
            yield f"{name} defines a value that belongs to another node"
        defined.update(node.outputs)
        try:
            if _specs(inferred := infer(node.op, node.inputs)) != _specs(node.outputs):
                yield f"{name} of {list(node.inputs)} gives {list(inferred)}, not {list(node.outputs)}"
        except LionetError as error:
            yield f"{name} does not take its inputs: {error.message}"
    if not defined.issuperset(graph.results):
        yield "a result is never computed"
    if _specs(list(graph.updates)) != _specs(list(graph.updates.values())):
        yield "an update differs from its state in shape or type"


def _specs(specs: Sequence[Spec]) -> list[object]:
    return [(spec.shape, spec.dtype) for spec in specs]


def layout_faults(layouts: Layouts) -> Iterator[str]:
    """Each view stays within the memory of its base."""
    for view, base in layouts.bases.items():
        (first, last), (start, end) = _extent(view, layouts), _extent(base, layouts)
        if view.size and not start <= first <= last <= end:
            yield f"a view {view} reaches outside its base {base}"


def _extent(symbol: Symbol, layouts: Layouts) -> tuple[int, int]:
    strides, offset = layouts.of[symbol]
    steps = [stride * (length - 1) for stride, length in zip(strides, symbol.shape, strict=True)]
    return offset + sum(step for step in steps if step < 0), offset + sum(step for step in steps if step > 0)


def inlining_faults(graph: Graph, inlined: Container[Symbol]) -> Iterator[str]:
    for node in graph.nodes:
        if node.outputs[0] in inlined and not isinstance(node.op, Elementwise):
            yield f"{node.op.name} is inlined, but is not element-wise"
    if any(result in inlined for result in graph.results):
        yield "a result is inlined, and so never stored"


def schedule_faults(graph: Graph, layouts: Layouts, groups: Sequence[FusionGroup]) -> Iterator[str]:
    """Each group reads only what has been stored, and no state after it has been overwritten."""
    stored = set(graph.inputs)
    replaces = {update: state for state, update in graph.updates.items()}
    for group in groups:
        if not stored.issuperset(map(layouts.base, group.reads)):
            yield f"the group of {group.nodes[0].op.name} reads a value that is not stored at that point"
        outputs = [output for node in group.nodes for output in node.outputs]
        stored.update(outputs)
        stored.difference_update(replaces[output] for output in outputs if output in replaces)
        if group.in_place:
            stored.discard(group.nodes[0].inputs[0])


def memory_faults(jobs: Sequence[Job], arena: Arena) -> Iterator[str]:
    """Buffers that are live at the same time do not overlap in the arena."""
    uses, _ = shared_lifetimes(jobs)
    below: list[Buffer] = []  # those that reach up to the present offset
    for buffer in sorted((buffer for buffer in uses if buffer.nbytes), key=arena.offsets.__getitem__):
        offset = arena.offsets[buffer]
        below = [other for other in below if arena.offsets[other] + other.nbytes > offset]
        if any(uses[other][0] <= uses[buffer][-1] and uses[buffer][0] <= uses[other][-1] for other in below):
            yield f"two live buffers overlap at offset {offset} of the arena"
        if offset + buffer.nbytes > arena.nbytes:
            yield f"the buffer at offset {offset} reaches past the arena"
        below.append(buffer)
