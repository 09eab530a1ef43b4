"""Known amounts of work, sleep and waiting for a lock. It prints them as planted.c does."""

import threading
import time
from collections.abc import Callable

LOCK = threading.Lock()


def burn(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(20000))


def heavy() -> None:
    burn(0.03)


def light() -> None:
    burn(0.01)


def nap() -> None:
    time.sleep(0.02)


def contend() -> None:
    LOCK.acquire()  # contended


def timed(function: Callable[[], None], clock: Callable[[], float]) -> float:
    start = clock()
    function()
    return clock() - start


def main() -> None:
    times = dict.fromkeys(["heavy", "light", "nap"], 0.0)
    for _ in range(20):
        times["heavy"] += timed(heavy, time.thread_time)
        times["light"] += timed(light, time.thread_time)
        times["nap"] += timed(nap, time.monotonic)
    with LOCK:
        helper = threading.Thread(target=lambda: print("helper contend", timed(contend, time.monotonic)))
        helper.start()
        time.sleep(0.3)
    helper.join()
    for name, seconds in times.items():
        print("main", name, seconds)


main()
