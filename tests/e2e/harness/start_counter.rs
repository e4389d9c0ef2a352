//! Counts workload starts with an HTTP server outside the cluster, so that already deleted pods are counted too.

use super::NODE_IP;
use crate::support::GitServer;

pub struct StartCounter {
    /// Serves no repository: the server only records each request, and responds with HTTP 404.
    server: GitServer,
}

impl StartCounter {
    pub fn listen() -> Self {
        Self { server: GitServer::start_http(NODE_IP) }
    }

    /// Returns a script that reports a start of the Run `run_name`, and then runs `script`.
    pub(super) fn wrap_script(&self, run_name: &str, script: &str) -> String {
        format!("wget -q {}/started 2>/dev/null || true; {script}", self.server.get_repo_url(run_name))
    }

    pub fn count_starts(&self, run_name: &str) -> usize {
        self.server.list_requests().iter().filter(|request| request.repo == run_name).count()
    }
}
