"""Runs a Gitea server on the node's address, and lists the API requests that it has served."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .cluster import NODE_ADDRESS
from .manifests import JsonObject
from .util import get_cache_dir, run_command, wait_until

CONFIG_TEMPLATE = """\
WORK_PATH = {home_dir}
[server]
HTTP_ADDR = {address}
HTTP_PORT = {port}
ROOT_URL = {url}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Info
"""


class ApiRequest(NamedTuple):
    method: str
    path: str


@dataclass
class Gitea:
    url: str
    # An access token of the user acme.
    token: str
    log_file: Path

    def post_json(self, route: str, body: JsonObject) -> JsonObject:
        """Sends `body` to `route`, which is relative to /api/v1/."""
        headers = {"Authorization": f"token {self.token}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/api/v1/{route}", json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request) as response:
            response_body: JsonObject = json.load(response)
        return response_body

    def list_api_requests(self) -> list[ApiRequest]:
        """Returns the completed API requests in Gitea's log, oldest first."""
        matches = re.findall(r"completed (\w+) (/api/v1/\S+)", self.log_file.read_text())
        return [ApiRequest(method, path) for method, path in matches]


@contextmanager
def run_server() -> Iterator[Gitea]:
    with tempfile.TemporaryDirectory() as temporary_dir:
        home_dir = Path(temporary_dir)
        port = _find_free_port()
        url = f"http://{NODE_ADDRESS}:{port}"

        shutil.copy(get_cache_dir().parent / "forge/bin/gitea", home_dir)
        config = CONFIG_TEMPLATE.format(home_dir=home_dir, address=NODE_ADDRESS, port=port, url=url)
        (home_dir / "app.ini").write_text(config)
        run_command("chown", "-R", "nobody", home_dir)

        _run_gitea(home_dir, "migrate")
        token = _create_user_and_token(home_dir)

        log_file = home_dir / "log.txt"
        with log_file.open("w") as log:
            server = subprocess.Popen(_build_command(home_dir, "web"), cwd=home_dir, stdout=log, stderr=log)
        try:
            wait_until(f"Gitea to listen on port {port}", lambda: _is_listening(port), timeout=60)
            yield Gitea(url, token, log_file)
        finally:
            server.kill()
            server.wait()


def _build_command(home_dir: Path, arguments: str) -> list[str | Path]:
    """Returns a command that runs Gitea as the user nobody, because Gitea refuses to run as root."""
    drop_privileges = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    reset_environment = ["env", "-i", f"HOME={home_dir}", f"PATH={os.defpath}"]
    config_file = home_dir / "app.ini"
    return [*drop_privileges, *reset_environment, home_dir / "gitea", "--config", config_file, *arguments.split()]


def _run_gitea(home_dir: Path, arguments: str) -> bytes:
    return run_command(*_build_command(home_dir, arguments), cwd=home_dir)


def _create_user_and_token(home_dir: Path) -> str:
    user_options = "--username acme --email acme@example.com --random-password --must-change-password=false"
    _run_gitea(home_dir, f"admin user create {user_options}")

    output = _run_gitea(home_dir, "admin user generate-access-token --username acme --raw --scopes all")
    return output.split()[-1].decode()


def _find_free_port() -> int:
    with socket.create_server((NODE_ADDRESS, 0)) as listener:
        return int(listener.getsockname()[1])


def _is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((NODE_ADDRESS, port)) == 0
