"""Name the phases of your program for ranktrace: the twin of ranktrace.h. In a program that is not being traced, these
do nothing, so you may copy this file into your project."""
# SPDX-License-Identifier: MIT OR Apache-2.0

import contextlib
import ctypes
import inspect
import sys
from typing import Any, Callable, TypeVar  # noqa: UP035 (clusters still run Python 3.6)

__all__ = ["begin", "counter", "end", "marker", "region"]

_Function = TypeVar("_Function", bound=Callable[..., Any])

# PyDLL keeps the interpreter's lock: the call is far shorter than handing that over.
_recorder = getattr(ctypes.PyDLL(None), "ranktrace_record", None) if sys.platform == "linux" else None
if _recorder is not None:
    _recorder.argtypes = [ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_double]
    _recorder.restype = None


def _record(kind: int, name: str, value: float = 0.0) -> None:
    # Converted in any case, so that a wrong argument fails alike with and without tracing.
    encoded, number = name.encode(errors="replace"), float(value)
    if _recorder is not None:
        _recorder(kind, encoded, len(encoded), number)


def begin(name: str) -> None:
    """Starts a region on this thread, inside those that are open there."""
    _record(0, name)


def end(name: str = "") -> None:
    """Ends this thread's innermost region of that name, or with no name its innermost of all."""
    _record(1, name)


def marker(name: str) -> None:
    """Notes a moment."""
    _record(2, name)


def counter(name: str, value: float) -> None:
    """Notes the value that something has now."""
    _record(3, name, value)


class region(contextlib.ContextDecorator):
    """A region around a `with` block or, as a decorator, around each call of a function."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError('a region needs a name, as in ranktrace.region("solve")')
        self._name = name

    def __enter__(self) -> None:
        begin(self._name)

    def __exit__(self, *exception: object) -> None:
        end(self._name)

    def __call__(self, function: _Function) -> _Function:
        deferring = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
        if any(defers(function) for defers in deferring):
            raise TypeError("a generator or coroutine runs after its call has returned: use `with` inside it")
        return super().__call__(function)
