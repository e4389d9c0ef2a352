//! Builds the sidecar and the init container that Vitrine adds to a Run's pod.

use serde_json::{Value, json};

use super::{ephemeral_storage::add_ephemeral_storage, inputs::PodInputs};
use crate::{
    api::{
        CHECKPOINT_INTERVAL_VARIABLE, INIT_CONTAINER, SCRATCH_DIR, SIDECAR_CONTAINER, SUB_PATH_PROBE_DIR,
        WORKLOAD_BINARY, WRITES_VOLUME,
    },
    operator::controllers::{
        pod_template::set_default,
        run::{
            pod_spec::{get_workload_uid, has_seccomp_profile, iter_mount_paths},
            volume_mode::{INIT_STEP_CLONES_FLAG, VolumeMode},
            volume_names::{RUN_VOLUME, SCRATCH_VOLUME, TOKEN_VOLUME, TOOLS_VOLUME},
        },
    },
    protocol,
    run_dir::RunDir,
};

const WRITES_MOUNT_PATH: &str = "/var/run/vitrine-writes";

/// Returns the containers to prepend to `initContainers`: the sidecar, and the init container if the pod needs one.
pub fn build_injected_containers(inputs: &PodInputs) -> Vec<Value> {
    let mut containers = vec![build_sidecar_container(inputs)];
    if inputs.volume_mode != VolumeMode::NodeCacheOnly {
        containers.push(build_init_container(inputs));
    }
    containers
}

fn build_sidecar_container(inputs: &PodInputs) -> Value {
    let run_dir = inputs.context.run_dir;
    let binary_path = match inputs.volume_mode {
        VolumeMode::WrittenBySidecar => json!(WORKLOAD_BINARY),
        // The sidecar continues the CSI driver's setup, so it runs the driver's binary.
        VolumeMode::NodeCacheWithInit | VolumeMode::NodeCacheOnly => {
            json!(run_dir.root().join(RunDir::CACHED_BINARY_PATH))
        }
    };

    let mut sidecar = build_base_container(SIDECAR_CONTAINER, inputs);
    sidecar["restartPolicy"] = json!("Always");
    sidecar["command"] = json!([binary_path]);
    sidecar["args"] = Value::Array(build_sidecar_args(inputs));
    sidecar["env"] = Value::Array(build_sidecar_env(inputs));
    sidecar["volumeMounts"] = Value::Array(build_sidecar_mounts(inputs));

    if let Some(subcommand) = get_post_start_subcommand(inputs.volume_mode) {
        let command = json!([binary_path, subcommand, "--dir", run_dir.root()]);
        sidecar["lifecycle"]["postStart"] = json!({"exec": {"command": command}});
    }
    if inputs.run.spec.should_keep_work() {
        sidecar["lifecycle"]["preStop"] = json!({"exec": {"command": [binary_path, "announce-stop"]}});
    }

    add_ephemeral_storage(&mut sidecar, inputs);
    sidecar
}

/// Returns the subcommand of the sidecar's `postStart` hook. The kubelet starts the next container after the hook
/// exits.
fn get_post_start_subcommand(volume_mode: VolumeMode) -> Option<&'static str> {
    match volume_mode {
        VolumeMode::WrittenBySidecar => Some("install"),
        VolumeMode::NodeCacheWithInit => None,
        VolumeMode::NodeCacheOnly => Some("await-set-up"),
    }
}

fn build_sidecar_args(inputs: &PodInputs) -> Vec<Value> {
    let run_spec = &inputs.run.spec;
    let mut args = vec![
        json!("sidecar"),
        json!("--dir"),
        json!(inputs.context.run_dir.root()),
        json!("--operator"),
        json!(inputs.context.container_config.operator_address),
    ];

    if get_workload_uid(inputs.pod_spec).is_none() {
        args.push(json!(INIT_STEP_CLONES_FLAG));
    }
    if run_spec.get_volume_claim().is_some() {
        args.push(json!("--durable"));
    }
    if run_spec.should_keep_work() {
        args.push(json!("--keep-work"));
    }
    args
}

fn build_sidecar_env(inputs: &PodInputs) -> Vec<Value> {
    let mut env = Vec::new();
    if inputs.run.spec.should_keep_work() {
        let interval_seconds = inputs.run.spec.get_checkpoint_interval_seconds().to_string();
        env.push(json!({"name": CHECKPOINT_INTERVAL_VARIABLE, "value": interval_seconds}));
    }
    env.push(json!({"name": "VITRINE_CA", "value": inputs.context.ca_pem}));
    env
}

fn build_sidecar_mounts(inputs: &PodInputs) -> Vec<Value> {
    let run_dir = inputs.context.run_dir;
    let mut mounts = Vec::new();

    if inputs.run.spec.should_keep_work() {
        mounts.push(json!({"name": SCRATCH_VOLUME, "mountPath": SCRATCH_DIR}));
    }
    if inputs.volume_mode != VolumeMode::WrittenBySidecar {
        // Only the CSI driver uses this volume, but the kubelet creates a volume only if a container mounts it.
        mounts.push(json!({"name": WRITES_VOLUME, "mountPath": WRITES_MOUNT_PATH, "readOnly": true}));
    }
    mounts.extend([
        json!({"name": RUN_VOLUME, "mountPath": run_dir.root()}),
        json!({"name": TOOLS_VOLUME, "mountPath": run_dir.get_tools_dir()}),
        json!({"name": TOKEN_VOLUME, "mountPath": protocol::TOKEN_DIR, "readOnly": true}),
    ]);
    mounts
}

/// The init container runs Vitrine's static binary in the workload's image, as the workload's user. It executes no
/// program from that image.
fn build_init_container(inputs: &PodInputs) -> Value {
    let run_dir = inputs.context.run_dir;
    let workload = inputs.workload;

    let binary_volume_path = match inputs.volume_mode {
        VolumeMode::WrittenBySidecar => run_dir.get_tools_dir(),
        VolumeMode::NodeCacheWithInit | VolumeMode::NodeCacheOnly => run_dir.root().into(),
    };
    let binary_path = binary_volume_path.join(inputs.volume_mode.get_binary_location().sub_path);

    let mut args = vec![json!("init"), json!("--dir"), json!(run_dir.root())];
    args.extend(iter_mount_paths(workload).map(|path| json!(format!("--mounted={path}"))));

    let run_as_non_root = workload.security_context.as_ref().and_then(|context| context.run_as_non_root);
    let sub_path_probe_mount = json!({
        "name": TOOLS_VOLUME,
        "mountPath": SUB_PATH_PROBE_DIR,
        "subPath": RunDir::SUB_PATH_PROBE_DIR,
        "readOnly": true,
    });

    let mut container = build_base_container(INIT_CONTAINER, inputs);
    container["image"] = json!(workload.image);
    container["imagePullPolicy"] = json!(workload.image_pull_policy);
    container["command"] = json!([binary_path]);
    container["args"] = Value::Array(args);
    container["workingDir"] = json!("/");
    container["securityContext"]["runAsNonRoot"] = json!(run_as_non_root);
    container["volumeMounts"] = json!([
        {"name": RUN_VOLUME, "mountPath": run_dir.root()},
        {"name": TOOLS_VOLUME, "mountPath": run_dir.get_tools_dir()},
        sub_path_probe_mount,
    ]);
    container
}

/// Returns the fields that the sidecar and the init container have in common.
fn build_base_container(name: &str, inputs: &PodInputs) -> Value {
    let config = inputs.context.container_config;
    let uid = get_workload_uid(inputs.pod_spec);
    let gid = inputs.workload.security_context.as_ref().and_then(|context| context.run_as_group);

    let mut container = json!({
        "name": name,
        "image": config.image,
        "imagePullPolicy": config.image_pull_policy,
        "resources": config.resources,
        // An exec failure of the binary appears only in the container's log.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsUser": uid,
            "runAsGroup": gid,
            "runAsNonRoot": uid != Some(0),
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    });

    // Pod Security `restricted` requires a profile on every container, and OpenShift's `anyuid` forbids one.
    if has_seccomp_profile(inputs.pod_spec) {
        container["securityContext"]["seccompProfile"] = json!({"type": "RuntimeDefault"});
    }
    if inputs.context.needs_cpu_limit {
        set_default(&mut container, &["resources", "limits", "cpu"], json!(config.cpu_limit_under_quota));
    }
    container
}
