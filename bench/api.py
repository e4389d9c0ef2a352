"""A minimal Kubernetes API client for polling and bulk writes, where starting kubectl would use too much CPU."""

import base64
import http.client
import json
import os
import re
import ssl
import threading
from collections.abc import Sequence
from urllib.parse import urlsplit

from .manifests import JsonObject
from .util import BenchError, run_command

VITRINE_API_PREFIX = "/apis/vitrine.dev/v1alpha1"
BUILTIN_API_PREFIXES = {"pods": "/api/v1", "jobs": "/apis/batch/v1"}
RETRYABLE_METHODS = ("GET", "DELETE")


def get_collection_path(namespace: str, resource: str) -> str:
    """Returns the URL path of a collection. `resource` is a plural resource name, such as "pods"."""
    return f"{BUILTIN_API_PREFIXES.get(resource, VITRINE_API_PREFIX)}/namespaces/{namespace}/{resource}"


def _get_resource_name(manifest: JsonObject) -> str:
    return f"{manifest['kind'].lower()}s"


class ApiClient:
    """A client of the development cluster, with one connection for each thread."""

    def __init__(self) -> None:
        if os.environ.get("KUBECONFIG") != f"{os.environ.get('VITRINE_CLUSTER_DIR')}/kubeconfig":
            raise BenchError("cluster rows run only on the development cluster; use hack/bench or hack/cluster exec")

        kubeconfig = json.loads(run_command("kubectl", "config", "view", "--raw", "--minify", "--output=json"))
        cluster = kubeconfig["clusters"][0]["cluster"]
        ca_certificate = base64.b64decode(cluster["certificate-authority-data"]).decode()

        self._host = urlsplit(cluster["server"]).netloc
        self._tls_context = ssl.create_default_context(cadata=ca_certificate)
        self._headers = {
            "Authorization": f"Bearer {kubeconfig['users'][0]['user']['token']}",
            "Content-Type": "application/json",
        }
        self._thread_local = threading.local()

    def send_request(self, method: str, path: str, body: JsonObject | None = None) -> bytes:
        """Returns the response body. Raises BenchError if the status code is 300 or higher."""
        if not hasattr(self._thread_local, "connection"):
            self._thread_local.connection = http.client.HTTPSConnection(self._host, context=self._tls_context)
        connection: http.client.HTTPSConnection = self._thread_local.connection

        try:
            connection.request(method, path, json.dumps(body) if body else None, self._headers)
            response = connection.getresponse()
        except (ConnectionError, ssl.SSLError):
            # The API server closes idle connections, so retry an idempotent request once on a new connection.
            if method not in RETRYABLE_METHODS:
                raise
            connection.close()
            connection.request(method, path, headers=self._headers)
            response = connection.getresponse()

        response_body = response.read()
        if response.status >= 300:
            raise BenchError(f"{method} {path} failed with HTTP {response.status}: {response_body.decode()}")
        return response_body

    def list_objects(self, namespace: str, resource: str, label_selector: str = "") -> list[JsonObject]:
        path = f"{get_collection_path(namespace, resource)}?labelSelector={label_selector}"
        objects: list[JsonObject] = json.loads(self.send_request("GET", path))["items"]
        return objects

    def get_status(self, namespace: str, resource: str, name: str) -> JsonObject:
        path = f"{get_collection_path(namespace, resource)}/{name}"
        status: JsonObject = json.loads(self.send_request("GET", path))["status"]
        return status

    def create_object(self, namespace: str, manifest: JsonObject) -> JsonObject:
        path = get_collection_path(namespace, _get_resource_name(manifest))
        created_object: JsonObject = json.loads(self.send_request("POST", path, manifest))
        return created_object

    def delete_object(self, namespace: str, resource: str, name: str) -> None:
        self.send_request("DELETE", f"{get_collection_path(namespace, resource)}/{name}")

    def set_status(self, created_object: JsonObject, status: JsonObject) -> None:
        metadata = created_object["metadata"]
        path = get_collection_path(metadata["namespace"], _get_resource_name(created_object))
        self.send_request("PUT", f"{path}/{metadata['name']}/status", created_object | {"status": status})

    def count_requests(self, resources: Sequence[str], verbs: Sequence[str]) -> int:
        """Returns the API server's `apiserver_request_total` metric, summed over `resources` and `verbs`."""
        metrics = self.send_request("GET", "/metrics").decode()
        label_pattern = f'.*resource="(?:{"|".join(resources)})".*verb="(?:{"|".join(verbs)})".*'
        counts = re.findall(r"^apiserver_request_total\{" + label_pattern + r"\} (\S+)$", metrics, re.M)
        return sum(int(float(count)) for count in counts)
