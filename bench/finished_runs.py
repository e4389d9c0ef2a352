"""Fills a namespace with finished Runs.

Running thousands of Runs would take half an hour. So one Run is executed, and then copied with its Job, its pod and
their statuses. The Job controller and the scheduler ignore the copies.
"""

import json
from concurrent.futures import ThreadPoolExecutor

from . import cluster, manifests
from .manifests import JsonObject
from .util import wait_until


def _build_owner_reference(owner: JsonObject) -> JsonObject:
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": True,
    }


class FinishedRunFactory:
    def __init__(self, namespace: cluster.Namespace, repo_name: str) -> None:
        """Executes the original Run, on the Repo `repo_name`. The operator must be running."""
        self._namespace = namespace
        self._original_name = cluster.generate_name()

        namespace.apply_objects([manifests.build_run(self._original_name, repo_name, "true")])
        namespace.run_kubectl(
            "wait", "--for=jsonpath={.status.phase}=Succeeded", f"run/{self._original_name}", "--timeout=5m"
        )
        wait_until("the Run's Job to complete", lambda: "completionTime" in namespace.list_objects("jobs")[0]["status"])

        originals = [namespace.list_objects(resource)[0] for resource in ("runs", "jobs", "pods")]
        self._originals_json = json.dumps(originals)

    def create_runs(self, run_count: int) -> None:
        """The operator must be stopped, or it would launch the copies before their status is set."""
        names = [cluster.generate_name() for _ in range(run_count)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self._copy_run, names))

    def _copy_run(self, name: str) -> None:
        run, job, pod = json.loads(self._originals_json.replace(self._original_name, name))
        job["spec"] |= {"managedBy": "vitrine.dev/bench", "manualSelector": True}
        pod["spec"] |= {"nodeName": None, "schedulerName": "none"}

        created_run = self._create_copy(run["apiVersion"], "Run", run, owner=None)
        created_job = self._create_copy("batch/v1", "Job", job, owner=created_run)
        created_pod = self._create_copy("v1", "Pod", pod, owner=created_job)

        run["status"]["attempt"] |= {"jobUID": created_job["metadata"]["uid"], "podUID": created_pod["metadata"]["uid"]}
        self._namespace.api.set_status(created_run, run["status"])
        self._namespace.api.set_status(created_job, job["status"])
        self._namespace.api.set_status(created_pod, pod["status"])

    def _create_copy(self, api_version: str, kind: str, original: JsonObject, owner: JsonObject | None) -> JsonObject:
        metadata = {key: original["metadata"].get(key) for key in ("name", "labels", "annotations")}
        if owner:
            metadata["ownerReferences"] = [_build_owner_reference(owner)]

        manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": original["spec"]}
        return self._namespace.api.create_object(self._namespace.name, manifest)
