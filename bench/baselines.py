"""The baselines: shell commands that get the same files without Vitrine, using git's fastest options."""

from pathlib import Path

from .util import CORE_COUNT

TUNED_GIT = (
    f"git -c checkout.workers={CORE_COUNT} -c checkout.thresholdForParallelism=50 -c core.fsync=none"
    " -c gc.auto=0 -c maintenance.auto=false -c index.skipHash=true"
)

# A command prefix for use in a Run. It hides the Run's git configuration, so git connects directly to the remote.
BYPASS_RELAY = "env -u GIT_CONFIG_PARAMETERS GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/tmp/direct.gitconfig"
# The path, in a Run's pod, of the clone that bypasses the relay.
DIRECT_CLONE_DIR = "/tmp/direct"
# Runs git in that clone.
DIRECT_GIT = f"{BYPASS_RELAY} git -C {DIRECT_CLONE_DIR}"


def build_shallow_clone_command(url: str, destination: Path) -> str:
    return f"{TUNED_GIT} clone --quiet --depth 1 --no-tags --template= {url} {destination}"


def _build_fetch_command(mirror_dir: Path, url: str) -> str:
    return f"{TUNED_GIT} -C {mirror_dir} fetch --quiet --no-tags --no-write-fetch-head {url} +main:main"


def build_export_command(mirror_dir: Path, url: str, destination: Path) -> str:
    """The command updates `mirror_dir` from `url`, and extracts `git archive` of main into `destination`."""
    fetch_command = _build_fetch_command(mirror_dir, url)
    archive_command = f"{TUNED_GIT} -C {mirror_dir} archive main"
    extract_command = f"tar -x --touch --no-same-owner --no-same-permissions -C {destination}"
    return f"{fetch_command} && mkdir {destination} && {archive_command} | {extract_command}"


def build_mirror_clone_command(mirror_dir: Path, url: str, destination: Path) -> str:
    """The command updates `mirror_dir` from `url`, and clones the mirror into `destination`."""
    fetch_command = _build_fetch_command(mirror_dir, url)
    return f"{fetch_command} && {TUNED_GIT} clone --quiet --template= {mirror_dir} {destination}"


def build_parallel_command(*commands: str) -> str:
    """The command runs `commands` concurrently, and fails if any of them fails."""
    start_jobs = "".join(f"{{ {command}; }} & job{index}=$!; " for index, command in enumerate(commands))
    wait_for_jobs = " && ".join(f"wait $job{index}" for index in range(len(commands)))
    return start_jobs + wait_for_jobs
