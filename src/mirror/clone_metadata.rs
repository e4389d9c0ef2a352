//! Generates the files of a new clone's `.git` directory other than packs: `HEAD`, `config`, the refs and the reflog.

use gix::{ObjectId, bstr::ByteSlice};
use k8s_openapi::jiff::Timestamp;

use super::refs::Refs;
use crate::{
    git::{Commit, Tip, ref_name},
    remote::BRANCH_REF_PREFIX,
    run_dir::{RunDir, WORK_REMOTE_FILE},
    snapshot::EntryContent,
    util::text::quote_config_value,
};

/// Paths relative to `.git`, with their contents. A directory comes before its entries.
pub type FileList = Vec<(String, EntryContent)>;

pub fn build_directory_entry(path: &str) -> (String, EntryContent) {
    (path.to_owned(), EntryContent::Directory)
}

fn build_file_entry(path: &str, content: Vec<u8>) -> (String, EntryContent) {
    (path.to_owned(), EntryContent::Bytes(content))
}

/// Builds the metadata of a clone that has `start` checked out, and the branches of `remote_refs` as remote-tracking
/// refs. `shallow` is the content of the mirror's `shallow` file.
pub fn build_metadata_files(remote_refs: Refs, shallow: Vec<u8>, origin_url: &str, start: &Tip) -> FileList {
    let mut packed_refs = remote_refs.packed_refs.replace(format!(" {BRANCH_REF_PREFIX}"), " refs/remotes/origin/");
    let mut config = format_config(origin_url).into_bytes();

    let head = match (&start.branch, start.commit) {
        (None, Some(detached_commit)) => format!("{detached_commit}\n").into_bytes(),
        (branch, commit) => {
            let branch = ref_name::to_bytes(branch.as_deref().unwrap_or("main"));
            let full_name = [BRANCH_REF_PREFIX.as_bytes(), &branch].concat();
            config.extend(format_branch_config(&branch));
            if let Some(commit) = commit {
                packed_refs.extend([format!("{commit} ").as_bytes(), &full_name, b"\n"].concat());
            }
            [b"ref: ", &*full_name, b"\n"].concat()
        }
    };

    let mut files = vec![build_file_entry("HEAD", head), build_file_entry("config", config)];
    if let Some(commit) = start.commit {
        files.push(build_directory_entry("logs"));
        files.push(build_file_entry("logs/HEAD", format_reflog_entry(commit, origin_url).into_bytes()));
    }
    if !shallow.is_empty() {
        files.push(build_file_entry("shallow", shallow));
    }

    files.extend(["hooks", "info"].map(build_directory_entry));
    files.push(build_file_entry("info/exclude", b"/.vitrine/\n".into()));

    files.extend(["refs", "refs/heads", "refs/tags", "refs/remotes", "refs/remotes/origin"].map(build_directory_entry));
    if let Some(origin_head) = format_origin_head(&remote_refs.head, &packed_refs) {
        files.push(build_file_entry("refs/remotes/origin/HEAD", origin_head));
    }
    files.push(build_file_entry("packed-refs", packed_refs));

    files.extend(["objects", "objects/info", "objects/pack"].map(build_directory_entry));
    files
}

/// Formats a git config in which git and git-lfs reach `origin` through Vitrine's helpers.
fn format_config(origin_url: &str) -> String {
    let url = quote_config_value(origin_url);
    let lfs_url = quote_config_value(&format!("vitrine::{origin_url}"));
    let include_path = RunDir::GIT_CONFIG_FILE;

    format!(
        "[core]\n\
         \trepositoryformatversion = 0\n\
         \tfilemode = true\n\
         \tbare = false\n\
         \tlogallrefupdates = true\n\
         [remote \"origin\"]\n\
         \turl = {url}\n\
         \tfetch = +refs/heads/*:refs/remotes/origin/*\n\
         \tvcs = vitrine\n\
         \tlfsurl = {lfs_url}\n\
         [include]\n\
         \tpath = ../../{include_path}\n\
         \tpath = ../../{WORK_REMOTE_FILE}\n"
    )
}

/// Formats the config section that sets the upstream of `branch` to the branch of the same name in `origin`.
fn format_branch_config(branch: &[u8]) -> Vec<u8> {
    let escaped_branch = branch.replace("\"", "\\\"");
    [b"[branch \"", &*escaped_branch, b"\"]\n\tremote = origin\n\tmerge = \"refs/heads/", &escaped_branch, b"\"\n"]
        .concat()
}

fn format_reflog_entry(commit: Commit, origin_url: &str) -> String {
    let null_id = ObjectId::null(gix::hash::Kind::Sha1);
    let timestamp = Timestamp::now().as_second();
    format!("{null_id} {commit} Vitrine <vitrine@localhost> {timestamp} +0000\tclone: from {origin_url}\n")
}

/// Returns the content of `refs/remotes/origin/HEAD`, if `remote_head` names a branch that `packed_refs` tracks.
fn format_origin_head(remote_head: &[u8], packed_refs: &[u8]) -> Option<Vec<u8>> {
    let branch_with_newline = remote_head.strip_prefix(format!("ref: {BRANCH_REF_PREFIX}").as_bytes())?;

    // The leading space and the trailing newline make the search match only the whole ref name.
    let line_suffix = [b" refs/remotes/origin/", branch_with_newline].concat();
    if !packed_refs.contains_str(&line_suffix) {
        return None;
    }
    Some([b"ref:", &*line_suffix].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMIT_ID: &str = "1111111111111111111111111111111111111111";

    /// Returns the file at `path` in a clone of a remote that has only the branch `main`.
    fn get_clone_file(start_branch: Option<&str>, path: &str) -> Option<String> {
        let packed_refs = format!("{COMMIT_ID} refs/heads/main\n").into_bytes();
        let remote_refs = Refs { head: b"ref: refs/heads/main\n".into(), packed_refs };
        let start = Tip { branch: start_branch.map(Into::into), commit: COMMIT_ID.parse().ok() };

        let files = build_metadata_files(remote_refs, Vec::new(), "https://example.com/app", &start);
        files.into_iter().find_map(|(file_path, content)| match content {
            EntryContent::Bytes(bytes) if file_path == path => String::from_utf8(bytes).ok(),
            _ => None,
        })
    }

    #[test]
    fn clone_on_branch_has_symbolic_head() {
        assert_eq!(get_clone_file(Some("main"), "HEAD").unwrap(), "ref: refs/heads/main\n");
    }

    #[test]
    fn clone_without_branch_has_detached_head() {
        assert_eq!(get_clone_file(None, "HEAD").unwrap(), format!("{COMMIT_ID}\n"));
    }

    #[test]
    fn packed_refs_has_tracking_ref_and_local_branch() {
        let expected = format!("{COMMIT_ID} refs/remotes/origin/main\n{COMMIT_ID} refs/heads/main\n");
        assert_eq!(get_clone_file(Some("main"), "packed-refs").unwrap(), expected);
    }

    #[test]
    fn origin_head_names_default_branch() {
        assert_eq!(get_clone_file(None, "refs/remotes/origin/HEAD").unwrap(), "ref: refs/remotes/origin/main\n");
    }

    #[test]
    fn origin_head_is_omitted_if_default_branch_does_not_exist() {
        let packed_refs = format!("{COMMIT_ID} refs/remotes/origin/main-old\n");
        assert_eq!(format_origin_head(b"ref: refs/heads/main\n", packed_refs.as_bytes()), None);
    }

    #[test]
    fn branch_config_escapes_quotes() {
        assert!(format_branch_config(b"a\"b").starts_with(b"[branch \"a\\\"b\"]\n"));
    }
}
