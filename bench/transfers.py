"""Measures transfers in a live Run: git through the relay against direct git, and `asset add` against `kubectl cp`."""

import filecmp
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import cluster
from .baselines import BYPASS_RELAY, DIRECT_CLONE_DIR, DIRECT_GIT
from .context import Context
from .report import ReportLine, measure_interleaved, report_comparison, report_overhead
from .repository import GIT_COMMIT
from .util import MIB, VITRINE_BINARY, BenchError, time_command

WRITE_FILES_SCRIPT = "for n in $(seq 10); do head -c 10000 /dev/urandom >new-$n; done"


@dataclass(frozen=True)
class Clone:
    """A clone in the Run's pod."""

    directory: str
    git_command: str
    push_branch: str


RELAYED_CLONE = Clone(".", "git", "bench/relay")
DIRECT_CLONE = Clone(DIRECT_CLONE_DIR, DIRECT_GIT, "bench/direct")


def measure_relay(context: Context) -> Iterator[ReportLine]:
    app = context.serve_repository("app", "small")

    with cluster.deploy_with_namespace() as namespace:
        namespace.register_repos(context, app, [])
        pod = namespace.launch_verified_run(app, [])
        app_url = context.git_server.get_url(app)
        namespace.run_script(pod, f"{BYPASS_RELAY} git clone --quiet {app_url} {DIRECT_CLONE_DIR}")

        def verify_same_commit(clone: Clone, local_ref: str, remote_branch: str) -> None:
            local_commit = namespace.run_script(pod, f"git -C {clone.directory} rev-parse {local_ref}")
            if local_commit != app.resolve_revision(remote_branch):
                raise BenchError(f"{local_ref} in clone {clone.directory} differs from {remote_branch} on the remote")

        def time_fetch(clone: Clone) -> float:
            seconds = namespace.time_script(pod, f"{clone.git_command} fetch --quiet origin main")
            verify_same_commit(clone, "origin/main", "main")
            return seconds

        def time_push(clone: Clone) -> float:
            commit_script = f"cd {clone.directory}; {WRITE_FILES_SCRIPT}; git add .; {GIT_COMMIT} --message Change"
            namespace.run_script(pod, commit_script)

            push_script = f"{clone.git_command} push --quiet origin HEAD:refs/heads/{clone.push_branch}"
            seconds = namespace.time_script(pod, push_script)
            verify_same_commit(clone, "HEAD", clone.push_branch)
            return seconds

        fetch_variants = {"relay": lambda: time_fetch(RELAYED_CLONE), "direct": lambda: time_fetch(DIRECT_CLONE)}
        fetch_timings = measure_interleaved(fetch_variants, context.repeat_count, prepare_round=app.change_ten_files)

        push_variants = {"relay": lambda: time_push(RELAYED_CLONE), "direct": lambda: time_push(DIRECT_CLONE)}
        push_timings = measure_interleaved(push_variants, context.repeat_count)

    fetch_label = "`git fetch` of 10 files through the relay"
    yield report_overhead(fetch_label, fetch_timings["relay"], "direct", fetch_timings["direct"], max_ratio=1.2)

    push_label = "`git push` of 10 files through the relay"
    yield report_comparison(push_label, push_timings["relay"], "direct", push_timings["direct"])


def measure_asset_copy(context: Context) -> Iterator[ReportLine]:
    app = context.serve_repository("app", "app")
    size_mib = context.select_size(100, quick=1)
    source_file = context.create_directory() / "asset.bin"
    source_file.write_bytes(random.Random(1).randbytes(size_mib * MIB))

    with cluster.deploy_with_namespace() as namespace:
        namespace.register_repos(context, app, [])
        pod = namespace.launch_verified_run(app, [])
        work_dir = namespace.run_script(pod, "pwd")

        def time_copy(file_name: str, *command: str | Path) -> float:
            """Times `command`, which must copy `source_file` to `file_name` in the Run's `work/`."""
            seconds = time_command(*command, "--namespace", namespace.name)
            if not filecmp.cmp(source_file, pod.find_run_dir() / "work" / file_name, shallow=False):
                raise BenchError(f"the file {file_name} that {command[0]} copied differs from {source_file}")
            return seconds

        def time_asset_add() -> float:
            file_name = cluster.generate_name()
            return time_copy(file_name, VITRINE_BINARY, "asset", "add", pod.run_name, source_file, file_name, "--yes")

        def time_kubectl_cp() -> float:
            file_name = cluster.generate_name()
            destination = f"{pod.name}:{work_dir}/{file_name}"
            return time_copy(file_name, "kubectl", "cp", "--container=main", source_file, destination)

        timings = measure_interleaved({"asset": time_asset_add, "cp": time_kubectl_cp}, context.repeat_count)

    yield report_comparison(f"`asset add` of {size_mib} MiB", timings["asset"], "`kubectl cp`", timings["cp"])
