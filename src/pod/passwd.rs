//! Generates the workload's `/etc/passwd` and `/etc/gitconfig`, so that the workload's user has an account, a home
//! directory and a git identity even if the image defines none. The init container does this, because it has the same
//! image and user.

use std::{
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use crate::{git::identity, run_dir::RunDir, util::text::quote_config_value};

const PASSWD_FIELD_COUNT: usize = 7;
const UID_FIELD_INDEX: usize = 2;
const HOME_FIELD_INDEX: usize = 5;

#[derive(Clone, Copy)]
struct UserIds {
    uid: u32,
    gid: u32,
}

/// Writes `passwd` and `gitconfig` into the tools directory, from which the workload mounts them into `/etc`.
/// `mount_paths` are the paths at which the workload mounts volumes.
pub fn prepare_user_account(run_dir: &RunDir, mount_paths: &[PathBuf]) -> io::Result<()> {
    let fallback_home = run_dir.get_home_dir();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&fallback_home)?;

    let user = UserIds { uid: rustix::process::getuid().as_raw(), gid: rustix::process::getgid().as_raw() };
    let passwd =
        render_passwd(&read_image_file("/etc/passwd"), user, &fallback_home, |home| is_usable_home(home, mount_paths));
    fs::write(run_dir.get_tools_dir().join("passwd"), passwd)?;

    // The include applies the Run's git configuration to tools that run git without the environment variables.
    let include_path = quote_config_value(&run_dir.get_git_config_path().to_string_lossy());
    let default_identity = identity::format_config_section(&identity::list_default_fields());
    let image_config = read_image_file("/etc/gitconfig");
    let git_config = format!("{default_identity}{image_config}\n[include]\n\tpath = {include_path}\n");
    fs::write(run_dir.get_tools_dir().join("gitconfig"), git_config)
}

/// Returns an empty string if the file cannot be read.
fn read_image_file(path: &str) -> String {
    String::from_utf8_lossy_owned(fs::read(path).unwrap_or_default())
}

/// Returns true if `home` exists in the image, or overlaps one of `mount_paths`. The root directory counts as a home
/// only if the workload mounts a dotfile directly below it, such as `/.config`.
fn is_usable_home(home: &Path, mount_paths: &[PathBuf]) -> bool {
    if home == Path::new("/") {
        return mount_paths.iter().any(|mount_path| mount_path.to_string_lossy().starts_with("/."));
    }
    home.is_dir() || mount_paths.iter().any(|mount_path| mount_path.starts_with(home) || home.starts_with(mount_path))
}

/// Returns `image_passwd` with an entry for `user`, whose home directory is replaced with `fallback_home` if it is not
/// usable. The container runtime sets `HOME` from this entry, unless the image or the pod template sets `HOME`.
fn render_passwd(
    image_passwd: &str,
    user: UserIds,
    fallback_home: &Path,
    is_usable_home: impl Fn(&Path) -> bool,
) -> String {
    let UserIds { uid, gid } = user;
    let mut entries: Vec<Vec<String>> = image_passwd.lines().map(split_fields).collect();

    let uid_text = uid.to_string();
    let existing_index =
        entries.iter().position(|fields| fields.len() == PASSWD_FIELD_COUNT && fields[UID_FIELD_INDEX] == uid_text);
    let user_index = existing_index.unwrap_or(entries.len());
    if existing_index.is_none() {
        entries.push(split_fields(&format!("vitrine:x:{uid}:{gid}::/:/bin/sh")));
    }

    let home = &mut entries[user_index][HOME_FIELD_INDEX];
    if !is_usable_home(Path::new(home)) {
        *home = fallback_home.display().to_string();
    }

    entries.iter().map(|fields| fields.join(":") + "\n").collect()
}

fn split_fields(passwd_line: &str) -> Vec<String> {
    passwd_line.split(':').map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const IMAGE_PASSWD: &str =
        "node:x:1000:1000::/home/node:/bin/bash\nnobody:x:65534:65534::/nonexistent:/bin/false\n";

    fn render_for_uid(uid: u32) -> String {
        let user = UserIds { uid, gid: 0 };
        render_passwd(IMAGE_PASSWD, user, Path::new("/run/home"), |home| home == Path::new("/home/node"))
    }

    #[test]
    fn render_passwd_keeps_entry_with_usable_home() {
        assert_eq!(render_for_uid(1000), IMAGE_PASSWD);
    }

    #[test]
    fn render_passwd_replaces_unusable_home() {
        assert_eq!(render_for_uid(65534), IMAGE_PASSWD.replace("/nonexistent", "/run/home"));
    }

    #[test]
    fn render_passwd_adds_entry_for_unknown_user() {
        assert_eq!(render_for_uid(7), format!("{IMAGE_PASSWD}vitrine:x:7:0::/run/home:/bin/sh\n"));
    }

    #[test]
    fn root_directory_is_usable_home_only_with_dotfile_mount() {
        assert!(is_usable_home(Path::new("/"), &["/.config".into()]));
        assert!(!is_usable_home(Path::new("/"), &["/data".into()]));
    }

    #[test]
    fn missing_directory_is_usable_home_only_if_it_overlaps_mount() {
        let home = Path::new("/missing/agent");

        assert!(is_usable_home(home, &["/missing".into()]));
        assert!(is_usable_home(home, &["/missing/agent/.cache".into()]));
        assert!(!is_usable_home(home, &["/data".into()]));
    }
}
