"""Inspects the node cache's CSI driver through its log and its files on the node."""

import json
import os
import stat
from pathlib import Path

from .cluster import OPERATOR_NAMESPACE, Namespace, RunningPod
from .manifests import JsonObject
from .util import get_cluster_dir, run_command

# Messages in the driver's log.
MOUNT_MESSAGE = "mounted a volume"
FETCH_MESSAGE = "fetched a tree"

# The unit of `st_blocks`.
BLOCK_BYTES = 512


def find_log_records(namespace: Namespace, message: str) -> list[JsonObject]:
    """Returns the driver's log records that have `message` and concern `namespace`."""
    selector = "--selector=app.kubernetes.io/component=node-cache"
    log = run_command("kubectl", "logs", f"--namespace={OPERATOR_NAMESPACE}", selector, "--tail=-1")
    records = map(json.loads, log.splitlines())
    return [record for record in records if record["message"] == message and record["namespace"] == namespace.name]


def _get_node_cache_dir() -> Path:
    return get_cluster_dir() / "node-cache/v1"


def list_layer_dirs() -> set[Path]:
    return {metadata_file.with_suffix("") for metadata_file in _get_node_cache_dir().glob("*.json")}


def _is_hard_linked_file(file_stat: os.stat_result) -> bool:
    return file_stat.st_nlink != 1 and not stat.S_ISDIR(file_stat.st_mode)


def get_disk_usage_bytes(directories: set[Path]) -> int:
    """Returns the allocated size of `directories`. Excludes hard-linked files, which belong to a cached pack."""
    file_stats = [path.lstat() for directory in directories for path in (directory, *directory.rglob("*"))]
    return sum(BLOCK_BYTES * file_stat.st_blocks for file_stat in file_stats if not _is_hard_linked_file(file_stat))


def get_pod_disk_usage_bytes(pod: RunningPod) -> int:
    """Returns the size of the files that only `pod` uses: its emptyDirs and its volume directories in the cache."""
    record_files = (_get_node_cache_dir() / "volumes").glob("*/record.json")
    volume_dirs = {record_file.parent for record_file in record_files if pod.uid in record_file.read_text()}
    return get_disk_usage_bytes(volume_dirs | {pod.empty_dir_volumes_dir})
