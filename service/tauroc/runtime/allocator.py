"""Controls how long a server worker retains freed memory. Page faults can double the time of a large request."""

import ctypes
import mmap
import os
import platform
from pathlib import Path

from tauroc.runtime.timeouts import TimeoutScheduler

_MIN_MEMORY_FOR_RETENTION = 3 * 2**29  # bytes per worker
_TRIM_DELAY_SECONDS = 3
_MIN_CHECKED_BYTES = 2**23  # Reading the RSS would take a noticeable part of a request that releases less.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8  # from malloc.h


def _read_resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE


class HeapManager:
    def __init__(self, memory_bytes_per_worker: int, worker_memory_bytes: int) -> None:
        self._is_memory_constrained = memory_bytes_per_worker < _MIN_MEMORY_FOR_RETENTION
        self._worker_memory_bytes = worker_memory_bytes
        self._glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
        self._trim_scheduler = TimeoutScheduler()

    def configure_allocator(self) -> None:
        """Replace glibc's per-thread arenas and per-array mappings. Call this before the workers fork."""
        if self._is_memory_constrained:  # polars and Arrow would each retain freed memory
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
            os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:0,muzzy_decay_ms:0")
            parameters = {_ARENA_MAX: 1, _MMAP_THRESHOLD: 2**20, _TRIM_THRESHOLD: 2**23}
        else:
            parameters = {_ARENA_MAX: 1, _MMAP_MAX: 0, _TRIM_THRESHOLD: -1}  # only `trim_heap` releases memory
        if self._glibc:
            for parameter, value in parameters.items():
                self._glibc.mallopt(parameter, value)

    def trim_heap(self, released_bytes: int) -> None:
        """Release freed memory: immediately if the RSS exceeds `worker_memory_bytes`, and again after a delay.

        The delay lets the next request reuse the memory.
        """
        if self._glibc is None or self._is_memory_constrained:
            return
        if released_bytes >= _MIN_CHECKED_BYTES and _read_resident_bytes() > self._worker_memory_bytes:
            self._call_malloc_trim()
        self._trim_scheduler.set_timeout(self, _TRIM_DELAY_SECONDS, self._call_malloc_trim)

    def _call_malloc_trim(self) -> None:
        if self._glibc:
            self._glibc.malloc_trim(ctypes.c_size_t(0))
