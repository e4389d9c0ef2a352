"""Builds and caches the repositories that the benchmarks use. Most contain the source code from a Debian package."""

import random
import shutil
import stat
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .repository import (
    EXECUTABLE_MODE,
    REGULAR_FILE_MODE,
    SYMLINK_MODE,
    Repository,
    encode_commit_header,
    encode_file_header,
    encode_files,
)
from .util import MIB, BenchError, get_cache_dir, log_progress, run_command

PACKAGES_BY_TREE_NAME = {
    # The default for a Run's own Repo.
    "app": "python3-rich",
    "small": "python3-twisted",
    "medium": "golang-1.19-src",
    "large": "linux-source-6.1",
    # Use this tree only to validate results, never for tuning.
    "held-out": "libboost1.74-dev",
}

# A generated tree with a single file of random bytes.
BIG_FILE_TREE = "big-file"
BIG_FILE_MIB = 1024

LONG_HISTORY_FILE_COUNT = 20

# A function that takes a temporary directory and returns a `git fast-import` stream.
StreamGenerator = Callable[[Path], Iterator[bytes]]


def prepare_tree(tree_name: str) -> Repository:
    """Returns a repository whose only commit is the tree `tree_name`. Builds the repository if it is not cached."""

    def generate_stream(staging_dir: Path) -> Iterator[bytes]:
        if tree_name == BIG_FILE_TREE:
            return _generate_big_file_stream()
        return _generate_package_stream(PACKAGES_BY_TREE_NAME[tree_name], staging_dir)

    return _get_or_build_repository(tree_name, generate_stream, repack_options=["-adfbq"])


def prepare_long_history(object_count: int) -> Repository:
    """Returns a repository of about `object_count` objects, in which every commit changes the same small files."""
    return _get_or_build_repository(
        f"long-history-{object_count}",
        lambda _: _generate_history_stream(object_count),
        repack_options=["-adbq", "--window=0"],
    )


def _get_or_build_repository(name: str, generate_stream: StreamGenerator, repack_options: Sequence[str]) -> Repository:
    path = get_cache_dir() / f"{name}.git"
    if path.exists():
        return Repository(path)

    log_progress(f"Preparing the {name} tree")
    with tempfile.TemporaryDirectory(dir=get_cache_dir()) as staging_dir:
        staged_path = Path(staging_dir) / "new.git"
        _import_stream(generate_stream(Path(staging_dir)), staged_path)
        # A git host stores a repository as one pack with a bitmap.
        Repository(staged_path).run_git("repack", *repack_options)
        shutil.move(staged_path, path)
    return Repository(path)


def _import_stream(stream: Iterator[bytes], git_dir: Path) -> None:
    run_command("git", "init", "--quiet", "--bare", "--initial-branch=main", git_dir)
    with subprocess.Popen(["git", "--git-dir", git_dir, "fast-import", "--quiet"], stdin=subprocess.PIPE) as process:
        assert process.stdin
        process.stdin.writelines(stream)

    if process.returncode != 0:
        raise BenchError(f"git fast-import into {git_dir} exited with code {process.returncode}")


def _generate_history_stream(object_count: int) -> Iterator[bytes]:
    # Each commit adds a blob for each file, a tree and the commit object.
    commit_count = object_count // (LONG_HISTORY_FILE_COUNT + 2)
    for commit_index in range(commit_count):
        files = {b"%d" % index: b"%d %d\n" % (commit_index, index) for index in range(LONG_HISTORY_FILE_COUNT)}
        # Git uses commit dates to end a history walk. With equal dates, every fetch would read the whole history.
        yield encode_commit_header(age_seconds=commit_count - commit_index) + encode_files(files)


def _generate_big_file_stream() -> Iterator[bytes]:
    rng = random.Random(1)
    yield encode_commit_header() + encode_file_header(REGULAR_FILE_MODE, b"big.bin", BIG_FILE_MIB * MIB)
    for _ in range(BIG_FILE_MIB):
        yield rng.randbytes(MIB)


def _generate_package_stream(package: str, staging_dir: Path) -> Iterator[bytes]:
    """Streams the files of `package` without extracting them, because deleting them afterwards would slow the disk."""
    run_command("apt-get", "download", package, cwd=staging_dir)
    tar_script = "dpkg-deb --fsys-tarfile ./*.deb"
    if package.startswith("linux-source"):
        tar_script += f" | tar -xO ./usr/src/{package}.tar.xz | xz -d"

    yield encode_commit_header()
    command = ["bash", "-o", "pipefail", "-c", tar_script]
    with subprocess.Popen(command, cwd=staging_dir, stdout=subprocess.PIPE) as process:
        assert process.stdout
        with tarfile.open(fileobj=process.stdout, mode="r|") as archive:
            yield from _encode_archive_members(archive)
        # Drain the padding after the last member, so that the pipeline does not fail with SIGPIPE.
        process.stdout.read()

    if process.returncode != 0:
        raise BenchError(f"unpacking package {package} failed with exit code {process.returncode}")


def _encode_archive_members(archive: tarfile.TarFile) -> Iterator[bytes]:
    for member in archive:
        path = member.name.split("/", 1)[-1].encode(errors="surrogateescape")
        if member.issym():
            link_target = member.linkname.encode()
            yield encode_file_header(SYMLINK_MODE, path, len(link_target)) + link_target
        elif member.isfile() and (file := archive.extractfile(member)):
            mode = EXECUTABLE_MODE if member.mode & stat.S_IXUSR else REGULAR_FILE_MODE
            yield encode_file_header(mode, path, member.size) + file.read()
