"""Inspects the processes of pods through /proc. The built-in cluster runs on this machine, so all are visible there."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .manifests import JsonObject
from .util import KIB, BenchError


def read_proc_file(path: Path) -> str:
    """Returns the file's content, or an empty string if the file is missing or its process has exited."""
    try:
        return path.read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def iter_process_dirs() -> Iterator[Path]:
    return (path for path in Path("/proc").iterdir() if path.name.isdigit())


def get_container_statuses(pod: JsonObject) -> list[JsonObject]:
    """Returns the statuses of the containers and the init containers of `pod`."""
    return [*pod["status"]["containerStatuses"], *pod["status"].get("initContainerStatuses", [])]


def _is_container_pid_1(process_dir: Path, container_id: str) -> bool:
    if container_id not in read_proc_file(process_dir / "cgroup"):
        return False
    return re.search(r"^NSpid:.*\t1$", read_proc_file(process_dir / "status"), re.M) is not None


def find_process_dir(pod: JsonObject, container_name: str) -> Path:
    """Returns the /proc directory of the process that is PID 1 in the container."""
    status = next(status for status in get_container_statuses(pod) if status["name"] == container_name)
    container_id = status["containerID"].rsplit("/", 1)[1]

    for process_dir in iter_process_dirs():
        if _is_container_pid_1(process_dir, container_id):
            return process_dir
    raise BenchError(f"container {container_name} of pod {pod['metadata']['name']} is not running")


def get_memory_bytes(process_dir: Path, field: str) -> int:
    """Returns a field of /proc/PID/status, such as VmRSS, in bytes. Returns 0 if the process has exited."""
    match = re.search(rf"^{field}:\s*(\d+) kB", read_proc_file(process_dir / "status"), re.M)
    return int(match[1]) * KIB if match else 0


def get_peak_memory_bytes(process_dir: Path) -> int:
    """Returns the peak resident set size."""
    return get_memory_bytes(process_dir, "VmHWM")


def get_cpu_seconds(process_dir: Path) -> float:
    """Returns the user and system time of the process and of the children that it has waited for."""
    fields = read_proc_file(process_dir / "stat").rpartition(")")[2].split()
    return sum(int(ticks) for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")
