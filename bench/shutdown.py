"""Measures the final scan for unpushed work, in a large unmodified tree and beside many untracked files."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import replace

from . import cluster, disk, manifests, processes
from .context import Context
from .report import ReportLine, Timing, format_duration, format_file_count, measure_interleaved, report_comparison
from .util import BenchError, wait_until

# Logs the start time, and exits successfully on SIGUSR1.
WORKLOAD_SCRIPT = "trap 'exit 0' USR1; date +%s.%N; sleep infinity & wait"
NO_UNPUSHED_WORK = {"commits": 0, "stashes": 0, "files": 0, "untrackedFiles": 0}
UNTRACKED_FILE_BYTES = 600
# Creates one commit, and untracked files of `file_bytes` each.
UNTRACKED_FILES_SCRIPT = (
    "echo source >source; git add source; git -c user.name=Agent -c user.email=agent@example.com commit -qm Work; "
    "mkdir output; cd output; head -c {total_bytes} /dev/urandom | split -b {file_bytes} -a 4"
)


def _launch_run(namespace: cluster.Namespace, repo_name: str, work_spec: manifests.JsonObject) -> cluster.RunningPod:
    run = manifests.build_run(cluster.generate_name(), repo_name, WORKLOAD_SCRIPT)
    run["spec"]["work"] = work_spec
    # Use the default grace period, because the sidecar's scan must finish within that period.
    del run["spec"]["template"]["spec"]["terminationGracePeriodSeconds"]
    return namespace.launch_workload(run)


def _stop_workload(namespace: cluster.Namespace, pod: cluster.RunningPod) -> None:
    namespace.run_script(pod, "(sleep 0.2; kill -USR1 1) >/dev/null 2>&1 &")


def _time_shutdown(namespace: cluster.Namespace, pod: cluster.RunningPod, *, keep_work: bool) -> float:
    """Stops the workload, and returns the seconds until the Run has succeeded.

    The timer starts when the pod's status shows the exit, which excludes the kubelet's one-second polling cycle.
    """

    def is_workload_terminated() -> bool:
        pod_status = namespace.api.get_status(namespace.name, "pods", pod.name)
        return "terminated" in pod_status["containerStatuses"][0]["state"]

    def get_run_status() -> manifests.JsonObject:
        return namespace.api.get_status(namespace.name, "runs", pod.run_name)

    _stop_workload(namespace, pod)
    wait_until("the workload to exit", is_workload_terminated, interval=0.02)
    start_time = time.monotonic()
    wait_until("the Run to succeed", lambda: bool(get_run_status()["phase"] == "Succeeded"), interval=0.02)
    seconds = time.monotonic() - start_time

    unpushed_work = get_run_status().get("unpushedWork")
    expected_work = NO_UNPUSHED_WORK if keep_work else None
    if unpushed_work != expected_work:
        raise BenchError(f"status.unpushedWork of Run {pod.run_name} is {unpushed_work}, expected {expected_work}")

    # The kubelet now deletes the pod's files. Wait, so that the deletion does not overlap with the next Run.
    volume_dir = pod.empty_dir_volumes_dir / "vitrine-run"
    wait_until(f"the deletion of {volume_dir}", lambda: not volume_dir.exists(), interval=0.2)
    return seconds


def measure_shutdown(context: Context) -> Iterator[ReportLine]:
    app = context.serve_repository("app", "large")
    context.prepare_disk(gigabytes=4 * context.repeat_count + 4)
    startup_samples: list[float] = []
    baseline_startup_samples: list[float] = []

    with cluster.deploy_with_namespace() as namespace:

        def time_variant(samples: list[float], *, keep_work: bool) -> float:
            """Returns the shutdown time of a new Run, and appends its startup time to `samples`."""
            pod = _launch_run(namespace, app.name, {"keep": keep_work})
            samples.append(pod.startup_seconds)
            return _time_shutdown(namespace, pod, keep_work=keep_work)

        namespace.register_repos(context, app, [])
        # An untimed Run warms the mirror.
        time_variant([], keep_work=True)

        variants = {
            "scan": lambda: time_variant(startup_samples, keep_work=True),
            "no scan": lambda: time_variant(baseline_startup_samples, keep_work=False),
        }
        timings = measure_interleaved(variants, context.repeat_count)
    disk.record_deletion()

    label = f"A Run of {format_file_count(app)}, unmodified"
    baseline_label = "`work.keep: false`"
    added_seconds = timings["scan"] - timings["no scan"]
    yield replace(
        report_comparison(f"{label}: shutdown", timings["scan"], baseline_label, timings["no scan"]),
        ratio=f"{format_duration(added_seconds)} more",
        target="0.5 s more",
        is_target_met=added_seconds <= 0.5,
    )
    yield report_comparison(
        f"{label}: startup",
        Timing.from_samples(startup_samples),
        baseline_label,
        Timing.from_samples(baseline_startup_samples),
    )


def _measure_shutdown_cpu_seconds(namespace: cluster.Namespace, pod: cluster.RunningPod) -> float:
    """Stops the workload, and samples the sidecar's CPU time until the sidecar exits."""
    sidecar_process_dir = pod.find_sidecar_process_dir()
    initial_cpu_seconds = processes.get_cpu_seconds(sidecar_process_dir)
    final_cpu_seconds = initial_cpu_seconds

    _stop_workload(namespace, pod)
    while sidecar_process_dir.exists():
        final_cpu_seconds = max(final_cpu_seconds, processes.get_cpu_seconds(sidecar_process_dir))
        time.sleep(0.02)
    return final_cpu_seconds - initial_cpu_seconds


def measure_untracked_files(context: Context) -> Iterator[ReportLine]:
    file_count = context.select_size(50_000, quick=100)
    script = UNTRACKED_FILES_SCRIPT.format(
        total_bytes=UNTRACKED_FILE_BYTES * file_count, file_bytes=UNTRACKED_FILE_BYTES
    )
    app = context.serve_repository("app", "app")
    samples: list[float] = []

    with cluster.deploy_with_namespace() as namespace:
        namespace.register_repos(context, app, [])
        for _ in range(context.repeat_count):
            pod = _launch_run(namespace, app.name, {"checkpointIntervalSeconds": 0})
            namespace.run_script(pod, script)
            samples.append(_measure_shutdown_cpu_seconds(namespace, pod))

            work = namespace.api.get_status(namespace.name, "runs", pod.run_name)["unpushedWork"]
            if work["commits"] != 1 or work["files"] != file_count or "kept" not in work:
                raise BenchError(f"status.unpushedWork is {work}, expected one kept commit and {file_count} files")
    disk.record_deletion()

    cpu_seconds = statistics.median(samples)
    yield ReportLine(
        f"One commit beside {file_count:,} untracked files of {UNTRACKED_FILE_BYTES} bytes: sidecar CPU at shutdown",
        format_duration(cpu_seconds),
        target="under 3 s",
        is_target_met=cpu_seconds < 3,
        sample_count=len(samples),
    )
