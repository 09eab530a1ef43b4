"""Stops in frames of many kinds, and says what they are, so that its parent can read them from its memory.

Lines have fields between tabs. The first has the version, and the addresses of `_PyRuntime` and `PyCode_Type`. At each
stop, each `thread` line is followed by that thread's frames, innermost first. After the `stop` line, the script waits
for a byte of input.
"""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import gc
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from types import FrameType


def report(case: str) -> int:
    lines = []
    for thread, innermost in {**sys._current_frames(), threading.get_ident(): sys._getframe(1)}.items():
        lines.append(f"thread\t{thread}")
        frame: FrameType | None = innermost
        while frame is not None:
            name = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
            lines.append(f"frame\t{name}\t{Path(frame.f_code.co_filename).name}\t{frame.f_lineno}")
            frame = frame.f_back
    sys.stdout.buffer.write("\n".join([*lines, f"stop\t{case}\n"]).encode())
    sys.stdout.buffer.flush()
    return 0


def stop(case: str) -> int:
    # Both calls are on one line, so that the line that is reported is the one that waits.
    return len(os.read(report(case), 1)) or os._exit(0)


def plain() -> None:
    stop("plain")


def deep(case: str, depth: int) -> int:
    return deep(case, depth - 1) if depth else stop(case)


def generator() -> Iterator[int]:
    yield stop("generator")
    try:
        yield stop("resumed generator")
    except KeyError:
        yield stop("generator with an exception")


def delegating() -> Generator[int, None, None]:
    yield from generator()


async def awaited() -> None:
    await asyncio.sleep(0)
    stop("coroutine")


async def awaiting() -> None:
    await awaited()


class Shape:
    def __init__(self, case: str) -> None:
        self.case = case and stop(case)

    @property
    def area(self) -> int:
        return stop("property") if self.case else 0

    def __getitem__(self, case: str) -> int:
        return stop(case) if case else 0


def use_shape(case: str) -> int:
    shape = Shape(case)
    return shape.area + shape[case and "subscript"]


def key(number: int) -> int:
    return stop("callback") + number


def sort() -> None:
    sorted([1], key=key)


def several_lines() -> int:
    return max(
        0,
        sum(
            [
                1,
                stop("inner line"),
            ]
        ),
        deep(
            "outer line",
            0,
        ),
    )


@contextlib.contextmanager
def managed() -> Iterator[None]:
    try:
        yield
    finally:
        stop("cleanup")


def größe() -> None:
    stop("1-byte name")


def 函数() -> None:
    stop("2-byte name")


def 𠀀() -> None:
    stop("4-byte name")


def made(source: str, file: str) -> None:
    exec(compile(source, file, "exec"), {"stop": stop, "deep": deep})


def hot(case: str) -> None:
    for step in range(3000):
        if step == 2999:
            stop(case)


def beside_threads() -> None:
    """Each thread notes its arrival in the line in which it then waits, so its frames stay as they are from then on."""
    reader, writer = os.pipe()
    arrived = os.pipe()

    def wait(depth: int) -> bytes:
        return wait(depth - 1) if depth else os.read(reader, os.write(arrived[1], b"x"))

    threads = [threading.Thread(target=wait, args=(depth,)) for depth in range(3)]
    for thread in threads:
        thread.start()
        os.read(arrived[0], 1)
    stop("threads")
    os.close(writer)
    for thread in threads:
        thread.join()


def in_thread(function: Callable[[str], None], case: str) -> None:
    """The main thread lets the other one begin in the line in which it then waits."""
    begin, end = os.pipe(), os.pipe()

    def run() -> None:
        os.read(begin[0], 1)
        function(case)
        os.close(end[1])

    thread = threading.Thread(target=run)
    thread.start()
    os.read(end[0], os.write(begin[1], b"x"))
    thread.join()


def spin_leaf() -> int:
    return sum(range(20))


def spin_left() -> int:
    return spin_leaf() + spin_leaf()


def spin_right() -> Iterator[int]:
    yield sum(range(20))


def spin(started: threading.Event, done: list[bool]) -> None:
    started.set()
    while not done:
        spin_left()
        list(spin_right())


def beside_running_thread() -> None:
    started = threading.Event()
    done: list[bool] = []
    thread = threading.Thread(target=spin, args=(started, done))
    thread.start()
    started.wait()
    # With free threading, it is not safe to follow the frames of a thread that runs.
    print(f"thread\t{thread.ident}\nstop\trunning", flush=True)
    os.read(0, 1)
    done.append(True)
    thread.join()


class Last:
    """The interpreter frees this as it shuts down. Modules may be gone by then."""

    def __del__(
        self, write: Callable[[int, bytes], int] = os.write, read: Callable[[int, int], bytes] = os.read
    ) -> None:
        write(1, b"stop\tshutdown\n")
        read(0, 1)


def main() -> None:
    symbols = [ctypes.c_char.in_dll(ctypes.pythonapi, name) for name in ("_PyRuntime", "PyCode_Type")]
    print(sys.version_info.minor, *map(ctypes.addressof, symbols), sep="\t", flush=True)
    plain()
    deep("deep", 300)
    deep("too deep", 700)
    numbers = delegating()
    next(numbers)
    next(numbers)
    numbers.throw(KeyError)
    for _ in generator():
        break
    asyncio.run(awaiting())
    use_shape("constructor")
    # The interpreter specializes calls that it has made often, and only then puts a shim around a constructor.
    for case in [""] * 200 + ["specialized constructor"]:
        use_shape(case)
    [stop("list comprehension") for _ in range(1)]
    {stop("dict comprehension"): 0 for _ in range(1)}
    sum(stop("generator expression") for _ in range(1))
    sort()
    several_lines()
    with managed():
        pass
    größe()
    函数()
    𠀀()
    for file in ("/tmp/größe.py", "目录/函数.py", "🐍.py"):
        made("stop('file name')", file)
    for gap in (126, 127, 128, 129, 255, 256, 5000, 70000):
        blank = "\n" * gap
        made(f"stop('before'){blank}deep({blank}'back',{blank}stop('forth')){blank}stop('after')", "jumps.py")
    made("x = [" + "len(''), " * 400 + "stop('long line')]\nstop('after a long line')", "long.py")
    made("class Body:\n    stop('class body')", "body.py")
    hot("hot loop")
    beside_threads()
    in_thread(hot, "hot loop in a thread")
    # Each kind of code differs from the one before it in one thing only, and may get its addresses.
    for number in range(96):
        name, suffix, gap = (number, 0, 0) if number < 32 else (0, number, 0) if number < 64 else (0, 0, number)
        blank = "\n" * gap
        made(f"def f{name}():\n{blank}    stop('reused')\nf{name}()", f"made{suffix:02}.py")
        gc.collect()
    beside_running_thread()


last = Last()
main()
