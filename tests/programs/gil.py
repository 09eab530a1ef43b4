"""Two threads that need the GIL all the time."""

import threading


def count() -> None:
    total = 0
    for number in range(8_000_000):
        total += number


threads = [threading.Thread(target=count) for _ in range(2)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
