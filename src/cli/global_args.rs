//! The global flags `--namespace`, `--context` and `--kubeconfig`, which select a cluster as they do in kubectl.

use std::{error::Error, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use kube::{
    Config,
    api::ObjectMeta,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::{k8s::Cluster, runtime::block_on};
use crate::util::{InvalidName, Name};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalArgs {
    /// Namespace [default: from the kubeconfig context or the manifests]
    #[arg(short, long, global = true, value_parser = parse_namespace)]
    pub namespace: Option<String>,
    /// Name of the kubeconfig context to use
    #[arg(long, global = true)]
    context: Option<String>,
    /// Path of the kubeconfig [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

fn parse_namespace(text: &str) -> Result<String, InvalidName> {
    text.parse::<Name>().map(|name| name.to_string())
}

impl GlobalArgs {
    /// Returns true if `--context` or `--kubeconfig` was given.
    pub fn has_cluster_flags(&self) -> bool {
        self.context.is_some() || self.kubeconfig.is_some()
    }

    /// Returns true if the flags name a cluster, or a default kubeconfig or in-cluster configuration can be loaded.
    pub fn has_cluster_config(&self) -> bool {
        self.has_cluster_flags() || block_on(self.load_config()).is_ok()
    }

    /// Returns a copy that uses `namespace` unless `--namespace` was given.
    pub fn with_default_namespace(&self, namespace: &str) -> Self {
        let mut args = self.clone();
        args.namespace.get_or_insert_with(|| namespace.into());
        args
    }

    /// Formats the flags that were given, each with a leading space, for appending to a suggested command.
    pub fn format_flags(&self) -> String {
        let kubeconfig = self.kubeconfig.as_ref().map(|path| path.display().to_string());
        let flags = [("-n", &self.namespace), ("--context", &self.context), ("--kubeconfig", &kubeconfig)];

        flags.into_iter().filter_map(|(flag, value)| Some(format!(" {flag} {}", value.as_ref()?))).collect()
    }

    /// Returns the metadata of a new object, which has a namespace only if `--namespace` was given.
    pub fn build_metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta { name: Some(name.into()), namespace: self.namespace.clone(), ..ObjectMeta::default() }
    }

    /// Starts a runtime, creates a client for the selected cluster, and runs `operation` with that client.
    pub fn with_cluster<T>(&self, operation: impl AsyncFnOnce(&Cluster) -> Result<T>) -> Result<T> {
        block_on(async {
            let cluster = self.create_cluster().await?;
            operation(&cluster).await
        })
    }

    async fn create_cluster(&self) -> Result<Cluster> {
        let config = self.load_config().await.context("cannot choose a cluster (see --kubeconfig and --context)")?;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let global_flags = self.with_default_namespace(&namespace).format_flags();

        Ok(Cluster::new(config.try_into()?, namespace, global_flags))
    }

    async fn load_config(&self) -> Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        if let Some(path) = &self.kubeconfig {
            let kubeconfig = Kubeconfig::read_from(path)?;
            return Ok(Config::from_custom_kubeconfig(kubeconfig, &options).await?);
        }
        if self.context.is_some() {
            return Ok(Config::from_kubeconfig(&options).await?);
        }

        // The source is the kubeconfig error. The outer error adds the in-cluster error, which is noise outside a pod.
        Config::infer().await.map_err(|error| anyhow!("{}", error.source().unwrap_or(&error)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_flags_lists_only_given_flags() {
        let args = GlobalArgs { namespace: Some("team".into()), context: None, kubeconfig: Some("/tmp/config".into()) };
        assert_eq!(args.format_flags(), " -n team --kubeconfig /tmp/config");
    }

    #[test]
    fn with_default_namespace_fills_in_missing_namespace() {
        assert_eq!(GlobalArgs::default().with_default_namespace("system").namespace.as_deref(), Some("system"));
    }

    #[test]
    fn with_default_namespace_keeps_explicit_namespace() {
        let args = GlobalArgs { namespace: Some("team".into()), ..GlobalArgs::default() };
        assert_eq!(args.with_default_namespace("system").namespace.as_deref(), Some("team"));
    }
}
