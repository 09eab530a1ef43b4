"""Two threads that need the GIL all the time, and one that works without it."""

import hashlib
import threading


def count() -> None:
    total = 0
    for number in range(16_000_000):
        total += number


threads = [threading.Thread(target=count) for _ in range(2)]
threads.insert(0, threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 600_000)))
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
