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
import time
from collections.abc import Callable, Iterator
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


def delegating() -> Iterator[int]:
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
        return self.case and stop("property")

    def __getitem__(self, case: str) -> int:
        return case and stop(case)


def use_shape(case: str) -> int:
    shape = Shape(case)
    return shape.area + shape[case and "subscript"] if case else shape.area or shape[case]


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
    """The threads wait in a function of C's, so each is at its last line once it has been seen there."""
    lock = threading.Lock()

    def wait(depth: int) -> bool:
        return wait(depth - 1) if depth else lock.acquire() and lock.release()

    def waits(thread: threading.Thread, depth: int) -> bool:
        frame = sys._current_frames()[thread.ident]
        for _ in range(depth + 1):
            if frame.f_code is not wait.__code__ or frame.f_lineno == wait.__code__.co_firstlineno:
                return False
            frame = frame.f_back
        return True

    threads = [threading.Thread(target=wait, args=(depth,)) for depth in range(3)]
    with lock:
        for depth, thread in enumerate(threads):
            thread.start()
            while not waits(thread, depth):
                time.sleep(0.001)
        stop("threads")
    for thread in threads:
        thread.join()


def in_thread(function: Callable[[str], None], case: str) -> None:
    """The main thread waits for the lock from before the other thread calls the function."""
    lock, main = threading.Lock(), sys._getframe()

    def run() -> None:
        while main.f_lineno != waiting_line or sys._current_frames()[threading.main_thread().ident] is not main:
            time.sleep(0.001)
        function(case)
        lock.release()

    thread = threading.Thread(target=run)
    waiting_line = main.f_lineno + 3
    lock.acquire()
    thread.start()
    lock.acquire()
    thread.join()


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
        name, file, gap = (number, 0, 0) if number < 32 else (0, number, 0) if number < 64 else (0, 0, number)
        blank = "\n" * gap
        made(f"def f{name}():\n{blank}    stop('reused')\nf{name}()", f"made{file:02}.py")
        gc.collect()
    stop("end")


main()
