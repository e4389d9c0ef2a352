"""Paths, constants, and helpers for running commands, polling and logging."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

PROJECT_ROOT = Path(__file__).resolve().parent.parent
VITRINE_BINARY = PROJECT_ROOT / "dist" / "vitrine"
CORE_COUNT = len(os.sched_getaffinity(0))
KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30


class BenchError(Exception):
    """A step failed or produced incorrect files, so the benchmark has no valid result."""


def get_cache_dir() -> Path:
    """Returns `$VITRINE_DEV_CACHE/bench`, which stores the prepared source trees. Creates it if it is missing."""
    if "VITRINE_DEV_CACHE" not in os.environ:
        raise BenchError("VITRINE_DEV_CACHE is not set; run the benchmarks through hack/bench or hack/cluster exec")

    cache_dir = Path(os.environ["VITRINE_DEV_CACHE"]) / "bench"
    cache_dir.mkdir(parents=True, exist_ok=True)
    return cache_dir


def get_cluster_dir() -> Path:
    """Returns the state directory of the development cluster."""
    return Path(os.environ["VITRINE_CLUSTER_DIR"])


def run_command(*command: str | Path, stdin: bytes = b"", cwd: Path | None = None) -> bytes:
    """Runs `command` and returns its stdout. Raises BenchError if the exit code is not 0."""
    result = subprocess.run(command, input=stdin, cwd=cwd, capture_output=True)
    if result.returncode != 0:
        command_line = " ".join(map(str, command))
        output = (result.stdout + result.stderr).decode(errors="replace")
        raise BenchError(f"{command_line} exited with code {result.returncode}:\n{output}")
    return result.stdout


def time_command(*command: str | Path) -> float:
    """Runs `command` and returns its duration in seconds."""
    start_time = time.perf_counter()
    run_command(*command)
    return time.perf_counter() - start_time


def wait_until(description: str, probe: Callable[[], T | None], interval: float = 0.2, timeout: float = 900) -> T:
    """Calls `probe` every `interval` seconds, and returns its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise BenchError(f"timed out after {timeout:.0f} s waiting for {description}")
        time.sleep(interval)
    return value


def log_progress(message: str) -> None:
    """Prints `message` to stderr, because stdout is reserved for the result table."""
    print(message, file=sys.stderr, flush=True)
