//! A plain pod, which belongs to no Run, with a CSI volume of the node cache.

use serde_json::{Value, json};

use super::{
    CommandOutput, IDLE_SCRIPT, Namespace, expect_str, get_array_items, manifests::build_restricted_container,
    merge_json,
};
use crate::support::wait_until_ok;

pub struct Pod<'a> {
    namespace: &'a Namespace,
    name: String,
}

impl<'a> Pod<'a> {
    /// Creates an idle pod that mounts the imports of the Repo `app` at `/vitrine`. Merges `spec_patch` into its spec.
    pub fn create(namespace: &'a Namespace, name: &str, spec_patch: Value) -> Self {
        let mut container = build_restricted_container("main", IDLE_SCRIPT);
        container["volumeMounts"] = json!([{"name": "vitrine", "mountPath": "/vitrine"}]);

        let mut spec = json!({
            "terminationGracePeriodSeconds": 1,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "volumes": Self::build_csi_volumes(json!({"repo": "app"})),
        });
        merge_json(&mut spec, spec_patch);

        let manifest = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
        namespace.apply_objects(&[manifest]);
        Self { namespace, name: name.into() }
    }

    /// Returns the `volumes` of a pod spec: one node cache volume with `volume_attributes`.
    pub fn build_csi_volumes(volume_attributes: Value) -> Value {
        json!([{"name": "vitrine", "csi": {"driver": "imports.vitrine.dev", "volumeAttributes": volume_attributes}}])
    }

    #[track_caller]
    pub fn wait_until_ready(&self) -> Value {
        self.namespace.wait_for_object("pods", &self.name, |pod| pod["status"]["containerStatuses"][0]["ready"] == true)
    }

    /// Waits until the pod is ready, and runs `script` in its container.
    #[track_caller]
    pub fn try_run_shell(&self, script: &str) -> CommandOutput {
        self.wait_until_ready();
        self.namespace.run_kubectl(&["exec", &self.name, "--", "sh", "-ec", script])
    }

    /// Like [`Self::try_run_shell`], but asserts that `script` succeeds, and returns its stdout.
    #[track_caller]
    pub fn run_shell(&self, script: &str) -> String {
        self.try_run_shell(script).expect_success()
    }

    /// Waits for a `FailedMount` event that contains all `expected_fragments`, and asserts that no container started.
    #[track_caller]
    pub fn assert_mount_refused(&self, expected_fragments: &[&str]) {
        let is_expected = |message: &&str| expected_fragments.iter().all(|fragment| message.contains(fragment));
        wait_until_ok(&format!("a FailedMount event about pod {} with {expected_fragments:?}", self.name), || {
            let events = self.namespace.list_events(&self.name, "FailedMount");
            let messages: Vec<_> = events.iter().map(|event| expect_str(&event["message"])).collect();
            if messages.iter().any(is_expected) { Ok(()) } else { Err(messages.join("\n")) }
        });

        let pod = self.namespace.get_object("pods", &self.name).unwrap();
        let container_statuses = get_array_items(&pod["status"]["containerStatuses"]);
        assert!(container_statuses.iter().all(|status| status["containerID"].is_null()));
    }
}
