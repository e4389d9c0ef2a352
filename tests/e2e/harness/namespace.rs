//! A test's own `restricted` namespace, with a private git server. It prints diagnostics if the test fails.

use std::process::Command;

use serde_json::{Value, json};

use super::{
    CaptureOutput, CommandOutput, NODE_IP,
    cluster::{self, CLUSTER_SCOPE},
    expect_str, get_condition, get_name,
    manifests::build_secret_manifest,
    operator::{self, OperatorLock},
};
use crate::support::{Auth, GitServer, wait_until, wait_until_ok};

const TEST_LABEL: &str = "vitrine.dev/test";
const MAX_DIAGNOSTIC_PODS: usize = 4;
const MAX_DIAGNOSTIC_LOG_LINES: usize = 20;

/// A namespace that is deleted on drop.
pub struct Namespace {
    pub name: String,
    /// An HTTPS server with a private CA. It accepts the user `robot` with the password `git_token`.
    /// The Secret `git` contains that credential and the CA certificate.
    pub git_server: GitServer,
    pub git_token: String,
    /// `None` for a namespace from [`Self::create_sibling`].
    operator_lock: Option<OperatorLock>,
}

impl Namespace {
    /// Creates a namespace whose operator has the chart's default values and is shared with other tests.
    ///
    /// Each `new_*` function acquires the operator lock, so a test may call only one of them, once.
    /// Use [`Self::create_sibling`] for further namespaces.
    pub fn new_shared() -> Self {
        Self::create(Some(OperatorLock::acquire_shared(operator::get_requested_node_cache())))
    }

    /// Like [`Self::new_shared`], but always enables the node cache.
    pub fn new_with_node_cache() -> Self {
        Self::create(Some(OperatorLock::acquire_shared(operator::NodeCache::Enabled)))
    }

    /// Creates a namespace with exclusive access to the operator. The operator still has the previous test's values,
    /// so call [`Self::deploy_operator`] next.
    pub fn new_exclusive() -> Self {
        let operator_lock = OperatorLock::acquire_exclusive();
        if operator::list_pods().is_empty() {
            operator::deploy(&json!({}));
        }
        Self::create(Some(operator_lock))
    }

    /// Creates another namespace for the same test.
    pub fn create_sibling(&self) -> Self {
        Self::create(None)
    }

    fn create(operator_lock: Option<OperatorLock>) -> Self {
        let ns = Self {
            name: format!("test-{:08x}", rand::random::<u32>()),
            git_server: GitServer::start_https(NODE_IP),
            git_token: format!("{:x}", rand::random::<u128>()),
            operator_lock,
        };
        ns.git_server.update_config(|config| config.auth = Auth::basic("robot", &ns.git_token));

        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted", TEST_LABEL: "true"});
        ns.apply_objects(&[
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": ns.name, "labels": labels}}),
            build_secret_manifest("git", ns.build_credential_data(&ns.git_token)),
        ]);

        wait_until("the default ServiceAccount", || ns.get_object("serviceaccounts", "default").is_some());
        ns
    }

    /// Upgrades the chart with `values`. All other values are reset to their defaults.
    #[track_caller]
    pub fn deploy_operator(&self, values: Value) {
        assert!(
            matches!(self.operator_lock, Some(OperatorLock::Exclusive(_))),
            "deploy_operator requires a namespace from Namespace::new_exclusive"
        );
        operator::deploy(&values);
    }

    pub fn build_kubectl_command(&self, args: &[&str]) -> Command {
        let mut command = cluster::build_command("kubectl");
        command.args(["-n", &self.name]).args(args);
        command
    }

    #[track_caller]
    pub fn run_kubectl(&self, args: &[&str]) -> CommandOutput {
        self.build_kubectl_command(args).capture_output()
    }

    /// Runs `kubectl ARGS -f -` with `objects` on stdin.
    #[track_caller]
    pub fn run_kubectl_with_objects(&self, args: &[&str], objects: &[Value]) -> CommandOutput {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        self.build_kubectl_command(args).args(["-f", "-"]).capture_output_with_stdin(list.as_bytes())
    }

    #[track_caller]
    pub fn apply_objects(&self, objects: &[Value]) {
        self.run_kubectl_with_objects(&["apply"], objects).expect_success();
    }

    /// Sends a JSON merge patch for `object_ref`, which has the form `kind/name`.
    #[track_caller]
    pub fn try_patch_object(&self, object_ref: &str, patch: Value) -> CommandOutput {
        self.run_kubectl(&["patch", object_ref, "--type=merge", "-p", &patch.to_string()])
    }

    /// Like [`Self::try_patch_object`], but asserts that the API server accepts the patch.
    #[track_caller]
    pub fn patch_object(&self, object_ref: &str, patch: Value) {
        self.try_patch_object(object_ref, patch).expect_success();
    }

    /// Requests the deletion of `object_ref`, which has the form `kind/name`. Does not wait for the deletion.
    #[track_caller]
    pub fn delete_object(&self, object_ref: &str) {
        self.run_kubectl(&["delete", "--wait=false", object_ref]).expect_success();
    }

    pub fn get_object(&self, plural: &str, name: &str) -> Option<Value> {
        cluster::get_object(&self.name, plural, name)
    }

    pub fn list_objects(&self, plural: &str) -> Vec<Value> {
        cluster::list_objects(&self.name, plural, "")
    }

    /// Returns the events with the reason `reason` whose involved object is named `object_name`.
    pub fn list_events(&self, object_name: &str, reason: &str) -> Vec<Value> {
        let mut events = self.list_objects("events");
        events.retain(|event| event["involvedObject"]["name"] == object_name && event["reason"] == reason);
        events
    }

    /// Waits until the object exists and satisfies `predicate`, and returns the object.
    #[track_caller]
    pub fn wait_for_object(&self, plural: &str, name: &str, predicate: impl Fn(&Value) -> bool) -> Value {
        wait_until_ok(&format!("{plural}/{name}"), || match self.get_object(plural, name) {
            Some(object) if predicate(&object) => Ok(object),
            object => Err(object.unwrap_or_default()["status"].take()),
        })
    }

    #[track_caller]
    pub fn wait_for_deletion(&self, plural: &str, name: &str) {
        wait_until_ok(&format!("the deletion of {plural}/{name}"), || {
            self.get_object(plural, name).map_or(Ok(()), Err)
        });
    }

    /// Waits until the Ready condition of the object's current generation has `reason`, and returns the condition.
    #[track_caller]
    pub fn wait_for_ready_reason(&self, plural: &str, name: &str, reason: &str) -> Value {
        let object = self.wait_for_object(plural, name, |object| {
            let is_observed = object["status"]["observedGeneration"] == object["metadata"]["generation"];
            is_observed && get_condition(object, "Ready")["reason"] == reason
        });
        get_condition(&object, "Ready").clone()
    }

    /// Waits for an event with `reason` about the object `object_name`, and returns the event's message.
    #[track_caller]
    pub fn wait_for_event(&self, object_name: &str, reason: &str) -> String {
        wait_until_ok(&format!("a {reason} event about {object_name}"), || {
            let events = self.list_events(object_name, reason);
            events.first().map(|event| expect_str(&event["message"]).to_owned()).ok_or("no such event exists")
        })
    }

    /// Returns the `stringData` of a Secret for `git_server`, with the given `password`.
    pub fn build_credential_data(&self, password: &str) -> Value {
        json!({"username": "robot", "password": password, "ca.crt": self.git_server.get_ca_pem()})
    }

    pub fn apply_secret(&self, name: &str, string_data: Value) {
        self.apply_objects(&[build_secret_manifest(name, string_data)]);
    }

    /// Deletes the namespace with all its objects, and waits until the deletion is complete.
    #[track_caller]
    pub fn delete_and_wait(&self) {
        self.run_kubectl(&["delete", "namespace", &self.name, "--wait=false", "--ignore-not-found"]).expect_success();
        wait_until_ok(&format!("the deletion of namespace {}", self.name), || {
            cluster::get_object(CLUSTER_SCOPE, "namespaces", &self.name).map_or(Ok(()), Err)
        });
    }

    /// Waits until the namespaces of all earlier tests are deleted.
    pub fn wait_for_other_namespaces_deleted(&self) {
        wait_until("the deletion of the other tests' namespaces", || {
            cluster::list_objects(CLUSTER_SCOPE, "namespaces", TEST_LABEL).len() == 1
        });
    }

    /// Prints the namespace's objects, the logs of its pods, and the operator's log lines about the namespace.
    fn print_diagnostics(&self) {
        eprintln!("{}", self.run_kubectl(&["get", "vitrine,jobs,pods,pvc,events", "-o", "wide"]).stdout);

        let tail_flag = format!("--tail={MAX_DIAGNOSTIC_LOG_LINES}");
        for pod in self.list_objects("pods").iter().take(MAX_DIAGNOSTIC_PODS) {
            let args = ["logs", get_name(pod), "--all-containers", "--prefix", "--ignore-errors", &tail_flag];
            eprintln!("{}", self.run_kubectl(&args).stdout);
        }

        let operator_logs = operator::get_logs();
        let lines: Vec<_> = operator_logs.lines().filter(|line| line.contains(&self.name)).collect();
        let first_index = lines.len().saturating_sub(MAX_DIAGNOSTIC_LOG_LINES);
        eprintln!("{}", lines[first_index..].join("\n"));
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_diagnostics();
        }
        _ = self.run_kubectl(&["delete", "namespace", &self.name, "--wait=false"]);
    }
}
