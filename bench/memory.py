"""Measures the memory of a pod's setup, of an idle sidecar, and of the operator during many concurrent launches.

The imports are the largest source tree and a tree with one 1 GB file.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import cluster, disk, manifests, processes, source_trees
from .context import Context
from .report import ReportLine, format_file_count, report_memory
from .repository import Repository
from .util import MIB, BenchError

SAMPLE_INTERVAL_SECONDS = 0.02


@dataclass(frozen=True)
class Scenario:
    app: Repository
    # The only import of `app`.
    lib: Repository


def _get_setup_pod_uid(process_dir: Path) -> str | None:
    """Returns the UID of the process's pod if the process is `vitrine init` or `vitrine sidecar`."""
    if not re.match(r"[^\0]*vitrine\0(init|sidecar)\0", processes.read_proc_file(process_dir / "cmdline")):
        return None

    match = re.search(r"/pod([-0-9a-f]{36})/", processes.read_proc_file(process_dir / "cgroup"))
    return match[1] if match else None


@contextmanager
def _sample_setup_memory() -> Iterator[dict[str, int]]:
    """Yields the peak memory of each pod's setup in bytes, by pod UID.

    A background thread samples the processes, because they exit or call exec when the setup ends.
    """
    peak_bytes_by_uid: dict[str, int] = defaultdict(int)
    stop_event = threading.Event()

    def sample_processes() -> None:
        while not stop_event.wait(SAMPLE_INTERVAL_SECONDS):
            for process_dir in processes.iter_process_dirs():
                if uid := _get_setup_pod_uid(process_dir):
                    peak_bytes_by_uid[uid] = max(peak_bytes_by_uid[uid], processes.get_peak_memory_bytes(process_dir))

    sampler = threading.Thread(target=sample_processes)
    sampler.start()
    try:
        yield peak_bytes_by_uid
    finally:
        stop_event.set()
        sampler.join()


def _create_scenario(context: Context, tree_name: str) -> Scenario:
    app = context.serve_repository(f"{tree_name}-app", "app")
    lib = context.serve_repository(tree_name, tree_name)
    return Scenario(app, lib)


def _measure_pod(
    context: Context, namespace: cluster.Namespace, scenario: Scenario, size_label: str
) -> Iterator[ReportLine]:
    namespace.register_repos(context, scenario.app, [scenario.lib])
    with _sample_setup_memory() as peak_bytes_by_uid:
        pod = namespace.launch_verified_run(scenario.app, [scenario.lib])

    sidecar_process_dir = pod.find_sidecar_process_dir()
    peak_bytes = peak_bytes_by_uid[pod.uid]
    if not peak_bytes:
        raise BenchError(f"the setup of pod {pod.name} ended before its memory was sampled; run the row again")

    label = f"Memory, {size_label}"
    yield report_memory(f"{label}: peak during setup", peak_bytes, limit_mib=64)

    resident_bytes = processes.get_memory_bytes(sidecar_process_dir, "VmRSS")
    yield report_memory(f"{label}: idle sidecar", resident_bytes, limit_mib=10)

    anonymous_bytes = processes.get_memory_bytes(sidecar_process_dir, "RssAnon")
    yield ReportLine(f"{label}: idle sidecar without shared pages", f"{anonymous_bytes / MIB:.1f} MiB")


def _measure_concurrent_launches(namespace: cluster.Namespace, scenarios: list[Scenario], run_count: int) -> ReportLine:
    scenarios_by_run_name = {cluster.generate_name(): scenarios[index % len(scenarios)] for index in range(run_count)}
    runs = [manifests.build_run(name, scenario.app.name) for name, scenario in scenarios_by_run_name.items()]
    pods = namespace.launch_workloads(runs)
    for pod in pods:
        scenario = scenarios_by_run_name[pod.run_name]
        pod.verify_run_dir(scenario.app, [scenario.lib])

    operator_pod = namespace.wait_for_operator_pod()
    peak_bytes = processes.get_peak_memory_bytes(processes.find_process_dir(operator_pod, "operator"))
    restart_count = cluster.count_restarts(operator_pod) + sum(cluster.count_restarts(pod.api_object) for pod in pods)
    return ReportLine(
        f"Memory, {run_count} concurrent launches, half with each tree",
        f"operator's peak {peak_bytes / MIB:.0f} MiB; {restart_count} containers restarted",
        target="fit the chart's limits",
        is_target_met=restart_count == 0,
    )


def measure_memory(context: Context) -> Iterator[ReportLine]:
    run_count = context.select_size(20, quick=2)
    disk.require_free_space(context.scratch_dir, gigabytes=2 * run_count)
    large_tree = _create_scenario(context, "large")
    big_file = _create_scenario(context, source_trees.BIG_FILE_TREE)
    big_file_label = format_file_count(big_file.lib) if context.is_quick else "one 1 GB file"

    with cluster.deploy_with_namespace() as namespace:
        yield from _measure_pod(context, namespace, large_tree, format_file_count(large_tree.lib))
        yield from _measure_pod(context, namespace, big_file, big_file_label)
        namespace.delete_workloads()

        concurrent_launches_line = _measure_concurrent_launches(namespace, [large_tree, big_file], run_count)
    disk.record_deletion()

    yield concurrent_launches_line
