"""A consumer that sets the pace, mostly by sleeping. The producer often waits for the GIL, but has time to spare."""

import queue
import threading
import time

ITEMS = 100
items: queue.Queue[int] = queue.Queue(4)


def work(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


def consume() -> None:
    for _ in range(ITEMS):
        items.get()
        work(0.004)
        time.sleep(0.010)


consumer = threading.Thread(target=consume)
consumer.start()
for item in range(ITEMS):
    work(0.002)
    items.put(item)
consumer.join()
