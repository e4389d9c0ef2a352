"""Measures submodule and Git LFS transfers through the relay. The baseline connects directly to the remote."""

import random
from collections.abc import Callable, Iterator

from . import cluster, manifests, processes
from .baselines import BYPASS_RELAY, DIRECT_CLONE_DIR, DIRECT_GIT
from .context import Context
from .git_server import SHA256_HEX_LENGTH
from .report import ReportLine, measure_interleaved, report_comparison, report_memory, report_speedup
from .repository import GIT_COMMIT, encode_files
from .util import MIB, BenchError

ROUND_TRIP_SECONDS = 0.05
GITMODULES = b'[submodule "lib"]\npath = lib\nurl = ../lib.git\n'
GITATTRIBUTES = b"*.bin filter=lfs -text\n"


def _compare_with_direct(context: Context, label: str, time_download: Callable[[str], float]) -> Iterator[ReportLine]:
    """Compares a download through the relay with a direct download. `time_download` takes the git command to run."""

    def time_variant(git_command: str, round_trip_seconds: float) -> float:
        context.git_server.round_trip_seconds = round_trip_seconds
        return time_download(git_command)

    variants = {
        "relay": lambda: time_variant("git", ROUND_TRIP_SECONDS),
        "direct": lambda: time_variant(DIRECT_GIT, ROUND_TRIP_SECONDS),
        "no latency": lambda: time_variant(DIRECT_GIT, 0),
    }
    timings = measure_interleaved(variants, context.repeat_count)
    yield report_speedup(label, timings["relay"], "direct", timings["direct"], min_speedup=2)
    yield report_comparison(label, timings["relay"], "direct, without latency", timings["no latency"])


def measure_downloads(context: Context) -> Iterator[ReportLine]:
    size_mib = context.select_size(200, quick=2)
    rng = random.Random(1)
    app = context.serve_repository("app", "app")
    lib = context.serve_repository("lib", "app")

    lib.add_commit(encode_files({b"data/%d" % index: rng.randbytes(MIB) for index in range(size_mib)}))
    lib.run_git("repack", "-adbq")
    lib_commit = lib.resolve_revision()

    lfs_pointer = context.git_server.add_lfs_object(rng.randbytes(MIB) for _ in range(size_mib))
    files = {b".gitmodules": GITMODULES, b".gitattributes": GITATTRIBUTES, b"model.bin": lfs_pointer}
    add_submodule = f"M 160000 {lib_commit} lib\n".encode()
    app.add_commit(encode_files(files) + add_submodule)

    with cluster.deploy_with_namespace() as namespace:
        namespace.register_repos(context, app, [])
        repo_import = manifests.build_repo_import(app.name, lib.name)
        repo_import["spec"]["history"] = True
        namespace.apply_objects([manifests.build_repo(lib.name, context.git_server.get_url(lib)), repo_import])

        pod = namespace.launch_run(app.name)
        clone_command = f"GIT_LFS_SKIP_SMUDGE=1 git clone --quiet {context.git_server.get_url(app)} {DIRECT_CLONE_DIR}"
        namespace.run_script(pod, f"{BYPASS_RELAY} git lfs install --skip-repo; {BYPASS_RELAY} {clone_command}")

        def time_submodule_update(git_command: str) -> float:
            reset_script = "rm -rf lib .git/modules; mkdir lib"
            namespace.run_script(pod, f"cd $({git_command} rev-parse --show-toplevel); {reset_script}")
            seconds = namespace.time_script(pod, f"{git_command} submodule --quiet update --init")

            verify_script = f"{git_command} -C lib rev-parse HEAD; {git_command} -C lib status --short"
            if namespace.run_script(pod, verify_script) != lib_commit:
                raise BenchError(f"submodule lib is not a clean checkout of commit {lib_commit}")
            return seconds

        def time_lfs_pull(git_command: str) -> float:
            clone_dir = f"$({git_command} rev-parse --show-toplevel)"
            restore_pointer = f"GIT_LFS_SKIP_SMUDGE=1 {git_command} checkout --quiet -- model.bin"
            namespace.run_script(pod, f"cd {clone_dir}; rm -rf model.bin .git/lfs; {restore_pointer}")
            seconds = namespace.time_script(pod, f"{git_command} lfs pull")

            sha256 = namespace.run_script(pod, f"sha256sum <{clone_dir}/model.bin")[:SHA256_HEX_LENGTH]
            if sha256.encode() not in lfs_pointer:
                raise BenchError(f"the SHA-256 of model.bin, {sha256}, does not match its LFS pointer")
            return seconds

        # Untimed downloads warm the operator's mirror and LFS cache.
        time_submodule_update("git")
        time_lfs_pull("git")

        label_suffix = f"of {size_mib} MB, 50 ms of latency"
        yield from _compare_with_direct(context, f"`git submodule update` {label_suffix}", time_submodule_update)
        yield from _compare_with_direct(context, f"`git lfs pull` {label_suffix}", time_lfs_pull)
        context.git_server.round_trip_seconds = 0


def measure_large_lfs_file(context: Context) -> Iterator[ReportLine]:
    size_mib = context.select_size(1024, quick=2)
    rng = random.Random(1)
    app = context.serve_repository("app", "app")
    lfs_pointer = context.git_server.add_lfs_object(rng.randbytes(MIB) for _ in range(size_mib))
    app.add_commit(encode_files({b".gitattributes": GITATTRIBUTES, b"model.bin": lfs_pointer}))

    with cluster.deploy_with_namespace() as namespace:
        namespace.register_repos(context, app, [])
        pod = namespace.launch_run(app.name)

        commands = [
            "git lfs pull >&2",
            "echo more >>model.bin",
            f"{GIT_COMMIT} --all --message Change",
            "git push --quiet origin HEAD:refs/heads/bench/x >&2",
            "sha256sum <model.bin",
        ]
        oid = namespace.run_script(pod, "; ".join(commands))[:SHA256_HEX_LENGTH]

        actual_size = context.git_server.get_lfs_object_path(oid).stat().st_size
        expected_size = size_mib * MIB + len("more\n")
        if actual_size != expected_size:
            raise BenchError(f"LFS object {oid} has {actual_size} bytes on the remote, expected {expected_size}")

        label = f"`git lfs pull` and `git push` of one {size_mib} MB file"
        yield report_memory(f"{label}: operator's peak", namespace.get_operator_peak_memory_bytes(), limit_mib=64)
        sidecar_peak_bytes = processes.get_peak_memory_bytes(pod.find_sidecar_process_dir())
        yield report_memory(f"{label}: sidecar's peak", sidecar_peak_bytes, limit_mib=64)
