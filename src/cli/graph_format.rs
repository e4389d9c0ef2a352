//! Renders the import graph of a namespace as a tree, Mermaid, DOT, JSON or YAML.
//! The tree is two levels deep, because imports are not transitive.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Write},
};

use anyhow::Result;
use serde::Serialize;

use super::{
    import_graph::NamespaceGraph,
    output::{self, OutputFormat, print_note},
};
use crate::{error::Reason, util::Name};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum GraphFormat {
    Tree,
    Mermaid,
    Dot,
    Json,
    Yaml,
}

/// The part of the graph to render. Both lists are sorted.
#[derive(Serialize)]
struct GraphView<'a> {
    repos: Vec<Node<'a>>,
    imports: Vec<Edge<'a>>,
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a Name,
    /// True if a RepoImport references the Repo, but the Repo does not exist.
    #[serde(rename = "missing")]
    is_missing: bool,
}

#[derive(Serialize)]
struct Edge<'a> {
    repo: &'a Name,
    target: &'a Name,
    #[serde(rename = "broken", skip_serializing_if = "Option::is_none")]
    broken_reason: Option<Reason>,
}

impl GraphFormat {
    /// Prints all of `graph`, or only the imports from and to `selected_repo`.
    pub fn print(self, graph: &NamespaceGraph, selected_repo: Option<&Name>) -> Result<()> {
        let view = GraphView::from_graph(graph, selected_repo);

        let mut text = String::new();
        match self {
            Self::Tree if view.repos.is_empty() => {
                print_note(format_args!("no Repos in namespace {}", graph.namespace));
            }
            Self::Tree => view.write_tree(&mut text, selected_repo)?,
            Self::Mermaid => view.write_mermaid(&mut text)?,
            Self::Dot => view.write_dot(&mut text)?,
            Self::Json => return OutputFormat::Json.print(&view),
            Self::Yaml => return OutputFormat::Yaml.print(&view),
        }
        output::write_stdout(text)
    }
}

impl Node<'_> {
    fn format_label(&self) -> String {
        if self.is_missing { format!("{} (missing)", self.name) } else { self.name.to_string() }
    }
}

impl<'a> GraphView<'a> {
    fn from_graph(graph: &'a NamespaceGraph, selected_repo: Option<&Name>) -> Self {
        let is_selected = |name: &Name| selected_repo.is_none_or(|selected| selected == name);

        let mut names: BTreeSet<&Name> = graph.repos.keys().filter(|name| is_selected(name)).collect();
        let mut broken_reasons_by_pair = BTreeMap::<_, Option<Reason>>::new();
        for grant in &graph.grants {
            let repo = &grant.spec.repo_ref.name;
            let target = &grant.spec.target_ref.name;
            if is_selected(repo) || is_selected(target) {
                names.extend([repo, target]);
                // An edge is broken if any of the RepoImports that declare it is broken.
                let broken_reason = broken_reasons_by_pair.entry((repo, target)).or_default();
                *broken_reason = broken_reason.or(graph.find_broken_grant_reason(grant));
            }
        }

        let nodes = names.into_iter().map(|name| Node { name, is_missing: !graph.repos.contains_key(name) });
        let edges = broken_reasons_by_pair.into_iter().map(|((repo, target), broken_reason)| Edge {
            repo,
            target,
            broken_reason,
        });
        Self { repos: nodes.collect(), imports: edges.collect() }
    }

    fn write_tree(&self, text: &mut String, selected_repo: Option<&Name>) -> fmt::Result {
        let edge_groups = self.imports.chunk_by(|left, right| left.repo == right.repo);
        let edges_by_repo: BTreeMap<_, _> = edge_groups.map(|edges| (edges[0].repo, edges)).collect();

        for node in &self.repos {
            let edges = edges_by_repo.get(node.name).copied().unwrap_or_default();
            // The imports of an unselected Repo are filtered out, so a line without children would be misleading.
            let is_unselected = selected_repo.is_some_and(|selected| selected != node.name);
            if edges.is_empty() && (node.is_missing || is_unselected) {
                continue;
            }

            writeln!(text, "{}", node.format_label())?;
            for (index, edge) in edges.iter().enumerate() {
                let connector = if index + 1 == edges.len() { "└──" } else { "├──" };
                let suffix = edge.broken_reason.map_or_default(|reason| format!(" (broken: {reason})"));
                writeln!(text, "{connector} {}{suffix}", edge.target)?;
            }
        }
        Ok(())
    }

    /// Identifies nodes by index, because Mermaid would parse a name such as `end` or `a--b` as syntax.
    fn write_mermaid(&self, text: &mut String) -> fmt::Result {
        writeln!(text, "flowchart LR")?;
        for (index, node) in self.repos.iter().enumerate() {
            let class = if node.is_missing { ":::missing" } else { "" };
            writeln!(text, "  r{index}[\"{}\"]{class}", node.format_label())?;
        }
        for edge in &self.imports {
            let arrow = edge.broken_reason.map_or("-->".into(), |reason| format!("-. {reason} .->"));
            writeln!(text, "  r{} {arrow} r{}", self.get_node_index(edge.repo), self.get_node_index(edge.target))?;
        }

        if self.repos.iter().any(|node| node.is_missing) {
            writeln!(text, "  classDef missing stroke:red,stroke-dasharray:4")?;
        }
        Ok(())
    }

    fn get_node_index(&self, name: &Name) -> usize {
        self.repos.partition_point(|node| node.name < name)
    }

    fn write_dot(&self, text: &mut String) -> fmt::Result {
        writeln!(text, "digraph imports {{\n  rankdir=LR;\n  node [shape=box];")?;
        for node in &self.repos {
            let attributes = if node.is_missing { format_dot_error_attributes(node.format_label()) } else { "".into() };
            writeln!(text, "  \"{}\"{attributes};", node.name)?;
        }
        for edge in &self.imports {
            let attributes = edge.broken_reason.map_or_default(format_dot_error_attributes);
            writeln!(text, "  \"{}\" -> \"{}\"{attributes};", edge.repo, edge.target)?;
        }
        writeln!(text, "}}")
    }
}

fn format_dot_error_attributes(label: impl fmt::Display) -> String {
    format!(" [label=\"{label}\", color=red, style=dashed]")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cli::import_graph::build_test_graph;

    fn render_tree(graph: &NamespaceGraph, selected_repo: Option<&Name>) -> String {
        let mut text = String::new();
        GraphView::from_graph(graph, selected_repo).write_tree(&mut text, selected_repo).unwrap();
        text
    }

    #[test]
    fn tree_marks_broken_import() {
        let graph = build_test_graph(&["app", "lib"], &[("app", "lib"), ("app", "absent")]);
        assert_eq!(render_tree(&graph, None), "app\n├── absent (broken: TargetNotFound)\n└── lib\nlib\n");
    }

    #[test]
    fn tree_for_selected_repo_omits_imports_of_targets() {
        let graph = build_test_graph(&["app", "lib", "proto"], &[("app", "lib"), ("lib", "proto")]);
        assert_eq!(render_tree(&graph, Some(&"app".parse().unwrap())), "app\n└── lib\n");
    }

    #[test]
    fn json_lists_duplicate_grant_once_with_missing_target() {
        let graph = build_test_graph(&["app"], &[("app", "lib"), ("app", "lib")]);
        let expected = json!({
            "repos": [{"name": "app", "missing": false}, {"name": "lib", "missing": true}],
            "imports": [{"repo": "app", "target": "lib", "broken": "TargetNotFound"}],
        });
        assert_eq!(json!(GraphView::from_graph(&graph, None)), expected);
    }

    #[test]
    fn mermaid_identifies_nodes_by_index() {
        let graph = build_test_graph(&["app", "end"], &[("app", "end")]);
        let mut text = String::new();
        GraphView::from_graph(&graph, None).write_mermaid(&mut text).unwrap();

        assert_eq!(text, "flowchart LR\n  r0[\"app\"]\n  r1[\"end\"]\n  r0 --> r1\n");
    }
}
