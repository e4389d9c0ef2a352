//! Parses `.gitmodules`.

use std::collections::BTreeSet;

use gix::bstr::{BStr, BString, ByteSlice};

pub struct Submodule {
    pub path: BString,
    /// The URL as written, which may be relative to the superproject's URL.
    pub url: String,
}

/// Returns the submodules that have both a path and a URL, or `None` if `content` is not in git's config format.
pub fn parse_gitmodules(content: &[u8]) -> Option<Vec<Submodule>> {
    let metadata = gix::config::file::Metadata::default();
    let config = gix::config::File::from_bytes_no_includes(content, metadata, Default::default()).ok()?;

    // Several sections may have the same name, and then describe one submodule.
    let sections = config.sections_by_name("submodule").into_iter().flatten();
    let names: BTreeSet<_> =
        sections.filter_map(|section| section.header().subsection_name().map(BStr::to_owned)).collect();

    let submodules = names.iter().filter_map(|name| {
        let path = config.string_by("submodule", Some(name.as_bstr()), "path")?.as_bytes().into();
        let url = config.string_by("submodule", Some(name.as_bstr()), "url")?.to_str_lossy().into_owned();
        Some(Submodule { path, url })
    });
    Some(submodules.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_gitmodules_skips_submodule_without_url() {
        let content = b"[submodule \"a\"]\npath = a\n[submodule \"b\"]\npath = vendor/b\nurl = ../b.git\n";

        let submodules = parse_gitmodules(content).unwrap();

        assert_eq!(submodules.len(), 1);
        assert_eq!(submodules[0].path, "vendor/b");
        assert_eq!(submodules[0].url, "../b.git");
    }

    #[test]
    fn parse_gitmodules_merges_sections_with_same_name() {
        let submodules = parse_gitmodules(b"[submodule \"a\"]\npath = a\n[submodule \"a\"]\nurl = ../a.git\n").unwrap();

        assert_eq!(submodules.len(), 1);
        assert_eq!(submodules[0].url, "../a.git");
    }

    #[test]
    fn parse_gitmodules_rejects_invalid_syntax() {
        assert!(parse_gitmodules(b"[submodule \"a").is_none());
    }
}
