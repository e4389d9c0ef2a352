"""Measures the launch of one Run, from `kubectl apply` to the workload's first instruction, against Jobs that clone."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from . import baselines, cluster, disk, manifests
from .context import Context
from .report import ReportLine, Timing, format_file_count, measure_interleaved, report_speedup
from .repository import Repository

SEQUENTIAL_CLONES_LABEL = "one clone init container per repository"
PARALLEL_CLONES_LABEL = "one init container, cloning in parallel"


def build_clone_scripts(context: Context, repositories: Sequence[Repository]) -> list[str]:
    """Returns a script for each repository that clones it into /data."""
    return [
        baselines.build_shallow_clone_command(context.git_server.get_url(repository), Path("/data", repository.name))
        for repository in repositories
    ]


def verify_clones(pod: cluster.RunningPod, repositories: Sequence[Repository]) -> None:
    for repository in repositories:
        repository.verify_checkout(pod.find_root_dir() / "data" / repository.name)


def time_clone_job(namespace: cluster.Namespace, scripts: Sequence[str], repositories: Sequence[Repository]) -> float:
    """Returns the startup time of a Job that has an init container for each of `scripts`."""
    init_containers = [manifests.build_container(f"clone-{index}", script) for index, script in enumerate(scripts)]
    pod = namespace.launch_job(init_containers)
    verify_clones(pod, repositories)
    return pod.startup_seconds


def _measure_launches(context: Context, imports: Sequence[Repository]) -> dict[str, Timing]:
    app = context.serve_repository("app", "app")
    repositories = [app, *imports]
    clone_scripts = build_clone_scripts(context, repositories)

    with cluster.deploy_with_namespace() as namespace:
        namespace.register_repos(context, app, imports)
        # An untimed Run warms the mirrors.
        namespace.launch_verified_run(app, imports)

        variants = {
            "run": lambda: namespace.launch_verified_run(app, imports).startup_seconds,
            "sequential": lambda: time_clone_job(namespace, clone_scripts, repositories),
        }
        if len(imports) > 1:
            parallel_script = baselines.build_parallel_command(*clone_scripts)
            variants["parallel"] = lambda: time_clone_job(namespace, [parallel_script], repositories)
        return measure_interleaved(variants, context.repeat_count)


def measure_one_small_import(context: Context) -> Iterator[ReportLine]:
    lib = context.serve_repository("lib", "small")
    timings = _measure_launches(context, [lib])

    label = f"Cluster, one import of {format_file_count(lib)}"
    yield report_speedup(label, timings["run"], SEQUENTIAL_CLONES_LABEL, timings["sequential"], min_speedup=1)


def measure_five_imports(context: Context) -> Iterator[ReportLine]:
    imports = [context.serve_repository(f"lib{index}", "medium") for index in range(5)]
    context.prepare_disk(gigabytes=3 * context.repeat_count + 2)
    timings = _measure_launches(context, imports)
    disk.record_deletion()

    label = f"Cluster, five imports of {format_file_count(imports[0])}"
    yield report_speedup(label, timings["run"], SEQUENTIAL_CLONES_LABEL, timings["sequential"], min_speedup=3)
    yield report_speedup(label, timings["run"], PARALLEL_CLONES_LABEL, timings["parallel"], min_speedup=2)
