"""A bare git repository that a benchmark commits to, and against which it verifies the files of each timed run."""

import hashlib
import os
import stat
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .util import CORE_COUNT, MIB, BenchError, run_command

REGULAR_FILE_MODE = b"100644"
EXECUTABLE_MODE = b"100755"
SYMLINK_MODE = b"120000"

# The prefix of a shell command that commits in a pod, where git has no configured identity.
GIT_COMMIT = "git -c user.name=Bench -c user.email=bench@example.com commit --quiet"


class TreeEntry(NamedTuple):
    mode: bytes
    blob_id: bytes


def encode_commit_header(age_seconds: int = 0) -> bytes:
    """Returns the `git fast-import` command that starts a commit on main, dated `age_seconds` before a fixed time."""
    timestamp = 1_700_000_000 - age_seconds
    return b"commit refs/heads/main\ncommitter Bench <bench@example.com> %d +0000\ndata 6\nChange\n" % timestamp


def encode_file_header(mode: bytes, path: bytes, size: int) -> bytes:
    """Returns the `git fast-import` command that precedes the `size` bytes of a file's content."""
    return b"M %s inline %s\ndata %d\n" % (mode, path, size)


def encode_files(contents_by_path: Mapping[bytes, bytes]) -> bytes:
    """Returns the `git fast-import` commands that write regular files."""
    return b"".join(
        encode_file_header(REGULAR_FILE_MODE, path, len(content)) + content
        for path, content in contents_by_path.items()
    )


@dataclass(frozen=True)
class Repository:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    def run_git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return run_command("git", "--git-dir", self.path, *arguments, stdin=stdin)

    def resolve_revision(self, revision: str = "main") -> str:
        """Returns the object id of `revision`."""
        return self.run_git("rev-parse", revision).decode().strip()

    def copy_to(self, path: Path) -> "Repository":
        run_command("git", "clone", "--quiet", "--mirror", self.path, path)
        return Repository(path)

    def list_files(self) -> dict[bytes, TreeEntry]:
        """Returns the files of main, by path."""
        entries = {}
        for record in self.run_git("ls-tree", "-rz", "main").split(b"\0")[:-1]:
            metadata, path = record.split(b"\t", 1)
            mode, _, blob_id = metadata.split()
            entries[path] = TreeEntry(mode, blob_id)
        return entries

    def list_regular_files(self) -> dict[bytes, TreeEntry]:
        """Returns the files of main that are neither executable nor symbolic links, by path."""
        return {path: entry for path, entry in self.list_files().items() if entry.mode == REGULAR_FILE_MODE}

    def change_ten_files(self) -> None:
        self.change_files(10)

    def change_files(self, file_count: int) -> None:
        """Adds a commit that appends a line to `file_count` files, which are evenly spaced in the tree."""
        files = list(self.list_regular_files().items())
        stride = len(files) // file_count

        contents_by_path = {}
        for path, entry in files[::stride][:file_count]:
            contents_by_path[path] = self.run_git("cat-file", "blob", entry.blob_id.decode()) + b"one more line\n"
        self.add_commit(encode_files(contents_by_path))

    def add_commit(self, file_commands: bytes) -> None:
        """Adds a commit to main. `file_commands` is in the format of `git fast-import`."""
        stream = encode_commit_header() + b"from refs/heads/main^0\n" + file_commands
        self.run_git("fast-import", "--quiet", stdin=stream)

    def verify_checkout(self, directory: Path) -> None:
        """Raises BenchError unless `directory` contains exactly the files of main. Ignores a top-level .git."""
        root = os.fsencode(directory) + b"/"
        paths = _list_file_paths(root, ignored_name=b".git")

        # Threads would spend most of their time waiting for the GIL.
        with ProcessPoolExecutor(CORE_COUNT) as pool:
            entries = pool.map(_hash_file, paths, chunksize=1000)
            expected_files = self.list_files()
            actual_files = {path[len(root) :]: entry for path, entry in zip(paths, entries)}

        if differences := actual_files.items() ^ expected_files.items():
            first_path, _ = min(differences)
            raise BenchError(f"{directory} differs from repository {self.name}, first at {first_path!r}")


def _list_file_paths(directory: bytes, ignored_name: bytes | None = None) -> list[bytes]:
    """Lists files and symbolic links recursively. `ignored_name` applies only to the entries of `directory` itself."""
    paths: list[bytes] = []
    for entry in os.scandir(directory):
        if entry.name == ignored_name:
            continue
        if entry.is_dir(follow_symlinks=False):
            paths += _list_file_paths(entry.path)
        else:
            paths.append(entry.path)
    return paths


def _hash_file(path: bytes) -> TreeEntry:
    """Returns the mode and the blob id that git would record for the file at `path`."""
    file_stat = os.lstat(path)
    hasher = hashlib.sha1(b"blob %d\0" % file_stat.st_size)
    if stat.S_ISLNK(file_stat.st_mode):
        hasher.update(os.readlink(path))
        return TreeEntry(SYMLINK_MODE, hasher.hexdigest().encode())

    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(min(file_stat.st_size + 1, MIB)):
            hasher.update(chunk)

    mode = EXECUTABLE_MODE if file_stat.st_mode & stat.S_IXUSR else REGULAR_FILE_MODE
    return TreeEntry(mode, hasher.hexdigest().encode())
