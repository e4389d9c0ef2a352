//! Injects the run directory, the Vitrine binary and the environment into the containers of the user's pod template.

use serde_json::{Value, json};

use super::inputs::PodInputs;
use crate::{
    api::WORKLOAD_BINARY,
    git::identity::{DEFAULT_EMAIL, EMAIL_ENV},
    operator::controllers::{
        pod_template::{prepend_env_vars, prepend_items, set_default},
        run::{
            pod_spec::{iter_all_containers, needs_passwd_entry},
            volume_mode::{BinaryLocation, VolumeMode},
            volume_names::{RUN_VOLUME, TOOLS_VOLUME},
        },
    },
    run_dir::{CARGO_GIT_CLI_ENV, GIT_REMOTE_HELPER_NAME, RunDir},
};

const START_GATE_MOUNT_PATH: &str = "/var/run/vitrine-gate";
const GIT_CONFIG_VARIABLE: &str = "GIT_CONFIG_PARAMETERS";

pub fn configure_user_container(container: &mut Value, inputs: &PodInputs) {
    let run_dir = inputs.context.run_dir;
    set_default(container, &["workingDir"], json!(run_dir.get_work_dir()));

    let mut mounts = Vec::from(build_common_mounts(run_dir, inputs.volume_mode));
    if inputs.volume_mode == VolumeMode::NodeCacheOnly {
        mounts.push(build_start_gate_mount());
    }
    let has_generated_account =
        inputs.volume_mode != VolumeMode::NodeCacheOnly && should_mount_passwd(container, inputs);
    if has_generated_account {
        mounts.extend(build_passwd_mounts(run_dir));
    }
    prepend_items(&mut container["volumeMounts"], mounts);

    inject_env(container, run_dir);
    if !has_generated_account {
        set_default_email(container);
    }
}

/// Lets git commit in a container without the generated `/etc/gitconfig`. Git takes the name from `/etc/passwd`, and
/// prefers any configured address to this variable.
fn set_default_email(container: &mut Value) {
    // An entry of `env` would override the same variable in `envFrom`.
    if container["envFrom"].as_array().is_some_and(|sources| !sources.is_empty()) {
        return;
    }
    if let Some(env) = container["env"].as_array_mut()
        && env.iter().all(|variable| variable["name"] != EMAIL_ENV)
    {
        env.push(json!({"name": EMAIL_ENV, "value": DEFAULT_EMAIL.value}));
    }
}

fn should_mount_passwd(container: &Value, inputs: &PodInputs) -> bool {
    let parsed_container = iter_all_containers(inputs.pod_spec).find(|parsed| container["name"] == parsed.name);
    parsed_container.is_some_and(|parsed| needs_passwd_entry(inputs.pod_spec, parsed, inputs.workload))
}

/// Mounts the run directory read-only except `work/`, and the binary both as `vitrine` and as the git remote helper.
fn build_common_mounts(run_dir: &RunDir, volume_mode: VolumeMode) -> [Value; 5] {
    let BinaryLocation { volume_name, sub_path } = volume_mode.get_binary_location();
    let remote_helper_path = format!("/usr/local/bin/{GIT_REMOTE_HELPER_NAME}");
    [
        json!({"name": RUN_VOLUME, "mountPath": run_dir.root(), "readOnly": true}),
        json!({"name": RUN_VOLUME, "mountPath": run_dir.get_work_dir(), "subPath": "work"}),
        json!({"name": TOOLS_VOLUME, "mountPath": run_dir.get_tools_dir(), "readOnly": true}),
        json!({"name": volume_name, "mountPath": WORKLOAD_BINARY, "subPath": sub_path, "readOnly": true}),
        json!({"name": volume_name, "mountPath": remote_helper_path, "subPath": sub_path, "readOnly": true}),
    ]
}

/// Mounts the home directory, and the `/etc/passwd` and `/etc/gitconfig` that the init container generates.
fn build_passwd_mounts(run_dir: &RunDir) -> [Value; 3] {
    [
        json!({"name": RUN_VOLUME, "mountPath": run_dir.get_home_dir(), "subPath": "home"}),
        json!({"name": TOOLS_VOLUME, "mountPath": "/etc/passwd", "subPath": "passwd"}),
        json!({"name": TOOLS_VOLUME, "mountPath": "/etc/gitconfig", "subPath": "gitconfig", "readOnly": true}),
    ]
}

/// Delays a container in a pod without Vitrine's init container. The `subPath` is below a regular file, so the kubelet
/// cannot create the container until the sidecar removes that file at the end of the setup.
fn build_start_gate_mount() -> Value {
    let sub_path = format!("{}/open", RunDir::START_GATE_FILE);
    json!({"name": TOOLS_VOLUME, "mountPath": START_GATE_MOUNT_PATH, "subPath": sub_path, "readOnly": true})
}

fn inject_env(container: &mut Value, run_dir: &RunDir) {
    let mut env = container["env"].as_array().cloned().unwrap_or_default();
    append_git_config(&mut env, run_dir);

    let (cargo_variable, cargo_value) = CARGO_GIT_CLI_ENV;
    if env.iter().all(|variable| variable["name"] != cargo_variable) {
        env.push(json!({"name": cargo_variable, "value": cargo_value}));
    }

    container["env"] = Value::Array(env);
    prepend_env_vars(container, &run_dir.build_env_vars());
}

/// Appends the Run's git settings to the user's `GIT_CONFIG_PARAMETERS`, or adds the variable if `env` lacks it.
fn append_git_config(env: &mut Vec<Value>, run_dir: &RunDir) {
    let inherited_value = match env.iter_mut().rfind(|variable| variable["name"] == GIT_CONFIG_VARIABLE) {
        Some(variable) if variable.get("valueFrom").is_none() => {
            variable["value"] = json!(run_dir.build_git_config_parameters(variable["value"].as_str()));
            return;
        }
        // The value of a `valueFrom` entry is unknown here. The kubelet expands this reference to that value.
        Some(_) => Some(format!("$({GIT_CONFIG_VARIABLE})")),
        None => None,
    };

    let value = run_dir.build_git_config_parameters(inherited_value.as_deref());
    env.push(json!({"name": GIT_CONFIG_VARIABLE, "value": value}));
}
