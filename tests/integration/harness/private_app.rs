//! A host runner whose Repo `app` is on an HTTPS server that requires a token.

use serde_json::{Value, json};

use super::HostRunner;
use crate::support::{Auth, GitServer, LOOPBACK, Upstream};

/// The Repo uses the Secret `app-git`, and allows pushes to `agent/*`.
pub struct PrivateApp {
    pub runner: HostRunner,
    pub server: GitServer,
    pub upstream: Upstream,
}

impl PrivateApp {
    /// One relay test searches the command lines of all processes for this token, so no other test may pass it as an
    /// argument.
    pub const TOKEN: &str = "pr1vate-app-t0ken";

    pub fn start() -> Self {
        let server = GitServer::start_https(LOOPBACK);
        server.update_config(|config| config.auth = Auth::basic("bot", Self::TOKEN));

        let upstream = server.get_or_create_repo("app");
        upstream.commit_files(&[("README", "1\n")]);

        let app = Self { runner: HostRunner::new(), server, upstream };
        app.runner.write_private_repo("app", &app.server.get_repo_url("app"), app.build_secret(Self::TOKEN));
        app
    }

    /// Returns the data of a Secret that trusts the server's CA and has `token` as its password.
    pub fn build_secret(&self, token: &str) -> Value {
        json!({"username": "bot", "password": token, "ca.crt": self.server.get_ca_pem()})
    }
}
