"""Computes with NumPy in four threads at once, and then in a forked child."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

THREADS = 4
all_started = threading.Barrier(THREADS, timeout=30)


def spectrum(seed: int) -> str:
    matrix = np.random.default_rng(seed).random((80, 80))
    return f"{np.linalg.eigvalsh(matrix @ matrix.T)[-1]:.6f} {np.abs(np.fft.fft2(matrix)).sum():.6f}"


def in_thread(seed: int) -> str:
    all_started.wait()
    return spectrum(seed)


with ThreadPoolExecutor(THREADS) as pool:
    try:
        print(*pool.map(in_thread, range(THREADS)), sep="\n", flush=True)
    finally:
        all_started.abort()
child = multiprocessing.get_context("fork").Process(target=lambda: print(spectrum(THREADS)))
child.start()
child.join()
raise SystemExit(child.exitcode)
