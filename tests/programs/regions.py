"""The twin of regions.F90."""

import contextlib

import ranktrace


@ranktrace.region("solve")
def solve(step: int) -> None:
    ranktrace.counter("residual", 1 / step)
    raise ArithmeticError


for step in (1, 2, 3):
    ranktrace.begin("step")
    with contextlib.suppress(ArithmeticError):
        solve(step)
    ranktrace.counter("cells", 10 * step)
    ranktrace.marker("stepped")
    ranktrace.end()

refused = False
try:
    ranktrace.region("lazy")(lambda: (yield))
except TypeError:
    refused = True
assert refused, "the decorator would time the making of a generator, not its work"
print("done")
