"""Settings of glibc's allocator, under which every contender runs."""

import os

KEEPING = "MALLOC_ARENA_MAX=1 MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000"
"""Freed memory is kept, as tcmalloc and jemalloc do, so nobody is timed on page faults."""
RETURNING = "MALLOC_MMAP_THRESHOLD_=65536 MALLOC_TRIM_THRESHOLD_=0 OPGEN_POOL_MB=0"
"""Freed memory is given back, so that the resident set counts what is in use."""


def environment(settings: str) -> dict[str, str]:
    """This process's with `settings`, and with nothing that holds BLAS below its abilities."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    return kept | dict(pair.split("=") for pair in settings.split())
