"""Measures many Runs applied at once, with a high-latency remote. The baseline is the same pods as plain Jobs."""

from collections.abc import Iterator

from . import cluster, manifests
from .context import Context
from .git_server import ResponseCounter
from .manifests import JsonObject
from .report import ReportLine, measure_interleaved, report_overhead

# With the chart's default request of 10m for each of Vitrine's two containers, 100 pods do not fit on two cores.
LOW_CPU_REQUEST = "run.resources.requests.cpu=5m"
MAX_REF_LISTINGS = 20


def _convert_to_baseline(pod_spec: JsonObject) -> None:
    """Removes Vitrine from the pod spec of a Run, but keeps the same containers, volumes and mounts.

    The sidecar and the init container get trivial commands, and an emptyDir replaces the node cache's volume.
    """
    sidecar, *init_containers = pod_spec["initContainers"]
    del sidecar["lifecycle"]
    sidecar.update(manifests.build_container(sidecar["name"], "exec sleep infinity"), args=[])

    for container in init_containers:
        run_dir, tools_dir = (mount["mountPath"] for mount in container["volumeMounts"][:2])
        script = f"mkdir {run_dir}/work; touch {tools_dir}/vitrine"
        container.update(manifests.build_container(container["name"], script), args=[])

    for volume in pod_spec["volumes"]:
        if volume.pop("csi", None):
            volume["emptyDir"] = {}


def measure_burst(context: Context, *, use_node_cache: bool) -> Iterator[ReportLine]:
    run_count = context.select_size(100, quick=4)
    app = context.serve_repository("app", "app")
    lib = context.serve_repository("lib", "small")
    context.git_server.response_delay_seconds = 0.2
    response_counters: list[ResponseCounter] = []

    chart_values = [LOW_CPU_REQUEST]
    container_fields: JsonObject = {}
    if use_node_cache:
        chart_values.append(cluster.ENABLE_NODE_CACHE)
        container_fields = manifests.build_user_and_home_fields(1000)

    with cluster.deploy_with_namespace(*chart_values) as namespace:
        namespace.register_repos(context, app, [lib])
        namespace.launch_verified_run(app, [lib], **container_fields)
        baseline_pod_spec = namespace.list_objects("jobs")[0]["spec"]["template"]["spec"]
        _convert_to_baseline(baseline_pod_spec)
        namespace.delete_workloads()

        def time_runs() -> float:
            # New commits force the operator to fetch.
            app.change_ten_files()
            lib.change_ten_files()
            runs = [
                manifests.build_run(cluster.generate_name(), app.name, **container_fields) for _ in range(run_count)
            ]

            response_counter = ResponseCounter()
            response_counters.append(response_counter)
            context.git_server.response_counter = response_counter
            pods = namespace.launch_workloads(runs)
            context.git_server.response_counter = None

            for pod in pods:
                pod.verify_run_dir(app, [lib])
            namespace.delete_workloads()
            return max(pod.startup_seconds for pod in pods)

        def time_jobs() -> float:
            jobs = [manifests.build_job(cluster.generate_name(), []) for _ in range(run_count)]
            for job in jobs:
                job["spec"]["template"]["spec"] = baseline_pod_spec

            pods = namespace.launch_workloads(jobs)
            namespace.delete_workloads()
            return max(pod.startup_seconds for pod in pods)

        timings = measure_interleaved({"jobs": time_jobs, "runs": time_runs}, context.repeat_count)

    label_suffix = " on the node cache" if use_node_cache else ""
    label = f"{run_count} Runs at once{label_suffix}, 200 ms of latency"
    max_ratio = 1.1 if use_node_cache else 1.25
    yield report_overhead(f"{label}: until the last starts", timings["runs"], "plain Jobs", timings["jobs"], max_ratio)
    yield _report_ref_listings(label, response_counters)
    yield _report_duplicate_packs(label, response_counters)


def _report_ref_listings(label: str, response_counters: list[ResponseCounter]) -> ReportLine:
    listing_count = max(max(counter.ref_listings.values()) for counter in response_counters)
    return ReportLine(
        f"{label}: ref listings for one Repo",
        str(listing_count),
        target=f"at most {MAX_REF_LISTINGS}",
        is_target_met=listing_count <= MAX_REF_LISTINGS,
        sample_count=len(response_counters),
    )


def _report_duplicate_packs(label: str, response_counters: list[ResponseCounter]) -> ReportLine:
    pack_counts = [count for counter in response_counters for count in counter.packs.values()]
    # Each Repo has one new commit in a burst, so every pack after its first is a duplicate.
    duplicate_count = sum(pack_counts) - len(pack_counts)
    return ReportLine(
        f"{label}: packs sent again",
        f"{duplicate_count} of {sum(pack_counts)}",
        target="none",
        is_target_met=bool(pack_counts) and duplicate_count == 0,
        sample_count=len(response_counters),
    )
