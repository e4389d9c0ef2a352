//! Collects the objects and the diagnostics of a set of manifest files, and groups the objects by namespace.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::Value;

use super::{
    diagnostic::{Diagnostic, FieldError},
    loader::{RawManifest, SourceFile},
    object::{Kind, Object, get_nonempty_str},
    references::{ReferenceChecker, RepoNamesByNamespace, TargetEnvironment},
    reloadable::Reloadable,
    validation,
};
use crate::{
    api::{GitHost, Repo, RepoImport},
    git::RemoteUrl,
    util::Name,
};

const NAME_POINTER: &str = "/metadata/name";
const NAMESPACE_POINTER: &str = "/metadata/namespace";
const SECRET_NAME_POINTERS: [&str; 2] = ["/spec/secretRef/name", "/spec/forge/secretRef/name"];

/// The objects of one namespace. A Repo's local path is absolute.
#[derive(Default)]
pub struct NamespaceManifests {
    pub namespace: String,
    pub repos: BTreeMap<Name, Repo>,
    pub repo_imports: Vec<RepoImport>,
    pub cluster_wide: Arc<ClusterWideObjects>,
}

/// The GitHosts and Secrets of all namespaces. Without a cluster there is no operator's namespace, so a GitHost takes
/// effect in whichever namespace it is declared.
#[derive(Default)]
pub struct ClusterWideObjects {
    pub git_hosts: Vec<Reloadable<GitHost>>,
    /// Keyed by namespace and name. Each Secret's `stringData` is merged into its `data`.
    pub secrets: BTreeMap<(String, String), Reloadable<Secret>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ObjectKey {
    kind: Kind,
    namespace: String,
    /// Empty if the manifest has no `metadata.name`.
    name: String,
}

struct SourceLocation {
    /// An index into `ManifestSet::sources`.
    source_index: usize,
    /// A JSON pointer to the object, relative to the list of the file's documents.
    pointer: String,
}

/// A manifest of a known kind, before validation.
struct RecognizedManifest {
    kind: Kind,
    location: SourceLocation,
    value: Value,
}

struct DeclaredObject {
    location: SourceLocation,
    object: Object,
}

/// The valid objects of a set of files, and the diagnostics of the invalid objects.
#[derive(Default)]
pub struct ManifestSet {
    sources: Vec<SourceFile>,
    /// The namespace of the objects that have no `metadata.namespace`.
    default_namespace: String,
    objects: Vec<DeclaredObject>,
    /// The index in `objects` of each named object.
    object_indexes: BTreeMap<ObjectKey, usize>,
    /// Includes invalid Repos, so that a reference to an invalid Repo does not cause a second diagnostic.
    declared_repos: RepoNamesByNamespace,
    diagnostics: Vec<Diagnostic>,
}

/// The number of valid objects of each kind.
#[derive(Debug, Default, PartialEq)]
pub struct ObjectCounts {
    pub repos: usize,
    pub repo_imports: usize,
    pub runs: usize,
    pub run_templates: usize,
    pub git_hosts: usize,
}

impl ManifestSet {
    /// Reads each of `paths`, which may be a file, a directory, or `-` for stdin.
    ///
    /// An object without a namespace is assigned to `namespace`. If that is `None` and the other objects all name the
    /// same namespace, that namespace is used, because `kubectl apply -n` would accept no other. The fallback is
    /// `default`.
    pub fn read(paths: &[PathBuf], namespace: Option<&str>) -> io::Result<Self> {
        let mut set = Self { sources: SourceFile::open_all(paths)?, ..Self::default() };
        let manifests = set.parse_sources();
        set.default_namespace = namespace.or_else(|| find_only_namespace(&manifests)).unwrap_or("default").to_owned();

        // A Secret that no Repo or GitHost references belongs to other software, and is not validated.
        let referenced_secrets = set.collect_referenced_secrets(&manifests);
        for manifest in manifests {
            let name = get_nonempty_str(&manifest.value, NAME_POINTER).unwrap_or_default();
            let key = set.build_object_key(manifest.kind, &manifest.value, name);
            if key.kind != Kind::Secret || referenced_secrets.contains(&key) {
                set.add_manifest(key, manifest);
            }
        }

        set.diagnostics.sort();
        Ok(set)
    }

    /// Returns the manifests of known kinds, and records a diagnostic for each syntax error or misspelled kind.
    fn parse_sources(&mut self) -> Vec<RecognizedManifest> {
        let mut manifests = Vec::new();
        for (source_index, source) in self.sources.iter().enumerate() {
            let raw_manifests = match source.parse_objects() {
                Ok(raw_manifests) => raw_manifests,
                Err(diagnostic) => {
                    self.diagnostics.push(diagnostic);
                    continue;
                }
            };

            for RawManifest { pointer, value } in raw_manifests {
                match Kind::from_manifest(&value) {
                    Ok(Some(kind)) => {
                        let location = SourceLocation { source_index, pointer };
                        manifests.push(RecognizedManifest { kind, location, value });
                    }
                    Ok(None) => {}
                    Err(error) => self.diagnostics.push(source.build_diagnostic(&pointer, error)),
                }
            }
        }
        manifests
    }

    fn collect_referenced_secrets(&self, manifests: &[RecognizedManifest]) -> BTreeSet<ObjectKey> {
        let mut secrets = BTreeSet::new();
        for manifest in manifests {
            for pointer in SECRET_NAME_POINTERS {
                if let Some(name) = get_nonempty_str(&manifest.value, pointer) {
                    secrets.insert(self.build_object_key(Kind::Secret, &manifest.value, name));
                }
            }
        }
        secrets
    }

    /// Builds the key of the object `name` in the namespace of `manifest`.
    fn build_object_key(&self, kind: Kind, manifest: &Value, name: &str) -> ObjectKey {
        let namespace = get_nonempty_str(manifest, NAMESPACE_POINTER).unwrap_or(&self.default_namespace);

        ObjectKey { kind, namespace: namespace.into(), name: name.into() }
    }

    fn add_manifest(&mut self, key: ObjectKey, manifest: RecognizedManifest) {
        let RecognizedManifest { kind, location, value } = manifest;
        if kind == Kind::Repo {
            self.declared_repos.entry(key.namespace.clone()).or_default().insert(key.name.clone());
        }

        let mut object = match validation::parse_object(kind, value) {
            Ok(object) => object,
            Err(errors) => {
                for error in errors {
                    self.add_diagnostic(&key, &location, error);
                }
                return;
            }
        };
        object.metadata_mut().namespace = Some(key.namespace.clone());
        if let Object::Repo(repo) = &mut object {
            resolve_local_path(repo, &self.sources[location.source_index].base_directory);
        }

        if let Some(&first_index) = self.object_indexes.get(&key) {
            if let Err(error) = self.check_duplicate(&self.objects[first_index], &object) {
                self.add_diagnostic(&key, &location, error);
            }
            return;
        }

        // Objects that use `generateName` are never duplicates.
        if !key.name.is_empty() {
            self.object_indexes.insert(key, self.objects.len());
        }
        self.objects.push(DeclaredObject { location, object });
    }

    /// An object may be declared more than once, if each declaration has the same content.
    fn check_duplicate(&self, first: &DeclaredObject, duplicate: &Object) -> Result<(), FieldError> {
        if first.object.has_same_content(duplicate) {
            return Ok(());
        }

        let source = &self.sources[first.location.source_index];
        let line = source.find_line(&first.location.pointer, NAME_POINTER);
        let message = format!("is declared differently at {}:{line}; remove one of the declarations", source.name);
        Err(FieldError::new(NAME_POINTER, message))
    }

    fn add_diagnostic(&mut self, key: &ObjectKey, location: &SourceLocation, error: FieldError) {
        let diagnostic = self.build_diagnostic(location, error.with_object_name(key.kind, &key.name));
        self.diagnostics.push(diagnostic);
    }

    fn build_diagnostic(&self, location: &SourceLocation, error: FieldError) -> Diagnostic {
        self.sources[location.source_index].build_diagnostic(&location.pointer, error)
    }

    /// Returns the errors within individual objects, sorted by file and line.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    /// Returns [`Self::diagnostics`] and the errors in the references between objects, sorted by file and line.
    pub fn check(&self, environment: TargetEnvironment) -> Vec<Diagnostic> {
        let objects = self.objects.iter().map(|declared| &declared.object);
        let mut checker = ReferenceChecker::new(objects, &self.declared_repos, environment);

        let mut diagnostics = self.diagnostics.clone();
        for DeclaredObject { location, object } in &self.objects {
            for error in checker.check_object(object) {
                let error = error.with_object_name(object.kind(), object.get_display_name());
                diagnostics.push(self.build_diagnostic(location, error));
            }
        }

        diagnostics.sort();
        diagnostics
    }

    pub fn count_objects_by_kind(&self) -> ObjectCounts {
        let mut counts = ObjectCounts::default();
        for declared in &self.objects {
            match declared.object {
                Object::Repo(_) => counts.repos += 1,
                Object::RepoImport(_) => counts.repo_imports += 1,
                Object::Run(_) => counts.runs += 1,
                Object::RunTemplate(_) => counts.run_templates += 1,
                Object::GitHost(_) => counts.git_hosts += 1,
                Object::Secret(_) => {}
            }
        }
        counts
    }

    /// Groups the objects by namespace. The result includes the default namespace, even if it has no objects.
    pub fn into_namespaces(self) -> BTreeMap<String, NamespaceManifests> {
        let mut namespaces = BTreeMap::<String, NamespaceManifests>::new();
        namespaces.entry(self.default_namespace).or_default();
        let mut cluster_wide = ClusterWideObjects::default();

        for DeclaredObject { location, object } in self.objects {
            let namespace = object.metadata().namespace.clone().unwrap_or_default();
            let manifests = namespaces.entry(namespace.clone()).or_default();
            let path = &self.sources[location.source_index].path;

            match object {
                Object::Repo(repo) => {
                    if let Ok(name) = repo.name_any().parse() {
                        manifests.repos.insert(name, *repo);
                    }
                }
                Object::RepoImport(repo_import) => manifests.repo_imports.push(*repo_import),
                Object::GitHost(host) => cluster_wide.git_hosts.push(Reloadable::new(*host, path.clone())),
                Object::Secret(secret) => {
                    cluster_wide.secrets.insert((namespace, secret.name_any()), Reloadable::new(*secret, path.clone()));
                }
                Object::Run(_) | Object::RunTemplate(_) => {}
            }
        }

        let cluster_wide = Arc::new(cluster_wide);
        for (namespace, manifests) in &mut namespaces {
            manifests.namespace = namespace.clone();
            manifests.cluster_wide = cluster_wide.clone();
        }
        namespaces
    }
}

/// Returns the namespace that `manifests` name, if they name exactly one. GitHosts and Secrets are ignored, because
/// they may belong to the operator's namespace.
fn find_only_namespace(manifests: &[RecognizedManifest]) -> Option<&str> {
    let namespaces: BTreeSet<&str> = manifests
        .iter()
        .filter(|manifest| !matches!(manifest.kind, Kind::Secret | Kind::GitHost))
        .filter_map(|manifest| get_nonempty_str(&manifest.value, NAMESPACE_POINTER))
        .collect();

    if namespaces.len() == 1 { namespaces.first().copied() } else { None }
}

/// If the URL of `repo` is a relative path, resolves it against `base_directory`.
fn resolve_local_path(repo: &mut Repo, base_directory: &Path) {
    if let Ok(RemoteUrl::Local(path)) = repo.spec.url.parse()
        && path.is_relative()
    {
        let absolute_path: PathBuf = base_directory.join(path).components().collect();
        repo.spec.url = absolute_path.to_string_lossy().into_owned();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_repo_manifest(metadata: Value, url: &str) -> Value {
        json!({"apiVersion": "vitrine.dev/v1alpha1", "kind": "Repo", "metadata": metadata, "spec": {"url": url}})
    }

    /// Reads `manifests` from one temporary file.
    fn read_manifests(manifests: &[Value]) -> ManifestSet {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, json!({"kind": "List", "items": manifests}).to_string()).unwrap();

        ManifestSet::read(&[file.path().into()], None).unwrap()
    }

    #[test]
    fn object_without_namespace_joins_only_named_namespace() {
        let set = read_manifests(&[
            build_repo_manifest(json!({"name": "app", "namespace": "team"}), "/app"),
            build_repo_manifest(json!({"name": "lib"}), "/lib"),
        ]);

        assert_eq!(set.into_namespaces()["team"].repos.len(), 2);
    }

    #[test]
    fn object_without_namespace_joins_default_if_several_are_named() {
        let set = read_manifests(&[
            build_repo_manifest(json!({"name": "app", "namespace": "first"}), "/app"),
            build_repo_manifest(json!({"name": "app", "namespace": "second"}), "/app"),
            build_repo_manifest(json!({"name": "lib"}), "/lib"),
        ]);

        assert!(set.into_namespaces()["default"].repos.contains_key("lib"));
    }

    #[test]
    fn identical_duplicate_is_counted_once() {
        let repo = build_repo_manifest(json!({"name": "app"}), "/app");

        let set = read_manifests(&[repo.clone(), repo]);

        assert!(set.diagnostics().is_empty());
        assert_eq!(set.count_objects_by_kind(), ObjectCounts { repos: 1, ..ObjectCounts::default() });
    }

    #[test]
    fn conflicting_duplicate_is_reported() {
        let manifests = ["/first", "/second"].map(|url| build_repo_manifest(json!({"name": "app"}), url));

        assert_eq!(read_manifests(&manifests).diagnostics().len(), 1);
    }

    #[test]
    fn invalid_secret_is_reported_only_if_referenced() {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "git"}, "data": {"key": "!"}});
        let mut repo = build_repo_manifest(json!({"name": "app"}), "/app");
        assert!(read_manifests(&[repo.clone(), secret.clone()]).diagnostics().is_empty());

        repo["spec"]["secretRef"] = json!({"name": "git"});

        assert_eq!(read_manifests(&[repo, secret]).diagnostics().len(), 1);
    }
}
