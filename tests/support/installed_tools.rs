//! Locates the programs that `hack/install-tools test` installs in the development cache.

use std::path::PathBuf;

/// Returns `$VITRINE_DEV_CACHE`, which defaults to `vitrine-dev` in the user's cache directory.
pub fn get_dev_cache_directory() -> PathBuf {
    if let Some(directory) = std::env::var_os("VITRINE_DEV_CACHE") {
        return directory.into();
    }

    let user_cache_directory = match std::env::var_os("XDG_CACHE_HOME") {
        Some(directory) => PathBuf::from(directory),
        None => std::env::home_dir().unwrap().join(".cache"),
    };
    user_cache_directory.join("vitrine-dev")
}

/// Returns the path of `program`, which is `gitea` or `git-lfs`. Panics if the program is not installed.
pub fn find_forge_tool(program: &str) -> PathBuf {
    let path = get_dev_cache_directory().join("forge/bin").join(program);
    assert!(path.exists(), "{} does not exist; run `hack/install-tools test`", path.display());
    path
}
