"""A scan as jobs: its step is planned once, and those jobs are repeated with other addresses."""

from collections.abc import Container, Iterator, Mapping, Sequence

from lionet._engine.core import Graph, Node, Strides, Symbol, Tensor
from lionet._engine.core.context import changed
from lionet._engine.core.recording import Recording
from lionet._engine.graph.jobs import Buffer, Job, Slot
from lionet._engine.graph.layouts import Layouts
from lionet._engine.graph.plan import Plan
from lionet._engine.ops.scan import Scan, parted


def step_graph(node: Node, op: Scan, layouts: Layouts) -> tuple[Graph, list[Strides]]:
    """One step, and its inputs' strides. The loop's constants are its state, so that they are packed only once."""
    recording = Recording()
    graph = recording.graph
    symbols = [recording.argument(spec, node.inputs[0].device) for spec in op.step_inputs(node.inputs)]
    with changed(recorder=recording, taping=False, autocast=None, scope=node.scope):
        results = op.step.expand([Tensor._of(symbol) for symbol in symbols])
        graph.outputs = [recording.read(result) for result in results]
    graph.arguments, graph.state = map(list, parted(symbols, op.carries + op.sequences))
    carries, sequences, constants = op.parts([layouts.strides(symbol) for symbol in node.inputs])
    return graph, [*carries, *(each[1:] for each in sequences), *constants]


def repeated(
    node: Node, op: Scan, step: Plan, layouts: Layouts, slots: Mapping[Symbol, Slot], needed: Container[Symbol]
) -> Iterator[Job]:
    """The jobs of the whole loop. `slots` tells where the node's inputs and outputs begin."""

    def element(sequence: Symbol, index: int) -> Slot:
        buffer, offset = slots[sequence]
        return buffer, offset + index * layouts.strides(sequence)[0] * sequence.dtype.itemsize

    firsts, sequences, constants = op.parts(node.inputs)
    lasts, stacks = parted(node.outputs, op.carries)
    for buffer in step.prepacked:
        buffer.external = False
    fixed = {port.buffer: slots[symbol] for port, symbol in zip(step.state, constants, strict=True)}
    yield from (job.moved(fixed) for job in step.prepack)

    # Carries are double-buffered, and an output that nobody reads takes one step's room.
    spares = [[(Buffer(symbol.nbytes), 0) for symbol in lasts] for _ in range(2)]
    unread = {symbol: (Buffer(symbol.nbytes // symbol.shape[0]), 0) for symbol in stacks if symbol not in needed}
    indices = op.time_steps(node.inputs)
    ports = [port.buffer for port in (*step.arguments, *step.outputs)]
    carried: Sequence[Slot] = [slots[symbol] for symbol in firsts]
    for index in indices:
        inputs = [*carried, *(element(symbol, index) for symbol in sequences)]
        carried = [slots[symbol] for symbol in lasts] if index == indices[-1] else spares[index % 2]
        outputs = [*carried, *(unread.get(symbol) or element(symbol, index) for symbol in stacks)]
        places = fixed | dict(zip(ports, [*inputs, *outputs], strict=True))
        yield from (job.moved(places, is_pinned=True) for job in step.jobs)
