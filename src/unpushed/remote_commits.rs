//! Determines which commits came from a remote or reached it, and so are not unpushed work.
//!
//! Git's own records are insufficient: a fetched tag looks like a local one, and a fetch by id or a push by URL updates
//! no ref. So the setup and the relay's helper record their transfers in `.git/vitrine/`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use gix::{
    ObjectId,
    bstr::{BString, ByteSlice},
    hashtable::HashSet,
};

use super::{
    git::git_dir::{GitDir, ReflogEntry, parse_id, parse_packed_refs},
    nofollow::{Directory, FileTime},
};
use crate::{git::Commit, snapshot::join_path};

/// A copy of `packed-refs` from the setup. It is written last, so its modification time is the end of the setup.
const CLONED_REFS_FILE: &str = "vitrine/cloned";
/// The URL of `origin` at the setup.
const ORIGIN_URL_FILE: &str = "vitrine/origin";
/// One fetched id on each line.
const FETCHED_IDS_FILE: &str = "vitrine/relayed";
/// `ID REF` for each accepted ref update, oldest first.
const PUSHED_REFS_FILE: &str = "vitrine/pushed";
/// One name on each line, for each remote that has been used with a local path.
const LOCAL_REMOTES_FILE: &str = "vitrine/local-remotes";

/// Records the initial state of the clone in `git_dir`. Call this as the last step of its setup.
pub fn record_clone(git_dir: &Path, start_commit: Option<Commit>) -> io::Result<()> {
    let repository = GitDir::open(&Directory::open(git_dir)?, b"")?;
    let origin_url = repository.iter_config("remote", b"origin", "url").next().unwrap_or_default();
    fs::create_dir_all(git_dir.join("vitrine"))?;
    fs::write(git_dir.join(ORIGIN_URL_FILE), origin_url)?;
    fs::write(git_dir.join(FETCHED_IDS_FILE), start_commit.map_or_default(|commit| format!("{commit}\n")))?;
    fs::write(git_dir.join(CLONED_REFS_FILE), fs::read(git_dir.join("packed-refs"))?)
}

/// Records that the remote sent the objects `ids`.
pub fn record_fetch(git_dir: &Path, ids: &[ObjectId]) -> io::Result<()> {
    let lines: String = ids.iter().map(|id| format!("{id}\n")).collect();
    append_record(git_dir, FETCHED_IDS_FILE, lines.as_bytes())
}

/// Records that the remote set `ref_name` to `id`. The null id records a deletion.
pub fn record_push(git_dir: &Path, ref_name: &[u8], id: ObjectId) -> io::Result<()> {
    append_record(git_dir, PUSHED_REFS_FILE, &[format!("{id} ").as_bytes(), ref_name, b"\n"].concat())
}

/// Records that `remote` is being used with `url`, if that is a local path. Its reflogs are then no evidence of a push,
/// even after the URL is changed back.
pub fn record_remote_url(git_dir: &Path, remote: &str, url: &str) -> io::Result<()> {
    if !is_local_url(url.as_bytes()) {
        return Ok(());
    }
    append_record(git_dir, LOCAL_REMOTES_FILE, format!("{remote}\n").as_bytes())
}

fn append_record(git_dir: &Path, path: &str, lines: &[u8]) -> io::Result<()> {
    fs::create_dir_all(git_dir.join("vitrine"))?;
    File::options().create(true).append(true).open(git_dir.join(path))?.write_all(lines)
}

/// Returns the time at which the setup ended, or `None` if Vitrine did not create the repository.
pub fn read_clone_time(git_dir: &GitDir) -> Option<FileTime> {
    let stat = rustix::fs::fstat(git_dir.directory.open_file(CLONED_REFS_FILE.as_bytes()).ok()?).ok()?;
    Some(FileTime::from_mtime(&stat))
}

pub fn read_cloned_ref_names(git_dir: &GitDir) -> BTreeSet<BString> {
    parse_packed_refs(&git_dir.read_file(CLONED_REFS_FILE.as_bytes())).map(|(name, _)| name).collect()
}

/// Returns the ids of commits and tags that a remote is known to have. The remote also has their ancestors.
/// `start_commit` is the commit that was checked out, or recorded for this submodule, when the Run started.
pub fn read_remote_ids(git_dir: &GitDir, start_commit: Option<ObjectId>) -> HashSet {
    let mut ids: HashSet = git_dir.read_file(FETCHED_IDS_FILE.as_bytes()).lines().filter_map(parse_id).collect();
    ids.extend(start_commit);
    ids.extend(parse_packed_refs(&git_dir.read_file(CLONED_REFS_FILE.as_bytes())).map(|(_, id)| id));

    let pushes: Vec<_> = parse_packed_refs(&git_dir.read_file(PUSHED_REFS_FILE.as_bytes())).collect();
    let pushed_ids: HashSet = pushes.iter().map(|(_, id)| *id).collect();
    // A forced push or a deletion removes the ref's earlier value from the remote.
    ids.extend(BTreeMap::from_iter(pushes).into_values().filter(|id| !id.is_null()));

    let are_pushes_recorded = is_origin_relayed(git_dir);
    let is_from_setup = read_clone_time(git_dir).is_some();
    for remote in list_trusted_remotes(git_dir, start_commit) {
        let prefix = join_path(b"refs/remotes", remote);
        let mut logged_refs = BTreeSet::new();
        for path in git_dir.list_files(&join_path(b"logs", &prefix)) {
            let name = BString::from(&path[b"logs/".len()..]);
            let reflog = git_dir.read_reflog(b"", &name);
            ids.extend(reflog.iter().filter(|entry| is_fetch(entry)).map(|entry| entry.new));
            if remote == b"origin" && !are_pushes_recorded {
                let last_push = reflog.iter().rfind(|entry| entry.message == "update by push");
                ids.extend(last_push.map(|entry| entry.new).filter(|id| !pushed_ids.contains(id)));
            }
            logged_refs.insert(name);
        }
        if !is_from_setup {
            ids.extend(infer_cloned_ids(git_dir, &prefix, &logged_refs));
        }
    }
    ids
}

/// Returns true if `origin` has its original URL and the clone still includes the Run's configuration. Every push to
/// that URL is then recorded, so a push that is only in a reflog went to some other URL.
fn is_origin_relayed(git_dir: &GitDir) -> bool {
    let original_url = git_dir.read_file(ORIGIN_URL_FILE.as_bytes());
    git_dir.iter_config("remote", b"origin", "url").any(|url| url == original_url)
        && git_dir.iter_config("include", b"", "path").any(|path| path.ends_with(b"/gitconfig"))
}

/// Returns the ids that `git clone` fetched. That command packs their refs and writes no reflog for them.
fn infer_cloned_ids(git_dir: &GitDir, remote_prefix: &[u8], logged_refs: &BTreeSet<BString>) -> Vec<ObjectId> {
    let head_reflog = git_dir.read_reflog(b"", b"HEAD");
    let Some(clone) = head_reflog.first().filter(|entry| entry.message.starts_with(b"clone: ")) else {
        return Vec::new();
    };
    // `git gc` also packs local refs, so a packed tag counts only while no commit has been made here.
    let has_local_commits = head_reflog[1..].iter().any(|entry| !entry.message.starts_with(b"checkout: "));
    let remote_prefix = join_path(remote_prefix, b"");
    let is_cloned = |name: &BString| {
        (name.starts_with(&remote_prefix) && !logged_refs.contains(name))
            || (name.starts_with(b"refs/tags/") && !has_local_commits)
    };
    let mut ids: Vec<_> = parse_packed_refs(&git_dir.read_file(b"packed-refs"))
        .filter(|(name, _)| is_cloned(name))
        .map(|(_, id)| id)
        .collect();
    if !clone.message.strip_prefix(b"clone: from ").is_none_or(is_local_url) {
        ids.push(clone.new);
    }
    ids
}

/// A reflog message is like `fetch origin: fast-forward` or `pull: storing head`. A fetch from `.` only copies a ref.
fn is_fetch(entry: &ReflogEntry) -> bool {
    let command = entry.message.split_once_str(": ").map_or(entry.message.as_slice(), |(command, _)| command);
    let is_path = |word: &[u8]| matches!(word, [b'.' | b'/', ..]) || word.starts_with(b"file:") || word.contains(&b':');
    let mut words = command.fields();
    matches!(words.next(), Some(b"fetch" | b"pull" | b"clone")) && !words.any(is_path)
}

/// Returns the remotes that outlive the Run. A repository at a local path is deleted with the pod, unless it is the
/// host runner's Repo or a submodule of the start commit.
fn list_trusted_remotes(git_dir: &GitDir, start_commit: Option<ObjectId>) -> BTreeSet<&[u8]> {
    let local_remotes = git_dir.read_file(LOCAL_REMOTES_FILE.as_bytes());
    let mut original_url = git_dir.read_file(ORIGIN_URL_FILE.as_bytes());
    if original_url.is_empty()
        && start_commit.is_some()
        && let Some(clone) = git_dir.read_reflog(b"", b"HEAD").first()
    {
        original_url = clone.message.strip_prefix(b"clone: from ").unwrap_or_default().to_vec();
    }

    let is_trusted_url =
        |url: &[u8]| (url == original_url || !is_local_url(url)) && !is_rewritten_to_local_url(git_dir, url);
    let is_trusted = |remote: &&[u8]| {
        let urls = ["url", "pushurl"].map(|key| git_dir.iter_config("remote", remote, key));
        let urls: Vec<_> = urls.into_iter().flatten().collect();
        !urls.is_empty() && urls.into_iter().all(is_trusted_url) && local_remotes.lines().all(|name| name != *remote)
    };
    git_dir.iter_subsections("remote").filter(is_trusted).collect()
}

/// Returns true if an `insteadOf` or `pushInsteadOf` rule rewrites `url` to a local path.
fn is_rewritten_to_local_url(git_dir: &GitDir, url: &[u8]) -> bool {
    git_dir.iter_subsections("url").filter(|base| is_local_url(base)).any(|base| {
        let prefixes = ["insteadof", "pushinsteadof"].map(|key| git_dir.iter_config("url", base, key));
        prefixes.into_iter().flatten().any(|prefix| url.starts_with(prefix))
    })
}

fn is_local_url(url: &[u8]) -> bool {
    let url = url.strip_prefix(b"vitrine::").unwrap_or(url);
    // As in git, a URL names a host if it has a colon before the first slash.
    let has_host = url.iter().find(|byte| matches!(byte, b':' | b'/')) == Some(&b':');
    !has_host || url.starts_with(b"file:")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_fetch_message(message: &str) -> bool {
        let id = ObjectId::Sha1([1; 20]);
        is_fetch(&ReflogEntry { old: id, new: id, message: message.into() })
    }

    #[test]
    fn is_local_url_accepts_paths_and_file_urls() {
        for url in ["/tmp/copy", "../a:b", "file:///tmp/copy", "vitrine::/tmp/copy"] {
            assert!(is_local_url(url.as_bytes()), "{url}");
        }
    }

    #[test]
    fn is_local_url_rejects_urls_with_host() {
        for url in ["https://git.example/app", "git@git.example:app", "vitrine::https://git.example/app"] {
            assert!(!is_local_url(url.as_bytes()), "{url}");
        }
    }

    #[test]
    fn is_fetch_accepts_transfer_from_named_remote() {
        for message in ["fetch origin: fast-forward", "pull: storing head"] {
            assert!(is_fetch_message(message), "{message}");
        }
    }

    #[test]
    fn is_fetch_rejects_local_copy_and_push() {
        for message in ["fetch . main: fast-forward", "fetch /tmp/copy: storing head", "update by push"] {
            assert!(!is_fetch_message(message), "{message}");
        }
    }
}
