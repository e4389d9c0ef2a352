"""The context that each row receives: the options, a git server and a scratch directory."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from . import disk, source_trees
from .git_server import GitServer
from .repository import Repository


@dataclass
class Context:
    # The number of timed runs of each variant.
    repeat_count: int
    # True with --quick, which uses the smallest sizes to test the harness.
    is_quick: bool
    git_server: GitServer
    scratch_dir: Path
    # Closed after the last row. Cleanup that deletes files goes here, so that it does not slow a timed run.
    exit_stack: ExitStack

    def serve_repository(self, name: str, tree_name: str) -> Repository:
        """Serves a copy of the source tree `tree_name` as the repository `name`."""
        if self.is_quick and tree_name != "app":
            tree_name = "small"
        return self.git_server.add_repository(name, source_trees.prepare_tree(tree_name))

    def select_size(self, full: int, quick: int) -> int:
        return quick if self.is_quick else full

    def create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch_dir))

    def prepare_disk(self, gigabytes: int) -> None:
        """Checks for `gigabytes` of free space, and waits until earlier deletions no longer slow file creation."""
        if not self.is_quick:
            disk.require_free_space(self.scratch_dir, gigabytes)
            disk.sync_and_wait_for_cooldown()
