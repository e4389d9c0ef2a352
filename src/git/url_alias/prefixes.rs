//! Enumerates the prefixes of a repository's usual URLs, because git can match a URL only by its prefix.

use std::collections::BTreeSet;

use super::normalized::{NormalizedUrl, Transport, strip_git_suffix};
use crate::git::url::DEFAULT_SSH_PORT;

/// Lists prefixes such that each usual form of `url` starts with one. URLs of other repositories may match too.
///
/// The prefixes omit the last character of the path, so that a prefix is always shorter than the alias that it matches.
pub fn list_alias_prefixes(url: &str) -> BTreeSet<String> {
    let Some(normalized) = NormalizedUrl::parse(url) else { return BTreeSet::new() };
    let path_prefix = strip_last_char(&normalized.path);
    if normalized.transport == Transport::Local {
        return [format!("/{path_prefix}"), format!("file:///{path_prefix}")].into();
    }

    let mut prefixes = BTreeSet::new();
    for server_prefix in list_server_prefixes(&normalized) {
        prefixes.insert(format!("{server_prefix}{path_prefix}"));
    }

    // Normalization changes letter case and percent-escapes, so `url` as written needs a prefix of its own.
    prefixes.insert(strip_last_char(strip_git_suffix(url)).into());
    prefixes
}

/// Lists the usual texts that precede the path in a URL on the server of `url`.
fn list_server_prefixes(url: &NormalizedUrl) -> Vec<String> {
    let host = &url.host;
    let format_port = |transport: Transport| match url.port {
        Some(port) if url.transport == transport => format!(":{port}"),
        _ => String::new(),
    };
    let http_port = format_port(Transport::Http);
    let ssh_port = format_port(Transport::Ssh);

    let mut prefixes = vec![
        format!("https://{host}{http_port}/"),
        format!("http://{host}{http_port}/"),
        format!("git://{host}/"),
        format!("git+ssh://git@{host}{ssh_port}/"),
        format!("ssh://git@{host}:{DEFAULT_SSH_PORT}/"),
    ];

    let own_user_info = url.ssh_user.as_ref().map_or_default(|user| format!("{user}@"));
    for user_info in ["", "git@", &own_user_info] {
        prefixes.push(format!("ssh://{user_info}{host}{ssh_port}/"));
        prefixes.push(format!("{user_info}{host}:"));
        prefixes.push(format!("{user_info}{host}:/"));
    }

    prefixes
}

/// Returns `user@` if `url` is an SSH URL with a user.
pub fn find_ssh_user_prefix(url: &str) -> Option<String> {
    NormalizedUrl::parse(url)?.ssh_user.map(|user| format!("{user}@"))
}

fn strip_last_char(text: &str) -> &str {
    let mut chars = text.chars();
    chars.next_back();
    chars.as_str()
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL_URLS: [&str; 6] = [
        "https://example.com/acme/app.git",
        "http://example.com/acme/app",
        "ssh://git@example.com/acme/app.git",
        "ssh://git@example.com:22/acme/app",
        "git@example.com:acme/app.git",
        "example.com:/acme/app/",
    ];

    #[test]
    fn alias_prefixes_match_every_usual_url() {
        for url in USUAL_URLS {
            let prefixes = list_alias_prefixes(url);

            assert!(!prefixes.contains(url), "{url}");
            for alias in USUAL_URLS {
                assert!(prefixes.iter().any(|prefix| alias.starts_with(prefix)), "{alias} for {url}");
            }
        }
    }

    #[test]
    fn alias_prefixes_of_local_path_include_file_url() {
        assert_eq!(Vec::from_iter(list_alias_prefixes("/srv/app.git")), ["/srv/ap", "file:///srv/ap"]);
    }
}
