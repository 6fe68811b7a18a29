"""Writes the work that one program does on one tile at one time.

The code around it defines `row` (a column of numbers), `column` (a row of them), `member`, `step`, `time`
and the masks `valid` (the row exists) and `active` (it has not ended).
"""

from gatewright.compiler.cuda import levels, maths
from gatewright.compiler.cuda.code import Code
from gatewright.compiler.cuda.frame import Frame
from gatewright.compiler.cuda.levels import OWN, SHARED, Levels, Strip, strip_of
from gatewright.compiler.cuda.tiling import Tiling, power_of_two
from gatewright.compiler.kernel import BATCH, CARRY, STEP, WEIGHT, Instruction, Place, Sweep

FRESH = 'cache_modifier=".cg"'
"""Loads past the processor's own cache, which does not see what other processors write."""


class Tile:
    def __init__(
        self, code: Code, frame: Frame, tiling: Tiling, order: Levels, in_loop: bool, most_early: int = 0
    ) -> None:
        self.code, self.frame, self.tiling, self.order = code, frame, tiling, order
        self._in_loop, self._most_early = in_loop, most_early
        self.known: dict[Strip, str] = {}
        """Strips that are in registers. For a carry, that is its value before the step."""
        self.new_carry: dict[Strip, str] = {}
        self.early: dict[Strip, str] = {}
        """Strips that the code around must load, under these names."""

    def sweep(self, sweep: Sweep) -> None:
        values: dict[int, str] = {}
        for index, step in enumerate(sweep.code):
            if step.scalar:
                values[index] = self._instruction(step, values, 0, 1)
        terms: dict[int, str] = {}
        for offset, width in self.tiling.cut(0, sweep.width):
            for index, step in enumerate(sweep.code):
                if step.op in maths.FOLDS:
                    neutral, combine, _ = maths.FOLDS[step.op]
                    term = f"tl.where(column < {width}, {values[step.args[0]]}, {neutral})"
                    terms[index] = self.code.let(combine.format(terms[index], term) if offset else term)
                elif not step.scalar:
                    values[index] = self._instruction(step, values, offset, width)
        for index, term in terms.items():
            self._fold(sweep.code[index], term)

    def read(self, strip: Strip) -> str:
        if strip not in self.known:
            if strip.array in self.frame.unfinished:
                self.known[strip] = self._finished(strip)
            elif self._kind(strip) == WEIGHT:
                self.known[strip] = self.code.fixed(self.load(strip, "True"))
            elif len(self.early) < self._most_early and not self.order.changes(strip.array):
                self.known[strip] = self.early[strip] = self.code.name()
            else:
                self.known[strip] = self.code.let(self.load(strip))
        return self.known[strip]

    def load(self, strip: Strip, rows: str | None = None, time: str = "time") -> str:
        rows = rows or ("valid" if self._kind(strip) == CARRY else "active")
        address = self.frame.address(Place(strip.array, strip.start), time=time)
        if strip.holding == OWN:
            address, rows = f"{address} + column", f"(column < {strip.width}) & {rows}"
        elif self._kind(strip) == WEIGHT:
            return f"tl.load({address})"
        return self.masked_load(strip.array, address, rows)

    def masked_load(self, array: int, address: str, mask: str) -> str:
        fresh = f", {FRESH}" if self.order.changes(array) else ""
        return f"tl.load({address}, {mask}, 0.0{fresh})"

    def write(self, strip: Strip, value: str) -> None:
        kind = self._kind(strip)
        if kind == CARRY and self._in_loop:
            value = self.new_carry[strip] = self.code.let(f"tl.where(active, {value}, {self.read(strip)})")
        elif kind != CARRY and strip.array not in self.frame.unfinished:
            self.known[strip] = value
        if kind not in (CARRY, STEP, BATCH):
            # Products and the caller read the padding too.
            self.store(strip, f"tl.where(active, {value}, 0.0)")
        elif not self._in_loop or strip.array in self.order.reread:
            self.store(strip, value)

    def store(self, strip: Strip, value: str) -> None:
        address = self.frame.address(Place(strip.array, strip.start), writing=True)
        if strip.holding == OWN:
            self.code.add(f"tl.store({address} + column, {value}, valid & (column < {strip.width}))")
        else:
            self.code.add(f"tl.store({address}, {value}, valid & (member == 0))")

    def _kind(self, strip: Strip) -> str:
        return self.frame.kernel.arrays[strip.array].kind

    def _instruction(self, step: Instruction, values: dict[int, str], offset: int, width: int) -> str:
        args, type = [values[arg] for arg in step.args], maths.TYPES[step.dtype]
        if step.op == "const" and isinstance(step.constant, str):
            return self.code.fixed(f"tl.full([1, 1], {float.fromhex(step.constant)}, {type})")
        if step.op == "const":
            return self.code.fixed(f"tl.load(constants + {step.constant}).to({type})")
        if step.op == "count":
            first = "member * 0" if step.scalar else "column"
            return self.code.fixed(f"({first} + {step.constant + offset}).to({type})")
        if step.op == "load":
            return self.read(strip_of(step, offset, width))
        if step.op == "gather":
            return self._gather(step, offset, width)
        if step.op == "store" or step.op in levels.RUNNING:
            self.write(strip_of(step, offset, width), args[0])
            return args[0]
        return self.code.let(maths.OPERATIONS[step.op].format(*args, type=type))

    def _gather(self, step: Instruction, offset: int, width: int) -> str:
        assert step.place
        table = f"gathers + {self.frame.gather_starts[step.constant] + offset}"
        columns = self.code.fixed(
            f"tl.load({table})" if step.scalar else f"tl.load({table} + column, column < {width}, 0)"
        )
        address = f"{self.frame.address(step.place)} + {columns}"
        return self.code.let(self.masked_load(step.place.array, address, "active"))

    def _fold(self, step: Instruction, terms: str) -> None:
        """A team leaves one number a member, and each reader combines them in the same order."""
        assert step.place
        total = self.code.let(maths.FOLDS[step.op][2].format(terms))
        if self.tiling.team == 1:
            self.write(Strip(*step.place, 1, SHARED), total)
        else:
            self.code.add(f"tl.store({self.frame.address(step.place)} + member, {total}, valid)")

    def _finished(self, strip: Strip) -> str:
        code, op = self.code, self.frame.unfinished[strip.array]
        width = self.frame.team if op in maths.FOLDS else self.frame.kernel.arrays[strip.array].width
        every = code.fixed(f"tl.arange(0, {power_of_two(width)})[None, :]")
        address = f"{self.frame.address(Place(strip.array, 0))} + {every}"
        terms = code.let(self.masked_load(strip.array, address, f"active & ({every} < {width})"))
        if op in maths.FOLDS:
            neutral, _, reduce = maths.FOLDS[op]
            return code.let(reduce.format(f"tl.where({every} < {width}, {terms}, {neutral})"))
        own, backward = self.load(strip), op == "reverse_cumsum"
        first, after = str(strip.start), str(strip.start + 1)
        if strip.holding == OWN:
            own = f"tl.cumsum({own}, 1, reverse={backward})"
            first = f"{strip.start} + member * {self.tiling.columns}"
            after = f"tl.minimum({first} + {self.tiling.columns}, {strip.start + strip.width})"
        earlier = f"{every} >= {after}" if backward else f"{every} < {first}"
        return code.let(f"{own} + tl.sum(tl.where({earlier}, {terms}, 0.0), 1, keep_dims=True)")
