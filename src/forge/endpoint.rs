//! Splits a Repo's URL into the parts from which a provider derives the API's URL and the repository's path.

use crate::{
    error::{Failure, Reason},
    git::RemoteUrl,
};

#[derive(Clone, Debug, PartialEq)]
pub struct ApiEndpoint {
    pub api_url: String,
    /// The path that identifies the repository in the API, such as `acme/app`.
    pub repository_path: String,
}

#[derive(Debug)]
pub struct RepoUrlParts {
    /// The scheme, host and port of the forge's website. For an SSH URL, the website is assumed to use HTTPS.
    pub origin: String,
    pub host: String,
    /// The decoded path segments, without `.git`. There are at least two.
    segments: Vec<String>,
}

impl RepoUrlParts {
    pub fn parse(repo_url: &str) -> Result<Self, Failure> {
        let parts = match repo_url.parse() {
            Ok(RemoteUrl::Http { url, .. }) => Self {
                origin: url.origin().ascii_serialization(),
                host: url.host_str().unwrap_or_default().to_owned(),
                segments: split_path(&percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy()),
            },
            Ok(RemoteUrl::Ssh(ssh_url)) => {
                let host = to_website_host(&ssh_url.host.to_string());
                Self { origin: format!("https://{host}"), host, segments: split_path(&ssh_url.path) }
            }
            Ok(RemoteUrl::Local(_)) | Err(_) => return Err(build_invalid_url_error()),
        };

        let has_invalid_segment = parts.segments.iter().any(|segment| matches!(segment.as_str(), "" | "." | ".."));
        if parts.segments.len() < 2 || has_invalid_segment {
            return Err(build_invalid_url_error());
        }

        Ok(parts)
    }

    pub fn format_full_path(&self) -> String {
        self.segments.join("/")
    }

    /// Returns the last two path segments, as `owner/name`.
    pub fn format_owner_and_name(&self) -> String {
        self.segments[self.segments.len() - 2..].join("/")
    }

    /// Returns the URL without its last two path segments. That is the website's URL if owners cannot be nested.
    pub fn format_site_url(&self) -> String {
        let mut site_url = self.origin.clone();
        for segment in &self.segments[..self.segments.len() - 2] {
            site_url.push('/');
            site_url.push_str(segment);
        }

        site_url
    }
}

fn split_path(path: &str) -> Vec<String> {
    path.trim_matches('/').trim_suffix(".git").split('/').map(String::from).collect()
}

/// github.com and gitlab.com also serve SSH under another host name, for networks that block port 22.
fn to_website_host(ssh_host: &str) -> String {
    ssh_host.replace("ssh.github.com", "github.com").replace("altssh.gitlab.com", "gitlab.com")
}

fn build_invalid_url_error() -> Failure {
    Reason::InvalidUrl.with_message("the Repo's URL does not name an owner and a repository on a forge")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_separates_site_from_owner_and_name() {
        let parts = RepoUrlParts::parse("https://example.com:8443/git/acme/my%20app.git/").unwrap();

        assert_eq!(parts.format_site_url(), "https://example.com:8443/git");
        assert_eq!(parts.format_owner_and_name(), "acme/my app");
    }

    #[test]
    fn parse_maps_alternative_ssh_host_to_website() {
        let parts = RepoUrlParts::parse("ssh://git@ssh.github.com:443/acme/app.git").unwrap();
        assert_eq!(parts.origin, "https://github.com");
    }

    #[test]
    fn parse_rejects_url_without_owner_and_name() {
        for url in ["/srv/acme/app", "https://example.com/app", "git@example.com:acme/../app", "git@example.com:a//b"] {
            assert_eq!(RepoUrlParts::parse(url).unwrap_err().reason, Reason::InvalidUrl, "{url}");
        }
    }
}
