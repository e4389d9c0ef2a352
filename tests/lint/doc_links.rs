//! Checks that every relative link in the manual points to an existing file and heading.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

/// Matches `](path#anchor)`, where both parts are optional. An absolute URL does not match, because it has a colon.
const RELATIVE_LINK_PATTERN: &str = r"\]\((?<path>[^):#]*)(?:#(?<anchor>[^)]+))?\)";

/// Returns the Markdown files in the project root and in `docs/`.
fn list_pages() -> Vec<PathBuf> {
    let project_root = Path::new(env!("CARGO_MANIFEST_DIR"));
    [project_root.to_owned(), project_root.join("docs")]
        .into_iter()
        .flat_map(|directory| fs::read_dir(directory).unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .collect()
}

/// Returns the anchor that GitHub generates for the Markdown line `heading`.
fn convert_heading_to_anchor(heading: &str) -> String {
    let mut title = heading.trim_start_matches('#').trim().to_lowercase();
    title.retain(|character| character.is_alphanumeric() || " -_".contains(character));
    title.replace(' ', "-")
}

fn has_anchor(page: &Path, anchor: &str) -> bool {
    let content = fs::read_to_string(page).unwrap();
    let mut headings = content.lines().filter(|line| line.starts_with('#'));
    headings.any(|heading| convert_heading_to_anchor(heading) == anchor)
}

#[test]
fn links_point_to_existing_files_and_headings() {
    let link_pattern = Regex::new(RELATIVE_LINK_PATTERN).unwrap();
    let mut link_count = 0;

    for page in list_pages() {
        let content = fs::read_to_string(&page).unwrap();
        for link in link_pattern.captures_iter(&content) {
            let target = match &link["path"] {
                "" => page.clone(),
                path => page.with_file_name(path),
            };
            assert!(target.exists(), "{}: the file in `{}` does not exist", page.display(), &link[0]);

            if let Some(anchor) = link.name("anchor") {
                let is_valid = has_anchor(&target, anchor.as_str());
                assert!(is_valid, "{}: the heading in `{}` does not exist", page.display(), &link[0]);
            }
            link_count += 1;
        }
    }

    assert!(link_count > 100, "RELATIVE_LINK_PATTERN matched only {link_count} links");
}
