//! Derives valid, unique Repo names from the paths of repositories on a git host.

use std::collections::{BTreeMap, HashMap};

use crate::util::Name;

/// Leaves room for a 9-character checksum suffix within the 63-character limit of a label value.
const MAX_NAME_LENGTH: usize = 54;
/// The name for a path that has no letters or digits.
const FALLBACK_NAME: &str = "repo";

/// Converts `Billing_API` to `billing-api`, `.github` to `dot-github`, and `web/shop` to `web-shop`.
pub fn derive_name(path: &str) -> Name {
    let mut name = path.to_lowercase();
    if name.parse::<Name>().is_err() {
        name = sanitize_path(&name);
    }

    name.truncate(MAX_NAME_LENGTH);
    let name = name.trim_end_matches(['-', '.']);
    name.parse().or_else(|_| FALLBACK_NAME.parse()).expect("the fallback name is valid")
}

fn sanitize_path(path: &str) -> String {
    let path = format!("/{path}").replace("/.", "/dot-");
    let labels: Vec<_> = path.split('.').map(sanitize_label).filter(|label| !label.is_empty()).collect();
    labels.join(".")
}

/// Joins the alphanumeric parts of `label` with dashes.
fn sanitize_label(label: &str) -> String {
    let parts = label.split(|character: char| !character.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join("-")
}

/// Returns a name for each of `paths`. A name gets the checksum of its path as a suffix if `is_taken` returns true
/// for it, or if several paths have that name. In the second case, a path that equals the name gets no suffix.
pub fn assign_unique_names<'a>(paths: &[&'a str], is_taken: impl Fn(&Name) -> bool) -> BTreeMap<&'a str, Name> {
    let mut path_counts = HashMap::<Name, usize>::new();
    for path in paths {
        *path_counts.entry(derive_name(path)).or_default() += 1;
    }

    let mut names = BTreeMap::new();
    for &path in paths {
        let name = derive_name(path);
        let is_ambiguous = path_counts[&name] > 1 && *name != *path;
        names.insert(path, if is_taken(&name) || is_ambiguous { append_checksum(&name, path) } else { name });
    }
    names
}

fn append_checksum(name: &Name, path: &str) -> Name {
    let checksum = crc32fast::hash(path.as_bytes());
    format!("{name}-{checksum:08x}").parse().expect("a valid name with a hex suffix is valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derive_name_keeps_valid_name() {
        for path in ["lib", "vue.js", "a--b"] {
            assert_eq!(&*derive_name(path), path);
        }
    }

    #[test]
    fn derive_name_replaces_invalid_characters() {
        let names = ["Billing_API", ".github", "web/.config", "_x_.-y"].map(|path| derive_name(path).to_string());
        assert_eq!(names, ["billing-api", "dot-github", "web-dot-config", "x.y"]);
    }

    #[test]
    fn derive_name_without_letters_or_digits_uses_fallback() {
        assert_eq!(&*derive_name("___"), FALLBACK_NAME);
    }

    #[test]
    fn derive_name_truncates_long_path() {
        assert_eq!(derive_name(&"x".repeat(300)).len(), MAX_NAME_LENGTH);
    }

    #[test]
    fn colliding_name_gets_checksum_unless_path_equals_name() {
        let names = assign_unique_names(&["Lib", "lib"], |_| false);

        assert_eq!(&*names["lib"], "lib");
        assert!(names["Lib"].starts_with("lib-"));
    }

    #[test]
    fn taken_name_gets_checksum() {
        assert!(assign_unique_names(&["lib"], |_| true)["lib"].starts_with("lib-"));
    }
}
