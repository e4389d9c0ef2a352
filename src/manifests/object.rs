//! The kinds of object that Vitrine reads from manifests, and how a manifest's kind is recognized.

use std::fmt;

use k8s_openapi::api::core::v1::Secret;
use kube::{Resource, api::ObjectMeta};
use serde_json::Value;

use super::diagnostic::FieldError;
use crate::api::{GitHost, Repo, RepoImport, Run, RunTemplate};

/// The maximum edit distance at which an API group is treated as a misspelling of Vitrine's group.
const MAX_GROUP_EDIT_DISTANCE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Repo,
    RepoImport,
    Run,
    RunTemplate,
    GitHost,
    Secret,
}

impl Kind {
    pub const CUSTOM_RESOURCES: [Self; 5] = [Self::Repo, Self::RepoImport, Self::Run, Self::RunTemplate, Self::GitHost];

    fn as_str(self) -> &'static str {
        match self {
            Self::Repo => "Repo",
            Self::RepoImport => "RepoImport",
            Self::Run => "Run",
            Self::RunTemplate => "RunTemplate",
            Self::GitHost => "GitHost",
            Self::Secret => "Secret",
        }
    }

    /// Returns `Ok(None)` for an object that belongs to other software. A misspelled `apiVersion` or `kind` is an
    /// error, because ignoring a RepoImport would start a Run without one of its imports.
    pub fn from_manifest(manifest: &Value) -> Result<Option<Self>, FieldError> {
        let api_version = get_nonempty_str(manifest, "/apiVersion").unwrap_or_default();
        let kind_name = get_nonempty_str(manifest, "/kind").unwrap_or_default();
        if api_version == "v1" && kind_name == Self::Secret.as_str() {
            // A Secret that is encrypted with SOPS can be decrypted only in the cluster.
            let is_encrypted = manifest.get("sops").is_some();
            return Ok(if is_encrypted { None } else { Some(Self::Secret) });
        }

        let kind = Self::CUSTOM_RESOURCES.into_iter().find(|kind| kind.as_str() == kind_name);
        let expected_api_version = Repo::api_version(&());
        let group = api_version.split_once('/').map(|(group, _)| group);
        match kind {
            Some(_) if api_version == expected_api_version => Ok(kind),
            Some(_) if group.is_none_or(resembles_vitrine_group) => {
                Err(FieldError::from_field("/apiVersion", format!("must be {expected_api_version}")))
            }
            None if group.is_some_and(resembles_vitrine_group) => {
                Err(FieldError::from_field("/kind", "must be Repo, RepoImport, Run, RunTemplate or GitHost"))
            }
            None if kind_name.is_empty() && manifest.pointer("/spec/targetRef").is_some() => {
                Err(FieldError::from_field("/kind", "and apiVersion are required"))
            }
            _ => Ok(None),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

fn resembles_vitrine_group(group: &str) -> bool {
    let group = group.to_lowercase();

    group.starts_with("vitrine.") || strsim::osa_distance(&group, &Repo::group(&())) <= MAX_GROUP_EDIT_DISTANCE
}

/// Returns the string at the JSON `pointer`, or `None` if it is missing or empty.
pub fn get_nonempty_str<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
}

/// A typed object of any [`Kind`].
pub enum Object {
    Repo(Box<Repo>),
    RepoImport(Box<RepoImport>),
    Run(Box<Run>),
    RunTemplate(Box<RunTemplate>),
    GitHost(Box<GitHost>),
    Secret(Box<Secret>),
}

impl Object {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Repo(_) => Kind::Repo,
            Self::RepoImport(_) => Kind::RepoImport,
            Self::Run(_) => Kind::Run,
            Self::RunTemplate(_) => Kind::RunTemplate,
            Self::GitHost(_) => Kind::GitHost,
            Self::Secret(_) => Kind::Secret,
        }
    }

    pub fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Repo(repo) => &repo.metadata,
            Self::RepoImport(repo_import) => &repo_import.metadata,
            Self::Run(run) => &run.metadata,
            Self::RunTemplate(template) => &template.metadata,
            Self::GitHost(host) => &host.metadata,
            Self::Secret(secret) => &secret.metadata,
        }
    }

    pub fn metadata_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Repo(repo) => &mut repo.metadata,
            Self::RepoImport(repo_import) => &mut repo_import.metadata,
            Self::Run(run) => &mut run.metadata,
            Self::RunTemplate(template) => &mut template.metadata,
            Self::GitHost(host) => &mut host.metadata,
            Self::Secret(secret) => &mut secret.metadata,
        }
    }

    /// Returns `metadata.name`, or else `metadata.generateName`.
    pub fn get_display_name(&self) -> &str {
        let metadata = self.metadata();

        metadata.name.as_deref().or(metadata.generate_name.as_deref()).unwrap_or_default()
    }

    /// Returns true if both objects have the same kind and the same `spec`, or for Secrets the same `data`.
    pub fn has_same_content(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Repo(first), Self::Repo(second)) => first.spec == second.spec,
            (Self::RepoImport(first), Self::RepoImport(second)) => first.spec == second.spec,
            (Self::Run(first), Self::Run(second)) => first.spec == second.spec,
            (Self::RunTemplate(first), Self::RunTemplate(second)) => first.spec == second.spec,
            (Self::GitHost(first), Self::GitHost(second)) => first.spec == second.spec,
            (Self::Secret(first), Self::Secret(second)) => first.data == second.data,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::build_crds;

    /// Returns the recognized kind, or the pointer of the invalid field.
    fn recognize_kind(api_version: &str, kind: &str) -> Result<Option<Kind>, String> {
        Kind::from_manifest(&json!({"apiVersion": api_version, "kind": kind})).map_err(|error| error.pointer)
    }

    #[test]
    fn from_manifest_recognizes_every_crd() {
        for crd in build_crds() {
            let kind = recognize_kind("vitrine.dev/v1alpha1", &crd.spec.names.kind).unwrap().unwrap();

            assert_eq!(kind.to_string(), crd.spec.names.kind);
        }
    }

    #[test]
    fn from_manifest_ignores_same_kind_of_other_group() {
        assert_eq!(recognize_kind("tekton.dev/v1alpha1", "Run"), Ok(None));
    }

    #[test]
    fn from_manifest_rejects_misspelled_api_version() {
        for api_version in ["vitirne.dev/v1alpha1", "vitrine.example/v1alpha1", "vitrine.dev/v1", "v1alpha1"] {
            assert_eq!(recognize_kind(api_version, "Repo"), Err("/apiVersion".into()), "{api_version}");
        }
    }

    #[test]
    fn from_manifest_rejects_misspelled_kind() {
        assert_eq!(recognize_kind("vitrine.dev/v1alpha1", "RepoImports"), Err("/kind".into()));
    }

    #[test]
    fn from_manifest_ignores_secret_only_if_encrypted_with_sops() {
        let encrypted_secret = json!({"apiVersion": "v1", "kind": "Secret", "sops": {}});

        assert_eq!(Kind::from_manifest(&encrypted_secret).unwrap(), None);
        assert_eq!(recognize_kind("v1", "Secret"), Ok(Some(Kind::Secret)));
    }
}
