//! Builds the manifest of a Run, and creates the Run.

use serde_json::{Value, json};
use vitrine::api::Phase;

use super::{
    IDLE_SCRIPT, Namespace, Run, StartCounter, Volume, WORKLOAD_CONTAINER, cluster, get_name,
    manifests::{build_manifest, build_restricted_container},
    merge_json,
    operator::{self, NodeCache},
};
use crate::support::{get_timeout_factor, wait_until};

#[must_use]
pub struct RunBuilder<'a> {
    namespace: &'a Namespace,
    manifest: Value,
}

impl Namespace {
    /// Returns a builder for a Run of the Repo `repo_name`. By default, the workload runs [`IDLE_SCRIPT`].
    pub fn build_run(&self, name: &str, repo_name: &str) -> RunBuilder<'_> {
        let pod_spec = json!({
            "terminationGracePeriodSeconds": 5 * get_timeout_factor(),
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [build_restricted_container(WORKLOAD_CONTAINER, IDLE_SCRIPT)],
        });
        let spec = json!({"repoRef": {"name": repo_name}, "template": {"spec": pod_spec}});
        let builder = RunBuilder { namespace: self, manifest: build_manifest("Run", name, spec) };

        match operator::get_requested_node_cache() {
            NodeCache::Enabled => builder.with_explicit_user(),
            NodeCache::Disabled => builder,
        }
    }
}

impl<'a> RunBuilder<'a> {
    /// Sets `runAsUser` and `HOME`. The node cache then mounts the whole run directory, and the pod does not get
    /// Vitrine's init container.
    pub fn with_explicit_user(self) -> Self {
        self.with_pod_spec(json!({"securityContext": {"runAsUser": 1000}}))
            .with_container(json!({"env": [{"name": "HOME", "value": "/tmp"}]}))
    }

    /// Removes `runAsUser` and `HOME`, so that the workload runs as the image's user.
    pub fn with_image_user(self) -> Self {
        self.with_pod_spec(json!({"securityContext": {"runAsUser": null}})).with_container(json!({"env": null}))
    }

    pub fn with_script(self, script: &str) -> Self {
        self.with_container(json!({"command": ["sh", "-ec", script]}))
    }

    /// Makes the workload report its start to `start_counter`, and then run `script`.
    pub fn with_counted_script(self, start_counter: &StartCounter, script: &str) -> Self {
        let script = start_counter.wrap_script(get_name(&self.manifest), script);
        self.with_script(&script)
    }

    /// Selects the BusyBox image, which does not contain git.
    pub fn with_busybox_image(self) -> Self {
        self.with_container(json!({"image": "localhost/busybox:dev", "securityContext": {"runAsUser": 1000}}))
    }

    /// Stores the run directory in a PersistentVolumeClaim that binds to `volume`.
    pub fn with_volume_claim(self, volume: &Volume) -> Self {
        self.with_spec(json!({"volume": {"claim": {"storageClassName": volume.storage_class}}}))
    }

    /// Sets `work.checkpointIntervalSeconds`. The value 0 disables periodic checkpoints.
    pub fn with_checkpoint_interval(self, interval_seconds: u32) -> Self {
        self.with_spec(json!({"work": {"checkpointIntervalSeconds": interval_seconds}}))
    }

    /// Prevents the pod from being scheduled until [`Run::remove_scheduling_gates`] is called.
    pub fn with_scheduling_gate(self) -> Self {
        self.with_pod_spec(json!({"schedulingGates": [{"name": "vitrine.dev/test"}]}))
    }

    /// Sets the pod's init containers to one container, named `prepare`, that runs `script`.
    pub fn with_init_script(self, script: &str) -> Self {
        self.with_pod_spec(json!({"initContainers": [build_restricted_container("prepare", script)]}))
    }

    /// Merges `patch` into the Run's spec.
    pub fn with_spec(self, patch: Value) -> Self {
        self.with_patch("/spec", patch)
    }

    /// Merges `patch` into the spec of the Run's pod template.
    pub fn with_pod_spec(self, patch: Value) -> Self {
        self.with_patch("/spec/template/spec", patch)
    }

    /// Merges `patch` into the workload's container.
    pub fn with_container(self, patch: Value) -> Self {
        self.with_patch("/spec/template/spec/containers/0", patch)
    }

    pub(super) fn with_patch(mut self, json_pointer: &str, patch: Value) -> Self {
        merge_json(self.manifest.pointer_mut(json_pointer).unwrap(), patch);
        self
    }

    pub fn into_manifest(self) -> Value {
        self.manifest
    }

    /// Returns only the Run's pod template.
    pub fn into_pod_template(mut self) -> Value {
        self.manifest["spec"]["template"].take()
    }

    /// Creates the Run, without waiting for its start.
    #[track_caller]
    pub fn create(self) -> Run<'a> {
        self.namespace.apply_objects(std::slice::from_ref(&self.manifest));
        self.namespace.get_run(get_name(&self.manifest))
    }

    /// Creates the Run, and waits until the workload's container has started.
    #[track_caller]
    pub fn start(self) -> Run<'a> {
        let run = self.create();
        run.wait_for_phase(Phase::Running);

        // The phase is already Running while the pod template's own init containers run.
        wait_until("the workload's container to start", || {
            let pod = run.wait_for_pod();
            let status = cluster::find_container_status(&pod, WORKLOAD_CONTAINER);
            status.is_some_and(|status| status["containerID"].is_string())
        });
        run
    }
}
