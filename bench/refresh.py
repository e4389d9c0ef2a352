"""Measures `vitrine pull-base` in a pod after a small change to one large import, and to each of many imports."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import baselines, cluster
from .context import Context
from .report import ReportLine, format_file_count, measure_interleaved, report_overhead, report_speedup
from .repository import Repository
from .util import run_command, time_command


def _time_pull_base(
    namespace: cluster.Namespace, pod: cluster.RunningPod, app: Repository, imports: Sequence[Repository]
) -> float:
    seconds = namespace.time_script(pod, "vitrine pull-base")
    pod.verify_run_dir(app, imports)
    return seconds


def measure_pull_base(context: Context) -> Iterator[ReportLine]:
    """The baseline deletes the import's directory and exports the whole tree again."""
    large_app = context.serve_repository("large-app", "app")
    large_lib = context.serve_repository("large", "large")
    small_app = context.serve_repository("small-app", "app")
    small_lib = context.serve_repository("small", "small")

    base_dir = context.create_directory()
    mirror_dir = large_lib.copy_to(base_dir / "mirror.git").path
    clone_dir = base_dir / "work"
    run_command("sh", "-c", baselines.build_shallow_clone_command(context.git_server.get_url(large_app), clone_dir))
    context.prepare_disk(gigabytes=2 * context.repeat_count + 4)
    export_dirs: list[Path] = []

    def time_export() -> float:
        export_dir = base_dir / f"export-{len(export_dirs)}"
        export_dirs.append(export_dir)
        export_command = baselines.build_export_command(mirror_dir, context.git_server.get_url(large_lib), export_dir)
        pull_command = f"{baselines.TUNED_GIT} -C {clone_dir} pull --quiet"

        seconds = time_command("sh", "-c", baselines.build_parallel_command(export_command, pull_command))
        large_lib.verify_checkout(export_dir)
        return seconds

    def change_imports() -> None:
        large_lib.change_ten_files()
        small_lib.change_ten_files()

    with cluster.deploy_with_namespace() as namespace:
        namespace.register_repos(context, large_app, [large_lib])
        namespace.register_repos(context, small_app, [small_lib])
        large_pod = namespace.launch_verified_run(large_app, [large_lib])
        small_pod = namespace.launch_verified_run(small_app, [small_lib])

        variants = {
            "large": lambda: _time_pull_base(namespace, large_pod, large_app, [large_lib]),
            "export": time_export,
            "small": lambda: _time_pull_base(namespace, small_pod, small_app, [small_lib]),
        }
        timings = measure_interleaved(variants, context.repeat_count, prepare_round=change_imports)
        # The deletions are timed last, because they would slow the baseline's exports.
        deletion_seconds = statistics.median(time_command("rm", "-r", export_dir) for export_dir in export_dirs)

    label = f"`pull-base`, 10 changed of {format_file_count(large_lib)}"
    baseline_seconds = deletion_seconds + timings["export"]
    yield report_speedup(label, timings["large"], "clearing and exporting again", baseline_seconds, min_speedup=20)

    small_label = f"the same change in {format_file_count(small_lib)}"
    yield report_overhead(label, timings["large"], small_label, timings["small"], max_ratio=2)


def measure_many_imports(context: Context) -> Iterator[ReportLine]:
    import_count = context.select_size(64, quick=2)
    app = context.serve_repository("app", "app")
    imports = [context.serve_repository(f"lib-{index}", "app") for index in range(import_count)]

    with cluster.deploy_with_namespace() as namespace:
        namespace.register_repos(context, app, imports)
        pod = namespace.launch_verified_run(app, imports)

        def time_pull_base_after_changes() -> float:
            for repository in imports:
                repository.change_files(5)
            return _time_pull_base(namespace, pod, app, imports)

        variants = {
            "changed": time_pull_base_after_changes,
            "unchanged": lambda: _time_pull_base(namespace, pod, app, imports),
        }
        timings = measure_interleaved(variants, context.repeat_count)

    label = f"`pull-base`, 5 changed files in each of {import_count} imports"
    yield report_overhead(label, timings["changed"], "none changed", timings["unchanged"], max_ratio=2)
