//! Writes the refs, stashes and branch settings of a restored clone.

use std::{fs, io, path::Path};

use gix::{ObjectId, bstr::ByteSlice};

use crate::{
    snapshot::bytes_to_path,
    unpushed::{
        bundle::GENERATED_AUTHOR,
        git::{
            git_dir::{GitDir, Head, STASH_REF, is_valid_ref_name},
            object_store::{ObjectStore, SHA1},
        },
        manifest::{StoredRef, StoredStash},
    },
    util::text,
};

/// Replaces the file at `path` in `git_dir` with a rename, so that an interruption leaves no partial file.
pub fn write_git_file(git_dir: &Path, path: &[u8], content: &[u8]) -> io::Result<()> {
    let full_path = git_dir.join(bytes_to_path(path));
    fs::create_dir_all(full_path.parent().unwrap_or(git_dir))?;
    let temporary_path = git_dir.join("vitrine/restore.tmp");
    fs::write(&temporary_path, content)?;
    fs::rename(temporary_path, full_path)
}

fn validate_ref_name(name: &[u8]) -> io::Result<()> {
    if is_valid_ref_name(name) {
        return Ok(());
    }
    Err(io::Error::other(format!("`{}` is not a valid ref name", text::escape(name))))
}

pub fn write_ref(git_dir: &Path, name: &[u8], target: ObjectId) -> io::Result<()> {
    validate_ref_name(name)?;
    write_git_file(git_dir, name, format!("{target}\n").as_bytes())
}

pub fn write_head(git_dir: &Path, head: &Head) -> io::Result<()> {
    match (&head.branch, head.commit) {
        (Some(branch), commit) => {
            validate_ref_name(branch)?;
            if let Some(commit) = commit {
                write_ref(git_dir, branch, commit)?;
            }
            write_git_file(git_dir, b"HEAD", &[b"ref: ", branch.as_slice(), b"\n"].concat())
        }
        (None, Some(commit)) => write_git_file(git_dir, b"HEAD", format!("{commit}\n").as_bytes()),
        (None, None) => Ok(()),
    }
}

/// Removes each packed branch that is not in `refs`. The setup packs the branch that it checks out.
pub fn remove_other_branches(git_dir: &Path, git_dir_reader: &GitDir, refs: &[StoredRef]) -> io::Result<()> {
    let is_removed = |line: &[u8]| {
        let name = line.get(41..).unwrap_or_default().trim_end();
        name.starts_with(b"refs/heads/") && refs.iter().all(|stored| stored.name.0 != name)
    };
    let packed_refs = git_dir_reader.read_file(b"packed-refs");
    let lines: Vec<_> = packed_refs.lines_with_terminator().filter(|line| !is_removed(line)).collect();
    write_git_file(git_dir, b"packed-refs", &lines.concat())
}

/// Sets the upstream of each branch in `refs` that has no upstream yet.
pub fn write_upstreams(git_dir: &Path, git_dir_reader: &GitDir, refs: &[StoredRef]) -> io::Result<()> {
    if !git_dir_reader.iter_subsections("remote").any(|remote| remote == b"origin") {
        return Ok(());
    }
    let quote_name = |name: &[u8]| [b"\"", name.replace("\"", "\\\"").as_slice(), b"\""].concat();
    let mut config = git_dir_reader.read_file(b"config");
    for stored in refs {
        if let Some(branch) = stored.name.0.strip_prefix(b"refs/heads/")
            && let Some(upstream) = stored.upstream.as_ref().filter(|upstream| is_valid_ref_name(&upstream.0))
            && is_valid_ref_name(&stored.name.0)
            && git_dir_reader.iter_config("branch", branch, "merge").next().is_none()
        {
            let section: [&[u8]; 5] = [
                b"[branch ",
                &quote_name(branch),
                b"]\n\tremote = origin\n\tmerge = ",
                &quote_name(&upstream.0),
                b"\n",
            ];
            config.extend(section.concat());
        }
    }
    write_git_file(git_dir, b"config", &config)
}

/// Writes `refs/stash` and its reflog. `stashes` is ordered newest first.
pub fn write_stashes(git_dir: &Path, store: &ObjectStore, stashes: &[StoredStash]) -> io::Result<()> {
    let Some(newest) = stashes.first() else { return Ok(()) };
    let mut reflog = String::new();
    let mut previous_id = SHA1.null();
    for StoredStash { commit, message } in stashes.iter().rev() {
        let committer_time = store.read_commit(commit.0)?.committer_time;
        let message = message.replace('\n', " ");
        reflog += &format!("{previous_id} {} {GENERATED_AUTHOR} {committer_time} +0000\t{message}\n", commit.0);
        previous_id = commit.0;
    }
    write_git_file(git_dir, b"logs/refs/stash", reflog.as_bytes())?;
    write_ref(git_dir, STASH_REF, newest.commit.0)
}
