//! Reads the URLs of the submodules of `work/`. They are shown in the context file, and grant no access.

use std::{collections::BTreeMap, fs, path::Path};

use super::state::WorkTreeState;
use crate::{
    git::{gitmodules::parse_gitmodules, url_alias::resolve_relative_url},
    util::text,
};

const MAX_GITMODULES_BYTES: u64 = 1 << 20;
const MAX_SUBMODULES: usize = 100;
const MAX_URL_BYTES: usize = 300;

/// Maps the escaped path of each submodule to its absolute URL.
/// Call this only before the workload starts, because a workload could replace `.gitmodules` while it is being read.
pub fn resolve_submodule_urls(work_dir: &Path, work: &WorkTreeState) -> BTreeMap<String, String> {
    let gitmodules = read_gitmodules(work_dir);
    let Some(work_url) = &work.url else { return BTreeMap::new() };

    let submodules = parse_gitmodules(&gitmodules).unwrap_or_default();
    let urls = submodules.into_iter().filter_map(|submodule| {
        let path = text::escape(&submodule.path);
        // `.gitmodules` can list a path that is not a submodule in the tree.
        if !work.omitted_paths.submodules.contains(&path) {
            return None;
        }
        let url = resolve_relative_url(work_url, &submodule.url);
        Some((path, text::truncate(url, MAX_URL_BYTES)))
    });
    urls.take(MAX_SUBMODULES).collect()
}

/// Returns no bytes unless `.gitmodules` is a readable regular file below the size limit.
fn read_gitmodules(work_dir: &Path) -> Vec<u8> {
    let path = work_dir.join(".gitmodules");
    match fs::symlink_metadata(&path) {
        Ok(metadata) if metadata.is_file() && metadata.len() < MAX_GITMODULES_BYTES => {
            fs::read(path).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run_dir::test_support::build_run_state;

    const GITMODULES: &str =
        "[submodule \"lib\"]\npath = lib\nurl = ../lib.git\n[submodule \"stale\"]\npath = stale\nurl = ../stale.git\n";

    /// Resolves the URLs for a clone whose only submodule is `lib`.
    fn resolve_urls(work_dir: &Path) -> BTreeMap<String, String> {
        let mut work = build_run_state(vec![]).work;
        work.omitted_paths.add_submodule("lib".into());
        resolve_submodule_urls(work_dir, &work)
    }

    #[test]
    fn only_submodule_in_tree_gets_absolute_url() {
        let work_dir = tempfile::tempdir().unwrap();
        fs::write(work_dir.path().join(".gitmodules"), GITMODULES).unwrap();

        let expected = BTreeMap::from([("lib".into(), "https://git.example/lib.git".into())]);
        assert_eq!(resolve_urls(work_dir.path()), expected);
    }

    #[test]
    fn symlinked_gitmodules_is_not_read() {
        let work_dir = tempfile::tempdir().unwrap();
        fs::write(work_dir.path().join("target"), GITMODULES).unwrap();
        std::os::unix::fs::symlink("target", work_dir.path().join(".gitmodules")).unwrap();

        assert!(resolve_urls(work_dir.path()).is_empty());
    }
}
