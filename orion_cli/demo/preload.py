"""Imported by the demo's fork server, to load and compile once what every server needs."""

import atexit
import gc
import os
import signal
import threading

# Ctrl-C reaches the whole process group, and only the demo process should handle it.
signal.signal(signal.SIGINT, signal.SIG_IGN)
# The servers limit BLAS to one thread anyway, and a process with a thread pool cannot fork safely.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.set_threshold(100_000)  # As in `orion_cli.main`.


def _exit_with_parent(parent_pid: int) -> None:
    """Exit as soon as the demo does. The fork server would notice only after compilation."""
    while not _loaded.wait(0.02):
        if os.getppid() != parent_pid:
            os._exit(0)


_loaded = threading.Event()
_watchdog = threading.Thread(target=_exit_with_parent, args=(os.getppid(),))
_watchdog.start()
try:
    import orion_cli.demo.servers  # noqa: F401
    from orion_core.api import warm_up

    warm_up()
finally:
    _loaded.set()
    _watchdog.join()
# Keeps garbage collection in the children from copying the shared pages.
gc.freeze()
# Skip interpreter shutdown, which saves nothing and would outlast the demo.
atexit.register(os._exit, 0)
