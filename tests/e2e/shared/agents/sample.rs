//! Adapts the sample Runs to the tests. Instead of an image that contains the agent, each pod mounts the agents that
//! `hack/install-tools test` installed.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::model::MockModel;
use crate::harness::{expect_str, merge_json};

#[derive(Clone, Copy)]
pub enum Agent {
    ClaudeCode,
    Codex,
    OpenCode,
}

impl Agent {
    /// Returns the manifest of the agent's sample Run, configured to send requests only to `model`.
    pub fn build_sample_run(self, model: &MockModel) -> Value {
        let yaml = match self {
            Self::ClaudeCode => include_str!("../../../../config/samples/run-claude-code.yaml"),
            Self::Codex => include_str!("../../../../config/samples/run-codex.yaml"),
            Self::OpenCode => include_str!("../../../../config/samples/run-opencode.yaml"),
        };
        let mut manifest: Value = serde_saphyr::from_str(yaml).unwrap();

        let pod_spec = &mut manifest["spec"]["template"]["spec"];
        let host_path = json!({"path": get_agents_directory(), "type": "Directory"});
        pod_spec["volumes"] = json!([{"name": "agents", "hostPath": host_path}]);

        let container = &mut pod_spec["containers"][0];
        let mount = json!({"name": "agents", "mountPath": "/opt/agents", "readOnly": true});
        let patch = json!({"image": "localhost/workload:dev", "imagePullPolicy": "Never", "volumeMounts": [mount]});
        merge_json(container, patch);
        append_env_variable(container, "PATH", "/opt/agents/bin:/usr/local/bin:/usr/bin:/bin");
        self.configure_model_endpoint(model, container);

        manifest
    }

    fn configure_model_endpoint(self, model: &MockModel, container: &mut Value) {
        let url = &model.url;
        match self {
            Self::ClaudeCode => {
                append_env_variable(container, "ANTHROPIC_BASE_URL", url);
                append_env_variable(container, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
            }
            // Codex reads the provider's URL from its configuration file.
            Self::Codex => {
                let config = format!(
                    "model_provider = 'scripted'\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n\
                     [model_providers.scripted]\nname = 'scripted'\nbase_url = '{url}/v1'\n\
                     env_key = 'CODEX_API_KEY'\nwire_api = 'responses'"
                );
                let codex_home = "$VITRINE_RUN_DIR/home/.codex";
                let sample_script = expect_str(&container["args"][0]);
                let script =
                    format!("mkdir -p {codex_home}\necho \"{config}\" >{codex_home}/config.toml\n{sample_script}");
                container["args"][0] = json!(script);
            }
            Self::OpenCode => {
                append_env_variable(container, "ANTHROPIC_BASE_URL", &format!("{url}/v1"));
                for feature in ["MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"] {
                    append_env_variable(container, &format!("OPENCODE_DISABLE_{feature}"), "1");
                }
            }
        }
    }
}

fn append_env_variable(container: &mut Value, name: &str, value: &str) {
    container["env"].as_array_mut().unwrap().push(json!({"name": name, "value": value}));
}

fn get_agents_directory() -> PathBuf {
    let cache_directory = std::env::var_os("VITRINE_DEV_CACHE").expect("run these tests through `hack/cluster exec`");
    let directory = Path::new(&cache_directory).join("agents");
    assert!(directory.join("installed").exists(), "{} is missing; run hack/install-tools test", directory.display());
    directory
}
