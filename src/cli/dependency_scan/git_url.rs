//! Converts the git URLs of package managers to the forms that a Repo's URL can have.

/// Removes the prefix `git+`, the credential, the query and the fragment from `specifier`.
pub fn normalize_git_url(specifier: &str) -> String {
    let url = specifier.trim().split(['#', '?']).next().unwrap_or_default();
    let Some((scheme, after_scheme)) = url.split_once("://") else { return normalize_scp_style_url(url) };

    let (authority, path) = after_scheme.split_once('/').unwrap_or((after_scheme, ""));
    let host_and_port = authority.rsplit('@').next().unwrap_or_default();
    let (host, port) = match host_and_port.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
        _ => (host_and_port, None),
    };

    let scheme = scheme.to_lowercase();
    let scheme = scheme.trim_prefix("git+").trim_suffix("+git");
    let (scheme, host_and_port) = if scheme == "git" { ("https", host) } else { (scheme, host_and_port) };
    match port {
        // npm allows an scp-style address after the scheme, as in `ssh://git@host:owner/name`.
        Some(owner) if owner.parse::<u16>().is_err() && !is_userinfo_fragment(path) => {
            format!("{scheme}://{host}/{owner}/{path}")
        }
        _ => format!("{scheme}://{host_and_port}/{path}"),
    }
}

/// An `@` in `path` suggests a password with an unescaped slash, which must not become part of a printable URL.
fn is_userinfo_fragment(path: &str) -> bool {
    path.contains('@')
}

fn normalize_scp_style_url(url: &str) -> String {
    let url = url.trim_prefix("git+");
    match url.split_once('@') {
        // npm and pip also accept a slash after the host.
        Some((user, address)) if !user.contains('/') && !address.contains(':') => format!("ssh://{address}"),
        Some((user, address)) if !user.contains('/') => format!("git@{address}"),
        _ => url.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::url_alias::NormalizedUrl;

    #[test]
    fn credential_query_and_fragment_are_removed() {
        let url = normalize_git_url("git+https://bot:token@example.com/acme/lib.git?rev=1#egg=lib");
        assert_eq!(url, "https://example.com/acme/lib.git");
    }

    #[test]
    fn ssh_spellings_become_ssh_url() {
        for url in ["git+ssh://git@example.com:acme/lib", "SSH+GIT://example.com/acme/lib", "git@example.com/acme/lib"]
        {
            assert_eq!(normalize_git_url(url), "ssh://example.com/acme/lib", "{url}");
        }
    }

    #[test]
    fn ports_ipv6_hosts_and_relative_urls_are_unchanged() {
        for url in ["ssh://example.com:2222/lib", "ssh://[::1]/lib", "git@example.com:lib", "../lib@2.git"] {
            assert_eq!(normalize_git_url(url), url);
        }
    }

    #[test]
    fn git_protocol_becomes_https_without_port() {
        assert_eq!(normalize_git_url("git://example.com:9418/lib"), "https://example.com/lib");
    }

    #[test]
    fn password_with_slash_does_not_become_valid_url() {
        assert!(NormalizedUrl::parse(&normalize_git_url("https://bot:hunter/2@example.com/lib")).is_none());
    }
}
