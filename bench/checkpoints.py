"""What checkpoints cost: an idle Run of a large tree, many Runs that keep editing, and many untracked files."""

import json
import os
import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from . import burst, cluster, disk, ending, manifests, processes
from .context import Context, files_of
from .report import Line, duration
from .tools import BenchError

KIB = 1024
DEFAULT_INTERVAL_SECONDS = 60
# The chart's default for limits.checkpointBytesPerSecond.
RATE_LIMIT = 256 * KIB
# Each Run asks for about 16 KiB/s, which is the most that a sidecar does.
EDITING_INTERVAL_SECONDS = 10
EDITING_WORKLOAD = "date +%s.%N; while :; do head -c 150K /dev/urandom >draft; sleep 5; done"
UNTRACKED_FILES_SCRIPT = (
    "echo source >source; git add source; git -c user.name=Agent -c user.email=agent@example.com commit -qm Work; "
    "mkdir output; cd output; head -c {total_bytes} /dev/urandom | split -b 600 -a 4"
)


def get_cpu_seconds(process: Path) -> float:
    """Returns the user and system time of `process` and of the children that it has waited for."""
    fields = processes.read(process / "stat").rpartition(")")[2].split()
    return sum(int(ticks) for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")


def get_write_count(space: cluster.Namespace) -> int:
    """Returns the number of requests that have written a Run or a Secret."""
    metrics = space.api.request("GET", "/metrics").decode()
    pattern = r'^apiserver_request_total\{.*resource="(?:runs|secrets)".*verb="(?:POST|PUT|PATCH|DELETE)".*\} (\S+)$'
    return sum(int(float(count)) for count in re.findall(pattern, metrics, re.M))


def get_written_bytes(space: cluster.Namespace) -> int:
    """Returns the bytes of kept work that the operator has written to Secrets."""
    path = f"{space.api.path('vitrine-system', 'pods')}/{space.operator()['metadata']['name']}:8080/proxy/metrics"
    found = re.search(r"^vitrine_kept_work_written_bytes_total (\d+)", space.api.request("GET", path).decode(), re.M)
    if not found:
        raise BenchError("the operator has no metric vitrine_kept_work_written_bytes_total")
    return int(found[1])


def measure_idle_run(context: Context) -> Iterator[Line]:
    app = context.serve("app", "large")
    context.prepare_disk(gigabytes=8)
    window_seconds = context.count(3, quick=1) * DEFAULT_INTERVAL_SECONDS

    with cluster.namespace() as space:
        space.register(context, app, [])
        (started,) = space.launch([manifests.run(cluster.new_name(), app.name)])
        # Half an interval, so that the window holds a whole number of scans.
        time.sleep(DEFAULT_INTERVAL_SECONDS / 2)
        sidecar = processes.process_of(started.pod, "vitrine-sidecar")
        cpu_before, writes_before = get_cpu_seconds(sidecar), get_write_count(space)
        time.sleep(window_seconds)
        core_share = (get_cpu_seconds(sidecar) - cpu_before) / window_seconds
        write_count = get_write_count(space) - writes_before
    disk.note_deletion()

    work = f"An idle Run of {files_of(app)}, over {window_seconds} s"
    yield Line(f"{work}: the sidecar's CPU", f"{core_share:.1%} of a core", target="under 2%", met=core_share < 0.02)
    yield Line(f"{work}: API writes", str(write_count), target="none", met=write_count == 0)


def measure_editing_runs(context: Context) -> Iterator[Line]:
    run_count = context.count(100, quick=4)
    window_seconds = context.count(180, quick=30)
    app = context.serve("app", "app")

    with cluster.namespace(f"run.resources.requests.cpu={burst.CPU_REQUEST}") as space:
        space.register(context, app, [])
        runs = [manifests.run(cluster.new_name(), app.name, EDITING_WORKLOAD) for _ in range(run_count)]
        for run in runs:
            run["spec"]["work"] = {"checkpointIntervalSeconds": EDITING_INTERVAL_SECONDS}
        space.launch(runs)

        bytes_before, start = get_written_bytes(space), time.time()
        time.sleep(window_seconds)
        rate = (get_written_bytes(space) - bytes_before) / (time.time() - start)
        start_text = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(start))
        stored = [run["status"].get("unpushedWork", {}).get("kept", {}) for run in space.api.items(space.name, "runs")]
        served_count = sum(kept.get("time", "") >= start_text for kept in stored)

    work = f"{run_count} Runs that keep editing 150 KiB, over {window_seconds} s"
    target = f"at most {RATE_LIMIT // KIB} KiB/s"
    yield Line(f"{work}: checkpoint bytes", f"{rate / KIB:.0f} KiB/s", target=target, met=0 < rate <= RATE_LIMIT)
    yield Line(f"{work}: Runs with a new checkpoint", str(served_count), target="all", met=served_count == run_count)


def measure_untracked_files(context: Context) -> Iterator[Line]:
    """Measures the sidecar's CPU time for the final scan and upload, by sampling it until the sidecar exits."""
    file_count = context.count(50_000, quick=100)
    app = context.serve("app", "app")
    samples = []

    with cluster.namespace() as space:
        space.register(context, app, [])
        for _ in range(context.repeat):
            run = manifests.run(cluster.new_name(), app.name, ending.WORKLOAD)
            run["spec"]["work"] = {"checkpointIntervalSeconds": 0}
            del run["spec"]["template"]["spec"]["terminationGracePeriodSeconds"]
            (started,) = space.launch([run])
            space.shell(started, UNTRACKED_FILES_SCRIPT.format(total_bytes=600 * file_count))

            sidecar = processes.process_of(started.pod, "vitrine-sidecar")
            cpu_before = cpu_after = get_cpu_seconds(sidecar)
            space.shell(started, "(sleep 0.2; kill -USR1 1) >/dev/null 2>&1 &")
            while sidecar.exists():
                cpu_after = max(cpu_after, get_cpu_seconds(sidecar))
                time.sleep(0.02)
            samples.append(cpu_after - cpu_before)

            run_path = f"{space.api.path(space.name, 'runs')}/{started.name}"
            work = json.loads(space.api.request("GET", run_path))["status"]["unpushedWork"]
            if (work["commits"], work["files"]) != (1, file_count) or "kept" not in work:
                raise BenchError(f"expected one kept commit and {file_count} files, and the Run has {work}")
    disk.note_deletion()

    label = f"One commit beside {file_count:,} untracked files of 600 bytes: the sidecar's CPU at the end"
    cpu_seconds = statistics.median(samples)
    yield Line(label, duration(cpu_seconds), target="under 3 s", met=cpu_seconds < 3, runs=len(samples))
