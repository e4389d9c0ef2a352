"""Measures launches with the node cache warm, cold, outdated by a push and disabled, and the start of a plain Job."""

import itertools
import os
import random
import statistics
from collections.abc import Iterator

from . import baselines, cluster, csi_driver, disk, manifests
from .cluster import ENABLE_NODE_CACHE, Namespace
from .cluster_launch import (
    PARALLEL_CLONES_LABEL,
    SEQUENTIAL_CLONES_LABEL,
    build_clone_scripts,
    time_clone_job,
    verify_clones,
)
from .context import Context
from .manifests import JsonObject
from .report import (
    ReportLine,
    Timing,
    format_file_count,
    measure_interleaved,
    report_comparison,
    report_duration_with_limit,
    report_overhead,
    report_speedup,
)
from .repository import Repository, encode_files
from .util import wait_until

# The owner of the cached trees of pods that are not Runs. A Run with the same UID shares those trees.
CACHE_OWNER_UID = 65532
# Container fields with which a Run has no init container, and gets all its files from the node cache.
FULLY_CACHED_FIELDS = manifests.build_user_and_home_fields(CACHE_OWNER_UID)
# Without HOME, the Run needs an init container.
INIT_CONTAINER_FIELDS = manifests.build_user_fields(CACHE_OWNER_UID)

TOKEN_VOLUME: JsonObject = {
    "projected": {"sources": [{"serviceAccountToken": {"audience": "vitrine.dev", "path": "token"}}]}
}


def _serve_app_and_lib(context: Context, tree_name: str) -> tuple[Repository, Repository]:
    app = context.serve_repository(f"{tree_name}-app", tree_name)
    lib = context.serve_repository(f"{tree_name}-lib", tree_name)
    return app, lib


def _time_launch_and_delete(namespace: Namespace, app: Repository, container_fields: JsonObject) -> float:
    """Returns the startup time of a Run, and deletes the Run, because hundreds of idle pods would slow the kubelet.

    A Run on the node cache writes almost no files, so its deletion does not slow the disk.
    """
    run = manifests.build_run(cluster.generate_name(), app.name, **container_fields)
    # The final scan for unpushed work would compete for CPU with the next launch.
    run["spec"]["work"] = {"keep": False}

    pod = namespace.launch_workload(run)
    namespace.api.delete_object(namespace.name, "runs", pod.run_name)
    return pod.startup_seconds


def _time_verified_launch(
    namespace: Namespace, app: Repository, lib: Repository, container_fields: JsonObject
) -> float:
    return namespace.launch_verified_run(app, [lib], **container_fields).startup_seconds


def _format_kilobytes(size_bytes: float) -> str:
    return f"{size_bytes / 1000:,.0f} kB"


def measure_warm_cache(context: Context) -> Iterator[ReportLine]:
    app, lib = _serve_app_and_lib(context, "large")
    small_app, small_lib = _serve_app_and_lib(context, "small")
    context.prepare_disk(gigabytes=4 * context.repeat_count + 6)
    run_status_samples: list[float] = []
    clone_status_samples: list[float] = []
    disk_usage_samples: list[int] = []

    with cluster.deploy_with_namespace(ENABLE_NODE_CACHE) as namespace:

        def time_run() -> float:
            pod = namespace.launch_run(app.name, **FULLY_CACHED_FIELDS)
            disk_usage_samples.append(csi_driver.get_pod_disk_usage_bytes(pod))
            run_status_samples.append(namespace.time_script(pod, "git status"))
            pod.verify_run_dir(app, [lib])
            return pod.startup_seconds

        def time_parallel_clone_job() -> float:
            script = baselines.build_parallel_command(*build_clone_scripts(context, [app, lib]))
            pod = namespace.launch_job([manifests.build_container("clone", script)])
            clone_status_samples.append(namespace.time_script(pod, f"git -C /data/{app.name} status"))
            verify_clones(pod, [app, lib])
            return pod.startup_seconds

        namespace.register_repos(context, app, [lib])
        namespace.register_repos(context, small_app, [small_lib])
        # Two untimed Runs warm the cache.
        namespace.launch_verified_run(app, [lib], **FULLY_CACHED_FIELDS)
        namespace.launch_verified_run(small_app, [small_lib], **FULLY_CACHED_FIELDS)
        timings = measure_interleaved({"run": time_run, "clone": time_parallel_clone_job}, context.repeat_count)

        # The kubelet's polling cycle adds up to a second of noise, so these similar variants need more samples.
        run_variants = {
            "large": lambda: _time_launch_and_delete(namespace, app, FULLY_CACHED_FIELDS),
            "small": lambda: _time_launch_and_delete(namespace, small_app, FULLY_CACHED_FIELDS),
            "init container": lambda: _time_launch_and_delete(namespace, app, INIT_CONTAINER_FIELDS),
        }
        run_timings = measure_interleaved(run_variants, 8 * context.repeat_count)

        # Skip the mounts of the two untimed Runs.
        mount_records = csi_driver.find_log_records(namespace, csi_driver.MOUNT_MESSAGE)[2:]
        mount_timing = Timing.from_samples([record["micros"] / 1e6 for record in mount_records])
    disk.record_deletion()

    label = f"Node cache, own Repo and import of {format_file_count(app)} each"
    small_label = f"{format_file_count(small_app)} each"
    yield report_speedup(label, timings["run"], PARALLEL_CLONES_LABEL, timings["clone"], min_speedup=12)
    yield report_overhead(label, run_timings["large"], small_label, run_timings["small"], max_ratio=1.1)
    yield report_comparison(
        f"{label}, with an init container", run_timings["init container"], PARALLEL_CLONES_LABEL, timings["clone"]
    )
    yield report_duration_with_limit(
        "Mount time, after the operator's response", mount_timing, limit_seconds=0.01, target="under 10 ms"
    )
    yield ReportLine(
        "Disk space of one Run",
        _format_kilobytes(max(disk_usage_samples)),
        target="under 1 MB",
        is_target_met=max(disk_usage_samples) < 10**6,
        sample_count=len(disk_usage_samples),
    )
    yield report_overhead(
        "First `git status`",
        Timing.from_samples(run_status_samples),
        "in a fresh clone",
        Timing.from_samples(clone_status_samples),
        max_ratio=2,
    )


def measure_launch_after_pushes(context: Context) -> Iterator[ReportLine]:
    app = context.serve_repository("app", "app")
    lib = context.serve_repository("lib", "large")
    file_paths = list(lib.list_regular_files())
    rng = random.Random(1)
    push_count = context.select_size(500, quick=5)

    def push_random_change() -> None:
        content = rng.randbytes(2000).hex().encode()
        lib.add_commit(encode_files({path: content for path in rng.sample(file_paths, 10)}))

    with cluster.deploy_with_namespace(ENABLE_NODE_CACHE) as namespace:

        def time_launch() -> float:
            return _time_launch_and_delete(namespace, app, FULLY_CACHED_FIELDS)

        def compare_with_warm_launch(label: str) -> Iterator[ReportLine]:
            layer_sizes: list[int] = []

            def time_launch_after_push() -> float:
                previous_layer_dirs = csi_driver.list_layer_dirs()
                push_random_change()
                seconds = time_launch()
                layer_sizes.append(csi_driver.get_disk_usage_bytes(csi_driver.list_layer_dirs() - previous_layer_dirs))
                return seconds

            timings = measure_interleaved({"pushed": time_launch_after_push, "warm": time_launch}, context.repeat_count)
            # The timed Runs were deleted without verification, so verify the cached tree with one more Run.
            namespace.launch_verified_run(app, [lib], **FULLY_CACHED_FIELDS)

            yield report_overhead(label, timings["pushed"], "a warm start", timings["warm"], max_ratio=1.25)
            size_text = f"{_format_kilobytes(statistics.median(layer_sizes))} ({_format_kilobytes(max(layer_sizes))})"
            yield ReportLine(f"{label}: disk for the commit", size_text, sample_count=len(layer_sizes))

        namespace.register_repos(context, app, [lib])
        namespace.launch_verified_run(app, [lib], **FULLY_CACHED_FIELDS)
        yield from compare_with_warm_launch(f"Node cache, the first Run after a push of 10 of {format_file_count(lib)}")
        namespace.delete_workloads()

        initial_layer_dirs = csi_driver.list_layer_dirs()
        for _ in range(push_count):
            push_random_change()
            _cache_imports_on_node(namespace, app)
        added_bytes = csi_driver.get_disk_usage_bytes(csi_driver.list_layer_dirs() - initial_layer_dirs)
        namespace.delete_workloads()

        label = f"The first Run after {push_count} more pushes, each mounted on the node"
        yield from compare_with_warm_launch(label)
        bytes_per_push = added_bytes / push_count
        yield ReportLine(f"Mean disk space per push, over {push_count} pushes", _format_kilobytes(bytes_per_push))


def _cache_imports_on_node(namespace: Namespace, consumer: Repository) -> None:
    """Creates a pod that mounts the imports of `consumer`, and deletes the pod as soon as the cache has a new layer."""
    previous_layer_dirs = csi_driver.list_layer_dirs()
    pod_name = cluster.generate_name()
    job = manifests.build_job(pod_name, [], manifests.build_imports_volume(consumer.name))
    pod_spec = job["spec"]["template"]["spec"]
    # A volume of a missing ConfigMap prevents the kubelet from starting the containers, which saves time.
    pod_spec["volumes"].append({"name": "missing", "configMap": {"name": "missing"}})
    pod_spec["containers"][0]["volumeMounts"].append({"name": "missing", "mountPath": "/missing"})

    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod_name}, "spec": pod_spec}
    namespace.api.create_object(namespace.name, pod)
    wait_until("a new cache layer", lambda: csi_driver.list_layer_dirs() - previous_layer_dirs, interval=0.02)
    namespace.api.delete_object(namespace.name, "pods", pod_name)


def measure_cold_cache(context: Context) -> Iterator[ReportLine]:
    app, lib = _serve_app_and_lib(context, "large")
    context.prepare_disk(gigabytes=7 * context.repeat_count + 12)
    concurrent_run_count = context.select_size(20, quick=3)
    # Trees are cached separately for each owner, so the cache is cold for each new UID.
    new_user_fields = map(manifests.build_user_and_home_fields, itertools.count(2000))

    cache_values = [ENABLE_NODE_CACHE, "nodeCache.budget=100Gi"]
    with cluster.deploy_two_releases(cache_values, []) as (cached_namespace, uncached_namespace):
        for namespace in (cached_namespace, uncached_namespace):
            namespace.register_repos(context, app, [lib])
        uncached_namespace.launch_verified_run(app, [lib], **FULLY_CACHED_FIELDS)

        # These Runs also warm the operator's cache of snapshot streams.
        container_fields = next(new_user_fields)
        runs = [
            manifests.build_run(cluster.generate_name(), app.name, **container_fields)
            for _ in range(concurrent_run_count)
        ]
        pods = cached_namespace.launch_workloads(runs)
        pods[-1].verify_run_dir(app, [lib])
        fetch_count = len(csi_driver.find_log_records(cached_namespace, csi_driver.FETCH_MESSAGE))
        cached_namespace.delete_workloads()

        variants = {
            "cold": lambda: _time_verified_launch(cached_namespace, app, lib, next(new_user_fields)),
            "disabled": lambda: _time_verified_launch(uncached_namespace, app, lib, FULLY_CACHED_FIELDS),
        }
        timings = measure_interleaved(variants, context.repeat_count)

    # Evict the cached trees, to free disk space for the next row.
    cluster.deploy_operator(ENABLE_NODE_CACHE, "nodeCache.budget=1")
    wait_until("the node cache to evict its trees", lambda: len(csi_driver.list_layer_dirs()) == 1)
    disk.record_deletion()

    label = f"Node cache, a cold node, own Repo and import of {format_file_count(app)} each"
    yield report_overhead(label, timings["cold"], "the node cache off", timings["disabled"], max_ratio=1.2)
    yield ReportLine(
        f"{concurrent_run_count} such Runs at once: trees fetched",
        str(fetch_count),
        target="each of 2 once",
        is_target_met=fetch_count == 2,
    )


def measure_disabled_cache(context: Context) -> Iterator[ReportLine]:
    app, lib = _serve_app_and_lib(context, "large")
    context.prepare_disk(gigabytes=7 * context.repeat_count + 8)
    release_values = ["image.tag=last-release"]
    release_env = [f"VITRINE_CHART={os.environ['LAST_RELEASE_DIR']}/charts/vitrine"]

    with cluster.deploy_two_releases([], release_values, release_env) as (current_namespace, release_namespace):
        for namespace in (current_namespace, release_namespace):
            namespace.register_repos(context, app, [lib])
            namespace.launch_verified_run(app, [lib], **FULLY_CACHED_FIELDS)

        variants = {
            "current": lambda: _time_verified_launch(current_namespace, app, lib, FULLY_CACHED_FIELDS),
            "last release": lambda: _time_verified_launch(release_namespace, app, lib, FULLY_CACHED_FIELDS),
        }
        timings = measure_interleaved(variants, context.repeat_count)
    disk.record_deletion()

    label = f"No node cache, own Repo and import of {format_file_count(app)} each"
    yield report_speedup(label, timings["current"], "the last release", timings["last release"], min_speedup=1)


def measure_plain_job(context: Context) -> Iterator[ReportLine]:
    app = context.serve_repository("app", "app")
    imports = [context.serve_repository(f"lib{index}", "medium") for index in range(5)]
    context.prepare_disk(gigabytes=context.repeat_count + 2)

    with cluster.deploy_with_namespace(ENABLE_NODE_CACHE) as namespace:

        def time_csi_job() -> float:
            pod = namespace.launch_job([], manifests.build_imports_volume(app.name))
            for repository in imports:
                repository.verify_checkout(pod.find_root_dir() / "data/imports" / repository.name)
            return pod.startup_seconds

        def time_sequential_clone_job() -> float:
            return time_clone_job(namespace, build_clone_scripts(context, imports), imports)

        def time_token_job() -> float:
            return namespace.launch_job([], TOKEN_VOLUME).startup_seconds

        namespace.register_repos(context, app, imports)
        # An untimed Job warms the cache.
        time_csi_job()
        timings = measure_interleaved({"csi": time_csi_job, "clone": time_sequential_clone_job}, context.repeat_count)
        # The kubelet polls a pod's volumes every 300 ms. With only five samples, a few late mounts would shift the
        # median by 50%.
        token_timings = measure_interleaved({"csi": time_csi_job, "token": time_token_job}, 3 * context.repeat_count)
    disk.record_deletion()

    label = f"Node cache, a plain Job with five imports of {format_file_count(imports[0])}"
    yield report_speedup(label, timings["csi"], SEQUENTIAL_CLONES_LABEL, timings["clone"], min_speedup=12)
    yield report_overhead(
        label, token_timings["csi"], "a Job with only a projected token", token_timings["token"], max_ratio=1.25
    )
