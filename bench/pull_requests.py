"""Measures the forge commands against the same API requests sent by curl, and the cost of protected paths in a push."""

import json
import shlex
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from . import cluster, gitea, manifests
from .baselines import BYPASS_RELAY
from .context import Context
from .report import ReportLine, format_file_count, measure_interleaved, report_comparison, report_overhead
from .repository import GIT_COMMIT
from .util import BenchError

# Gitea numbers issues and pull requests in one sequence.
ISSUE_NUMBER = 1
PULL_REQUEST_NUMBER = 2

BRANCH = "bench/x"
COMMIT_SCRIPT = f"date +%N >>counter; git add counter; {GIT_COMMIT} --all --message Change"


@dataclass(frozen=True)
class ForgeCommand:
    subcommand: str
    arguments: str
    pushes_branch: bool = False


FORGE_COMMANDS = [
    ForgeCommand("issue view", f"{ISSUE_NUMBER}"),
    ForgeCommand("pr view", f"{PULL_REQUEST_NUMBER}"),
    ForgeCommand("pr checks", f"{PULL_REQUEST_NUMBER}"),
    ForgeCommand("pr comment", f"{PULL_REQUEST_NUMBER} --body $(date +%N)"),
    ForgeCommand("pr create", "--fill --body $(date +%N)", pushes_branch=True),
]


def _get_repository_url(forge: gitea.Gitea) -> str:
    return f"{forge.url}/acme/app.git"


def _get_authenticated_url(forge: gitea.Gitea) -> str:
    return _get_repository_url(forge).replace("://", f"://acme:{forge.token}@")


def _register_forge_repo(namespace: cluster.Namespace, forge: gitea.Gitea) -> None:
    """Creates the Repo app and the Secret with its token."""
    token = forge.token.encode()
    namespace.run_kubectl("create", "secret", "generic", "git", "--from-file=password=/dev/stdin", stdin=token)

    repo = manifests.build_repo("app", _get_repository_url(forge))
    repo["spec"] |= {"secretRef": {"name": "git"}, "insecureHTTP": True, "forge": {"kind": "Gitea"}}
    namespace.apply_objects([repo])


def _add_comments_and_checks(forge: gitea.Gitea, commit: str, count: int) -> None:
    """Adds `count` comments to both the issue and the pull request, and `count` checks to `commit`."""
    for index in range(count):
        for number in (ISSUE_NUMBER, PULL_REQUEST_NUMBER):
            forge.post_json(f"repos/acme/app/issues/{number}/comments", {"body": f"Comment {index}. " * 20})
        forge.post_json(f"repos/acme/app/statuses/{commit}", {"context": f"check-{index}", "state": "success"})


def _build_curl_arguments(forge: gitea.Gitea, request: gitea.ApiRequest) -> str:
    body = "" if request.method == "GET" else """--json '{"body": "'$(date +%N)'"}'"""
    header = shlex.quote(f"Authorization: token {forge.token}")
    url = shlex.quote(forge.url + request.path)
    return f"--fail --silent --output /dev/null -X {request.method} -H {header} {body} {url}"


def _measure_forge_command(
    context: Context, forge: gitea.Gitea, namespace: cluster.Namespace, pod: cluster.RunningPod, command: ForgeCommand
) -> ReportLine:
    """Runs `command` once to record its API requests, and then compares it with a curl command that replays them."""
    vitrine_script = f"vitrine {command.subcommand} {command.arguments}"
    previous_request_count = len(forge.list_api_requests())
    namespace.run_script(pod, vitrine_script)
    # Gitea logs a request after it has sent the response.
    time.sleep(0.5)
    requests = forge.list_api_requests()[previous_request_count:]

    curl_script = "curl " + " --next ".join(_build_curl_arguments(forge, request) for request in requests)
    if command.pushes_branch:
        push_script = f"{BYPASS_RELAY} git push --quiet {_get_authenticated_url(forge)} HEAD:refs/heads/{BRANCH}"
        curl_script = f"{push_script}; {curl_script}"

    def time_variant(script: str) -> float:
        if command.pushes_branch:
            namespace.run_script(pod, COMMIT_SCRIPT)
            # Let Gitea finish the background processing of the previous push.
            time.sleep(2)
        return namespace.time_script(pod, script)

    variants = {"vitrine": lambda: time_variant(vitrine_script), "curl": lambda: time_variant(curl_script)}
    timings = measure_interleaved(variants, context.repeat_count)
    return report_overhead(
        f"`{command.subcommand}`", timings["vitrine"], "the same calls by `curl`", timings["curl"], max_ratio=1.2
    )


def measure_forge_commands(context: Context) -> Iterator[ReportLine]:
    app = context.serve_repository("app", "app")

    with gitea.run_server() as forge, cluster.deploy_with_namespace() as namespace:
        forge.post_json("user/repos", {"name": "app", "private": True, "default_branch": "main"})
        app.run_git("push", "--quiet", _get_authenticated_url(forge), "main")
        forge.post_json("repos/acme/app/issues", {"title": "A task", "body": "Some words. " * 50})

        _register_forge_repo(namespace, forge)
        pod = namespace.launch_run("app")
        head_commit = namespace.run_script(
            pod, f"git checkout -qb {BRANCH}; {COMMIT_SCRIPT}; vitrine pr create --fill >&2; git rev-parse HEAD"
        )
        _add_comments_and_checks(forge, head_commit, context.select_size(20, quick=2))

        for command in FORGE_COMMANDS:
            yield _measure_forge_command(context, forge, namespace, pod, command)


def _build_branch_script(branch: str, commit_count: int) -> str:
    """Returns a script that creates `branch` with `commit_count` commits, each of which changes one random file."""
    select_files = f"git ls-files '*.c' '*.h' '*.py' | shuf -n {commit_count}"
    awk_program = (
        f'{{ print "commit refs/heads/{branch}\\ncommitter Bench <bench@example.com> 1700000000 +0000\\ndata 0"; '
        f'if (NR == 1) print "from HEAD^0"; print "M 100644 inline " $0 "\\ndata <<END\\n{branch}\\nEND" }}'
    )
    return f"{select_files} | awk '{awk_program}' | git fast-import --quiet"


def measure_protected_paths(context: Context) -> Iterator[ReportLine]:
    app = context.serve_repository("app", "large")
    commit_count = context.select_size(1000, quick=10)

    with cluster.deploy_with_namespace() as namespace:
        namespace.register_repos(context, app, [])
        pod = namespace.launch_run(app.name)

        def time_push(protected_paths: list[str] | None) -> float:
            """`protected_paths` is None for the default list of protected paths."""
            patch = json.dumps({"spec": {"push": {"protectedPaths": protected_paths}}})
            namespace.run_kubectl("patch", "repo", app.name, "--type=merge", "--patch", patch)
            branch = f"bench/{cluster.generate_name()}"
            commit = namespace.run_script(pod, f"{_build_branch_script(branch, commit_count)}; git rev-parse {branch}")

            seconds = namespace.time_script(pod, f"git push --quiet origin {branch}")
            if app.resolve_revision(branch) != commit:
                raise BenchError(f"{branch} on the remote is not at the pushed commit {commit}")
            return seconds

        variants = {"protected": lambda: time_push(None), "unprotected": lambda: time_push([])}
        timings = measure_interleaved(variants, context.repeat_count)

    label = f"`git push` of {commit_count:,} commits to a tree of {format_file_count(app)}"
    line = report_comparison(label, timings["protected"], "with no protected paths", timings["unprotected"])
    yield replace(line, target="under 1 s more", is_target_met=timings["protected"] < timings["unprotected"] + 1)
