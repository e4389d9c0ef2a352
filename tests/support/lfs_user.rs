//! The environment of a user who has installed git-lfs.

use tempfile::TempDir;

use super::{command::run_checked, git_command::build_git_command, installed_tools::find_forge_tool};

/// A temporary directory with a symlink to `git-lfs`, and a global git configuration that enables the LFS filters.
pub struct LfsUser(TempDir);

impl Default for LfsUser {
    fn default() -> Self {
        let user = Self(TempDir::new().unwrap());
        let directory = user.0.path();
        std::os::unix::fs::symlink(find_forge_tool("git-lfs"), directory.join("git-lfs")).unwrap();

        let mut command = build_git_command(directory);
        command.envs(user.get_env_vars()).args(["lfs", "install", "--skip-repo"]);
        run_checked(&mut command, b"");
        user
    }
}

impl LfsUser {
    /// Returns the environment variables that make git use this user's git-lfs and configuration.
    pub fn get_env_vars(&self) -> [(&'static str, String); 2] {
        let directory = self.0.path().display();
        let inherited_path = std::env::var("PATH").unwrap();
        [("PATH", format!("{directory}:{inherited_path}")), ("GIT_CONFIG_GLOBAL", format!("{directory}/config"))]
    }
}
