"""Measures features for large organizations: bulk registration, RunTemplates, `snapshot.paths` and `vitrine check`."""

import json
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from . import cluster, gitea, host_launch, manifests
from .context import Context
from .git_server import ResponseCounter
from .report import (
    ReportLine,
    Timing,
    format_duration,
    format_file_count,
    measure_interleaved,
    report_duration,
    report_duration_with_limit,
    report_overhead,
)
from .repository import Repository, encode_commit_header
from .util import VITRINE_BINARY, BenchError, run_command, time_command, wait_until

PROBE_INTERVAL_SECONDS = 2
PROBE_INTERVAL_COUNT = 10
SUBSET_FILE_COUNT = 500
SUBSET_LABEL = "a repository with only those files"


def _create_organization(forge: gitea.Gitea, repository_count: int) -> None:
    """Creates the private organization corp, with `repository_count` copies of a template repository."""
    forge.post_json("user/repos", {"name": "first", "private": True, "auto_init": True, "template": True})
    forge.post_json("orgs", {"username": "corp", "visibility": "private"})
    for index in range(repository_count):
        options = {"owner": "corp", "name": f"Service_{index}", "private": True, "git_content": True}
        forge.post_json("repos/acme/first/generate", options)


def measure_onboarding(context: Context) -> Iterator[ReportLine]:
    repository_count = context.select_size(300, quick=5)

    with gitea.run_server() as forge, cluster.deploy_with_namespace() as namespace:
        _create_organization(forge, repository_count)
        host_options = f"--forge gitea --insecure-http --token-stdin --allow {namespace.name} --read corp/*".split()
        run_command(VITRINE_BINARY, "host", "add", "bench", forge.url, *host_options, stdin=forge.token.encode())

        try:
            # This command fails unless every Repo becomes Ready.
            arguments = ["repo", "add", "--from", f"{forge.url}/corp", "--namespace", namespace.name]
            first_seconds = time_command(VITRINE_BINARY, *arguments)
            second_seconds = time_command(VITRINE_BINARY, *arguments)

            probed_count = sum("commit" in repo["status"] for repo in namespace.list_objects("repos"))
            if probed_count != repository_count:
                raise BenchError(f"{probed_count} Repos have status.commit, expected {repository_count}")
        finally:
            run_command(VITRINE_BINARY, "host", "remove", "bench", "--force")

    label = f"`repo add --from`, {repository_count} repositories on Gitea through a GitHost: until all are Ready"
    yield report_duration_with_limit(label, first_seconds, limit_seconds=30, target="30 s")
    yield report_duration("`repo add --from`, repeated", second_seconds)


def _wait_until_templates_observe_head(namespace: cluster.Namespace, repository: Repository) -> None:
    def is_head_observed() -> bool:
        commit = repository.resolve_revision()
        templates = namespace.list_objects("runtemplates")
        return all(template["status"].get("lastSeen", {}).get("commit") == commit for template in templates)

    wait_until(f"every RunTemplate to observe main of {repository.name}", is_head_observed)


def _time_trigger(namespace: cluster.Namespace, lib: Repository) -> float:
    """Commits to `lib`, and returns the seconds from requesting a probe until the RunTemplate has created a Run."""
    lib.change_ten_files()
    initial_run_count = len(namespace.list_objects("runs"))

    start_time = time.perf_counter()
    namespace.run_kubectl("annotate", "--overwrite", "repo", lib.name, f"vitrine.dev/requested-at={time.time_ns()}")
    wait_until("a new Run", lambda: len(namespace.list_objects("runs")) > initial_run_count, interval=0.01)
    seconds = time.perf_counter() - start_time

    wait_until(
        "every Run to succeed",
        lambda: all(run["status"].get("phase") == "Succeeded" for run in namespace.list_objects("runs")),
    )
    return seconds


def measure_triggers(context: Context) -> Iterator[ReportLine]:
    app = context.serve_repository("app", "app")
    lib = context.serve_repository("lib", "small")
    template_count = context.select_size(100, quick=3)

    with cluster.deploy_with_namespace() as namespace:
        namespace.register_repos(context, app, [lib])
        namespace.apply_objects([manifests.build_run_template("tests", lib.name, keepRuns=1000)])
        _wait_until_templates_observe_head(namespace, lib)
        timings = measure_interleaved({"trigger": lambda: _time_trigger(namespace, lib)}, context.repeat_count)

        templates = [
            manifests.build_run_template(f"watcher-{index}", lib.name, intervalSeconds=PROBE_INTERVAL_SECONDS)
            for index in range(template_count)
        ]
        namespace.apply_objects(templates)
        _wait_until_templates_observe_head(namespace, lib)
        # When the operator is idle, it prefetches the latest commit. Exclude that fetch from the count.
        time.sleep(5)

        response_counter = ResponseCounter()
        context.git_server.response_counter = response_counter
        time.sleep(PROBE_INTERVAL_COUNT * PROBE_INTERVAL_SECONDS)
        context.git_server.response_counter = None

    yield report_duration_with_limit(
        "From `kubectl annotate` to the first Run created", timings["trigger"], limit_seconds=1, target="under 1 s"
    )
    listing_count = response_counter.ref_listings[lib.name]
    yield ReportLine(
        f"{template_count} templates that watch one Repo: ref listings in {PROBE_INTERVAL_COUNT} intervals",
        str(listing_count),
        target="one an interval",
        is_target_met=0 < listing_count <= PROBE_INTERVAL_COUNT,
    )


def _select_directories(repository: Repository, max_file_count: int) -> list[str]:
    """Selects second-level directories, largest first, that together contain at most `max_file_count` files."""
    file_counts: Counter[bytes] = Counter()
    for path in repository.list_files():
        components = path.split(b"/")
        if len(components) > 2:
            file_counts[b"/".join(components[:2])] += 1

    directories = []
    remaining_count = max_file_count
    for directory in sorted(file_counts, key=lambda directory: (-file_counts[directory], directory)):
        if file_counts[directory] <= remaining_count:
            directories.append(directory.decode())
            remaining_count -= file_counts[directory]
    return directories


def _serve_subset(context: Context, source: Repository, directories: list[str]) -> Repository:
    """Serves a repository whose main branch contains only `directories` of `source`."""
    subset = context.git_server.add_repository("subset", source)
    tree_commands = ""
    for directory in directories:
        tree_id = source.resolve_revision(f"main:{directory}")
        tree_commands += f"M 040000 {tree_id} {directory}\n"

    subset.run_git("fast-import", "--quiet", "--force", stdin=encode_commit_header() + tree_commands.encode())
    return subset


def measure_snapshot_paths(context: Context) -> Iterator[ReportLine]:
    """Compares an import that `snapshot.paths` filters with an import of a repository that has only those paths."""
    app = context.serve_repository("app", "app")
    large = context.serve_repository("large", "large")
    directories = _select_directories(large, SUBSET_FILE_COUNT)
    subset = _serve_subset(context, large, directories)

    app_url = context.git_server.get_url(app)
    filtered_repo = manifests.build_repo("filtered", context.git_server.get_url(large))
    filtered_repo["spec"]["snapshot"] = {"paths": directories}
    objects = [
        manifests.build_repo("filtered-app", app_url),
        filtered_repo,
        manifests.build_repo_import("filtered-app", "filtered"),
        *manifests.build_repos_with_imports({"subset-app": app_url, "subset": context.git_server.get_url(subset)}),
    ]
    base_dir = context.create_directory()
    manifest_file = base_dir / "repos.yaml"
    manifest_file.write_bytes(manifests.serialize_objects(objects))
    label = f"an import of {format_file_count(subset)} out of {format_file_count(large)}"

    def time_host_launch(import_name: str) -> float:
        command = host_launch.build_run_command(
            f"{import_name}-app", manifest_file, base_dir / "state", base_dir / "cache"
        )
        start_time = time.time()
        return float(run_command(*command, "date", "+%s.%N")) - start_time

    def compare_warm_launches(environment_label: str, time_launch: Callable[[str], float]) -> ReportLine:
        variants = {"filtered": lambda: time_launch("filtered"), "subset": lambda: time_launch("subset")}
        timings = measure_interleaved(variants, context.repeat_count)
        warm_label = f"{environment_label}, warm mirror, {label}"
        return report_overhead(warm_label, timings["filtered"], SUBSET_LABEL, timings["subset"], max_ratio=1.1)

    with cluster.deploy_with_namespace() as namespace:

        def time_cluster_launch(import_name: str) -> float:
            pod = namespace.launch_run(f"{import_name}-app")
            subset.verify_checkout(pod.find_run_dir() / "imports" / import_name)
            return pod.startup_seconds

        namespace.apply_objects(objects)
        # The first launch of each Repo warms its mirror.
        time_cluster_launch("filtered")
        time_cluster_launch("subset")
        yield compare_warm_launches("Cluster", time_cluster_launch)

        cold_filtered_seconds = time_host_launch("filtered")
        cold_subset_seconds = time_host_launch("subset")
        yield compare_warm_launches("Host", time_host_launch)
        yield ReportLine(
            f"Host, no mirror, {label}",
            format_duration(cold_filtered_seconds),
            baseline=f"{SUBSET_LABEL}: {format_duration(cold_subset_seconds)}",
        )


def _write_misspelled_manifests(manifest_file: Path, repo_count: int) -> None:
    """Writes `repo_count` Repos that each import a missing Repo. Half of the missing names are close to a real name."""
    repos = []
    repo_imports = []
    for index in range(repo_count):
        name = f"service-{index}"
        missing_name = f"sevrice-{index}" if index % 2 else f"unheard-of-{index}"
        repos.append(manifests.build_repo(name, "https://git.example.com/acme/x.git"))
        repo_imports.append(manifests.build_repo_import(name, missing_name))

    manifest_file.write_bytes(manifests.serialize_objects(repos + repo_imports))


def _time_check_command(context: Context, repo_count: int) -> Timing:
    manifest_file = context.create_directory() / "repos.yaml"
    _write_misspelled_manifests(manifest_file, repo_count)

    samples = []
    for _ in range(context.repeat_count):
        start_time = time.perf_counter()
        result = subprocess.run([VITRINE_BINARY, "check", "-f", manifest_file, "-o", "json"], capture_output=True)
        samples.append(time.perf_counter() - start_time)

        problem_count = len(json.loads(result.stdout)["problems"])
        if problem_count != repo_count:
            raise BenchError(f"vitrine check reported {problem_count} problems, expected {repo_count}")
    return Timing.from_samples(samples)


def measure_misspelled_names(context: Context) -> Iterator[ReportLine]:
    repo_count = context.select_size(5000, quick=100)
    timing = _time_check_command(context, repo_count)
    baseline_timing = _time_check_command(context, repo_count // 10)

    label = f"`vitrine check`, {repo_count:,} Repos and as many misspelled names"
    yield report_overhead(label, timing, "a tenth as many", baseline_timing, max_ratio=12)
