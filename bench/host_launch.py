"""Measures a launch on the host runner, from the command to the workload's first instruction.

The baselines get the same files with `git clone`, with `git archive`, and by writing them from memory.
"""

import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from . import baselines, manifests
from .context import Context
from .report import (
    ReportLine,
    Timing,
    format_file_count,
    measure_interleaved,
    report_comparison,
    report_overhead,
    report_speedup,
)
from .util import PROJECT_ROOT, VITRINE_BINARY, BenchError, run_command, time_command

# Prints the run directory, and then waits until stdin is closed.
WORKLOAD_SCRIPT = 'echo "$VITRINE_RUN_DIR"; exec cat'

CLONE_LABEL = "`git clone --depth 1`"
ARCHIVE_LABEL = "`git fetch`, `git archive`"
WRITE_LABEL = "writing from memory"


def build_run_command(repo_name: str, manifest_file: Path, state_dir: Path, cache_dir: Path) -> list[str | Path]:
    """Returns a command that starts a Run on the host runner. The caller appends the workload's command."""
    options: list[str | Path] = ["-f", manifest_file, "--state-dir", state_dir, "--cache-dir", cache_dir]
    return [VITRINE_BINARY, "run", repo_name, "--host", *options, "--"]


def _spawn_process(*command: str | Path) -> "subprocess.Popen[str]":
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def _read_line(process: "subprocess.Popen[str]") -> str:
    assert process.stdout
    if line := process.stdout.readline():
        return line.strip()

    _, stderr = process.communicate()
    raise BenchError(f"{process.args!r} exited unexpectedly:\n{stderr}")


def _get_write_baseline_binary() -> Path:
    """Returns the path of the Cargo example that writes trees from memory."""
    target_triple = run_command("rustc", "--print", "host-tuple").decode().strip()
    return PROJECT_ROOT / "target" / target_triple / "release" / "examples" / "floor"


def measure_launch(context: Context, tree_name: str) -> Iterator[ReportLine]:
    app = context.serve_repository("app", "app")
    lib = context.serve_repository("lib", tree_name)
    app_url = context.git_server.get_url(app)
    lib_url = context.git_server.get_url(lib)

    base_dir = context.create_directory()
    manifest_file = base_dir / "repos.yaml"
    objects = manifests.build_repos_with_imports({"app": app_url, "lib": lib_url})
    manifest_file.write_bytes(manifests.serialize_objects(objects))
    warm_cache_dir = base_dir / "warm"
    app_mirror_dir = app.copy_to(base_dir / "app.git").path
    lib_mirror_dir = lib.copy_to(base_dir / "lib.git").path

    gigabytes_per_round = 9 if tree_name == "large" else 1
    context.prepare_disk(gigabytes=gigabytes_per_round * context.repeat_count + 2)

    def verify_checkouts(app_dir: Path, lib_dir: Path) -> None:
        app.verify_checkout(app_dir)
        lib.verify_checkout(lib_dir)

    def time_host_runner(cache_dir: Path) -> float:
        command = build_run_command("app", manifest_file, context.create_directory(), cache_dir)
        start_time = time.perf_counter()
        runner = _spawn_process(*command, "sh", "-c", WORKLOAD_SCRIPT)
        run_dir = Path(_read_line(runner))
        seconds = time.perf_counter() - start_time

        # The runner deletes the files when the workload exits, so close the workload's stdin only after the last row.
        context.exit_stack.callback(runner.communicate)
        verify_checkouts(run_dir / "work", run_dir / "imports" / "lib")
        return seconds

    def time_git_baseline(*, use_mirrors: bool) -> float:
        app_dir = context.create_directory() / "app"
        lib_dir = context.create_directory() / "lib"
        if use_mirrors:
            app_command = baselines.build_mirror_clone_command(app_mirror_dir, app_url, app_dir)
            lib_command = baselines.build_export_command(lib_mirror_dir, lib_url, lib_dir)
        else:
            app_command = baselines.build_shallow_clone_command(app_url, app_dir)
            lib_command = baselines.build_shallow_clone_command(lib_url, lib_dir)

        seconds = time_command("sh", "-c", baselines.build_parallel_command(app_command, lib_command))
        verify_checkouts(app_dir, lib_dir)
        return seconds

    with _spawn_process(_get_write_baseline_binary(), app.path, lib.path) as writer:

        def time_write_baseline() -> float:
            output_dir = context.create_directory()
            print(output_dir, file=writer.stdin, flush=True)
            seconds = float(_read_line(writer))
            verify_checkouts(output_dir / "app", output_dir / "lib")
            return seconds

        # The writer prints a line when it has loaded the trees.
        _read_line(writer)
        # An untimed Run warms the mirrors.
        time_host_runner(warm_cache_dir)

        variants = {
            "warm": lambda: time_host_runner(warm_cache_dir),
            "clone": lambda: time_git_baseline(use_mirrors=False),
            "archive": lambda: time_git_baseline(use_mirrors=True),
            "cold": lambda: time_host_runner(context.create_directory()),
            "write": time_write_baseline,
        }
        timings = measure_interleaved(variants, context.repeat_count)

    yield from _report_timings(timings, tree_name, format_file_count(lib))


def _report_timings(timings: Mapping[str, Timing], tree_name: str, size_label: str) -> Iterator[ReportLine]:
    if tree_name == "held-out":
        size_label += ", held out"

    warm_label = f"Host, warm mirror, {size_label}"
    if tree_name == "small":
        yield report_speedup(warm_label, timings["warm"], CLONE_LABEL, timings["clone"], min_speedup=2)
        # These two baselines have a target only for trees of at least 10,000 files.
        yield report_comparison(warm_label, timings["warm"], ARCHIVE_LABEL, timings["archive"])
        yield report_comparison(warm_label, timings["warm"], WRITE_LABEL, timings["write"])
    else:
        yield report_speedup(warm_label, timings["warm"], CLONE_LABEL, timings["clone"], min_speedup=4)
        yield report_speedup(warm_label, timings["warm"], ARCHIVE_LABEL, timings["archive"], min_speedup=2)
        yield report_overhead(warm_label, timings["warm"], WRITE_LABEL, timings["write"], max_ratio=1.5)

    cold_label = f"Host, no mirror, {size_label}"
    yield report_speedup(cold_label, timings["cold"], CLONE_LABEL, timings["clone"], min_speedup=1)
