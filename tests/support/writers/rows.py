"""Programs that write parts of their state, between reads of its old and its new elements."""

from support.writers.odd import OddWriter
from support.writers.plain import POISON


class RowsWriter(OddWriter):
    lengths = (1, 2, 3, 5, 19)
    unary = ("{}.tanh()", "{} * 0.5 + 1")
    binary = ("{0} + {1}", "{0} * {1}.tanh()")

    def tamed(self, name, greatest):
        return f"{name} / {greatest:.0f}"

    def table(self):
        if len(self.program.state) < 2 and (not self.program.state or self.chance(0.3)):
            return self.state(tuple(self.pick(self.lengths) for _ in range(self.number(1, 3))))
        return self.pick(list(self.program.state))

    def any_key(self, table):
        return self.pick([self.region(self.shape(table)), self.key(table), self.key(table)])

    def partial_write(self):
        table = self.table()
        key = self.any_key(table)
        value = self.partner(eval(f"{table}[{key}]", self.scope).shape)
        rows = self.indices((4,), self.shape(table)[0])
        lines = [f"{table}[{key}] = {value}.detach()", f"{table}[{key}] -= 0.5 * {value}.detach()"] * 2
        lines += [
            f"{table}[1:] = {table}[:-1]",
            f"{table}[0], {table}[-1] = {table}[-1], {table}[0]",
            f"{table}[{key}] = {self.table()}.mean()",
            f"{table}.assign(ln.index_add({table}, 0, {rows}, 0.25))",
        ]
        self.run(self.pick(lines))

    def read(self):
        table = self.table()
        self.let_any(
            *(f"{table}[{self.any_key(table)}]", f"{table}.T", f"{table}.sum(0)", f"{table}.tanh()", f"{table}.copy()"),
            f"ln.concat([{table}, {table} * 2])",
        )

    def whole_write(self):
        table = self.table()
        others = [name for name in self.program.state if self.shape(name) == self.shape(table)]
        self.run(f"{table}.assign({self.pick([f'{table} * 0.5', self.pick(others)])})")

    def late_check(self):
        """An index that depends on the state as it is by now, and that a poisoned x0 puts out of range."""
        index = f"({self.table()}.sum() > 1e9) + (x0.ravel()[:1] == {POISON}) * 1000"
        self.let(f"{self.with_axes()}.ravel()[{index}]")
        self.program.checks_x0 = True

    def kinds(self, joins):
        self.argument((self.pick(self.lengths), 3))
        return [self.partial_write] * 6 + [self.read] * 3 + [self.late_check] * 2 + [self.elementwise, self.whole_write]

    def end(self):
        return self.loose_ends()
