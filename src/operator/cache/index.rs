//! Secondary indexes over the objects of one namespace. All keys and values are object names.

use std::collections::{BTreeSet, HashMap};

use crate::policy::import_graph::ImportGraph;

#[derive(Default)]
pub struct NamespaceIndex {
    pub import_graph: ImportGraph,
    /// The unfinished Runs that work on each Repo or have it among their imports.
    pub runs_by_repo: MultiMap,
    pub pods_by_run: MultiMap,
    pub repos_by_secret: MultiMap,
    /// The RunTemplates that watch each Repo for changes.
    pub templates_by_repo: MultiMap,
    /// The Runs that each RunTemplate has triggered.
    pub runs_by_template: MultiMap,
}

impl NamespaceIndex {
    pub fn is_empty(&self) -> bool {
        self.import_graph.is_empty()
            && self.runs_by_repo.is_empty()
            && self.pods_by_run.is_empty()
            && self.repos_by_secret.is_empty()
            && self.templates_by_repo.is_empty()
            && self.runs_by_template.is_empty()
    }
}

/// Maps each key to a non-empty set of values.
#[derive(Default)]
pub struct MultiMap(HashMap<String, BTreeSet<String>>);

impl MultiMap {
    pub fn get(&self, key: &str) -> impl Iterator<Item = &String> + use<'_> {
        self.0.get(key).into_iter().flatten()
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes `value` from each of `old_keys`, and adds it to each of `new_keys`.
    pub fn replace_keys<'a>(
        &mut self,
        value: &str,
        old_keys: impl IntoIterator<Item = &'a str>,
        new_keys: impl IntoIterator<Item = &'a str>,
    ) {
        for key in old_keys {
            self.remove(key, value);
        }
        for key in new_keys {
            self.0.entry(key.into()).or_default().insert(value.into());
        }
    }

    fn remove(&mut self, key: &str, value: &str) {
        let Some(values) = self.0.get_mut(key) else { return };

        values.remove(value);
        if values.is_empty() {
            self.0.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replace_keys_moves_only_given_value() {
        let mut map = MultiMap::default();
        map.replace_keys("first", [], ["old"]);
        map.replace_keys("second", [], ["old"]);
        map.replace_keys("first", ["old"], ["new"]);

        assert_eq!(map.get("old").collect::<Vec<_>>(), ["second"]);
        assert_eq!(map.get("new").collect::<Vec<_>>(), ["first"]);
    }

    #[test]
    fn index_is_empty_after_last_value_is_removed() {
        let mut index = NamespaceIndex::default();
        index.pods_by_run.replace_keys("pod", [], ["run"]);
        assert!(!index.is_empty());

        index.pods_by_run.replace_keys("pod", ["run"], []);
        assert!(index.is_empty());
    }
}
