//! `vitrine import suggest`: matches a clone's submodules and git dependencies against the registered Repos.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::Result;

use super::graph_source::GraphSourceArgs;
use crate::{
    api::RepoImport,
    cli::{
        binary_name::get_binary_name,
        dependency_scan::{self, DeclaredDependency, Dependency, ScanResult},
        global_args::GlobalArgs,
        import_graph::NamespaceGraph,
        output::{self, print_note},
    },
    git::url_alias::{NormalizedUrl, resolve_relative_url},
    util::{
        Name,
        text::{escape, escape_path, format_list},
    },
};

/// Print the `import add` commands that a Repo's submodules and git dependencies require
///
/// Reads .gitmodules and the npm, Python, Cargo and Go manifests in a local clone. Creates no RepoImport.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  vitrine import suggest app
  vitrine import suggest app -C ~/src/app -f clusters/prod")]
pub struct SuggestArgs {
    /// Name of the Repo from which the clone was made
    repo: Name,
    /// Path of the clone
    #[arg(short = 'C', long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    source: GraphSourceArgs,
}

#[derive(Default)]
struct DependencyMatches<'a> {
    /// Each Repo that the clone depends on, with the escaped paths of the files that declare the dependency.
    manifests_by_target: BTreeMap<&'a Name, BTreeSet<String>>,
    /// Each URL that matches no Repo, followed by the path of the declaring file.
    unregistered_urls: BTreeSet<String>,
    /// One for each file with an invalid URL. The URL is not quoted, because it may contain a token.
    warnings: BTreeSet<String>,
}

/// A Repo that can satisfy a dependency.
struct Candidate<'a> {
    name: &'a Name,
    url: NormalizedUrl,
    rank: CandidateRank,
}

/// Decides between several Repos that match one dependency. The fields are compared in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CandidateRank {
    is_own_repo: bool,
    is_imported: bool,
    /// With nested groups, several URLs can be prefixes of a Go module's path. The longest is the module's repository.
    url_length: usize,
}

impl SuggestArgs {
    pub fn run(self, global_args: &GlobalArgs) -> Result<()> {
        self.source.with_graph(global_args, &[&self.repo], |graph| self.print_suggestions(graph, global_args))
    }

    /// Stdout is a shell script, so it contains only validated Repo names and no text from the clone.
    fn print_suggestions(&self, graph: &NamespaceGraph, global_args: &GlobalArgs) -> Result<()> {
        let repo = &self.repo;
        let own_url = &graph.get_repo(repo)?.spec.url;
        let ScanResult { dependencies, mut warnings } = dependency_scan::scan_clone(&self.dir)?;
        let mut matches = match_dependencies(graph, repo, own_url, dependencies);
        warnings.append(&mut matches.warnings);

        let mut suggestion_count = 0;
        for (target, manifest_paths) in &matches.manifests_by_target {
            if graph.grants.iter().any(|grant| grants_history(grant, repo, target)) {
                continue;
            }
            suggestion_count += 1;

            let flags = global_args.format_flags();
            print_note(format_args!("{target} is named in {}", format_list(manifest_paths, 3)));
            output::print_line(format_args!("{} import add {repo} {target} --history{flags}", get_binary_name()))?;
        }

        for url in &matches.unregistered_urls {
            print_note(format_args!("no Repo provides the full repository {url}"));
        }
        for warning in &warnings {
            print_note(format_args!("warning: {warning}"));
        }

        if !warnings.is_empty() {
            print_note("the suggestions may be incomplete; check the files that the warnings name");
        } else if matches.manifests_by_target.is_empty() {
            print_note("nothing to add: the clone references no other registered Repo");
        } else if suggestion_count == 0 {
            print_note(format_args!("nothing to add: {repo} already imports each Repo that the clone references"));
        }
        Ok(())
    }
}

fn grants_history(grant: &RepoImport, repo: &Name, target: &Name) -> bool {
    grant.spec.history && grant.spec.repo_ref.name == *repo && grant.spec.target_ref.name == *target
}

/// Finds the Repo for each of `dependencies`. `own_url` is the URL of `repo`, which relative URLs are based on.
fn match_dependencies<'a>(
    graph: &'a NamespaceGraph,
    repo: &Name,
    own_url: &str,
    dependencies: Vec<DeclaredDependency>,
) -> DependencyMatches<'a> {
    let candidates = list_candidates(graph, repo);

    let mut matches = DependencyMatches::default();
    for DeclaredDependency { manifest_path, dependency } in dependencies {
        let manifest_path = escape_path(manifest_path);
        let target = match dependency {
            Dependency::Url(url) => {
                let url = resolve_relative_url(own_url, &url);
                let Some(normalized_url) = NormalizedUrl::parse(&url) else {
                    matches.warnings.insert(format!("{manifest_path}: skipped a git URL that is not valid"));
                    continue;
                };

                let target = select_candidate(&candidates, |repo_url| normalized_url.is_equivalent_to(repo_url));
                if target.is_none() {
                    matches.unregistered_urls.insert(format!("{} ({manifest_path})", escape(url)));
                }
                target
            }
            // An unregistered Go module is not reported, because most modules come from a proxy.
            Dependency::GoModule(module) => {
                select_candidate(&candidates, |repo_url| repo_url.contains_go_module(&module))
            }
        };

        if let Some(target) = target
            && target != repo
        {
            matches.manifests_by_target.entry(target).or_default().insert(manifest_path);
        }
    }
    matches
}

fn list_candidates<'a>(graph: &'a NamespaceGraph, own_repo: &Name) -> Vec<Candidate<'a>> {
    let mut candidates = Vec::new();
    for (name, repo) in &graph.repos {
        // git needs the full repository, which a Repo with `spec.snapshot` does not provide.
        if repo.spec.snapshot.is_none()
            && let Some(url) = NormalizedUrl::parse(&repo.spec.url)
        {
            let rank = CandidateRank {
                is_own_repo: name == own_repo,
                is_imported: graph.index.iter_repo_imports_between(own_repo, name).next().is_some(),
                url_length: repo.spec.url.len(),
            };
            candidates.push(Candidate { name, url, rank });
        }
    }
    candidates
}

/// Returns the name of the matching candidate with the highest rank. The first candidate wins a tie.
fn select_candidate<'a>(
    candidates: &[Candidate<'a>],
    matches_url: impl Fn(&NormalizedUrl) -> bool,
) -> Option<&'a Name> {
    let matching = candidates.iter().filter(|candidate| matches_url(&candidate.url));
    matching.rev().max_by_key(|candidate| candidate.rank).map(|candidate| candidate.name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::import_graph::build_test_graph;

    /// Matches one `dependency` of the Repo `app`, which is declared in the file `manifest`.
    fn match_dependency(graph: &NamespaceGraph, dependency: Dependency) -> DependencyMatches<'_> {
        let declared = DeclaredDependency { manifest_path: "manifest".into(), dependency };
        match_dependencies(graph, &"app".parse().unwrap(), "https://example.com/app.git", vec![declared])
    }

    fn list_targets(matches: &DependencyMatches) -> Vec<String> {
        matches.manifests_by_target.keys().map(ToString::to_string).collect()
    }

    #[test]
    fn relative_submodule_url_matches_repo() {
        let graph = build_test_graph(&["app", "lib"], &[]);
        assert_eq!(list_targets(&match_dependency(&graph, Dependency::Url("../lib.git".into()))), ["lib"]);
    }

    #[test]
    fn dependency_on_own_repo_is_ignored() {
        let graph = build_test_graph(&["app"], &[]);
        let matches = match_dependency(&graph, Dependency::Url("https://example.com/app".into()));

        assert!(matches.manifests_by_target.is_empty());
        assert!(matches.unregistered_urls.is_empty());
    }

    #[test]
    fn already_imported_repo_is_preferred() {
        let mut graph = build_test_graph(&["app", "lib", "mirror"], &[("app", "mirror")]);
        graph.repos.get_mut("mirror").unwrap().spec.url = "git@example.com:lib".into();

        let matches = match_dependency(&graph, Dependency::GoModule("example.com/lib/v2".into()));
        assert_eq!(list_targets(&matches), ["mirror"]);
    }

    #[test]
    fn invalid_url_is_reported_without_its_text() {
        let graph = build_test_graph(&["app"], &[]);
        let matches = match_dependency(&graph, Dependency::Url("rsync://example.com/lib".into()));

        assert_eq!(Vec::from_iter(matches.warnings), ["manifest: skipped a git URL that is not valid"]);
    }

    #[test]
    fn unregistered_url_is_reported() {
        let graph = build_test_graph(&["app"], &[]);
        let matches = match_dependency(&graph, Dependency::Url("https://example.com/lib".into()));

        assert_eq!(Vec::from_iter(matches.unregistered_urls), ["https://example.com/lib (manifest)"]);
    }
}
