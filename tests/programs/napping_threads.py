"""Many short threads that only sleep, and so hardly need the GIL."""

import threading
import time

for _ in range(150):
    threads = [threading.Thread(target=time.sleep, args=(0.002,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
