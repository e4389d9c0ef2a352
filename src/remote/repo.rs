//! [`Remote`]: the URL, credentials and namespace with which Vitrine connects to a Repo's host.

use k8s_openapi::api::core::v1::Secret;
use url::Url;

use super::credentials::{Credentials, HttpAuth, IDENTITY_KEYS};
use crate::{
    api::Repo,
    error::{Failure, FailureOrigin, Reason},
    git::RemoteUrl,
    policy::HostAuthorization,
    util::{
        fair_semaphore::Tenant,
        hash::{Fingerprint, compute_fingerprint, encode_hex},
    },
};

/// Identifies a mirror by a hash of its Repo's UID and URL. Two Repos with the same URL have separate mirrors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MirrorKey(String);

impl MirrorKey {
    const HASH_BYTES: usize = 16;

    pub fn from_repo(repo: &Repo) -> Self {
        let uid = repo.metadata.uid.as_deref().unwrap_or_default();
        let fingerprint = compute_fingerprint([uid.as_bytes(), repo.spec.url.as_bytes()]);

        Self(encode_hex(&fingerprint[..Self::HASH_BYTES]))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns `None` unless `name` is 32 hexadecimal digits.
    pub fn parse(name: &str) -> Option<Self> {
        let is_valid = name.len() == 2 * Self::HASH_BYTES && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_valid.then(|| Self(name.into()))
    }
}

/// The interface of a host that a [`Remote`] connects to. Each has its own rate limits, so that a limit of the forge
/// API does not delay the logins of git.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum EndpointKind {
    /// Git and Git LFS.
    Git,
    ForgeApi,
}

#[derive(Debug)]
pub struct Remote {
    pub mirror_key: MirrorKey,
    pub tenant: Tenant,
    /// The URL of the `origin` remote in a Run's clone.
    pub origin_url: String,
    /// Equal for Repos with the same credentials. Repos without a credential are equal only within one namespace.
    pub login_fingerprint: Fingerprint,
    pub(super) url: RemoteUrl,
    /// The host name and port. Empty for a local path.
    pub(super) host: String,
    /// The host that counts failed logins. For a forge API, it is the git host if git uses HTTP too.
    pub(super) account_host: String,
    /// The path segment before the repository's name. It selects the installation of a GitHub App.
    pub(super) repository_owner: String,
    pub(super) endpoint_kind: EndpointKind,
    pub(super) credentials: Credentials,
    pub(super) insecure_http: bool,
    /// Set if the credential belongs to a GitHost. It is then sent only to repositories that the GitHost allows.
    pub(super) host_authorization: Option<HostAuthorization>,
    /// Set if a GitHost matches the URL but denies the Repo its credential.
    authorization_error: Option<Failure>,
}

impl Remote {
    /// `secret` is the Secret in the Repo's `secretRef`, if it has one.
    pub fn new(repo: &Repo, secret: Option<&Secret>) -> Result<Self, Failure> {
        let url = repo
            .spec
            .url
            .parse::<RemoteUrl>()
            .map_err(|error| Reason::InvalidUrl.with_message(error.to_string()).with_source(error))?;
        let origin_url = match &url {
            RemoteUrl::Http { url, .. } => url.to_string(),
            RemoteUrl::Ssh(_) | RemoteUrl::Local(_) => repo.spec.url.clone(),
        };
        let credentials = match secret {
            Some(secret) => Credentials::from_secret(secret, &url)?,
            None => Credentials::default(),
        };
        let namespace = repo.metadata.namespace.as_deref().unwrap_or_default();
        let insecure_http = repo.spec.insecure_http;

        let login_scope = if credentials.can_log_in() { "" } else { namespace };
        let login_fingerprint =
            compute_fingerprint([&credentials.fingerprint[..], login_scope.as_bytes(), &[insecure_http.into()]]);

        Ok(Self {
            mirror_key: MirrorKey::from_repo(repo),
            tenant: namespace.into(),
            origin_url,
            login_fingerprint,
            host: format_host_and_port(&url),
            account_host: format_host_and_port(&url),
            repository_owner: find_repository_owner(&url).unwrap_or_default().into(),
            url,
            endpoint_kind: EndpointKind::Git,
            credentials,
            insecure_http,
            host_authorization: None,
            authorization_error: None,
        })
    }

    /// Returns a remote that uses a GitHost's `secret`. It connects to the URL in `authorization`, and keeps the mirror
    /// and the origin URL of `repo`.
    pub fn from_host_authorization(
        repo: &Repo,
        authorization: &HostAuthorization,
        secret: &Secret,
    ) -> Result<Self, Failure> {
        let Self { mirror_key, origin_url, .. } = Self::new(repo, None)?;
        let remote = Self::new(&authorization.apply_to_repo(repo), Some(secret))?;

        Ok(Self { mirror_key, origin_url, ..remote.with_host_authorization(Some(authorization)) })
    }

    /// Returns an anonymous remote for a Repo that a GitHost denies, since the repository may be public. SSH has no
    /// anonymous access, so an SSH URL fails with `authorization_error`.
    pub fn new_unauthorized(repo: &Repo, authorization_error: Failure) -> Result<Self, Failure> {
        let remote = Self::new(repo, None)?;
        if matches!(remote.url, RemoteUrl::Ssh(_)) {
            return Err(authorization_error);
        }

        Ok(Self { authorization_error: Some(authorization_error), ..remote })
    }

    /// Returns a remote for the API of a Repo's forge at `api_url`.
    pub fn from_forge_api(repo: &Repo, api_url: &str, secret: Option<&Secret>) -> Result<Self, Failure> {
        let mut api_repo = repo.clone();
        api_repo.spec.url = api_url.into();
        let result = Self::new(&api_repo, secret);

        // In a Secret with an SSH key, `password` is the key's passphrase, which must not be sent to the API.
        if secret.is_some_and(has_ssh_identity) && !result.as_ref().is_ok_and(Self::has_bearer_token_or_app) {
            return Err(Reason::InvalidSecret.with_message(
                "an SSH key cannot authenticate to the forge's API; set the Repo's forge.secretRef to a Secret with a \
                 token",
            ));
        }

        let api_remote = result?;
        let Self { url: git_url, host: git_host, repository_owner, .. } = Self::new(repo, None)?;
        let account_host = if matches!(git_url, RemoteUrl::Http { .. }) { git_host } else { api_remote.host.clone() };

        Ok(Self { endpoint_kind: EndpointKind::ForgeApi, account_host, repository_owner, ..api_remote })
    }

    pub fn with_host_authorization(self, authorization: Option<&HostAuthorization>) -> Self {
        Self { host_authorization: authorization.cloned(), ..self }
    }

    pub(super) fn has_credential(&self) -> bool {
        self.credentials.can_log_in()
    }

    fn has_bearer_token_or_app(&self) -> bool {
        matches!(self.credentials.http_auth, Some(HttpAuth::Bearer(_) | HttpAuth::GitHubApp(_)))
    }

    pub(super) fn secret_name(&self) -> &str {
        self.credentials.secret_name.as_deref().unwrap_or_default()
    }

    /// Fails unless `url` uses HTTPS or the Repo sets `insecureHTTP`.
    pub(super) fn check_encrypted(&self, url: &Url) -> Result<(), Failure> {
        if url.scheme() == "https" || self.insecure_http {
            return Ok(());
        }

        Err(Reason::InsecureCredential.with_message(
            "the credential would be sent over plain HTTP; use https, or set insecureHTTP: true on the Repo",
        ))
    }

    /// If a GitHost denied the Repo and anonymous access failed too, returns the GitHost's error, which explains how
    /// to get access. Otherwise returns `failure`.
    pub(super) fn map_access_error(&self, failure: Failure) -> Failure {
        let is_access_error =
            matches!(failure.reason, Reason::CredentialRejected | Reason::RemoteNotFound | Reason::TlsFailed);

        match &self.authorization_error {
            Some(authorization_error) if is_access_error => authorization_error.clone(),
            _ => failure,
        }
    }

    /// `detail` is the remote's status or error text.
    pub(super) fn build_rejection_error(&self, detail: &str) -> Failure {
        let message = match &self.credentials.secret_name {
            Some(secret_name) => format!(
                "the remote rejected Secret {secret_name} ({detail}); check that its credential has not expired and \
                 has access to the repository"
            ),
            None => format!(
                "the remote requires a credential ({detail}); store one in a Secret and set the Repo's secretRef"
            ),
        };

        Reason::CredentialRejected.with_message(message)
    }

    /// Hosts also respond "not found" to a credential that lacks access, so with a Secret the origin is `Infra`.
    pub(super) fn build_not_found_error(&self, detail: &str) -> Failure {
        let message = format!("there is no git repository at {} ({detail}); check the URL", self.origin_url);

        match &self.credentials.secret_name {
            Some(secret_name) => Reason::RemoteNotFound
                .with_message(format!("{message}, and that Secret {secret_name} has access to it"))
                .with_origin(FailureOrigin::Infra),
            None => Reason::RemoteNotFound.with_message(message),
        }
    }
}

fn format_host_and_port(url: &RemoteUrl) -> String {
    match url {
        RemoteUrl::Http { url, .. } => url.authority().to_owned(),
        RemoteUrl::Ssh(ssh_url) => format!("{}:{}", ssh_url.host, ssh_url.port.unwrap_or(22)),
        RemoteUrl::Local(_) => String::new(),
    }
}

fn find_repository_owner(url: &RemoteUrl) -> Option<&str> {
    let path = match url {
        RemoteUrl::Http { url, .. } => url.path(),
        RemoteUrl::Ssh(ssh_url) => &ssh_url.path,
        RemoteUrl::Local(_) => return None,
    };

    path.trim_end_matches('/').rsplit('/').nth(1)
}

fn has_ssh_identity(secret: &Secret) -> bool {
    secret.data.as_ref().is_some_and(|data| IDENTITY_KEYS.iter().any(|key| data.contains_key(*key)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::test_fixtures::{create_remote, create_repo, create_secret};

    const HTTPS_URL: &str = "https://git.example.com/acme/app.git";
    const SSH_URL: &str = "git@git.example.com:acme/app.git";
    const API_URL: &str = "https://git.example.com/api/v1";

    fn get_login_fingerprint(namespace: &str, secret: Option<&Secret>) -> Fingerprint {
        Remote::new(&create_repo(namespace, HTTPS_URL), secret).unwrap().login_fingerprint
    }

    fn create_unauthorized_remote(url: &str) -> Result<Remote, Failure> {
        Remote::new_unauthorized(&create_repo("team", url), Reason::NotPermitted.with_message("denied"))
    }

    #[test]
    fn mirror_key_round_trips_through_parse() {
        let key = MirrorKey::from_repo(&create_repo("team", HTTPS_URL));
        assert_eq!(MirrorKey::parse(key.as_str()).unwrap(), key);
    }

    #[test]
    fn mirror_key_parse_rejects_other_directory_names() {
        assert_eq!(MirrorKey::parse("lost+found"), None);
    }

    #[test]
    fn login_fingerprint_with_same_secret_is_equal_across_namespaces() {
        let secret = create_secret(&[("password", "token")]);
        assert_eq!(get_login_fingerprint("a", Some(&secret)), get_login_fingerprint("b", Some(&secret)));
    }

    #[test]
    fn login_fingerprint_without_secret_differs_across_namespaces() {
        assert_ne!(get_login_fingerprint("a", None), get_login_fingerprint("b", None));
    }

    #[test]
    fn new_unauthorized_fails_for_ssh_url() {
        assert_eq!(create_unauthorized_remote(SSH_URL).unwrap_err().reason, Reason::NotPermitted);
    }

    #[test]
    fn map_access_error_replaces_only_access_errors() {
        let remote = create_unauthorized_remote(HTTPS_URL).unwrap();

        for (reason, expected) in
            [(Reason::RemoteNotFound, Reason::NotPermitted), (Reason::RemoteTimeout, Reason::RemoteTimeout)]
        {
            assert_eq!(remote.map_access_error(reason.with_message("failed")).reason, expected);
        }
    }

    #[test]
    fn from_forge_api_rejects_ssh_key_with_passphrase() {
        let secret = create_secret(&[("identity", "key"), ("password", "passphrase")]);
        let result = Remote::from_forge_api(&create_repo("team", SSH_URL), API_URL, Some(&secret));

        assert_eq!(result.unwrap_err().reason, Reason::InvalidSecret);
    }

    #[test]
    fn from_forge_api_accepts_ssh_key_with_bearer_token() {
        let secret = create_secret(&[("identity", "key"), ("bearerToken", "token")]);
        let remote = Remote::from_forge_api(&create_repo("team", SSH_URL), API_URL, Some(&secret)).unwrap();

        assert_eq!(remote.endpoint_kind, EndpointKind::ForgeApi);
    }

    #[test]
    fn not_found_error_with_secret_has_infra_origin() {
        assert_eq!(create_remote(HTTPS_URL).build_not_found_error("HTTP 404").origin, FailureOrigin::Infra);
    }
}
