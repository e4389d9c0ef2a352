//! Parses `src/`, and builds the graph of the imports between its files.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Item, UseTree, Visibility, visit::Visit};

/// The segments of a Rust path, such as `["remote", "http"]`.
pub type ModulePath = Vec<String>;

/// Maps the module of each source file to the modules that the file imports from.
pub type ImportGraph = BTreeMap<ModulePath, BTreeSet<ModulePath>>;

type SourceFiles = BTreeMap<ModulePath, SourceFile>;

/// Files with one of these segments in their module path are not part of the graph.
const EXCLUDED_SEGMENTS: [&str; 3] = ["tests", "lib", "main"];

#[derive(Default)]
struct SourceFile {
    /// Maps the last segment of each `pub use` path to the whole path.
    re_exports: BTreeMap<String, ModulePath>,
    /// The paths of private `use` items, and every path in the code.
    used_paths: Vec<ModulePath>,
}

/// Returns each path that `tree` imports, with `prefix` prepended.
fn flatten_use_tree(mut prefix: ModulePath, tree: &UseTree) -> Vec<ModulePath> {
    match tree {
        UseTree::Path(path) => {
            prefix.push(path.ident.to_string());
            return flatten_use_tree(prefix, &path.tree);
        }
        UseTree::Group(group) => {
            return group.items.iter().flat_map(|item| flatten_use_tree(prefix.clone(), item)).collect();
        }
        UseTree::Name(name) if name.ident != "self" => prefix.push(name.ident.to_string()),
        UseTree::Rename(rename) => prefix.push(rename.ident.to_string()),
        UseTree::Name(_) | UseTree::Glob(_) => {}
    }
    vec![prefix]
}

impl SourceFile {
    fn parse(path: &Path) -> Self {
        let syntax_tree = syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap();
        let mut file = Self::default();
        file.visit_file(&syntax_tree);
        file
    }

    fn add_use_item(&mut self, item: &syn::ItemUse) {
        for path in flatten_use_tree(Vec::new(), &item.tree) {
            if matches!(item.vis, Visibility::Inherited) {
                self.used_paths.push(path);
            } else {
                self.re_exports.insert(path.last().unwrap().clone(), path);
            }
        }
    }
}

impl Visit<'_> for SourceFile {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(use_item) => self.add_use_item(use_item),
            // Inline modules hold unit tests, which may import anything.
            Item::Mod(_) => {}
            _ => syn::visit::visit_item(self, item),
        }
    }

    /// The path in `pub(super)` or `pub(crate)` is not an import.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.used_paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }
}

/// `relative_path` is the path of a source file below `src/`.
fn convert_file_path_to_module(relative_path: &Path) -> ModulePath {
    let stem = relative_path.with_extension("");
    let segments = stem.iter().map(|segment| segment.to_str().unwrap().to_owned());
    segments.filter(|segment| segment != "mod").collect()
}

fn parse_source_files() -> SourceFiles {
    let source_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let entries = walkdir::WalkDir::new(&source_directory).into_iter().flatten();

    let mut files = SourceFiles::new();
    for entry in entries.filter(|entry| entry.file_type().is_file()) {
        let module = convert_file_path_to_module(entry.path().strip_prefix(&source_directory).unwrap());
        let is_excluded = module.iter().any(|segment| EXCLUDED_SEGMENTS.contains(&segment.as_str()));
        if !is_excluded {
            files.insert(module, SourceFile::parse(entry.path()));
        }
    }
    files
}

/// Returns the module that defines the item at `path`, as written in `current_module`. Follows re-exports.
/// Returns `None` if `path` starts with an external crate or with a name that is already in scope.
fn resolve_defining_module(files: &SourceFiles, current_module: &ModulePath, path: &[String]) -> Option<ModulePath> {
    let mut module = current_module.clone();
    for (index, segment) in path.iter().enumerate() {
        let child_module = [&module[..], std::slice::from_ref(segment)].concat();
        match segment.as_str() {
            "crate" => module.clear(),
            "super" => _ = module.pop(),
            "self" => {}
            _ if files.contains_key(&child_module) => module = child_module,
            _ if index == 0 => return None,
            item_name => {
                return match files[&module].re_exports.get(item_name) {
                    Some(original_path) => resolve_defining_module(files, &module, original_path),
                    None => Some(module),
                };
            }
        }
    }
    Some(module)
}

pub fn build_import_graph() -> ImportGraph {
    let files = parse_source_files();

    let mut graph = ImportGraph::new();
    for (module, file) in &files {
        let dependencies = file
            .used_paths
            .iter()
            .filter_map(|path| resolve_defining_module(&files, module, path))
            .filter(|dependency| dependency != module)
            .collect();
        graph.insert(module.clone(), dependencies);
    }
    graph
}
