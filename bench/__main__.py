"""Runs the chosen rows in order and prints one Markdown table. Progress goes to stderr."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import apart, burst, checkpoints, cluster, cluster_launch, dependencies, disk, ending, host_launch, memory
from . import node_cache, organisation, pull_requests, refresh, report, scale, transfers, trees
from .context import Context
from .remote import Remote
from .tools import BenchError, cache_dir, say


@dataclass(frozen=True)
class Row:
    measure: Callable[[Context], Iterator[report.Line]]
    place: str
    repeat: int
    # Besides "app" and "small". They are downloaded beforehand, since nothing can be from inside the cluster.
    trees: tuple[str, ...] = ()


# Ordered so that a row which times the disk does not follow one that deletes many files.
ROWS = {
    "host-small": Row(partial(host_launch.measure, tree="small"), "host", 9),
    "host-medium": Row(partial(host_launch.measure, tree="medium"), "host", 5),
    "host-held-out": Row(partial(host_launch.measure, tree="held-out"), "host", 3),
    "host-large": Row(partial(host_launch.measure, tree="large"), "host", 3),
    "misspelt": Row(organisation.misspelt_names, "host", 5),
    "relay": Row(transfers.relay, "cluster", 7),
    "cluster-small": Row(cluster_launch.one_small_import, "cluster", 15),
    "cache-warm": Row(node_cache.warm, "cluster", 3, ("large",)),
    "many-imports": Row(refresh.many_imports, "cluster", 7),
    "cache-job": Row(node_cache.plain_job, "cluster", 5, ("medium",)),
    "dependencies": Row(dependencies.measure, "cluster", 5),
    "cache-cold": Row(node_cache.cold, "cluster", 3, ("large",)),
    "forge": Row(pull_requests.commands, "cluster", 9),
    "asset": Row(transfers.asset, "cluster", 3),
    "cache-off": Row(node_cache.off, "cluster", 3, ("large",)),
    "cache-pushes": Row(node_cache.after_pushes, "cluster", 15, ("large",)),
    "cluster-five": Row(cluster_launch.five_imports, "cluster", 5, ("medium",)),
    "cache-burst": Row(partial(burst.measure, node_cache=True), "cluster", 1),
    "burst": Row(partial(burst.measure, node_cache=False), "cluster", 1),
    "triggers": Row(organisation.triggers, "cluster", 9),
    "paths": Row(organisation.part_of_a_tree, "cluster", 15, ("large",)),
    "onboarding": Row(organisation.onboarding, "cluster", 1),
    "scale": Row(scale.measure, "cluster", 15),
    "pull-base": Row(refresh.measure, "cluster", 3, ("large",)),
    "slow-neighbour": Row(apart.slow_neighbour, "cluster", 9),
    "protected": Row(pull_requests.protected_paths, "cluster", 3, ("large",)),
    "unreadable": Row(apart.unreadable, "cluster", 5),
    "ending": Row(ending.measure, "cluster", 5, ("large",)),
    "checkpoints-idle": Row(checkpoints.measure_idle_run, "cluster", 1, ("large",)),
    "checkpoints-editing": Row(checkpoints.measure_editing_runs, "cluster", 1),
    "checkpoints-untracked": Row(checkpoints.measure_untracked_files, "cluster", 3),
    "crowd": Row(apart.crowd, "cluster", 1),
    "large-lfs": Row(dependencies.large_lfs_file, "cluster", 1),
    "upkeep": Row(apart.upkeep, "cluster", 1),
    "memory": Row(memory.measure, "cluster", 1, ("large",)),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="hack/bench", description="Times Vitrine beside its baselines.")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"all by default: {', '.join(ROWS)}")
    parser.add_argument(
        "--repeat", type=int, metavar="N", help="timed runs of each side, in place of each row's own number"
    )
    parser.add_argument(
        "--quick", action="store_true", help="smallest sizes and one run, to try the harness; the figures mean nothing"
    )
    parser.add_argument("--place", choices=["host", "cluster"], help="only the rows that run there")
    parser.add_argument("--list", action="store_true", help="print the chosen rows' names and stop")
    parser.add_argument("--prepare", action="store_true", help="download the chosen rows' trees and stop")
    parser.add_argument("--no-heading", action="store_true", help="continue an earlier table")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no row is named {min(unknown)}; the rows are {', '.join(ROWS)}")
    if options.repeat is not None and options.repeat < 1:
        parser.error("--repeat must be at least 1")
    return options


def run_row(row: Row, repeat: int, quick: bool, scratch: Path, at_end: ExitStack) -> None:
    address = cluster.NODE_ADDRESS if row.place == "cluster" else "127.0.0.1"
    with Remote(address, Path(tempfile.mkdtemp(dir=scratch))) as remote:
        try:
            for line in row.measure(Context(repeat, quick, remote, scratch, at_end)):
                print(line.markdown(), flush=True)
        finally:
            remote.shutdown()


def main() -> int:
    options = parse()
    rows = {
        name: row for name, row in ROWS.items() if name in (options.rows or ROWS) and options.place in (None, row.place)
    }
    if options.list:
        print(*rows)
        return 0
    if options.prepare:
        for name in {"app", "small"}.union(*(row.trees for row in rows.values() if not options.quick)):
            trees.tree(name)
        return 0
    # Neither side may be helped or hindered by the user's settings.
    os.environ.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1", NO_PROXY="*", no_proxy="*")
    if not options.no_heading:
        print(report.heading(), flush=True)

    failed = []
    with ExitStack() as at_end:
        at_end.callback(disk.note_deletion)
        scratch = Path(at_end.enter_context(tempfile.TemporaryDirectory(dir=cache_dir(), prefix="scratch-")))
        for name, row in rows.items():
            say(name)
            start = time.monotonic()
            try:
                run_row(row, options.repeat or (1 if options.quick else row.repeat), options.quick, scratch, at_end)
            except BenchError as error:
                say(f"{name} failed: {error}")
                failed.append(name)
            say(f"  {name} took {time.monotonic() - start:.0f} s")
    if failed:
        say(f"These rows failed: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"bench: {error}")
