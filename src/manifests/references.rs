//! Checks the references between manifests: undeclared Repos, missing imports, and access that a GitHost or an imported
//! Repo does not allow.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use kube::ResourceExt;

use super::{diagnostic::FieldError, object::Object, suggest::Suggester};
use crate::{
    api::{GitHost, Repo, RepoImport, Run, RunTemplate},
    git::RemoteUrl,
    k8s::get_namespace,
    policy::{
        HostAuthorization,
        import_graph::{ImportCheck, ImportGraph, ImportProblem, TargetState},
    },
};

/// The names of Repos, keyed by namespace.
pub type RepoNamesByNamespace = BTreeMap<String, BTreeSet<String>>;

/// Where the manifests will be used. Only the host runner accepts a local path as a Repo's URL.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TargetEnvironment {
    Cluster,
    HostRunner,
}

pub struct ReferenceChecker<'a> {
    environment: TargetEnvironment,
    declared_repos: &'a RepoNamesByNamespace,
    /// The namespace and name of each Repo that has `snapshot.paths`.
    repos_with_snapshot_paths: HashSet<(String, String)>,
    git_hosts: Vec<Arc<GitHost>>,
    /// Keyed by namespace.
    import_graphs: HashMap<String, ImportGraph>,
    /// Keyed by namespace, and built when a namespace first needs a suggestion.
    suggesters: HashMap<String, Suggester<'a>>,
}

impl<'a> ReferenceChecker<'a> {
    pub fn new<'b>(
        objects: impl Iterator<Item = &'b Object>,
        declared_repos: &'a RepoNamesByNamespace,
        environment: TargetEnvironment,
    ) -> Self {
        let mut repos_with_snapshot_paths = HashSet::new();
        let mut git_hosts = Vec::new();
        let mut import_graphs = HashMap::<String, ImportGraph>::new();

        for object in objects {
            let namespace = object.metadata().namespace.clone().unwrap_or_default();
            match object {
                Object::Repo(repo) if repo.spec.snapshot.is_some() => {
                    repos_with_snapshot_paths.insert((namespace, repo.name_any()));
                }
                Object::RepoImport(repo_import) => import_graphs.entry(namespace).or_default().insert(repo_import),
                Object::GitHost(host) => git_hosts.push(Arc::new(GitHost::clone(host))),
                _ => {}
            }
        }

        Self {
            environment,
            declared_repos,
            repos_with_snapshot_paths,
            git_hosts,
            import_graphs,
            suggesters: HashMap::new(),
        }
    }

    pub fn check_object(&mut self, object: &Object) -> Vec<FieldError> {
        match object {
            Object::Repo(repo) => Vec::from_iter(self.check_repo(repo).err()),
            Object::RepoImport(repo_import) => self.check_repo_import(repo_import),
            Object::Run(run) => self.check_run(run),
            Object::RunTemplate(template) => self.check_template(template),
            Object::GitHost(_) | Object::Secret(_) => Vec::new(),
        }
    }

    fn check_repo(&self, repo: &Repo) -> Result<(), FieldError> {
        if self.environment == TargetEnvironment::Cluster && matches!(repo.spec.url.parse(), Ok(RemoteUrl::Local(_))) {
            let message = "spec.url is a local path, which a cluster rejects; use a URL, or pass --host to check the \
                manifests for the host runner";
            return Err(FieldError::new("/spec/url", message));
        }

        match HostAuthorization::find(&self.git_hosts, repo) {
            None => Ok(()),
            Some(Ok(authorization)) => check_host_permissions(repo, &authorization),
            // A public repository can be read without the GitHost's credential.
            Some(Err(_)) if self.is_probably_public(repo) => Ok(()),
            Some(Err(failure)) => Err(FieldError::new("/spec/url", failure.message)),
        }
    }

    fn is_probably_public(&self, repo: &Repo) -> bool {
        let mut matching_hosts = self.git_hosts.iter().filter(|host| host.matches_url_prefix(repo));

        matching_hosts.all(|host| host.is_unlisted_public_repo(repo))
    }

    fn check_repo_import(&mut self, repo_import: &RepoImport) -> Vec<FieldError> {
        let namespace = get_namespace(repo_import);
        let consumer = &repo_import.spec.repo_ref.name;
        let target = &repo_import.spec.target_ref.name;

        let check = ImportCheck {
            importer: consumer,
            target,
            has_history: repo_import.spec.history,
            importer_exists: self.is_repo_declared(namespace, consumer),
            target_state: self.get_target_state(namespace, target),
        };

        let mut errors = Vec::new();
        for problem in check.list_problems() {
            errors.push(match problem {
                ImportProblem::ImporterNotFound => {
                    self.build_undeclared_repo_error(namespace, consumer, "/spec/repoRef/name")
                }
                ImportProblem::TargetNotFound => {
                    self.build_undeclared_repo_error(namespace, target, "/spec/targetRef/name")
                }
                ImportProblem::HistoryRefused => FieldError::new("/spec/history", check.build_failure(problem).message),
            });
        }
        errors
    }

    fn get_target_state(&self, namespace: &str, target: &str) -> TargetState {
        if !self.is_repo_declared(namespace, target) {
            TargetState::Missing
        } else if self.repos_with_snapshot_paths.contains(&(namespace.into(), target.into())) {
            TargetState::PathRestricted
        } else {
            TargetState::Unrestricted
        }
    }

    fn check_run(&mut self, run: &Run) -> Vec<FieldError> {
        let namespace = get_namespace(run);
        let repo = &run.spec.repo_ref.name;

        let mut errors = Vec::new();
        errors.extend(self.check_repo_is_declared(namespace, repo, "/spec/repoRef/name").err());

        let graph = self.import_graphs.get(namespace);
        for (index, target) in run.spec.expect_imports.iter().enumerate() {
            let is_imported = graph.is_some_and(|graph| graph.iter_repo_imports_between(repo, target).next().is_some());
            if !is_imported {
                let message = format!(
                    "no RepoImport lets {repo} read {target}; declare one, or remove {target} from spec.expectImports"
                );
                errors.push(FieldError::new(format!("/spec/expectImports/{index}"), message));
            }
        }
        errors
    }

    fn check_template(&mut self, template: &RunTemplate) -> Vec<FieldError> {
        let namespace = get_namespace(template);

        let mut errors = Vec::new();
        if let Some(repo) = template.spec.get_repo_name() {
            errors.extend(self.check_repo_is_declared(namespace, &repo, "/spec/run/repoRef/name").err());
        }
        if let Some(watched_repo) = &template.spec.when_changed {
            errors.extend(self.check_repo_is_declared(namespace, &watched_repo.name, "/spec/whenChanged/name").err());
        }
        errors
    }

    /// Fails with an error at `pointer` if no manifest declares the Repo `repo` in `namespace`.
    fn check_repo_is_declared(&mut self, namespace: &str, repo: &str, pointer: &str) -> Result<(), FieldError> {
        if self.is_repo_declared(namespace, repo) {
            return Ok(());
        }
        Err(self.build_undeclared_repo_error(namespace, repo, pointer))
    }

    fn is_repo_declared(&self, namespace: &str, repo: &str) -> bool {
        self.declared_repos.get(namespace).is_some_and(|names| names.contains(repo))
    }

    fn build_undeclared_repo_error(&mut self, namespace: &str, repo: &str, pointer: &str) -> FieldError {
        let suggestion = match self.declared_repos.get(namespace) {
            Some(names) => {
                self.suggesters.entry(namespace.into()).or_insert_with(|| Suggester::new(names)).suggest(repo)
            }
            None => None,
        };

        let hint = suggestion.as_deref().unwrap_or("declare it, or add its file with -f");
        FieldError::new(pointer, format!("no Repo {repo} is declared in namespace {namespace}; {hint}"))
    }
}

/// Checks that the GitHost allows the push and forge settings of `repo`.
fn check_host_permissions(repo: &Repo, authorization: &HostAuthorization) -> Result<(), FieldError> {
    if repo.spec.push.as_ref().is_some_and(|push| !push.branches.is_empty()) {
        authorization.check_write_access().map_err(|failure| FieldError::new("/spec/push", failure.message))?;
    }

    if let Some(forge) = &repo.spec.forge
        && forge.secret_ref.is_none()
        && forge.api_url.is_some()
    {
        let result = authorization.resolve_forge_spec(Some(forge));
        result.map_err(|failure| FieldError::new("/spec/forge", failure.message))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn build_object<K: DeserializeOwned>(name: &str, spec: Value) -> Box<K> {
        from_value(json!({"metadata": {"name": name, "namespace": "team"}, "spec": spec})).unwrap()
    }

    fn build_import(target: &str) -> Box<RepoImport> {
        build_object("import", json!({"repoRef": {"name": "app"}, "targetRef": {"name": target}}))
    }

    /// Checks `objects` in a namespace that declares the Repos `app` and `lib`.
    fn list_invalid_fields(objects: &[Object], environment: TargetEnvironment) -> Vec<String> {
        let declared_repos = BTreeMap::from([("team".into(), BTreeSet::from(["app".into(), "lib".into()]))]);
        let mut checker = ReferenceChecker::new(objects.iter(), &declared_repos, environment);

        objects.iter().flat_map(|object| checker.check_object(object)).map(|error| error.pointer).collect()
    }

    #[test]
    fn local_path_is_valid_only_for_host_runner() {
        let objects = [Object::Repo(build_object("app", json!({"url": "/srv/app"})))];

        assert_eq!(list_invalid_fields(&objects, TargetEnvironment::Cluster), ["/spec/url"]);
        assert!(list_invalid_fields(&objects, TargetEnvironment::HostRunner).is_empty());
    }

    #[test]
    fn import_of_undeclared_repo_is_reported() {
        let objects = [Object::RepoImport(build_import("missing"))];

        assert_eq!(list_invalid_fields(&objects, TargetEnvironment::Cluster), ["/spec/targetRef/name"]);
    }

    #[test]
    fn history_of_repo_with_snapshot_paths_is_reported() {
        let target = build_object("lib", json!({"url": "https://example.com/lib", "snapshot": {"paths": ["docs"]}}));
        let mut repo_import = build_import("lib");
        repo_import.spec.history = true;

        let objects = [Object::Repo(target), Object::RepoImport(repo_import)];

        assert_eq!(list_invalid_fields(&objects, TargetEnvironment::Cluster), ["/spec/history"]);
    }

    #[test]
    fn expected_import_without_repo_import_is_reported() {
        let spec = json!({"repoRef": {"name": "app"}, "template": {}, "expectImports": ["lib", "other"]});

        let objects = [Object::Run(build_object("run", spec)), Object::RepoImport(build_import("lib"))];

        assert_eq!(list_invalid_fields(&objects, TargetEnvironment::Cluster), ["/spec/expectImports/1"]);
    }

    #[test]
    fn push_policy_under_read_only_git_host_is_reported() {
        let access = json!([{"namespaces": ["team"], "read": ["app"]}]);
        let host = json!({"url": "https://example.com", "secretRef": {"name": "bot"}, "access": access});
        let repo = json!({"url": "https://example.com/app", "push": {"branches": ["*"]}});

        let objects = [Object::GitHost(build_object("main", host)), Object::Repo(build_object("app", repo))];

        assert_eq!(list_invalid_fields(&objects, TargetEnvironment::Cluster), ["/spec/push"]);
    }
}
