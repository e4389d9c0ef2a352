"""Measures how one tenant's slow remotes, invalid objects and huge repositories affect the operator and other Runs."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import cluster, manifests, processes, source_trees
from .context import Context
from .manifests import JsonObject
from .report import ReportLine, Timing, measure_interleaved, report_comparison, report_duration, report_overhead
from .repository import GIT_COMMIT, Repository
from .util import MIB, BenchError, wait_until

# The chart's default for limits.fetches.
MAX_CONCURRENT_FETCHES = 8
# Exceeds the operator's nesting limit of 100 levels.
NESTING_DEPTH = 130
# The operator repacks a mirror that has more packs than this.
MAX_PACK_COUNT = 12
MAX_PUSHING_RUNS = 10


def _time_launch_after_push(namespace: cluster.Namespace, app: Repository) -> float:
    app.change_ten_files()
    seconds = namespace.launch_verified_run(app, []).startup_seconds
    namespace.delete_workloads()
    return seconds


def _is_every_run_reconciled(namespace: cluster.Namespace) -> bool:
    return all("phase" in run["status"] for run in namespace.list_objects("runs"))


def measure_slow_tenant(context: Context) -> Iterator[ReportLine]:
    repo_count = context.select_size(100, quick=9)
    app = context.serve_repository("app", "app")
    slow_repository = context.serve_repository("slow", "small")
    git_server = context.git_server
    git_server.throttled_repositories.add(slow_repository.name)
    slow_repo_names = [f"slow-{index}" for index in range(repo_count)]
    cancellation_samples: list[float] = []

    with cluster.deploy_with_namespace() as namespace, cluster.create_namespace() as slow_namespace:

        def time_launch_with_slow_tenant() -> float:
            slow_namespace.apply_objects([manifests.build_run(name, name) for name in slow_repo_names])
            wait_until(
                "the slow fetches to start", lambda: len(git_server.throttled_transfers) >= MAX_CONCURRENT_FETCHES
            )
            wait_until("the slow Runs to be reconciled", lambda: _is_every_run_reconciled(slow_namespace))
            seconds = _time_launch_after_push(namespace, app)

            slow_namespace.delete_workloads()
            deletion_time = time.monotonic()
            wait_until("the slow fetches to be canceled", lambda: not git_server.throttled_transfers)
            cancellation_samples.append(time.monotonic() - deletion_time)
            return seconds

        namespace.register_repos(context, app, [])
        slow_url = git_server.get_url(slow_repository)
        slow_namespace.apply_objects([manifests.build_repo(name, slow_url) for name in slow_repo_names])
        # An untimed Run warms the mirror.
        _time_launch_after_push(namespace, app)

        variants = {"contended": time_launch_with_slow_tenant, "alone": lambda: _time_launch_after_push(namespace, app)}
        timings = measure_interleaved(variants, context.repeat_count)

    label = f"{repo_count} Repos at 2 KB/s in another namespace"
    yield report_overhead(
        f"{label}: a launch that fetches", timings["contended"], "alone", timings["alone"], max_ratio=1.2
    )
    yield report_duration(f"{label}: their downloads end after their Runs", Timing.from_samples(cancellation_samples))


def _build_deeply_nested_run() -> JsonObject:
    nested_value: JsonObject | None = None
    for _ in range(NESTING_DEPTH):
        nested_value = {"a": nested_value}

    run = manifests.build_run("deep", "app")
    run["spec"]["template"]["spec"]["deep"] = nested_value
    return run


def measure_unreadable_run(context: Context) -> Iterator[ReportLine]:
    app = context.serve_repository("app", "app")
    nested_run = _build_deeply_nested_run()

    with cluster.deploy_with_namespace() as namespace, cluster.create_namespace() as other_namespace:

        def time_launch_after_restart(unreadable_runs: Sequence[JsonObject]) -> float:
            for run in unreadable_runs:
                other_namespace.api.create_object(other_namespace.name, run)
            cluster.deploy_operator()
            namespace.wait_for_operator_pod()

            # An untimed Run warms the new operator's mirror.
            _time_launch_after_push(namespace, app)
            seconds = _time_launch_after_push(namespace, app)

            phases = [run["status"]["phase"] for run in other_namespace.list_objects("runs")]
            expected_phases = ["Refused"] * len(unreadable_runs)
            if phases != expected_phases:
                raise BenchError(f"the unreadable Runs have the phases {phases}, expected {expected_phases}")
            other_namespace.delete_workloads()
            return seconds

        namespace.register_repos(context, app, [])
        variants = {
            "unreadable": lambda: time_launch_after_restart([nested_run]),
            "alone": lambda: time_launch_after_restart([]),
        }
        timings = measure_interleaved(variants, context.repeat_count)

    label = f"A launch after a restart, while another Run is nested {NESTING_DEPTH} levels deep"
    yield report_comparison(label, timings["unreadable"], "alone", timings["alone"])


def _count_operator_oom_kills(namespace: cluster.Namespace) -> int:
    cgroup_dir = namespace.find_operator_process_dir() / "root/sys/fs/cgroup"
    cgroup_v1_events = processes.read_proc_file(cgroup_dir / "memory/memory.oom_control")
    cgroup_v2_events = processes.read_proc_file(cgroup_dir / "memory.events")

    match = re.search(r"^oom_kill (\d+)", cgroup_v1_events + cgroup_v2_events, re.M)
    if not match:
        raise BenchError(f"the operator's cgroup {cgroup_dir} has no oom_kill counter")
    return int(match[1])


def _report_oom_kills(namespace: cluster.Namespace, label: str) -> ReportLine:
    kill_count = _count_operator_oom_kills(namespace) + cluster.count_restarts(namespace.wait_for_operator_pod())
    peak_bytes = namespace.get_operator_peak_memory_bytes()
    result = f"{kill_count} processes killed; operator's peak {peak_bytes / MIB:.0f} MiB"
    return ReportLine(f"{label}, under 1Gi", result, target="none killed", is_target_met=kill_count == 0)


def measure_mirror_maintenance(context: Context) -> Iterator[ReportLine]:
    object_count = context.select_size(4_400_000, quick=2_200)
    push_count = MAX_PACK_COUNT + 1
    app = context.git_server.add_repository("app", source_trees.prepare_long_history(object_count))

    with cluster.deploy_with_namespace("mirrors.maintenanceIntervalSeconds=2") as namespace:
        mirrors_dir = namespace.find_operator_process_dir() / "root/var/cache/vitrine"

        def list_pack_indexes() -> list[Path]:
            return list(mirrors_dir.glob("*/history/objects/pack/*.idx"))

        namespace.register_repos(context, app, [])
        pod = namespace.launch_verified_run(app, [])
        initial_mtimes = {path: path.stat().st_mtime for path in list_pack_indexes()}

        fetch_samples = []
        for _ in range(push_count):
            app.change_ten_files()
            fetch_samples.append(namespace.time_script(pod, "git fetch --quiet"))

        wait_until("the operator to repack the mirror", lambda: len(list_pack_indexes()) <= MAX_PACK_COUNT)
        if {path: path.stat().st_mtime for path in initial_mtimes} != initial_mtimes:
            raise BenchError("the repack rewrote the mirror's initial packs, and should merge only the small packs")

        label = f"{object_count:,} objects, then {push_count} small pushes"
        yield report_duration(f"{label}: the first launch", pod.startup_seconds)
        yield report_duration(f"{label}: a fetch of one push through the relay", Timing.from_samples(fetch_samples))
        yield _report_oom_kills(namespace, label)


def _time_concurrently(pods: Sequence[cluster.RunningPod], task: Callable[[cluster.RunningPod], None]) -> float:
    """Calls `task` for all of `pods` concurrently, and returns the seconds until the last call returns."""
    start_time = time.monotonic()
    with ThreadPoolExecutor(len(pods)) as pool:
        list(pool.map(task, pods))
    return time.monotonic() - start_time


def measure_concurrent_transfers(context: Context) -> Iterator[ReportLine]:
    object_count = context.select_size(1_100_000, quick=2_200)
    run_count = context.select_size(30, quick=2)
    push_megabytes = context.select_size(74, quick=1)
    app = context.git_server.add_repository("app", source_trees.prepare_long_history(object_count))
    app_url = context.git_server.get_url(app)

    with cluster.deploy_with_namespace() as namespace:

        def clone_through_relay(pod: cluster.RunningPod) -> None:
            script = f"git clone --quiet --bare vitrine::{app_url} /tmp/c; git -C /tmp/c rev-parse main"
            if namespace.run_script(pod, script) != app.resolve_revision():
                raise BenchError(f"main in the clone of Run {pod.run_name} differs from main on the remote")

        def commit_large_file(pod: cluster.RunningPod) -> None:
            write_script = f"git config core.compression 0; head -c {push_megabytes}MB /dev/urandom >large"
            namespace.run_script(pod, f"{write_script}; git add .; {GIT_COMMIT} --message Large")

        def push_through_relay(pod: cluster.RunningPod) -> None:
            branch = f"bench/{pod.run_name}"
            script = f"git push --quiet origin HEAD:refs/heads/{branch}; git rev-parse HEAD"
            if namespace.run_script(pod, script) != app.resolve_revision(branch):
                raise BenchError(f"{branch} on the remote differs from HEAD of Run {pod.run_name}")

        namespace.register_repos(context, app, [])
        runs = [manifests.build_run(cluster.generate_name(), app.name) for _ in range(run_count)]
        pods = namespace.launch_workloads(runs)

        clone_label = f"{run_count} Runs clone {object_count:,} objects through the relay: until the last"
        yield report_duration(clone_label, _time_concurrently(pods, clone_through_relay))

        pushing_pods = pods[:MAX_PUSHING_RUNS]
        for pod in pushing_pods:
            commit_large_file(pod)
        push_label = f"{len(pushing_pods)} Runs push {push_megabytes} MB each: until the last"
        yield report_duration(push_label, _time_concurrently(pushing_pods, push_through_relay))

        yield _report_oom_kills(namespace, "Concurrent clones and pushes")
