//! Reads and writes the configuration of the repository in which git has started the helper.
//!
//! The Run's rules match URLs only by prefix. Once the helper knows the route of a new clone's URL, it records that
//! route in the clone. A failure to do so is ignored, because the transfer does not depend on it.

use std::{fs, path::Path, process::Command};

use crate::git::{
    command::capture_text,
    url_alias::{HELPER_PREFIX, is_same_repository},
};

/// Exempts the external `url` of a new clone from the Run's rules, so that the clone behaves as it does outside a Run.
pub fn exempt_new_clone(git_dir: &Path, remote_name: &str, url: &str) {
    if let Some(configured_url) = find_new_clone_url(git_dir, remote_name, url) {
        write_setting(&format!("url.{configured_url}.insteadOf"), &configured_url);
    }
}

/// Makes git-lfs use the relay in a new clone whose `url` git-lfs would otherwise connect to directly.
pub fn relay_lfs_of_new_clone(git_dir: &Path, remote_name: &str, url: &str) {
    if find_new_clone_url(git_dir, remote_name, url).is_some() {
        write_setting(&format!("remote.{remote_name}.lfsurl"), &format!("{HELPER_PREFIX}{url}"));
    }
}

pub fn has_push_url(remote_name: &str) -> bool {
    read_setting(&format!("remote.{remote_name}.pushurl")).is_some()
}

/// Returns the remote's URL as it is configured, if that is a form of `url` and the repository has no objects yet.
fn find_new_clone_url(git_dir: &Path, remote_name: &str, url: &str) -> Option<String> {
    if has_objects(git_dir) {
        return None;
    }

    read_setting(&format!("remote.{remote_name}.url")).filter(|configured_url| is_same_repository(configured_url, url))
}

fn has_objects(git_dir: &Path) -> bool {
    let object_directories = fs::read_dir(git_dir.join("objects")).into_iter().flatten().flatten();

    object_directories
        .filter(|directory| directory.file_name() != "info")
        .any(|directory| fs::read_dir(directory.path()).is_ok_and(|mut entries| entries.next().is_some()))
}

fn read_setting(key: &str) -> Option<String> {
    capture_text(Command::new("git").args(["config", "--get", key])).ok()
}

fn write_setting(key: &str, value: &str) {
    let _ = capture_text(Command::new("git").args(["config", "--local", key, value]));
}
