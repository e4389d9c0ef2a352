//! Splits a repository's URL into an origin and path segments, and validates the segments.

use crate::git::{DEFAULT_SSH_PORT, InvalidUrl, RemoteUrl, percent_decode};

pub struct UrlParts {
    /// The scheme, host and port.
    pub origin: String,
    pub host: String,
    /// The percent-decoded path segments.
    pub segments: Vec<String>,
}

impl UrlParts {
    /// Parses an HTTP or SSH URL, and drops its empty path segments.
    pub fn parse(url: &str) -> Result<Self, InvalidUrl> {
        let mut parts = match url.parse()? {
            RemoteUrl::Http { url, .. } => Self {
                origin: url.origin().ascii_serialization(),
                host: url.host_str().unwrap_or_default().into(),
                segments: decode_path_segments(url.path()),
            },
            RemoteUrl::Ssh(url) => Self {
                origin: format!("ssh://{}:{}", url.host, url.port.unwrap_or(DEFAULT_SSH_PORT)),
                host: url.host.to_string(),
                segments: url.path.split('/').map(Into::into).collect(),
            },
            RemoteUrl::Local(_) => return Err(InvalidUrl::Scheme),
        };

        parts.segments.retain(|segment| !segment.is_empty());
        Ok(parts)
    }
}

pub fn decode_path_segments(path: &str) -> Vec<String> {
    path.split('/').map(percent_decode).collect()
}

/// Returns true if no server could interpret `segment` as a different name, an option or a parent directory.
fn is_safe_segment(segment: &str) -> bool {
    segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-+ ".contains(&byte))
        && !segment.starts_with(['-', ' '])
        && !segment.ends_with(['.', ' '])
}

/// Joins `segments` and removes a trailing `.git`. Returns `None` if servers could disagree about which repository the
/// path names.
pub fn normalize_repo_path(segments: &[String]) -> Option<String> {
    if !segments.iter().all(|segment| is_safe_segment(segment)) {
        return None;
    }

    // Removing the suffix changes the last segment, so the segments are validated again.
    let path = segments.join("/");
    let path = path.trim_suffix(".git");
    if path.split('/').all(is_unambiguous_segment) { Some(path.into()) } else { None }
}

/// A server may end the repository's path at any segment that has a `.git` suffix.
fn is_unambiguous_segment(segment: &str) -> bool {
    !segment.is_empty() && is_safe_segment(segment) && !segment.to_lowercase().ends_with(".git")
}

/// Appends `path` to `base_url`, which may end with the colon of an scp-style URL.
pub fn join_url(base_url: &str, path: &str) -> String {
    let separator = if base_url.ends_with([':', '/']) { "" } else { "/" };

    format!("{base_url}{separator}{}", path.replace(' ', "%20"))
}

/// Returns the prefix of an HTTP request's path that names the repository: the text up to the first `.git` suffix, or
/// else up to one of git's endpoints.
pub fn extract_repo_path(request_path: &str) -> Option<&str> {
    const GIT_ENDPOINTS: [&str; 3] = ["/info/refs", "/git-upload-pack", "/git-receive-pack"];

    let Some(suffix_index) = request_path.find(".git/") else {
        return GIT_ENDPOINTS.iter().find_map(|endpoint| request_path.strip_suffix(endpoint));
    };

    // A server that decodes percent-escapes or strips `;` parameters could find a `..` segment in the remainder.
    let (repo_path, remainder) = request_path.split_at(suffix_index + ".git".len());
    if remainder.contains(['%', ';']) { None } else { Some(repo_path) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalize_repo_path_removes_git_suffix() {
        assert_eq!(normalize_repo_path(&decode_path_segments("acme/my%20app.git")).as_deref(), Some("acme/my app"));
    }

    #[test]
    fn normalize_repo_path_rejects_ambiguous_paths() {
        for path in ["", "a/..", "a/.git", "a/...git", "a.git/b", "a/b.GIT", "a/-b", "a/b%2fc", "a/b;c"] {
            assert_eq!(normalize_repo_path(&decode_path_segments(path)), None, "{path}");
        }
    }

    #[test]
    fn extract_repo_path_stops_at_git_suffix_or_endpoint() {
        assert_eq!(extract_repo_path("/acme/app.git/info/lfs/objects/batch"), Some("/acme/app.git"));
        assert_eq!(extract_repo_path("/acme/app/info/refs"), Some("/acme/app"));
        assert_eq!(extract_repo_path("/login"), None);
    }

    #[test]
    fn extract_repo_path_rejects_escape_after_git_suffix() {
        assert_eq!(extract_repo_path("/acme/app.git/..%2fother/info/refs"), None);
    }

    #[test]
    fn extract_repo_path_rejects_path_parameters_after_git_suffix() {
        assert_eq!(extract_repo_path("/acme/app.git/..;/..;/secret/vault/info/refs"), None);
    }
}
