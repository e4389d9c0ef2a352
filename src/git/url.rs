//! Parses and validates a git remote's URL, so that no part of it can contain a credential or be interpreted as a
//! command-line option by git or ssh.

use std::{path::PathBuf, str::FromStr};

use kube::core::Rule;
use url::{Host, Url};

pub const DEFAULT_SSH_PORT: u16 = 22;
const MAX_URL_BYTES: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RemoteUrl {
    /// An HTTP or HTTPS URL. The user name is moved from `url` to `user`, so `url` is safe to display.
    Http {
        url: Url,
        user: Option<String>,
    },
    Ssh(SshUrl),
    Local(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SshUrl {
    pub user: Option<String>,
    pub host: Host,
    pub port: Option<u16>,
    pub path: String,
}

impl SshUrl {
    /// Returns the host without the brackets around an IPv6 address.
    pub fn get_host_name(&self) -> String {
        self.host.to_string().trim_matches(['[', ']']).into()
    }

    /// Builds the shell command that runs `program` on the server, with the quoted path as its argument.
    pub fn build_remote_command(&self, program: &str) -> String {
        format!("{program} {}", gix::quote::single(self.path.as_str().into()))
    }
}

/// The messages never include the URL, which may contain a token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidUrl {
    #[error("the URL must not hold a password or token; store the credential in a Secret and set secretRef")]
    Password,
    #[error("the URL must be https://, http://, ssh:// or user@host:path")]
    Scheme,
    #[error("the URL must not contain spaces, control characters, a query or a fragment")]
    Characters,
    #[error("the URL's user, host, port or path is not valid")]
    Malformed,
}

/// Builds the CEL rule that rejects a password in the `url` field of a spec.
pub fn build_no_password_rule() -> Rule {
    Rule::new("!self.url.matches('^([a-z]+://[^/]*|[^/@]*):[^/@]*@')")
        .message(InvalidUrl::Password.to_string().as_str())
}

impl FromStr for RemoteUrl {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
        if text.is_empty() || text.starts_with('-') || text.len() > MAX_URL_BYTES {
            return Err(InvalidUrl::Malformed);
        }
        if text.contains(char::is_control) {
            return Err(InvalidUrl::Characters);
        }

        if is_local_path(text) {
            return Ok(Self::Local(text.into()));
        }
        if let Some(path) = text.strip_prefix("file://") {
            return Ok(Self::Local(percent_decode(path).into()));
        }

        if text.contains([' ', '?', '#', '\\']) {
            return Err(InvalidUrl::Characters);
        }
        match text.split_once("://") {
            Some(("https" | "http", _)) => parse_http_url(text),
            Some(("ssh", _)) => parse_ssh_url(text).map(Self::Ssh),
            Some(_) => Err(InvalidUrl::Scheme),
            None => parse_scp_style_url(text).map(Self::Ssh),
        }
    }
}

/// As in git, `text` is a path if it has no colon, or has a slash before its first colon.
fn is_local_path(text: &str) -> bool {
    text.split_once(':').is_none_or(|(prefix, _)| prefix.contains('/'))
}

fn parse_http_url(text: &str) -> Result<RemoteUrl, InvalidUrl> {
    let mut url = parse_url_without_password(text)?;
    let user = get_username(&url);
    url.set_username("").map_err(|()| InvalidUrl::Malformed)?;

    Ok(RemoteUrl::Http { url, user })
}

fn parse_ssh_url(text: &str) -> Result<SshUrl, InvalidUrl> {
    let url = parse_url_without_password(text)?;
    let path = percent_decode(url.path());

    // As in git, `/~user/path` is relative to that user's home directory.
    let path = if path.starts_with("/~") { &path[1..] } else { &path };
    build_ssh_url(&url, path)
}

/// Parses `[user@]host:path`, where `host` may be an IPv6 address in brackets.
fn parse_scp_style_url(text: &str) -> Result<SshUrl, InvalidUrl> {
    let search_start = text.find("]:").map_or(0, |bracket_index| bracket_index + 1);
    let colon_index = search_start + text[search_start..].find(':').ok_or(InvalidUrl::Malformed)?;
    let authority = &text[..colon_index];
    let path = &text[colon_index + 1..];

    // `transport::address` would start a remote helper. `https:/host/path` is a typo, which git would parse as an SSH
    // host named `https`.
    let is_scheme = ["https", "http", "ssh"].iter().any(|scheme| authority.eq_ignore_ascii_case(scheme));
    if path.starts_with(':') || is_scheme {
        return Err(InvalidUrl::Scheme);
    }

    // In `user:token@host:path`, the first colon starts the password.
    if path.split_once('@').is_some_and(|(prefix, _)| !prefix.contains('/')) {
        return Err(InvalidUrl::Password);
    }

    let url = parse_url_without_password(&format!("ssh://{authority}"))?;
    build_ssh_url(&url, path)
}

fn parse_url_without_password(text: &str) -> Result<Url, InvalidUrl> {
    let url = Url::parse(text).map_err(|_| InvalidUrl::Malformed)?;
    if url.password().is_some() { Err(InvalidUrl::Password) } else { Ok(url) }
}

/// Decodes `%xx` escapes once. Invalid UTF-8 becomes U+FFFD.
pub fn percent_decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn get_username(url: &Url) -> Option<String> {
    let user = percent_decode(url.username());
    if user.is_empty() { None } else { Some(user) }
}

/// Combines `path` with the user, host and port of `url`, and validates each for use in an ssh command line.
fn build_ssh_url(url: &Url, path: &str) -> Result<SshUrl, InvalidUrl> {
    // `Url` does not normalize the host of an `ssh://` URL. `Host::parse` recognizes every notation of an IP address.
    let host = Host::parse(url.host_str().unwrap_or_default()).map_err(|_| InvalidUrl::Malformed)?;
    let user = get_username(url);

    let is_user_valid = user.as_deref().is_none_or(is_safe_ssh_argument);
    let is_host_valid = match &host {
        Host::Domain(domain) => is_safe_ssh_argument(domain),
        Host::Ipv4(_) | Host::Ipv6(_) => true,
    };
    let is_path_valid = !path.is_empty() && !path.starts_with('-') && !path.contains(char::is_control);
    if !(is_user_valid && is_host_valid && is_path_valid) {
        return Err(InvalidUrl::Malformed);
    }

    Ok(SshUrl { user, host, port: url.port(), path: path.into() })
}

/// Returns true if `argument` is not an option and contains no shell metacharacter.
fn is_safe_ssh_argument(argument: &str) -> bool {
    !argument.starts_with('-')
        && argument.chars().all(|character| character.is_ascii_alphanumeric() || "._-@+".contains(character))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_as_ssh(url: &str) -> SshUrl {
        match url.parse() {
            Ok(RemoteUrl::Ssh(ssh_url)) => ssh_url,
            other => panic!("{url} was parsed as {other:?}"),
        }
    }

    #[test]
    fn ssh_urls_parse_like_git() {
        for (url, user, host, port, path) in [
            ("git@Example.com:acme/lib.git", Some("git"), "example.com", None, "acme/lib.git"),
            ("example.com:/srv/lib", None, "example.com", None, "/srv/lib"),
            ("git@[2001:db8::1]:lib", Some("git"), "[2001:db8::1]", None, "lib"),
            ("ssh://git@example.com:2222/a%20b.git", Some("git"), "example.com", Some(2222), "/a b.git"),
            ("ssh://example.com/~me/lib", None, "example.com", None, "~me/lib"),
        ] {
            let host = Host::parse(host).unwrap();
            let expected = SshUrl { user: user.map(String::from), host, port, path: path.into() };

            assert_eq!(parse_as_ssh(url), expected);
        }
    }

    #[test]
    fn local_paths_parse_like_git() {
        for path in ["/srv/lib", "../a:b", "lib", "file:///srv/lib"] {
            std::assert_matches!(path.parse(), Ok(RemoteUrl::Local(_)), "{path}");
        }
    }

    #[test]
    fn http_user_is_moved_out_of_url() {
        let url = Url::parse("https://example.com/x").unwrap();

        assert_eq!("https://a%40b@example.com/x".parse(), Ok(RemoteUrl::Http { url, user: Some("a@b".into()) }));
    }

    #[test]
    fn host_name_omits_ipv6_brackets() {
        assert_eq!(parse_as_ssh("git@[2001:db8::1]:lib").get_host_name(), "2001:db8::1");
    }

    #[test]
    fn url_with_password_is_rejected() {
        for url in [
            "https://u:token@example.com/x",
            "https://:token@example.com/x",
            "ssh://u:token@example.com/x",
            "u:token@example.com:x",
        ] {
            assert_eq!(url.parse::<RemoteUrl>(), Err(InvalidUrl::Password), "{url}");
        }
    }

    #[test]
    fn url_with_unsupported_scheme_is_rejected() {
        for url in ["ext::sh", "https:/example.com/x", "HTTP:example.com/x", "git://example.com/x"] {
            assert_eq!(url.parse::<RemoteUrl>(), Err(InvalidUrl::Scheme), "{url}");
        }
    }

    #[test]
    fn url_with_query_or_control_char_is_rejected() {
        for url in ["https://example.com/x?private_token=t", "https://example.com/x\ny"] {
            assert_eq!(url.parse::<RemoteUrl>(), Err(InvalidUrl::Characters), "{url}");
        }
    }

    #[test]
    fn empty_url_or_url_with_option_or_command_is_rejected() {
        for url in [
            "",
            "--upload-pack=x",
            "ssh://-oProxyCommand=x/y",
            "ssh://-l@example.com/x",
            "ssh://a%20-oX=y@example.com/x",
            "ssh://$(id)/x",
            "ssh://example.com/x%0Ay",
            "git@example.com:-x",
            "git@-x:y",
        ] {
            assert_eq!(url.parse::<RemoteUrl>(), Err(InvalidUrl::Malformed), "{url}");
        }
    }
}
