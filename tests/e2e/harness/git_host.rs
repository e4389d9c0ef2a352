//! Creates a GitHost for one test with `vitrine host add`, and removes the GitHost when the test ends.

use serde_json::Value;
use tempfile::NamedTempFile;

use super::{CaptureOutput, CommandOutput, Namespace, cluster, operator};
use crate::support::wait_until;

/// A GitHost that has the name of a test's namespace, allows only that namespace, and is removed on drop.
pub struct GitHostGuard {
    pub name: String,
}

impl GitHostGuard {
    /// Runs `vitrine host add` for the server at `url`, with the additional `flags`.
    pub fn add(ns: &Namespace, url: &str, ca_pem: &str, token: &str, flags: &str) -> Self {
        let git_host = Self { name: ns.name.clone() };
        let ca_file = NamedTempFile::new().unwrap();
        std::fs::write(&ca_file, ca_pem).unwrap();

        let ca_path = ca_file.path().display();
        let args = format!("add {} {url} --token-stdin --ca-file {ca_path} --allow {} {flags}", git_host.name, ns.name);
        git_host.run_host_command(&args, token).expect_success();
        git_host
    }

    /// Like [`Self::add`], for the git server of `ns`.
    pub fn from_namespace_server(ns: &Namespace, flags: &str) -> Self {
        let server = &ns.git_server;
        Self::add(ns, &server.get_origin(), &server.get_ca_pem(), &ns.git_token, &format!("--username robot {flags}"))
    }

    /// Runs `vitrine host ARGS` with `input` on stdin. Splits `args` at whitespace.
    pub fn run_host_command(&self, args: &str, input: &str) -> CommandOutput {
        cluster::build_command(env!("CARGO_BIN_EXE_vitrine"))
            .arg("host")
            .args(args.split_whitespace())
            .capture_output_with_stdin(input.as_bytes())
    }

    /// Waits until the GitHost object satisfies `predicate`.
    #[track_caller]
    pub fn wait_for_object(&self, predicate: impl Fn(&Value) -> bool) {
        wait_until(&format!("the expected status of GitHost {}", self.name), || {
            predicate(&cluster::get_object(operator::NAMESPACE, "githosts", &self.name).unwrap())
        });
    }
}

impl Drop for GitHostGuard {
    fn drop(&mut self) {
        _ = self.run_host_command(&format!("remove {} --force", self.name), "");
    }
}
