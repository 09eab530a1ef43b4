"""Writes and reads files in each of the ways that Python and NumPy have."""

import shutil
from importlib import import_module
from pathlib import Path

np = import_module("numpy")

values = np.arange(60_000) / 7
np.save("data.npy", values)
np.savetxt("data.txt", values[:5000])
values.tofile("data.raw")
with Path("data.log").open("w") as log:
    for step in range(30):
        print(step, file=log, flush=True)
shutil.copyfile("data.raw", "data.copy")
print(np.load("data.npy").sum(), np.loadtxt("data.txt").sum(), np.fromfile("data.copy").sum())
