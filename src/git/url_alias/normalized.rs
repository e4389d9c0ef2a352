//! Reduces every form of a repository's URL to one value that can be compared.

use crate::git::url::{DEFAULT_SSH_PORT, RemoteUrl, percent_decode};

pub const DEFAULT_GIT_PORT: u16 = 9418;

/// Public forges, each with its other host names. All of them ignore the letter case of a repository's path.
const PUBLIC_FORGES: [(&str, &[&str]); 5] = [
    ("github.com", &["www.github.com", "ssh.github.com"]),
    ("gitlab.com", &["www.gitlab.com", "altssh.gitlab.com"]),
    ("bitbucket.org", &["www.bitbucket.org", "altssh.bitbucket.org"]),
    ("codeberg.org", &[]),
    (AZURE_HOST, &["ssh.dev.azure.com"]),
];
const AZURE_HOST: &str = "dev.azure.com";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transport {
    Http,
    Ssh,
    /// The `git://` protocol.
    Git,
    Local,
}

/// The components of a URL, in a form that can be compared between aliases.
pub struct NormalizedUrl {
    pub(super) transport: Transport,
    /// Empty for a local path.
    pub(super) host: String,
    /// `None` for the scheme's default port.
    pub(super) port: Option<u16>,
    /// The user of an SSH URL.
    pub(super) ssh_user: Option<String>,
    /// The path without leading slashes, trailing slashes or `.git`.
    pub(super) path: String,
}

impl NormalizedUrl {
    /// Accepts every URL that git accepts for its own transports, including one with a password. Returns `None` if
    /// `url` is invalid or is a relative path.
    pub fn parse(url: &str) -> Option<Self> {
        let is_git_protocol = url.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("git://"));
        let mut normalized = match to_strict_url(url)?.parse().ok()? {
            RemoteUrl::Http { url, .. } => Self::new(Transport::Http, url.host_str()?, url.port(), url.path()),
            RemoteUrl::Ssh(url) if is_git_protocol => {
                let port = url.port.filter(|port| *port != DEFAULT_GIT_PORT);
                Self::new(Transport::Git, &url.host.to_string(), port, &url.path)
            }
            RemoteUrl::Ssh(url) => {
                let port = url.port.filter(|port| *port != DEFAULT_SSH_PORT);
                Self { ssh_user: url.user, ..Self::new(Transport::Ssh, &url.host.to_string(), port, &url.path) }
            }
            RemoteUrl::Local(path) if path.is_absolute() => Self::new(Transport::Local, "", None, path.to_str()?),
            RemoteUrl::Local(_) => return None,
        };

        // A public forge has one service for each transport, so its other ports, such as 443 for SSH, are aliases too.
        if let Some((host, _)) = PUBLIC_FORGES.iter().find(|(_, aliases)| aliases.contains(&&*normalized.host)) {
            normalized.host = host.to_string();
            normalized.port = None;
        }

        Some(normalized)
    }

    fn new(transport: Transport, host: &str, port: Option<u16>, path: &str) -> Self {
        let path = strip_git_suffix(path.trim_start_matches('/')).into();
        Self { transport, host: host.trim_suffix('.').into(), port, ssh_user: None, path }
    }

    /// Returns true if both URLs name the same repository.
    pub fn is_equivalent_to(&self, other: &Self) -> bool {
        if PUBLIC_FORGES.iter().any(|(host, _)| *host == self.host) {
            return self.is_equivalent_ignoring_case(other);
        }

        self.has_same_server(other) && self.get_repository_path() == other.get_repository_path()
    }

    /// Returns true if `url` is valid and names the same repository.
    pub fn is_alias_of(&self, url: &str) -> bool {
        Self::parse(url).is_some_and(|other| self.is_equivalent_to(&other))
    }

    /// Returns true if both URLs name the same repository on a server that ignores the letter case of paths.
    pub fn is_equivalent_ignoring_case(&self, other: &Self) -> bool {
        self.transport != Transport::Local && self.has_same_server(other) && self.has_same_path(other)
    }

    /// Compares the paths without regard to letter case.
    pub fn has_same_path(&self, other: &Self) -> bool {
        self.get_repository_path().eq_ignore_ascii_case(&other.get_repository_path())
    }

    /// A host's SSH port is unrelated to its HTTP port, so ports are compared only if the transports are equal.
    pub fn has_same_server(&self, other: &Self) -> bool {
        self.host == other.host && (self.transport != other.transport || self.port == other.port)
    }

    /// Returns true if the Go module `module_path` is in this repository, at its root or in a subdirectory.
    pub fn contains_go_module(&self, module_path: &str) -> bool {
        let repository_path = format!("{}/{}", self.host, self.path);
        let Some((prefix, suffix)) = module_path.split_at_checked(repository_path.len()) else { return false };

        // A module's path has the letter case of its go.mod, which may differ from that of the Repo's URL.
        let subdirectory = suffix.trim_prefix(".git");
        prefix.eq_ignore_ascii_case(&repository_path) && (subdirectory.is_empty() || subdirectory.starts_with('/'))
    }

    /// Returns the path in a form that is equal for all transports.
    fn get_repository_path(&self) -> String {
        let path = if self.transport == Transport::Http { percent_decode(&self.path) } else { self.path.clone() };

        match (&*self.host, self.transport) {
            (AZURE_HOST, Transport::Http) => path.replacen("/_git/", "/", 1),
            (AZURE_HOST, _) => percent_decode(path.trim_prefix("v3/")),
            _ => path,
        }
    }
}

/// Converts `url` to a form that [`RemoteUrl`] accepts, which has no password and only one name for each scheme.
/// `git://` becomes `ssh://`, which has the same syntax.
pub fn to_strict_url(url: &str) -> Option<String> {
    let Some((scheme, remainder)) = url.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) else {
        return Some(expand_bracketed_port(url).unwrap_or_else(|| url.into()));
    };

    let lowercase_scheme = scheme.to_ascii_lowercase();
    let scheme = match lowercase_scheme.trim_prefix("git+") {
        "file" => return Some(format!("file://{remainder}")),
        scheme @ ("https" | "http") => scheme,
        "ssh" | "ssh+git" | "git" => "ssh",
        _ => return None,
    };

    let (authority, path) = remainder.split_once('/')?;
    let (user_info, host) = authority.rsplit_once('@').unwrap_or(("", authority));

    // Each of these characters ends the authority, so the text after `@` is not the host.
    if user_info.contains(['?', '#', '\\']) {
        return None;
    }

    // The user of an HTTP URL can be a token.
    match user_info.split(':').next() {
        Some(user) if scheme == "ssh" && !user.is_empty() => Some(format!("ssh://{user}@{host}/{path}")),
        _ => Some(format!("{scheme}://{host}/{path}")),
    }
}

/// Converts the scp-style `[user@host:port]:path` or `user@[host:port]:path` to an `ssh://` URL.
fn expand_bracketed_port(url: &str) -> Option<String> {
    let (authority, path) = url.split_once("]:")?;
    let has_port = authority.matches(':').count() == 1 && !authority.contains('/');

    has_port.then(|| format!("ssh://{}/{}", authority.replacen('[', "", 1), path.trim_prefix('/')))
}

/// Removes a trailing `.git`, and the slashes on either side of it.
pub(super) fn strip_git_suffix(url: &str) -> &str {
    url.trim_end_matches('/').trim_suffix(".git").trim_end_matches('/')
}

pub fn is_same_repository(first_url: &str, second_url: &str) -> bool {
    NormalizedUrl::parse(first_url).is_some_and(|first| first.is_alias_of(second_url))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALIASES: [&str; 16] = [
        "https://example.com:3000/acme/app.git",
        "https://example.com:3000/acme/app",
        "http://someone@Example.COM:3000/acme/app.git/",
        "https://oauth2:$TOKEN@example.com.:3000/acme/%61pp",
        "https://me@example.org:password@example.com:3000//acme/app/.git",
        "HTTPS://example.com:3000/acme/lib/../app",
        "git+https://example.com:3000/acme/app",
        "ssh://git@example.com/acme/app.git",
        "ssh://git@example.com:22/acme/app",
        "git+ssh://git@example.com/acme/app",
        "ssh+git://example.com/acme/app",
        "git://example.com:9418/acme/app",
        "git@example.com:acme/app.git",
        "org-123@EXAMPLE.com:/acme/app/",
        "[git@example.com:22]:acme/app",
        "git@[example.com:22]:acme/app",
    ];

    #[test]
    fn is_same_repository_accepts_every_alias() {
        for url in ALIASES {
            for alias in ALIASES {
                assert!(is_same_repository(url, alias), "{alias} for {url}");
            }
        }
    }

    #[test]
    fn is_same_repository_rejects_other_host_or_path() {
        for other in [
            "https://example.com:3000/acme/app-2",
            "https://example.com:3000/acme/App",
            "https://example.com:3000/acme/app/sub",
            "https://example.com:3000/acme/app/../lib",
            "https://example.com:3000@example.org/acme/app",
            "https://example.org#@example.com:3000/acme/app",
            "https://example.org/@example.com:3000/acme/app",
            "ftp://example.com/acme/app",
            "git@example.org:acme/app",
            "git@example.com.org:acme/app",
            "/acme/app",
            "acme/app",
        ] {
            for url in ALIASES {
                assert!(!is_same_repository(url, other), "{other} for {url}");
            }
        }
    }

    #[test]
    fn is_same_repository_rejects_other_port_of_same_transport() {
        assert!(!is_same_repository("https://example.com:3000/acme/app.git", "https://example.com/acme/app.git"));
    }

    #[test]
    fn is_same_repository_accepts_aliases_of_public_forges() {
        for (url, alias) in [
            ("https://github.com/acme/app", "https://www.github.com:443/Acme/APP.git"),
            ("git@github.com:acme/app", "ssh://git@ssh.github.com:443/acme/app"),
            ("https://dev.azure.com/acme/My%20Shop/_git/app", "git@ssh.dev.azure.com:v3/acme/My%20Shop/app"),
        ] {
            assert!(is_same_repository(url, alias), "{alias} for {url}");
        }
    }

    #[test]
    fn local_paths_that_differ_in_case_are_never_equivalent() {
        let [first, second] = ["/srv/app", "/srv/App"].map(|path| NormalizedUrl::parse(path).unwrap());
        assert!(!first.is_equivalent_ignoring_case(&second));
    }

    #[test]
    fn to_strict_url_removes_credentials() {
        for url in ["https://token@example.com/app", "https://user:token@example.com/app"] {
            assert_eq!(to_strict_url(url).unwrap(), "https://example.com/app");
        }
    }

    #[test]
    fn contains_go_module_matches_whole_path_segments() {
        let url = NormalizedUrl::parse("https://example.com/acme/app.git").unwrap();

        assert!(url.contains_go_module("example.com/acme/app"));
        assert!(url.contains_go_module("example.com/acme/app.git/v2"));
        assert!(!url.contains_go_module("example.com/acme/app-2"));
    }

    #[test]
    fn contains_go_module_ignores_letter_case() {
        assert!(NormalizedUrl::parse("git@github.com:Acme/App").unwrap().contains_go_module("github.com/acme/app"));
    }
}
