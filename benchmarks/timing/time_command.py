"""Run a command, and print its duration in seconds and its peak memory in KiB.

On Linux, the peak memory of a process includes that of its parent at the time of the fork.
Commands are therefore started from this minimal process.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    exit_code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
    print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
    sys.exit(exit_code)
