//! The inputs from which a Run's Job is built.

use k8s_openapi::api::core::v1::{Container, PodSpec};

use crate::{
    api::Run,
    operator::{container_config::InjectedContainerConfig, controllers::run::volume_mode::VolumeMode},
    run_dir::RunDir,
};

/// The operator settings and namespace policies that a Job depends on.
pub struct JobContext<'a> {
    pub run_dir: &'a RunDir,
    pub container_config: &'a InjectedContainerConfig,
    pub ca_pem: &'a str,
    /// True if a ResourceQuota on `limits.cpu` requires a CPU limit on the injected containers.
    pub needs_cpu_limit: bool,
    /// True if a LimitRange in the namespace sets a default limit on ephemeral storage.
    pub has_default_storage_limit: bool,
}

/// The inputs of every part of the Job's pod template.
pub struct PodInputs<'a> {
    pub run: &'a Run,
    /// The user's pod spec, without Vitrine's additions.
    pub pod_spec: &'a PodSpec,
    /// The first container of `pod_spec`.
    pub workload: &'a Container,
    pub volume_mode: VolumeMode,
    pub context: &'a JobContext<'a>,
}
