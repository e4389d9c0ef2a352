"""Prevents file deletions from skewing the timing of disk writes.

ext4 without a journal skips the inodes that were freed in the last minute, so creating files is slow after many were
deleted. Rows therefore delete nothing while they are timed, and wait for a cooldown after an earlier deletion.
"""

import os
import shutil
import time
from pathlib import Path

from .util import BenchError, get_cache_dir, log_progress

COOLDOWN_SECONDS = 61


def _get_marker_file() -> Path:
    """Returns the file whose mtime is the time of the last deletion."""
    return get_cache_dir() / "last-deletion"


def record_deletion() -> None:
    _get_marker_file().touch()


def sync_and_wait_for_cooldown() -> None:
    os.sync()
    marker_file = _get_marker_file()
    if not marker_file.exists():
        return

    remaining_seconds = marker_file.stat().st_mtime + COOLDOWN_SECONDS - time.time()
    if remaining_seconds > 0:
        log_progress(f"  waiting {remaining_seconds:.0f} s until ext4 reuses the inodes of deleted files")
        time.sleep(remaining_seconds)


def require_free_space(path: Path, gigabytes: int) -> None:
    if shutil.disk_usage(path).free < gigabytes * 10**9:
        raise BenchError(f"this row needs {gigabytes} GB of free space in {path}; free some, or select other rows")
