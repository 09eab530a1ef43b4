"""For scripts/bench-view: measures the page of one trace, and then that of the closer range which it offers."""

import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path

from browser import launched, opened

MAX_BYTES = 20_000_000
MAX_SECONDS = 3.0
OPENINGS = 3
ZOOMS = "wwwwssss"


def measure(command: list[str]) -> tuple[bool, str]:
    """Prints the figures. Returns whether they are within the limits, and the command that the page offers, if any."""
    started = time.monotonic()
    subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
    writing = time.monotonic() - started
    file = Path(command[-1])
    openings, frames = [], []
    for _ in range(OPENINGS):
        with launched() as browser:
            started = time.monotonic()
            with opened(browser, file) as view:
                openings.append(time.monotonic() - started)
                for key in ZOOMS:
                    started = time.monotonic()
                    view.page.keyboard.press(key)
                    view.settle()
                    frames.append(time.monotonic() - started)
                omissions = view["#omitted li"].all_inner_texts()
                view.page.wait_for_timeout(500)
                offered = view["#closer"].inner_text()
    size = file.stat().st_size
    print(shlex.join(command))
    print(f"  {size / 1e6:.1f} MB, written in {writing:.1f} s", end="; ")
    print(f"opens in {min(openings):.2f} to {max(openings):.2f} s; a zoom takes {statistics.median(frames):.2f} s")
    for sentence in omissions:
        print(f"  {sentence}")
    return size < MAX_BYTES and max(openings) < MAX_SECONDS, offered


def main(trace: str) -> int:
    fits, offered = measure(["ranktrace", "view", trace, "-o", f"{trace}.html"])
    closer_fits, offered_again = measure(shlex.split(offered)) if offered else (True, "")
    if not (fits and closer_fits):
        print(f"too costly: {MAX_BYTES // 10**6} MB, or {MAX_SECONDS:.0f} s to open", file=sys.stderr)
    if offered_again:
        print("the closer range still lacks detail", file=sys.stderr)
    return int(not (fits and closer_fits) or bool(offered_again))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
