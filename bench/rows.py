"""The registry of benchmarks. Each benchmark is a row, which the command line selects by name."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from . import (
    burst,
    checkpoints,
    cluster_launch,
    host_launch,
    isolation,
    memory,
    node_cache,
    organization,
    pull_requests,
    refresh,
    scale,
    shutdown,
    submodules_lfs,
    transfers,
)
from .context import Context
from .report import ReportLine


@dataclass(frozen=True)
class Row:
    measure: Callable[[Context], Iterator[ReportLine]]
    environment: Literal["host", "cluster"]
    default_repeat_count: int
    # The source trees that the row needs in addition to "app" and "small". They are downloaded in advance, because
    # the cluster's network namespace has no external access.
    extra_trees: tuple[str, ...] = ()


# Ordered so that a row that times disk writes does not follow a row that deletes many files.
ROWS = {
    "host-small": Row(partial(host_launch.measure_launch, tree_name="small"), "host", 9),
    "host-medium": Row(partial(host_launch.measure_launch, tree_name="medium"), "host", 5),
    "host-held-out": Row(partial(host_launch.measure_launch, tree_name="held-out"), "host", 3),
    "host-large": Row(partial(host_launch.measure_launch, tree_name="large"), "host", 3),
    "misspelt": Row(organization.measure_misspelled_names, "host", 5),
    "relay": Row(transfers.measure_relay, "cluster", 7),
    "cluster-small": Row(cluster_launch.measure_one_small_import, "cluster", 15),
    "cache-warm": Row(node_cache.measure_warm_cache, "cluster", 3, ("large",)),
    "many-imports": Row(refresh.measure_many_imports, "cluster", 7),
    "cache-job": Row(node_cache.measure_plain_job, "cluster", 5, ("medium",)),
    "dependencies": Row(submodules_lfs.measure_downloads, "cluster", 5),
    "cache-cold": Row(node_cache.measure_cold_cache, "cluster", 3, ("large",)),
    "forge": Row(pull_requests.measure_forge_commands, "cluster", 9),
    "asset": Row(transfers.measure_asset_copy, "cluster", 3),
    "cache-off": Row(node_cache.measure_disabled_cache, "cluster", 3, ("large",)),
    "cache-pushes": Row(node_cache.measure_launch_after_pushes, "cluster", 15, ("large",)),
    "cluster-five": Row(cluster_launch.measure_five_imports, "cluster", 5, ("medium",)),
    "cache-burst": Row(partial(burst.measure_burst, use_node_cache=True), "cluster", 1),
    "burst": Row(partial(burst.measure_burst, use_node_cache=False), "cluster", 1),
    "triggers": Row(organization.measure_triggers, "cluster", 9),
    "paths": Row(organization.measure_snapshot_paths, "cluster", 15, ("large",)),
    "onboarding": Row(organization.measure_onboarding, "cluster", 1),
    "scale": Row(scale.measure_scaling, "cluster", 15),
    "pull-base": Row(refresh.measure_pull_base, "cluster", 3, ("large",)),
    "slow-neighbour": Row(isolation.measure_slow_tenant, "cluster", 9),
    "protected": Row(pull_requests.measure_protected_paths, "cluster", 3, ("large",)),
    "unreadable": Row(isolation.measure_unreadable_run, "cluster", 5),
    "ending": Row(shutdown.measure_shutdown, "cluster", 5, ("large",)),
    "checkpoints-idle": Row(checkpoints.measure_idle_run, "cluster", 1, ("large",)),
    "checkpoints-editing": Row(checkpoints.measure_editing_runs, "cluster", 1),
    "checkpoints-untracked": Row(shutdown.measure_untracked_files, "cluster", 3),
    "crowd": Row(isolation.measure_concurrent_transfers, "cluster", 1),
    "large-lfs": Row(submodules_lfs.measure_large_lfs_file, "cluster", 1),
    "upkeep": Row(isolation.measure_mirror_maintenance, "cluster", 1),
    "memory": Row(memory.measure_memory, "cluster", 1, ("large",)),
}
