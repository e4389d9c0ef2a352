//! Extracts git dependencies from `package.json` and `pnpm-workspace.yaml`, in the forms of npm, pnpm, Yarn and Bun.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{
    findings::{Findings, SyntaxError},
    git_url::normalize_git_url,
};

/// Every string at any depth of these fields is a specifier.
const SPECIFIER_POINTERS: [&str; 13] = [
    "/dependencies",
    "/devDependencies",
    "/optionalDependencies",
    "/peerDependencies",
    "/overrides",
    "/resolutions",
    "/packageExtensions",
    "/catalog",
    "/catalogs",
    "/pnpm/overrides",
    "/pnpm/packageExtensions",
    "/workspaces/catalog",
    "/workspaces/catalogs",
];
/// Each shorthand protocol, with the host to which it expands.
const HOST_SHORTHANDS: [(&str, &str); 5] = [
    ("github", "github.com"),
    ("gitlab", "gitlab.com"),
    ("bitbucket", "bitbucket.org"),
    ("gist", "gist.github.com"),
    ("sourcehut", "git.sr.ht"),
];
const NON_GIT_PROTOCOLS: [&str; 7] = ["npm", "jsr", "file", "link", "portal", "workspace", "catalog"];

pub fn parse_package_json(text: &str, findings: &mut Findings) -> Result<(), SyntaxError> {
    let manifest =
        serde_json::from_str(text).map_err(|error| SyntaxError { syntax: "JSON", line: Some(error.line()) })?;
    add_manifest(&manifest, findings);
    Ok(())
}

pub fn parse_pnpm_workspace(text: &str, findings: &mut Findings) -> Result<(), SyntaxError> {
    let manifest = serde_saphyr::from_str(text).map_err(|error| SyntaxError {
        syntax: "YAML",
        line: error.location().map(|location| location.line() as usize),
    })?;
    add_manifest(&manifest, findings);
    Ok(())
}

fn add_manifest(manifest: &Value, findings: &mut Findings) {
    let mut pending_values = Vec::new();
    for pointer in SPECIFIER_POINTERS {
        match manifest.pointer(pointer) {
            None | Some(Value::Null) => {}
            Some(Value::Array(items)) if items.is_empty() => {}
            Some(field @ Value::Object(_)) => pending_values.push(field),
            Some(_) => {
                let field_path = pointer[1..].replace('/', ".");
                findings.warnings.push(format!("skipped {field_path}, which is not a mapping"));
            }
        }
    }

    while let Some(value) = pending_values.pop() {
        match value {
            Value::Object(entries) => pending_values.extend(entries.values()),
            Value::String(specifier) => {
                if let Some(url) = parse_specifier(specifier) {
                    findings.add_git_url(&url);
                }
            }
            _ => {}
        }
    }
}

/// Returns the git URL of `specifier`, or `None` if it is a version range, an alias, a tarball or a local path.
fn parse_specifier(specifier: &str) -> Option<String> {
    let specifier = extract_patched_specifier(specifier).unwrap_or_else(|| specifier.into());
    let address = specifier.trim().split('#').next()?;
    if is_github_shorthand(address) {
        return Some(format!("https://github.com/{address}"));
    }

    let (protocol, remainder) = address.split_once(':').unwrap_or(("", address));
    let protocol = protocol.to_lowercase();
    if NON_GIT_PROTOCOLS.contains(&protocol.as_str()) || address.starts_with(['.', '/', '~']) {
        return None;
    }
    if let Some((_, host)) = HOST_SHORTHANDS.iter().find(|(shorthand, _)| *shorthand == protocol) {
        let path = remainder.rsplit('@').next()?.trim_start_matches('/');
        let url = format!("https://{host}/{path}");
        return find_hosted_repository(&url).or(Some(url));
    }

    let url = normalize_git_url(address);
    let is_git_protocol = matches!(protocol.as_str(), "git" | "ssh") || protocol.starts_with("git+");
    let is_git_url = is_git_protocol || is_scp_style(address) || (!protocol.is_empty() && url.ends_with(".git"));
    find_hosted_repository(&url).or(is_git_url.then_some(url))
}

/// Returns the source of Yarn's `patch:NAME@SOURCE#PATCH_FILE`, in which the source is percent-encoded.
fn extract_patched_specifier(specifier: &str) -> Option<String> {
    let descriptor = specifier.strip_prefix("patch:")?.split('#').next()?;
    let (_, source) = descriptor.trim_prefix('@').split_once('@')?;

    Some(percent_decode_str(source).decode_utf8_lossy().into())
}

/// Returns true if `address` has the form `owner/name`.
fn is_github_shorthand(address: &str) -> bool {
    let Some((owner, name)) = address.split_once('/') else { return false };

    let is_path = owner.is_empty() || owner.starts_with(['.', '~']) || name.is_empty() || name.contains('/');
    !is_path && !address.contains([':', '@']) && !address.contains(char::is_whitespace)
}

/// Returns true if `address` has the form `user@host:path`.
fn is_scp_style(address: &str) -> bool {
    address.split_once('@').is_some_and(|(user, remainder)| !user.contains('/') && remainder.contains(':'))
}

/// Returns the repository's URL if `url` is a repository or a branch page on a host that npm knows. npm clones such a
/// URL even if it has no `git+` prefix, and downloads the host's other URLs as tarballs.
fn find_hosted_repository(url: &str) -> Option<String> {
    let (scheme, address) = url.split_once("://").unwrap_or(("ssh", url.trim_prefix("git@")));
    let (host, path) = address.split_once(if url.contains("://") { '/' } else { ':' })?;
    let host = host.to_lowercase();
    let host = host.trim_prefix("www.");

    let path = percent_decode_str(path).decode_utf8_lossy();
    let segments: Vec<_> = path.trim_end_matches('/').split('/').collect();
    let repository_segments = match (host, &segments[..]) {
        ("github.com", [_, _] | [_, _, "tree", ..]) => &segments[..2],
        ("bitbucket.org", [_, _, "get", ..]) | ("git.sr.ht", [_, _, "archive", ..]) => return None,
        ("bitbucket.org" | "git.sr.ht", [_, _, ..]) => &segments[..2],
        ("gitlab.com", [_, _, ..]) if !segments.contains(&"-") && !path.contains("/archive.tar.gz") => &segments[..],
        ("gist.github.com", [_] | [_, _]) => &segments[segments.len() - 1..],
        _ => return None,
    };
    Some(format!("{scheme}://{host}/{}", repository_segments.join("/")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::git::url_alias::is_same_repository;

    #[track_caller]
    fn assert_repository(specifiers: &[&str], expected_url: &str) {
        for specifier in specifiers {
            let url = parse_specifier(specifier);
            assert!(url.as_ref().is_some_and(|url| is_same_repository(url, expected_url)), "{specifier}: {url:?}");
        }
    }

    #[test]
    fn each_spelling_of_github_repository_is_found() {
        let specifiers = [
            "acme/lib",
            "acme/lib#feature/a:b",
            "GitHub:acme/lib.git#semver:^1",
            "github:bot:token@acme/lib",
            "git@github.com:acme/lib",
            "git@github.com/acme/lib",
            "git@www.github.com:acme/lib",
            "ssh://git@github.com/acme/lib#v1",
            "git://github.com/acme/lib",
            "http://www.github.com/acme/lib/",
            "https://bot:token@github.com/acme/lib",
            "https://github.com/acme/lib/tree/main",
            "git+https://github.com:acme/lib",
            "patch:@acme/lib@github%3Aacme/lib%23v1#./fix.patch",
        ];
        assert_repository(&specifiers, "https://github.com/acme/lib");
    }

    #[test]
    fn other_known_hosts_are_found() {
        assert_repository(&["gitlab:a/b/lib#v1", "https://gitlab.com/a/b/lib"], "https://gitlab.com/a/b/lib");
        assert_repository(&["bitbucket:a/lib", "https://bitbucket.org/a/lib/src/main"], "https://bitbucket.org/a/lib");
        assert_repository(&["sourcehut:~a/lib"], "https://git.sr.ht/~a/lib");
        assert_repository(&["gist:abc123", "gist:a/abc123"], "https://gist.github.com/abc123");
    }

    #[test]
    fn git_url_on_unknown_host_is_found() {
        let specifiers = [
            "git+https://example.com/a/lib",
            "git+ssh://git@example.com:a/lib",
            "bot@example.com:a/lib",
            "https://example.com/a/lib.git#commit=1",
        ];
        assert_repository(&specifiers, "https://example.com/a/lib");
    }

    #[test]
    fn versions_aliases_paths_and_tarballs_are_ignored() {
        for specifier in [
            "^1.2.3",
            "latest",
            "$@acme/lib",
            "npm:@acme/lib@1",
            "workspace:acme/lib",
            "../lib",
            "~/lib",
            "file:../lib.git",
            "patch:lib@npm%3A1#./fix.patch",
            "https://example.com/a/lib",
            "https://github.com/acme/lib/tarball/main",
            "https://gitlab.com/acme/lib/-/archive/v1/lib.zip",
        ] {
            assert_eq!(parse_specifier(specifier), None, "{specifier}");
        }
    }

    #[test]
    fn specifiers_are_found_in_nested_fields() {
        for manifest in [
            json!({"overrides": {"a": {"b": {".": "acme/lib"}}}}),
            json!({"pnpm": {"overrides": {"a>lib": "acme/lib"}}}),
            json!({"pnpm": {"packageExtensions": {"a": {"dependencies": {"lib": "acme/lib"}}}}}),
            json!({"workspaces": {"catalogs": {"test": {"lib": "acme/lib"}}}, "repository": "acme/app"}),
        ] {
            let mut findings = Findings::default();
            parse_package_json(&manifest.to_string(), &mut findings).unwrap();
            assert_eq!(findings.expect_dependencies(), ["https://github.com/acme/lib"], "{manifest}");
        }
    }

    #[test]
    fn field_that_is_not_mapping_is_reported() {
        let mut findings = Findings::default();
        parse_package_json(r#"{"dependencies": ["acme/lib"], "devDependencies": []}"#, &mut findings).unwrap();
        assert_eq!(findings.warnings, ["skipped dependencies, which is not a mapping"]);
    }

    #[test]
    fn pnpm_catalog_is_found() {
        let mut findings = Findings::default();
        parse_pnpm_workspace("packages: [apps/web]\ncatalog:\n  lib: github:acme/lib\n", &mut findings).unwrap();
        assert_eq!(findings.expect_dependencies(), ["https://github.com/acme/lib"]);
    }
}
