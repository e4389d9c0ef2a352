//! Computes the sidecar's request and limit for ephemeral storage, which cover the files in the pod's emptyDirs.

use k8s_openapi::api::core::v1::ResourceRequirements;
use serde_json::{Value, json};

use super::inputs::PodInputs;
use crate::{
    operator::controllers::{
        pod_template::set_default,
        run::{
            pod_spec::{get_workload_uid, iter_all_containers},
            volume_mode::VolumeMode,
        },
    },
    util::quantity,
};

/// The allowance for the Vitrine binary, and for the sidecar's temporary files when it scans `work/`.
const TOOLS_VOLUME_BYTES: u64 = 96 << 20;

pub fn add_ephemeral_storage(sidecar: &mut Value, inputs: &PodInputs) {
    // The request makes the scheduler select a node that has space for the files.
    let setup_bytes = estimate_setup_bytes(inputs);
    let request = quantity::format_mebibytes(setup_bytes);
    set_default(sidecar, &["resources", "requests", "ephemeral-storage"], json!(request));

    // The pod's limit is the sum of its containers' limits, and emptyDirs count against that sum. The size is doubled,
    // because a refresh may stage a second copy of the imports.
    let configured_limit = get_storage_limit(&inputs.context.container_config.resources);
    if configured_limit.is_some() || has_storage_limit(inputs) {
        let limit = quantity::format_mebibytes(2 * setup_bytes + configured_limit.unwrap_or(0));
        sidecar["resources"]["limits"]["ephemeral-storage"] = json!(limit);
    }
}

/// Returns the number of bytes that Vitrine writes to the pod's emptyDirs during the setup.
fn estimate_setup_bytes(inputs: &PodInputs) -> u64 {
    let run = inputs.run;
    let pod_writes_files =
        inputs.volume_mode == VolumeMode::WrittenBySidecar || get_workload_uid(inputs.pod_spec).is_none();
    if !pod_writes_files || run.spec.get_volume_claim().is_some() {
        return TOOLS_VOLUME_BYTES;
    }

    let volume_bytes = run.status.as_ref().and_then(|status| status.volume_bytes).unwrap_or(0);
    volume_bytes.unsigned_abs() + TOOLS_VOLUME_BYTES
}

/// Returns true if any of the user's containers has a limit on ephemeral storage, or will get one from a LimitRange.
fn has_storage_limit(inputs: &PodInputs) -> bool {
    let mut resources = iter_all_containers(inputs.pod_spec).filter_map(|container| container.resources.as_ref());
    inputs.context.has_default_storage_limit || resources.any(|resources| get_storage_limit(resources).is_some())
}

/// Returns the limit on ephemeral storage in bytes. A quantity that cannot be parsed counts as 0.
fn get_storage_limit(resources: &ResourceRequirements) -> Option<u64> {
    let limit = resources.limits.as_ref()?.get("ephemeral-storage")?;
    Some(quantity::parse_bytes(&limit.0).unwrap_or(0))
}
