//! A runner for Gitea Actions. It takes real jobs through Gitea's runner protocol, and reports a given result and log
//! for each job instead of executing its steps.

use serde_json::{Value, json};

use super::{gitea::Gitea, wait::wait_for};

const TIMESTAMP: &str = "2026-01-01T00:00:00Z";

pub struct GiteaRunner<'a> {
    gitea: &'a Gitea,
    headers: [String; 2],
}

impl<'a> GiteaRunner<'a> {
    /// Registers a runner for the jobs of `repo_full_name` that have `runs-on: LABEL`.
    pub fn register(gitea: &'a Gitea, repo_full_name: &str, label: &str) -> Self {
        let token_route = format!("repos/{repo_full_name}/actions/runners/registration-token");
        let token = gitea.post_as_owner(&token_route, Value::Null)["token"].take();

        let request = json!({"name": label, "token": token, "labels": [label]});
        let runner = call_service(gitea, &[], "Register", request)["runner"].take();
        let headers = ["uuid", "token"].map(|name| format!("x-runner-{name}: {}", runner[name].as_str().unwrap()));
        Self { gitea, headers }
    }

    pub fn pass_next_job(&self, log_line: &str) {
        self.finish_next_job("RESULT_SUCCESS", log_line);
    }

    pub fn fail_next_job(&self, log_line: &str) {
        self.finish_next_job("RESULT_FAILURE", log_line);
    }

    fn finish_next_job(&self, result: &str, log_line: &str) {
        let auth_args = ["--header", &self.headers[0], "--header", &self.headers[1]];
        let call = |method: &str, request: Value| call_service(self.gitea, &auth_args, method, request);

        let task_id = wait_for("Gitea to assign a job", || call("FetchTask", json!({})).pointer("/task/id").cloned());
        let rows = json!([{"time": TIMESTAMP, "content": log_line}]);
        call("UpdateLog", json!({"taskId": task_id, "rows": rows, "noMore": true}));
        call("UpdateTask", json!({"state": {"id": task_id, "result": result, "stoppedAt": TIMESTAMP}}));
    }
}

fn call_service(gitea: &Gitea, auth_args: &[&str], method: &str, request: Value) -> Value {
    gitea.run_curl(auth_args, "POST", &format!("actions/runner.v1.RunnerService/{method}"), request).unwrap()
}
