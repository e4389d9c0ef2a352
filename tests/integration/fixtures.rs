//! Creates git objects for the tests: edge case trees, seeded random commits, malformed trees and pull request refs.

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

use crate::support::{Upstream, generate_random_bytes};

pub const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\n\
    oid sha256:0000000000000000000000000000000000000000000000000000000000000000\n\
    size 5\n";

/// Commits the attributes, file names, file sizes, symlinks and submodules that similar tools have mishandled.
pub fn commit_edge_case_tree(upstream: &Upstream) -> String {
    let attributes = "tests export-ignore\n* text eol=crlf\n*.c ident\n*.txt export-subst filter=missing\n";
    upstream
        .begin_commit()
        .with_file(".gitattributes", attributes)
        .with_file("tests/kept.c", "/* $Id$ */\n")
        .with_file("mixed.txt", "$Format:%H$\nunix\ndos\r\n")
        .with_file("empty", "")
        .with_file(b"latin-\xe9\xff", "not UTF-8")
        .with_file("new\nline", "newline")
        .with_file("back\\slash: aux.c `tick` ", "invalid only on Windows")
        .with_file("-rf", "an option")
        .with_file("git~1", "invalid only on NTFS")
        .with_file("n".repeat(255), "the longest name")
        .with_file(format!("{}deep", "directory/".repeat(100)), "a long path")
        .with_executable("bin/tool", "#!/bin/sh\n")
        .with_executable("large/compressible", "text ".repeat(400_000))
        .with_file("large/random", generate_random_bytes(1, (1 << 20) + 1))
        .with_file("large/single-chunk", generate_random_bytes(2, 512 << 10))
        .with_file("model.bin", LFS_POINTER)
        .with_symlink("links/dangling", "nowhere")
        .with_symlink("links/outside", "../../../../../../etc")
        .with_symlink("links/absolute", "/etc/passwd")
        .with_symlink("links/unnormalized", "./a//b/../c/")
        .with_submodule("vendor/module")
        .commit()
}

/// Commits 1 to 7 random changes. One commit in six rewrites the history, as a force-push does.
pub fn commit_random_changes(upstream: &Upstream, rng: &mut StdRng) -> String {
    let mut builder = upstream.begin_commit();
    if rng.random_ratio(1, 6) {
        builder = builder.with_history_rewrite();
    }

    for _ in 0..rng.random_range(1..8) {
        let path = generate_path(rng);
        let content = generate_content(rng);
        builder = match rng.random_range(0..10) {
            0..3 => builder.with_file(path, content),
            3 => builder.with_executable(path, content),
            4 | 5 => builder.with_symlink(path, ["a", "..", "../b", "/", "."].choose(rng).unwrap()),
            6 => builder.with_submodule(path),
            7 => builder.with_file(path, LFS_POINTER),
            _ => builder.with_removed_path(path),
        };
    }
    builder.commit()
}

/// Uses few names, so that a path often changes between file, symlink, submodule and directory.
fn generate_path(rng: &mut StdRng) -> Vec<u8> {
    let names: [&[u8]; 5] = [b"a", b"a.b", b"b", b"c\n", b"\xff"];
    let depth = rng.random_range(1..4);
    let components: Vec<_> = (0..depth).map(|_| *names.choose(rng).unwrap()).collect();
    components.join(&b'/')
}

fn generate_content(rng: &mut StdRng) -> Vec<u8> {
    let seed = rng.random_range(0..3);
    let length = *[0, 1, 1, 5000, 5000, 600_000].choose(rng).unwrap();
    generate_random_bytes(seed, length)
}

/// Commits one file on top of the default branch, such that only `refs/pull/<number>/head` reaches the commit.
pub fn commit_on_pull_request_ref(upstream: &Upstream, number: u64, path: &str, content: &str) -> String {
    let commit = upstream.begin_commit().with_branch("temporary").with_file(path, content).commit();
    upstream.run_git(&["update-ref", &format!("refs/pull/{number}/head"), &commit]);
    upstream.run_git(&["branch", "-D", "temporary"]);
    commit
}

/// Writes a tree object from `(mode, name, object id)` entries, without validating or sorting them. Returns its id.
pub fn write_raw_tree(upstream: &Upstream, entries: &[(&str, &[u8], &str)]) -> String {
    let mut content = Vec::new();
    for (mode, name, object_id) in entries {
        let object_id = gix::ObjectId::from_hex(object_id.as_bytes()).unwrap();
        content.extend([mode.as_bytes(), b" ", name, b"\0", object_id.as_bytes()].concat());
    }
    upstream.run_git_with_stdin(&["hash-object", "-t", "tree", "--literally", "-w", "--stdin"], &content)
}

pub fn write_blob(upstream: &Upstream, content: &[u8]) -> String {
    upstream.run_git_with_stdin(&["hash-object", "-w", "--stdin"], content)
}

/// Commits 10^`depth` files with the same `content`, using only one blob and `depth` trees.
pub fn commit_git_bomb(upstream: &Upstream, depth: usize, content: &[u8]) -> String {
    let mut child_mode = "100644";
    let mut child_id = write_blob(upstream, content);
    for _ in 0..depth {
        let entries: Vec<_> = b"0123456789".chunks(1).map(|name| (child_mode, name, child_id.as_str())).collect();
        child_id = write_raw_tree(upstream, &entries);
        child_mode = "40000";
    }
    upstream.commit_tree(&child_id)
}

/// Returns shell commands that add a submodule to a clone's index, without fetching the submodule.
pub fn build_add_submodule_script(path: &str, url: &str, commit: &str) -> String {
    format!(
        "git config -f .gitmodules submodule.{path}.path {path}
        git config -f .gitmodules submodule.{path}.url {url}
        mkdir {path}
        git update-index --add --cacheinfo 160000,{commit},{path}\n"
    )
}
