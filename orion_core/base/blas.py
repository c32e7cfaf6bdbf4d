"""A context manager that limits BLAS to one thread.

Fits run concurrently, and a single thread gives the same rounding on any number of cores. The
limit is process-wide, so it is reference-counted and lifted when the last context exits.
"""

import sys
import threading
from contextlib import ExitStack
from functools import lru_cache

from threadpoolctl import ThreadpoolController

# Scanning the loaded libraries takes milliseconds, so it is repeated only after new imports.
_get_controller = lru_cache(maxsize=1)(lambda _module_count: ThreadpoolController())


class _BlasThreadLimit:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active_count = self._module_count = 0
        self._limits = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            # A new import may have loaded another BLAS, as SciPy does.
            if not self._active_count or self._module_count != len(sys.modules):
                self._module_count = len(sys.modules)
                controller = _get_controller(self._module_count)
                self._limits.enter_context(controller.limit(limits=1, user_api="blas"))
            self._active_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._active_count -= 1
            if not self._active_count:
                self._limits.close()


single_threaded_blas = _BlasThreadLimit()
