//! A handle to a Run: reads its status, Job and pod, waits for status changes, and parks, resumes or evicts the Run.

use std::process::Command;

use serde_json::{Value, json};
use vitrine::{
    api::{Phase, RUN_LABEL, RunStatus},
    error::{Failure, Reason},
};

use super::{CaptureOutput, Namespace, WORKLOAD_CONTAINER, cluster, get_name};
use crate::support::{isolate_git_env, wait_for, wait_until_ok};

pub struct Run<'a> {
    pub(super) namespace: &'a Namespace,
    pub name: String,
}

impl Namespace {
    /// Returns a handle to the Run `name`, without checking that the Run exists.
    pub fn get_run(&self, name: &str) -> Run<'_> {
        Run { namespace: self, name: name.into() }
    }
}

impl Run<'_> {
    /// Returns the path of the run directory inside the pod, with the chart's default `stateDir`.
    pub fn get_directory(&self) -> String {
        format!("/var/tmp/vitrine/{}/{}", self.namespace.name, self.name)
    }

    #[track_caller]
    pub fn get_object(&self) -> Value {
        self.namespace.get_object("runs", &self.name).expect("the Run does not exist")
    }

    #[track_caller]
    pub fn get_status(&self) -> RunStatus {
        let status: Option<RunStatus> = serde_json::from_value(self.get_object()["status"].take()).unwrap();
        status.unwrap_or_default()
    }

    /// Waits until the status satisfies `predicate`. Panics immediately if the Run finishes with another status.
    #[track_caller]
    pub fn wait_for_status(&self, description: &str, predicate: impl Fn(&RunStatus) -> bool) -> RunStatus {
        let description = format!("Run {}: {description}", self.name);
        let status = wait_until_ok(&description, || {
            let status = self.get_status();
            if predicate(&status) || status.phase.is_finished() { Ok(status) } else { Err(json!(status)) }
        });

        assert!(predicate(&status), "waited for {description}, but the Run finished with status {:#}", json!(status));
        status
    }

    #[track_caller]
    pub fn wait_for_phase(&self, phase: Phase) -> RunStatus {
        self.wait_for_status(&format!("phase {phase}"), |status| status.phase == phase)
    }

    /// Waits until the Run is in `phase` and `status.failure` has `reason`, and returns that failure.
    #[track_caller]
    pub fn wait_for_failure(&self, phase: Phase, reason: Reason) -> Failure {
        let status = self.wait_for_status(&format!("phase {phase} with reason {reason}"), |status| {
            status.phase == phase && status.failure.as_ref().is_some_and(|failure| failure.reason == reason)
        });
        status.failure.unwrap()
    }

    /// Waits until the Run has succeeded, and returns the workload's log.
    #[track_caller]
    pub fn wait_for_output(&self) -> String {
        self.wait_for_phase(Phase::Succeeded);
        self.get_logs()
    }

    /// Returns the commit that the status records for the import `import_name`.
    #[track_caller]
    pub fn get_import_commit(&self, import_name: &str) -> Option<String> {
        let status = self.get_status();
        let Some(import) = status.find_import(import_name) else {
            panic!("the status of Run {} has no import {import_name}", self.name);
        };
        import.commit.as_ref().map(ToString::to_string)
    }

    /// Returns the command `vitrine SUBCOMMAND RUN`, isolated from the user's git configuration.
    pub fn build_vitrine_command(&self, subcommand: &str) -> Command {
        let mut command = self.namespace.build_vitrine_command(subcommand);
        isolate_git_env(&mut command).arg(&self.name);
        command
    }

    pub fn get_job(&self) -> Option<Value> {
        self.namespace.get_object("jobs", &self.name)
    }

    pub fn list_pods(&self) -> Vec<Value> {
        cluster::list_objects(&self.namespace.name, "pods", &format!("{RUN_LABEL}={}", self.name))
    }

    /// Returns true if the Run has neither a Job nor a pod.
    pub fn has_no_job_or_pod(&self) -> bool {
        self.get_job().is_none() && self.list_pods().is_empty()
    }

    /// Waits until the Run has exactly one pod, and returns that pod.
    #[track_caller]
    pub fn wait_for_pod(&self) -> Value {
        wait_for(&format!("Run {} to have exactly one pod", self.name), || {
            let mut pods = self.list_pods();
            if pods.len() == 1 { pods.pop() } else { None }
        })
    }

    #[track_caller]
    pub fn get_pod_name(&self) -> String {
        get_name(&self.wait_for_pod()).to_owned()
    }

    /// Returns the log of the workload's container.
    #[track_caller]
    pub fn get_logs(&self) -> String {
        self.namespace.run_kubectl(&["logs", &self.get_pod_name(), "-c", WORKLOAD_CONTAINER]).expect_success()
    }

    /// Sets `spec.suspend`, without waiting for the phase to change.
    pub fn set_suspend(&self, suspend: bool) {
        self.namespace.patch_object(&format!("run/{}", self.name), json!({"spec": {"suspend": suspend}}));
    }

    /// Sets `spec.suspend`, and waits until the Run is Suspended.
    #[track_caller]
    pub fn park(&self) {
        self.set_suspend(true);
        self.wait_for_phase(Phase::Suspended);
    }

    /// Clears `spec.suspend`, and waits until the Run is Running.
    #[track_caller]
    pub fn resume(&self) {
        self.set_suspend(false);
        self.wait_for_phase(Phase::Running);
    }

    /// Removes the scheduling gates of the Run's pod, so that the pod can be scheduled.
    pub fn remove_scheduling_gates(&self) {
        let patch = json!({"spec": {"schedulingGates": null}});
        self.namespace.patch_object(&format!("pod/{}", self.get_pod_name()), patch);
    }

    /// Evicts the Run's pod through the Eviction API, as `kubectl drain` does.
    pub fn evict_pod(&self) {
        let pod_name = self.get_pod_name();
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod_name}});
        let path = format!("/api/v1/namespaces/{}/pods/{pod_name}/eviction", self.namespace.name);

        cluster::build_command("kubectl")
            .args(["create", "--raw", &path, "-f", "-"])
            .capture_output_with_stdin(eviction.to_string().as_bytes())
            .expect_success();
    }

    /// Requests the deletion of the Run's pod. Does not wait for the deletion.
    #[track_caller]
    pub fn delete_pod(&self) {
        self.namespace.delete_object(&format!("pod/{}", self.get_pod_name()));
    }
}
