"""Measures the operator and the CLI with 1,000 Repos. The baseline has a tenth as many objects."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import cluster, manifests
from .context import Context
from .finished_runs import FinishedRunFactory
from .manifests import JsonObject
from .report import (
    ReportLine,
    Timing,
    measure_interleaved,
    report_comparison,
    report_duration_with_limit,
    report_memory,
    report_overhead,
)
from .repository import Repository
from .util import MIB, VITRINE_BINARY, BenchError, time_command, wait_until

IMPORTS_PER_REPO = 5
FINISHED_RUNS_PER_REPO = 2
IDLE_WINDOW_SECONDS = 15
WRITTEN_RESOURCES = ["repos", "repoimports", "runs", "jobs", "events"]
WRITE_VERBS = ["POST", "PUT", "PATCH", "APPLY", "DELETE"]


@dataclass(frozen=True)
class Measurements:
    # The time from deploying the operator until every Repo and RepoImport is Ready.
    ready_seconds: float
    peak_memory_bytes: int
    idle_write_count: int
    launch_timing: Timing
    timings_by_subcommand: dict[str, Timing]


def _build_objects(url: str, repo_count: int) -> list[JsonObject]:
    """Returns `repo_count` Repos, each of which imports the next IMPORTS_PER_REPO Repos in a ring."""
    objects = [manifests.build_repo(f"repo{index}", url) for index in range(repo_count)]
    for index in range(repo_count):
        for offset in range(1, IMPORTS_PER_REPO + 1):
            objects.append(manifests.build_repo_import(f"repo{index}", f"repo{(index + offset) % repo_count}"))
    return objects


def _is_ready(api_object: JsonObject) -> bool:
    conditions = api_object.get("status", {}).get("conditions", [])
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def _are_all_objects_ready(namespace: cluster.Namespace) -> bool:
    return all(all(map(_is_ready, namespace.list_objects(resource))) for resource in ("repos", "repoimports"))


def _count_idle_writes(namespace: cluster.Namespace) -> int:
    """Returns the number of API writes during IDLE_WINDOW_SECONDS."""

    def count_writes() -> int:
        return namespace.api.count_requests(WRITTEN_RESOURCES, WRITE_VERBS)

    # The operator writes the last importer lists and events after the objects are Ready. Wait up to 30 s for those
    # writes to stop, and then start the window even if they continue.
    for _ in range(15):
        previous_count = count_writes()
        time.sleep(2)
        if count_writes() == previous_count:
            break

    initial_count = count_writes()
    if not initial_count:
        raise BenchError("apiserver_request_total reports no writes; fix the pattern of count_requests in bench/api.py")

    time.sleep(IDLE_WINDOW_SECONDS)
    return count_writes() - initial_count


def _time_launch(namespace: cluster.Namespace, app: Repository) -> float:
    pod = namespace.launch_run("repo0")
    run_dir = pod.find_run_dir()
    app.verify_checkout(run_dir / "work")
    for index in range(1, IMPORTS_PER_REPO + 1):
        app.verify_checkout(run_dir / f"imports/repo{index}")
    return pod.startup_seconds


def _time_subcommands(context: Context, namespace: cluster.Namespace, manifest_file: Path) -> dict[str, Timing]:
    arguments_by_subcommand = {
        "repo list": ["repo", "list", "--namespace", namespace.name],
        "import list": ["import", "list", "--namespace", namespace.name],
        "import graph": ["import", "graph", "--namespace", namespace.name],
        "check": ["check", "-f", str(manifest_file)],
    }
    return {
        subcommand: Timing.from_samples([time_command(VITRINE_BINARY, *arguments) for _ in range(context.repeat_count)])
        for subcommand, arguments in arguments_by_subcommand.items()
    }


def _collect_measurements(context: Context, app: Repository, repo_count: int) -> Measurements:
    objects = _build_objects(context.git_server.get_url(app), repo_count)
    manifest_file = context.create_directory() / "repos.yaml"
    manifest_file.write_bytes(manifests.serialize_objects(objects))

    with cluster.deploy_with_namespace() as namespace:
        namespace.register_repos(context, app, [])
        run_factory = FinishedRunFactory(namespace, app.name)

        cluster.deploy_operator("replicas=0")
        try:
            wait_until(
                "the operator to stop", lambda: not namespace.api.list_objects(cluster.OPERATOR_NAMESPACE, "pods")
            )
            run_factory.create_runs(FINISHED_RUNS_PER_REPO * repo_count)
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda manifest: namespace.api.create_object(namespace.name, manifest), objects))
        finally:
            start_time = time.perf_counter()
            cluster.deploy_operator()

        poll_interval = 1 if repo_count <= 100 else 3
        wait_until("every Repo and RepoImport to be Ready", lambda: _are_all_objects_ready(namespace), poll_interval)
        ready_seconds = time.perf_counter() - start_time
        idle_write_count = _count_idle_writes(namespace)

        # An untimed Run warms the mirrors.
        _time_launch(namespace, app)
        timings = measure_interleaved({"launch": lambda: _time_launch(namespace, app)}, context.repeat_count)

        return Measurements(
            ready_seconds=ready_seconds,
            peak_memory_bytes=namespace.get_operator_peak_memory_bytes(),
            idle_write_count=idle_write_count,
            launch_timing=timings["launch"],
            timings_by_subcommand=_time_subcommands(context, namespace, manifest_file),
        )


def measure_scaling(context: Context) -> Iterator[ReportLine]:
    app = context.serve_repository("app", "app")
    repo_count = context.select_size(1000, quick=60)
    baseline = _collect_measurements(context, app, repo_count // 10)
    full_scale = _collect_measurements(context, app, repo_count)

    import_count = IMPORTS_PER_REPO * repo_count
    run_count = FINISHED_RUNS_PER_REPO * repo_count
    label = f"{repo_count:,} Repos, {import_count:,} RepoImports, {run_count:,} finished Runs"
    baseline_label = "a tenth as many"

    ready_label = f"{label}: operator started to all Ready"
    yield report_duration_with_limit(ready_label, full_scale.ready_seconds, limit_seconds=60, target="60 s")
    yield report_overhead(ready_label, full_scale.ready_seconds, baseline_label, baseline.ready_seconds, max_ratio=10)

    memory_label = f"{label}: operator's peak memory"
    memory_ratio = full_scale.peak_memory_bytes / baseline.peak_memory_bytes
    yield report_memory(memory_label, full_scale.peak_memory_bytes, limit_mib=100)
    yield ReportLine(
        memory_label,
        f"{full_scale.peak_memory_bytes / MIB:.1f} MiB",
        baseline=f"{baseline_label}: {baseline.peak_memory_bytes / MIB:.1f} MiB",
        ratio=f"{memory_ratio:.2f}x",
        target="within 10x",
        is_target_met=memory_ratio <= 10,
    )

    yield ReportLine(
        f"{label}: API writes in {IDLE_WINDOW_SECONDS} s of idle time, except for the Lease",
        str(full_scale.idle_write_count),
        target="none",
        is_target_met=full_scale.idle_write_count == 0,
    )
    yield report_overhead(
        f"{label}: a launch", full_scale.launch_timing, baseline_label, baseline.launch_timing, max_ratio=1.1
    )

    for subcommand, timing in full_scale.timings_by_subcommand.items():
        command_label = f"`vitrine {subcommand}`, {repo_count:,} Repos"
        yield report_comparison(command_label, timing, baseline_label, baseline.timings_by_subcommand[subcommand])
