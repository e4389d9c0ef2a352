//! The import graph of one namespace, indexed in both directions, and the rules for which imports are valid and which
//! importers block a Repo's deletion.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use kube::ResourceExt;

use crate::{
    api::{Repo, RepoImport, RepoImportSpec},
    error::{Failure, Reason},
    util::Name,
};

/// Maps a Repo to its neighbors, and each neighbor to the names of the RepoImports that declare that edge.
type EdgeIndex = BTreeMap<Name, BTreeMap<Name, BTreeSet<String>>>;

/// A directed graph with an edge from each importing Repo (the consumer) to the Repo that it imports (the target).
#[derive(Debug, Default)]
pub struct ImportGraph {
    by_consumer: EdgeIndex,
    by_target: EdgeIndex,
}

fn insert_edge(index: &mut EdgeIndex, repo: &Name, neighbor: &Name, import_name: String) {
    index.entry(repo.clone()).or_default().entry(neighbor.clone()).or_default().insert(import_name);
}

/// Removes `import_name` from an edge, and then removes the map entries that have become empty.
fn remove_edge(index: &mut EdgeIndex, repo: &Name, neighbor: &Name, import_name: &str) {
    let Some(neighbors) = index.get_mut(repo) else { return };
    let Some(import_names) = neighbors.get_mut(neighbor) else { return };

    import_names.remove(import_name);
    if import_names.is_empty() {
        neighbors.remove(neighbor);
    }
    if neighbors.is_empty() {
        index.remove(repo);
    }
}

impl ImportGraph {
    pub fn insert(&mut self, repo_import: &RepoImport) {
        let consumer = &repo_import.spec.repo_ref.name;
        let target = &repo_import.spec.target_ref.name;

        insert_edge(&mut self.by_consumer, consumer, target, repo_import.name_any());
        insert_edge(&mut self.by_target, target, consumer, repo_import.name_any());
    }

    pub fn remove(&mut self, repo_import: &RepoImport) {
        let consumer = &repo_import.spec.repo_ref.name;
        let target = &repo_import.spec.target_ref.name;
        let import_name = repo_import.name_any();

        remove_edge(&mut self.by_consumer, consumer, target, &import_name);
        remove_edge(&mut self.by_target, target, consumer, &import_name);
    }

    pub fn is_empty(&self) -> bool {
        self.by_consumer.is_empty()
    }

    /// Iterates over the Repos that `consumer` imports directly, sorted and without duplicates.
    pub fn iter_imports(&self, consumer: &str) -> impl Iterator<Item = &Name> + use<'_> {
        self.by_consumer.get(consumer).into_iter().flat_map(BTreeMap::keys)
    }

    /// Iterates over the Repos that import `target` directly, sorted and without duplicates.
    pub fn iter_importers(&self, target: &str) -> impl Iterator<Item = &Name> + use<'_> {
        self.by_target.get(target).into_iter().flat_map(BTreeMap::keys)
    }

    /// Iterates over the names of the RepoImports by which `consumer` imports `target`.
    pub fn iter_repo_imports_between(&self, consumer: &str, target: &str) -> impl Iterator<Item = &String> + use<'_> {
        self.by_consumer.get(consumer).and_then(|targets| targets.get(target)).into_iter().flatten()
    }

    /// Iterates over the names of the RepoImports that have `repo` as their consumer or target.
    pub fn iter_repo_imports_referencing(&self, repo: &str) -> impl Iterator<Item = &String> + use<'_> {
        [self.by_consumer.get(repo), self.by_target.get(repo)]
            .into_iter()
            .flatten()
            .flat_map(BTreeMap::values)
            .flatten()
    }

    /// Returns the importers that block the deletion of `target`: those that are active, and those that an active Repo
    /// imports through a chain of terminating Repos. `get_state` returns the state of a Repo by name.
    pub fn find_blocking_importers(&self, target: &str, get_state: impl Fn(&str) -> DeletionState) -> Vec<Name> {
        let importers = self.iter_importers(target);

        importers.filter(|importer| self.is_reachable_from_active_repo(importer, target, &get_state)).cloned().collect()
    }

    /// Searches backwards from `start` for an active Repo. The search does not continue through `excluded_repo`.
    fn is_reachable_from_active_repo(
        &self,
        start: &Name,
        excluded_repo: &str,
        get_state: impl Fn(&str) -> DeletionState,
    ) -> bool {
        let mut visited = HashSet::from([excluded_repo]);
        let mut pending = vec![start];
        while let Some(repo) = pending.pop() {
            match get_state(repo) {
                DeletionState::Active => return true,
                DeletionState::Terminating if visited.insert(repo) => pending.extend(self.iter_importers(repo)),
                DeletionState::Terminating | DeletionState::Missing => {}
            }
        }
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletionState {
    Missing,
    Terminating,
    Active,
}

impl DeletionState {
    pub fn from_repo(repo: Option<&Repo>) -> Self {
        match repo {
            None => Self::Missing,
            Some(repo) if repo.metadata.deletion_timestamp.is_some() => Self::Terminating,
            Some(_) => Self::Active,
        }
    }
}

/// The state of an imported Repo that determines which imports of it are valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetState {
    Missing,
    /// The Repo sets `spec.snapshot.paths`.
    PathRestricted,
    Unrestricted,
}

impl TargetState {
    pub fn from_repo(repo: Option<&Repo>) -> Self {
        match repo {
            None => Self::Missing,
            Some(repo) if repo.spec.snapshot.is_some() => Self::PathRestricted,
            Some(_) => Self::Unrestricted,
        }
    }
}

/// A reason why an import has no effect or blocks the importer's Runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImportProblem {
    ImporterNotFound,
    TargetNotFound,
    /// The import grants the history of a path-restricted target. The history would expose the excluded files.
    HistoryRefused,
}

/// One import, with the state of its two Repos. The operator, the launch, `vitrine check` and the CLI all validate an
/// import through this type.
pub struct ImportCheck<'a> {
    pub importer: &'a str,
    pub target: &'a str,
    pub has_history: bool,
    pub importer_exists: bool,
    pub target_state: TargetState,
}

impl<'a> ImportCheck<'a> {
    /// `importer` and `target` are the Repos that `spec` names, if they exist.
    pub fn from_spec(spec: &'a RepoImportSpec, importer: Option<&Repo>, target: Option<&Repo>) -> Self {
        Self {
            importer: &spec.repo_ref.name,
            target: &spec.target_ref.name,
            has_history: spec.history,
            importer_exists: importer.is_some(),
            target_state: TargetState::from_repo(target),
        }
    }

    /// Returns all problems of the import, the importer's first.
    pub fn list_problems(&self) -> Vec<ImportProblem> {
        let mut problems = Vec::new();
        if !self.importer_exists {
            problems.push(ImportProblem::ImporterNotFound);
        }
        match self.target_state {
            TargetState::Missing => problems.push(ImportProblem::TargetNotFound),
            TargetState::PathRestricted if self.has_history => problems.push(ImportProblem::HistoryRefused),
            TargetState::PathRestricted | TargetState::Unrestricted => {}
        }
        problems
    }

    /// Fails with the first problem of the import.
    pub fn validate(&self) -> Result<(), Failure> {
        match self.list_problems().first() {
            Some(problem) => Err(self.build_failure(*problem)),
            None => Ok(()),
        }
    }

    pub fn build_failure(&self, problem: ImportProblem) -> Failure {
        let Self { importer, target, .. } = self;
        match problem {
            ImportProblem::ImporterNotFound => Reason::RepoNotFound.with_message(format!(
                "no Repo is named {importer}; the import takes effect when that Repo is created"
            )),
            ImportProblem::TargetNotFound => Reason::TargetNotFound
                .with_message(format!("no Repo is named {target}; Runs of {importer} are blocked until it is created")),
            ImportProblem::HistoryRefused => Reason::HistoryRefused.with_message(format!(
                "Repo {target} is restricted to its snapshot.paths, so its history cannot be granted; run \
                 `vitrine import add {importer} {target} --history=false`, or import a Repo without snapshot.paths"
            )),
        }
    }
}

impl<'a> FromIterator<&'a RepoImport> for ImportGraph {
    fn from_iter<I: IntoIterator<Item = &'a RepoImport>>(repo_imports: I) -> Self {
        let mut graph = Self::default();
        for repo_import in repo_imports {
            graph.insert(repo_import);
        }
        graph
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use serde_json::json;

    use super::{DeletionState::*, *};

    const REPO_COUNT: usize = 6;

    fn build_import(name: &str, consumer: &str, target: &str) -> RepoImport {
        let spec = json!({"repoRef": {"name": consumer}, "targetRef": {"name": target}});
        RepoImport::new(name, serde_json::from_value(spec).unwrap())
    }

    fn build_history_check(target_state: TargetState) -> ImportCheck<'static> {
        ImportCheck { importer: "app", target: "lib", has_history: true, importer_exists: true, target_state }
    }

    #[test]
    fn history_is_refused_only_for_path_restricted_target() {
        let failure = build_history_check(TargetState::PathRestricted).validate().unwrap_err();

        assert_eq!(failure.reason, Reason::HistoryRefused);
        assert!(build_history_check(TargetState::Unrestricted).validate().is_ok());
    }

    #[test]
    fn snapshot_of_path_restricted_target_is_valid() {
        let check = ImportCheck { has_history: false, ..build_history_check(TargetState::PathRestricted) };

        assert!(check.validate().is_ok());
    }

    #[test]
    fn list_problems_reports_both_missing_repos() {
        let check = ImportCheck { importer_exists: false, ..build_history_check(TargetState::Missing) };

        assert_eq!(check.list_problems(), [ImportProblem::ImporterNotFound, ImportProblem::TargetNotFound]);
    }

    #[test]
    fn edge_remains_until_last_duplicate_is_removed() {
        let duplicates = [build_import("first", "app", "lib"), build_import("second", "app", "lib")];
        let mut graph = ImportGraph::from_iter(&duplicates);

        graph.remove(&duplicates[0]);
        assert_eq!(Vec::from_iter(graph.iter_repo_imports_between("app", "lib")), ["second"]);

        graph.remove(&duplicates[1]);
        assert!(graph.is_empty());
        assert_eq!(graph.iter_importers("lib").count(), 0);
    }

    #[test]
    fn iter_imports_is_not_transitive() {
        let graph = ImportGraph::from_iter(&[build_import("a", "app", "lib"), build_import("b", "lib", "base")]);

        assert_eq!(Vec::from_iter(graph.iter_imports("app").map(Name::to_string)), ["lib"]);
    }

    /// Builds a complete graph of Repos named by index, and removes about three quarters of its edges. Returns the
    /// graph and the remaining edges.
    fn generate_graph(rng: &mut StdRng) -> (ImportGraph, Vec<(usize, usize)>) {
        let mut graph = ImportGraph::default();
        let mut edges = Vec::new();
        for consumer in 0..REPO_COUNT {
            for target in (0..REPO_COUNT).filter(|target| *target != consumer) {
                let repo_import = build_import("import", &consumer.to_string(), &target.to_string());
                graph.insert(&repo_import);

                if rng.random_ratio(1, 4) {
                    edges.push((consumer, target));
                } else {
                    graph.remove(&repo_import);
                }
            }
        }
        (graph, edges)
    }

    /// A reference implementation that propagates reachability from the active Repos to a fixed point.
    fn compute_reachability(states: [DeletionState; REPO_COUNT], edges: &[(usize, usize)]) -> [bool; REPO_COUNT] {
        let mut is_reachable = states.map(|state| state == Active);
        for _ in 0..REPO_COUNT {
            for &(consumer, target) in edges {
                is_reachable[target] |= is_reachable[consumer] && states[target] != Missing;
            }
        }
        is_reachable
    }

    #[test]
    fn deletion_is_blocked_only_if_reachable_from_active_repo() {
        let mut rng = StdRng::seed_from_u64(3);

        for _ in 0..500 {
            let states = [(); REPO_COUNT].map(|()| [Missing, Active, Terminating, Terminating][rng.random_range(0..4)]);
            let (graph, edges) = generate_graph(&mut rng);
            let is_reachable = compute_reachability(states, &edges);

            for repo in (0..REPO_COUNT).filter(|repo| states[*repo] == Terminating) {
                let importers =
                    graph.find_blocking_importers(&repo.to_string(), |name| states[name.parse::<usize>().unwrap()]);
                assert_eq!(!importers.is_empty(), is_reachable[repo], "Repo {repo} of {states:?} with {edges:?}");
            }
        }
    }
}
