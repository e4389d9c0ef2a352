"""Builds the Kubernetes manifests that the benchmarks apply."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

JsonObject = dict[str, Any]

WORKLOAD_IMAGE = "localhost/workload:dev"
# Logs the start time and then sleeps, so that the pod's files can be verified and are not deleted during timing.
DEFAULT_SCRIPT = "date +%s.%N; exec sleep infinity"


def _build_object(kind: str, name: str, spec: JsonObject, api_version: str = "vitrine.dev/v1alpha1") -> JsonObject:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def build_repo(name: str, url: str) -> JsonObject:
    return _build_object("Repo", name, {"url": url, "push": {"branches": ["bench/*"]}, "serviceAccounts": ["default"]})


def build_repo_import(consumer_name: str, target_name: str) -> JsonObject:
    spec = {"repoRef": {"name": consumer_name}, "targetRef": {"name": target_name}}
    return _build_object("RepoImport", f"{consumer_name}-{target_name}", spec)


def build_repos_with_imports(urls_by_name: Mapping[str, str]) -> list[JsonObject]:
    """Returns a Repo for each URL, followed by the RepoImports with which the first Repo imports all the others."""
    consumer_name, *target_names = urls_by_name
    repos = [build_repo(name, url) for name, url in urls_by_name.items()]
    repo_imports = [build_repo_import(consumer_name, target_name) for target_name in target_names]
    return repos + repo_imports


def build_container(name: str, script: str, **container_fields: Any) -> JsonObject:
    return {"name": name, "image": WORKLOAD_IMAGE, "command": ["sh", "-c", script], **container_fields}


def build_user_fields(uid: int) -> JsonObject:
    """Returns the container fields that set the user and the group, as `vitrine run` does."""
    return {"securityContext": {"runAsUser": uid, "runAsGroup": uid}}


def build_user_and_home_fields(uid: int) -> JsonObject:
    """Returns the container fields with which a Run on the node cache needs no init container."""
    return build_user_fields(uid) | {"env": [{"name": "HOME", "value": "/tmp"}]}


def _build_pod_template(script: str, **container_fields: Any) -> JsonObject:
    container = build_container("main", script, **container_fields)
    return {"spec": {"terminationGracePeriodSeconds": 1, "containers": [container]}}


def build_run(name: str, repo_name: str, script: str = DEFAULT_SCRIPT, **container_fields: Any) -> JsonObject:
    spec = {"repoRef": {"name": repo_name}, "template": _build_pod_template(script, **container_fields)}
    return _build_object("Run", name, spec)


def build_run_template(name: str, watched_repo_name: str, **spec_fields: Any) -> JsonObject:
    spec = {"run": {"template": _build_pod_template("true")}, "whenChanged": {"name": watched_repo_name}, **spec_fields}
    return _build_object("RunTemplate", name, spec)


def build_imports_volume(repo_name: str) -> JsonObject:
    return {"csi": {"driver": "imports.vitrine.dev", "readOnly": True, "volumeAttributes": {"repo": repo_name}}}


def build_job(name: str, init_containers: list[JsonObject], volume_source: JsonObject | None = None) -> JsonObject:
    """Returns a Job in which every container mounts `volume_source`, or by default an emptyDir, at /data."""
    mount_fields = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    pod_spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "initContainers": [container | mount_fields for container in init_containers],
        "containers": [build_container("main", DEFAULT_SCRIPT) | mount_fields],
        "volumes": [{"name": "data"} | (volume_source or {"emptyDir": {}})],
    }
    return _build_object("Job", name, {"backoffLimit": 0, "template": {"spec": pod_spec}}, "batch/v1")


def serialize_objects(objects: Iterable[JsonObject]) -> bytes:
    """Returns a multi-document YAML stream."""
    return "\n---\n".join(map(json.dumps, objects)).encode()
