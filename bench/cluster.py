"""Deploys the operator on the development cluster, creates namespaces, and launches and inspects pods in them."""

import json
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import manifests, processes
from .api import ApiClient, get_collection_path
from .context import Context
from .kubelet_cycle import KUBELET_CYCLE
from .manifests import JsonObject
from .repository import Repository
from .util import PROJECT_ROOT, BenchError, get_cluster_dir, run_command, wait_until

NODE_ADDRESS = "10.244.0.1"
OPERATOR_NAMESPACE = "vitrine-system"
# A chart value, in the syntax of `helm --set`.
ENABLE_NODE_CACHE = "nodeCache.enabled=true"


def deploy_operator(*chart_values: str, env_assignments: Sequence[str] = ()) -> None:
    """Installs the chart. Always replaces the operator's pod, and with it the mirrors, even if no value has changed."""
    restart_annotation = f"podAnnotations.start=at-{time.time_ns()}"
    helm_arguments = [f"--set={value}" for value in (restart_annotation, *chart_values)]
    run_command("env", *env_assignments, PROJECT_ROOT / "hack" / "deploy", *helm_arguments)


def count_restarts(pod: JsonObject) -> int:
    return sum(status["restartCount"] for status in processes.get_container_statuses(pod))


def generate_name() -> str:
    return f"bench-{secrets.token_hex(4)}"


@dataclass(frozen=True)
class RunningPod:
    """A pod whose workload is running."""

    api_object: JsonObject
    # The time from `kubectl apply` to the workload's first instruction.
    startup_seconds: float

    @property
    def name(self) -> str:
        return str(self.api_object["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.api_object["metadata"]["uid"])

    @property
    def run_name(self) -> str:
        """The name of the pod's Run, which is also the name of its Job."""
        return str(self.api_object["metadata"]["labels"]["job-name"])

    @property
    def empty_dir_volumes_dir(self) -> Path:
        """The kubelet's directory that contains the pod's emptyDir volumes."""
        return get_cluster_dir() / "kubelet/pods" / self.uid / "volumes/kubernetes.io~empty-dir"

    def find_root_dir(self) -> Path:
        """Returns the root of the workload container's filesystem, as a path under /proc."""
        return processes.find_process_dir(self.api_object, "main") / "root"

    def find_run_dir(self) -> Path:
        return self.find_root_dir() / "var/tmp/vitrine" / str(self.api_object["metadata"]["namespace"]) / self.run_name

    def find_sidecar_process_dir(self) -> Path:
        return processes.find_process_dir(self.api_object, "vitrine-sidecar")

    def verify_run_dir(self, app: Repository, imports: Sequence[Repository]) -> None:
        """Raises BenchError unless `work/` matches `app` and each snapshot matches its repository in `imports`."""
        run_dir = self.find_run_dir()
        app.verify_checkout(run_dir / "work")
        for repository in imports:
            repository.verify_checkout(run_dir / "imports" / repository.name)


@dataclass(frozen=True)
class Namespace:
    api: ApiClient
    name: str

    def run_kubectl(self, *arguments: str | Path, stdin: bytes = b"") -> bytes:
        return run_command("kubectl", "--namespace", self.name, *arguments, stdin=stdin)

    def list_objects(self, resource: str, label_selector: str = "") -> list[JsonObject]:
        return self.api.list_objects(self.name, resource, label_selector)

    def apply_objects(self, objects: Sequence[JsonObject]) -> None:
        yaml = manifests.serialize_objects(objects)
        self.run_kubectl("apply", "--server-side", "--validate=false", "--filename=-", stdin=yaml)

    def register_repos(self, context: Context, app: Repository, imports: Sequence[Repository]) -> None:
        """Creates a Repo for each repository, and a RepoImport from `app` to each of `imports`."""
        urls_by_name = {repository.name: context.git_server.get_url(repository) for repository in (app, *imports)}
        self.apply_objects(manifests.build_repos_with_imports(urls_by_name))

    def launch_workloads(self, objects: Sequence[JsonObject]) -> list[RunningPod]:
        """Applies `objects`, which are Runs or Jobs, and waits until all their workloads are running."""
        names = ",".join(manifest["metadata"]["name"] for manifest in objects)
        # Each workload logs its own start time, so slow polling loses no accuracy and leaves the CPUs to the launch.
        poll_interval = 0.5 if len(objects) == 1 else 3

        def list_pods_if_all_running() -> list[JsonObject] | None:
            pods = self.list_objects("pods", f"job-name+in+({names})")
            for pod in pods:
                if pod["status"]["phase"] == "Failed":
                    raise BenchError(f"pod {pod['metadata']['name']} failed: {pod['status']}")

            running_count = sum(pod["status"]["phase"] == "Running" for pod in pods)
            return pods if running_count == len(objects) else None

        KUBELET_CYCLE.wait_for_launch_phase()
        apply_time = time.time()
        self.apply_objects(objects)
        pods = wait_until(f"the workloads of {names} to start", list_pods_if_all_running, poll_interval)

        running_pods = [RunningPod(pod, self._read_workload_start_time(pod) - apply_time) for pod in pods]
        KUBELET_CYCLE.last_workload_start_time = apply_time + max(pod.startup_seconds for pod in running_pods)
        return running_pods

    def launch_workload(self, manifest: JsonObject) -> RunningPod:
        (pod,) = self.launch_workloads([manifest])
        return pod

    def launch_run(self, repo_name: str, **container_fields: Any) -> RunningPod:
        return self.launch_workload(manifests.build_run(generate_name(), repo_name, **container_fields))

    def launch_verified_run(
        self, app: Repository, imports: Sequence[Repository], **container_fields: Any
    ) -> RunningPod:
        """Launches a Run of `app`, and verifies the files in its run directory."""
        pod = self.launch_run(app.name, **container_fields)
        pod.verify_run_dir(app, imports)
        return pod

    def launch_job(self, init_containers: list[JsonObject], volume_source: JsonObject | None = None) -> RunningPod:
        return self.launch_workload(manifests.build_job(generate_name(), init_containers, volume_source))

    def _read_workload_start_time(self, pod: JsonObject) -> float:
        """Returns the Unix time that the workload logged with its first instruction."""
        pod_name = pod["metadata"]["name"]
        path = f"{get_collection_path(self.name, 'pods')}/{pod_name}/log?container=main"
        return float(wait_until(f"the first log line of pod {pod_name}", lambda: self.api.send_request("GET", path)))

    def run_script(self, pod: RunningPod, script: str) -> str:
        """Runs a shell script in the workload's container, and returns its stdout."""
        return self.run_kubectl("exec", pod.name, "--container=main", "--", "sh", "-ec", script).decode().strip()

    def time_script(self, pod: RunningPod, script: str) -> float:
        """Returns the duration of `script` in seconds, measured in the pod to exclude `kubectl exec`'s overhead."""
        nanoseconds = self.run_script(pod, f"start=$(date +%s%N); {script} >&2; echo $(($(date +%s%N) - start))")
        return int(nanoseconds) / 1e9

    def _delete_collections(self, *resources: str) -> None:
        # An API request times out after one minute, which is too short to delete thousands of objects.
        query = "limit=500&propagationPolicy=Background"

        def delete_next_pages() -> bool:
            """Returns True if all the collections were already empty."""
            paths = [get_collection_path(self.name, resource) for resource in resources]
            pages = [self.api.send_request("DELETE", f"{path}?{query}") for path in paths]
            return not any(json.loads(page)["items"] for page in pages)

        wait_until(f"the deletion of all {', '.join(resources)}", delete_next_pages, interval=0.5)

    def delete_workloads(self) -> None:
        self._delete_collections("runs", "jobs", "pods")

    def delete(self) -> None:
        """Deletes the objects before the namespace, which is faster than waiting for the namespace controller."""
        self._delete_collections("runtemplates")
        self.delete_workloads()
        self._delete_collections("repoimports", "repos")
        self.run_kubectl("delete", "namespace", self.name, "--wait=false")

    def wait_for_operator_pod(self) -> JsonObject:
        """Waits until the operator has exactly one pod, and returns that pod."""

        def get_only_pod() -> JsonObject | None:
            pods = self.api.list_objects(OPERATOR_NAMESPACE, "pods", "app.kubernetes.io/component=operator")
            return pods[0] if len(pods) == 1 else None

        return wait_until("the previous operator pod to terminate", get_only_pod)

    def find_operator_process_dir(self) -> Path:
        return processes.find_process_dir(self.wait_for_operator_pod(), "operator")

    def get_operator_peak_memory_bytes(self) -> int:
        return processes.get_peak_memory_bytes(self.find_operator_process_dir())


@contextmanager
def create_namespace() -> Iterator[Namespace]:
    """Creates a temporary namespace, which the currently deployed operator serves."""
    namespace = Namespace(ApiClient(), generate_name())
    namespace.run_kubectl("create", "namespace", namespace.name)
    try:
        namespace.run_kubectl("wait", "--for=create", "serviceaccount/default")
        yield namespace
    finally:
        namespace.delete()


@contextmanager
def deploy_with_namespace(*chart_values: str) -> Iterator[Namespace]:
    """Deploys a new operator with `chart_values`, and creates a temporary namespace."""
    deploy_operator(*chart_values)
    with create_namespace() as namespace:
        namespace.wait_for_operator_pod()
        yield namespace


@contextmanager
def deploy_two_releases(
    first_values: Sequence[str], second_values: Sequence[str], second_env_assignments: Sequence[str] = ()
) -> Iterator[tuple[Namespace, Namespace]]:
    """Deploys two Helm releases that each serve one temporary namespace, so that their launches can be interleaved."""
    with create_namespace() as first_namespace, create_namespace() as second_namespace:
        deploy_operator(f"watchNamespaces={{{first_namespace.name}}}", *first_values)
        deploy_operator(
            f"watchNamespaces={{{second_namespace.name}}}",
            "crds.install=false",
            *second_values,
            env_assignments=["VITRINE_RELEASE=second", *second_env_assignments],
        )
        try:
            first_namespace.wait_for_operator_pod()
            yield first_namespace, second_namespace
        finally:
            second_namespace.delete_workloads()
            run_command("helm", "uninstall", "second", "--namespace=second-system", "--wait")
