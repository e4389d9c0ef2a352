//! Checks the two import rules in docs/architecture.md: source files form no import cycle, and a top-level module
//! imports only the modules above it in the table.

use std::fs;

use crate::import_graph::{ImportGraph, ModulePath, build_import_graph};

/// Repeatedly removes the modules that have no dependency or no importer left, since those cannot be on a cycle.
/// The result is empty if and only if `graph` has no cycle.
fn remove_acyclic_modules(mut graph: ImportGraph) -> ImportGraph {
    loop {
        let previous = graph.clone();
        graph.retain(|module, dependencies| {
            dependencies.retain(|dependency| previous.contains_key(dependency));
            let has_importer = previous.values().any(|imported_modules| imported_modules.contains(module));
            has_importer && !dependencies.is_empty()
        });

        if graph == previous {
            return graph;
        }
    }
}

fn format_import(module: &ModulePath, dependency: &ModulePath) -> String {
    format!("{} imports {}", module.join("::"), dependency.join("::"))
}

/// Returns the first cell of each row of the module table in docs/architecture.md.
fn read_documented_layers() -> Vec<String> {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/architecture.md")).unwrap();
    let (_, after_heading) = page.split_once("## Modules").expect("docs/architecture.md has no `Modules` section");
    let section = after_heading.split("\n## ").next().unwrap();
    section.lines().filter_map(|row| row.split('|').nth(1)).map(String::from).collect()
}

fn find_layer_index(layers: &[String], top_level_module: &str) -> usize {
    let quoted_name = format!("`{top_level_module}`");
    let index = layers.iter().position(|layer| layer.contains(&quoted_name));
    index.unwrap_or_else(|| panic!("the module table in docs/architecture.md has no row for {quoted_name}"))
}

#[test]
fn source_files_have_no_import_cycles() {
    let graph = build_import_graph();
    let import_count = graph.values().flatten().count();
    assert!(import_count > graph.len(), "the parser found only {import_count} imports in {} files", graph.len());

    let mut cyclic_imports = Vec::new();
    for (module, dependencies) in remove_acyclic_modules(graph) {
        cyclic_imports.extend(dependencies.iter().map(|dependency| format_import(&module, dependency)));
    }

    assert!(cyclic_imports.is_empty(), "these imports form at least one cycle:\n{}", cyclic_imports.join("\n"));
}

#[test]
fn module_imports_follow_documented_layer_order() {
    let layers = read_documented_layers();

    for (module, dependencies) in build_import_graph() {
        for dependency in dependencies.iter().filter(|dependency| dependency[0] != module[0]) {
            assert!(
                find_layer_index(&layers, &dependency[0]) < find_layer_index(&layers, &module[0]),
                "{}, which is not above it in the module table in docs/architecture.md",
                format_import(&module, dependency)
            );
        }
    }
}
