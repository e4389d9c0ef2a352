//! Builds the volumes that Vitrine adds to a Run's pod.

use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    api::{CSI_DRIVER, Run, TOKEN_AUDIENCE, WRITES_VOLUME},
    operator::controllers::run::{
        volume_mode::VolumeMode,
        volume_names::{RUN_VOLUME, SCRATCH_VOLUME, TOKEN_VOLUME, TOOLS_VOLUME},
    },
    protocol,
};

const TOKEN_EXPIRATION_SECONDS: u32 = 3600;

pub fn build_volumes(run: &Run, volume_mode: VolumeMode) -> Vec<Value> {
    let mut volumes = build_run_dir_volumes(run, volume_mode);
    volumes.push(json!({"name": TOOLS_VOLUME, "emptyDir": {}}));
    if run.spec.should_keep_work() {
        volumes.push(json!({"name": SCRATCH_VOLUME, "emptyDir": {}}));
    }
    volumes.push(build_token_volume());
    volumes
}

fn build_run_dir_volumes(run: &Run, volume_mode: VolumeMode) -> Vec<Value> {
    if run.spec.get_volume_claim().is_some() {
        return vec![json!({"name": RUN_VOLUME, "persistentVolumeClaim": {"claimName": run.name_any()}})];
    }

    let size_limit = run.spec.volume.as_ref().and_then(|volume| volume.size_limit.as_ref());
    match volume_mode {
        VolumeMode::WrittenBySidecar => vec![json!({"name": RUN_VOLUME, "emptyDir": {"sizeLimit": size_limit}})],
        VolumeMode::NodeCacheWithInit | VolumeMode::NodeCacheOnly => vec![
            json!({"name": RUN_VOLUME, "csi": {"driver": CSI_DRIVER}}),
            json!({"name": WRITES_VOLUME, "emptyDir": {"sizeLimit": size_limit}}),
        ],
    }
}

fn build_token_volume() -> Value {
    let token = json!({
        "audience": TOKEN_AUDIENCE,
        "path": protocol::TOKEN_FILE,
        "expirationSeconds": TOKEN_EXPIRATION_SECONDS,
    });
    json!({"name": TOKEN_VOLUME, "projected": {"sources": [{"serviceAccountToken": token}]}})
}
