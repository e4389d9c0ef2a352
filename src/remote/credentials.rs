//! Parses the credentials in a Repo's Secret. The keys are those of Flux, Argo CD and `kubectl create secret`.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::{
    error::{Failure, Reason},
    git::RemoteUrl,
    util::hash::{Fingerprint, compute_fingerprint},
};

/// The keys that may hold an SSH private key.
pub const IDENTITY_KEYS: [&str; 3] = ["identity", "ssh-privatekey", "sshPrivateKey"];
pub const APP_ID_KEY: &str = "githubAppID";
/// The keys that may hold the API URL for a GitHub App.
pub const APP_URL_KEYS: [&str; 2] = ["githubAppBaseURL", "githubAppEnterpriseBaseUrl"];
const CA_KEYS: [&str; 2] = ["ca.crt", "caFile"];

#[derive(Debug, Default)]
pub struct Credentials {
    /// `None` if the Repo has no Secret.
    pub secret_name: Option<String>,
    /// A hash of the Secret's keys and values.
    pub fingerprint: Fingerprint,
    /// A hash of only the values that decide whether a login succeeds. It is equal for all Secrets with one credential.
    pub login_values_fingerprint: Fingerprint,
    pub http_auth: Option<HttpAuth>,
    pub ca_pem: Option<String>,
    pub client_certificate: Option<ClientCertificate>,
    pub ssh_identity: Option<SecretString>,
    /// The passphrase of `ssh_identity`.
    pub passphrase: Option<SecretString>,
    pub known_hosts: Option<String>,
}

#[derive(Debug)]
pub enum HttpAuth {
    Basic { username: String, password: SecretString },
    Bearer(SecretString),
    GitHubApp(GitHubAppCredentials),
}

/// A client certificate for mutual TLS.
#[derive(Debug)]
pub struct ClientCertificate {
    pub certificate_pem: String,
    pub key_pem: SecretString,
}

#[derive(Debug)]
pub struct GitHubAppCredentials {
    pub id: String,
    pub installation: Installation,
    pub private_key: SecretString,
    /// The URL of GitHub's API. `None` means `https://api.github.com`.
    pub base_url: Option<String>,
}

/// Selects the installation of a GitHub App.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Installation {
    Id(u64),
    /// The installation of this organization or user.
    Owner(String),
    /// The installation of the owner of the repository that is accessed.
    RepositoryOwner,
}

impl Credentials {
    /// Reads the keys of `secret` that apply to the transport of `url`.
    pub fn from_secret(secret: &Secret, url: &RemoteUrl) -> Result<Self, Failure> {
        let reader = SecretReader { secret };
        let credentials = match url {
            RemoteUrl::Local(_) => Self::default(),
            RemoteUrl::Ssh(_) => reader.read_ssh_credentials()?,
            RemoteUrl::Http { url, user } => reader.read_http_credentials(url, user.as_deref())?,
        };

        let keys_and_values = secret.data.iter().flatten().flat_map(|(key, value)| [key.as_bytes(), &value.0]);
        let fingerprint = compute_fingerprint(keys_and_values);
        let login_values_fingerprint = credentials.hash_login_values(reader.read_trimmed(&["username"]).as_deref());

        Ok(Self { secret_name: Some(secret.name_any()), fingerprint, login_values_fingerprint, ..credentials })
    }

    /// `secret_username` replaces the username in `http_auth`, whose default differs between git and the forge API.
    fn hash_login_values(&self, secret_username: Option<&str>) -> Fingerprint {
        let http_values = match &self.http_auth {
            None => vec![],
            Some(HttpAuth::Basic { password, .. }) => {
                vec!["basic", secret_username.unwrap_or_default(), password.expose_secret()]
            }
            Some(HttpAuth::Bearer(token)) => vec!["bearer", token.expose_secret()],
            Some(HttpAuth::GitHubApp(app)) => {
                vec!["app", &app.id, app.private_key.expose_secret(), app.base_url.as_deref().unwrap_or_default()]
            }
        };
        let ssh_identity = self.ssh_identity.as_ref().map(ExposeSecret::expose_secret);
        let certificate_pem = self.client_certificate.as_ref().map(|certificate| certificate.certificate_pem.as_str());

        compute_fingerprint(http_values.into_iter().chain(ssh_identity).chain(certificate_pem).map(str::as_bytes))
    }

    /// Returns true if there is an HTTP credential or an SSH key. A client certificate does not count.
    pub fn can_log_in(&self) -> bool {
        self.http_auth.is_some() || self.ssh_identity.is_some()
    }
}

struct SecretReader<'a> {
    secret: &'a Secret,
}

impl SecretReader<'_> {
    fn read_ssh_credentials(&self) -> Result<Credentials, Failure> {
        let credentials = Credentials {
            ssh_identity: self.read_multiline(&IDENTITY_KEYS).map(SecretString::from),
            passphrase: self.read_value(&["password"]).map(SecretString::from),
            known_hosts: self.read_multiline(&["known_hosts"]),
            // The LFS server of an SSH remote uses HTTPS.
            ca_pem: self.read_multiline(&CA_KEYS),
            ..Credentials::default()
        };
        if credentials.ssh_identity.is_none() && credentials.known_hosts.is_none() {
            return Err(self.build_error("has no key for an SSH remote: expected identity, with known_hosts"));
        }

        Ok(credentials)
    }

    fn read_http_credentials(&self, url: &Url, url_username: Option<&str>) -> Result<Credentials, Failure> {
        let ca_pem = self.read_multiline(&CA_KEYS);
        let client_certificate = self.read_client_certificate()?;
        let http_auth = self.read_http_auth(url, url_username)?;

        if http_auth.is_none() && ca_pem.is_none() && client_certificate.is_none() {
            return Err(self.build_error(
                "has no key for an HTTPS remote: expected username and password, bearerToken, githubAppID, ca.crt or \
                 tls.crt",
            ));
        }

        Ok(Credentials { http_auth, ca_pem, client_certificate, ..Credentials::default() })
    }

    fn read_client_certificate(&self) -> Result<Option<ClientCertificate>, Failure> {
        let certificate_pem = self.read_multiline(&["tls.crt", "tlsClientCertData"]);
        let key_pem = self.read_multiline(&["tls.key", "tlsClientCertKey"]).map(SecretString::from);

        match (certificate_pem, key_pem) {
            (Some(certificate_pem), Some(key_pem)) => Ok(Some(ClientCertificate { certificate_pem, key_pem })),
            (None, None) => Ok(None),
            _ => Err(self.build_error("needs both tls.crt and tls.key for a client certificate")),
        }
    }

    /// Reads a GitHub App, a bearer token or a password, in that order of precedence.
    fn read_http_auth(&self, url: &Url, url_username: Option<&str>) -> Result<Option<HttpAuth>, Failure> {
        if let Some(app_id) = self.read_trimmed(&[APP_ID_KEY]) {
            return Ok(Some(HttpAuth::GitHubApp(self.read_github_app(app_id)?)));
        }

        if let Some(token) = self.read_trimmed(&["bearerToken"]) {
            if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(self.build_error("has a bearerToken that contains spaces or line breaks"));
            }
            return Ok(Some(HttpAuth::Bearer(token.into())));
        }

        let Some(password) = self.read_trimmed(&["password"]) else { return Ok(None) };
        let username = self
            .read_trimmed(&["username"])
            .unwrap_or_else(|| url_username.unwrap_or_else(|| get_default_username(url, &password)).to_owned());

        Ok(Some(HttpAuth::Basic { username, password: password.into() }))
    }

    fn read_github_app(&self, id: String) -> Result<GitHubAppCredentials, Failure> {
        let installation = self.read_installation().ok_or_else(|| {
            self.build_error("must have a number in githubAppInstallationID, or a name in githubAppInstallationOwner")
        })?;
        let private_key = self
            .read_multiline(&["githubAppPrivateKey"])
            .ok_or_else(|| self.build_error("lacks githubAppPrivateKey"))?;
        let base_url = self.read_trimmed(&APP_URL_KEYS);

        Ok(GitHubAppCredentials { id, installation, private_key: private_key.into(), base_url })
    }

    /// Returns `None` if the installation's id or owner is invalid.
    fn read_installation(&self) -> Option<Installation> {
        if let Some(id) = self.read_trimmed(&["githubAppInstallationID"]) {
            return id.parse().ok().map(Installation::Id);
        }

        match self.read_trimmed(&["githubAppInstallationOwner"]) {
            Some(owner) if is_valid_owner_name(&owner) => Some(Installation::Owner(owner)),
            Some(_) => None,
            None => Some(Installation::RepositoryOwner),
        }
    }

    /// Returns the first non-empty value among `keys`, without the trailing line breaks that editors and `echo` add.
    fn read_value(&self, keys: &[&str]) -> Option<String> {
        keys.iter()
            .filter_map(|key| self.secret.data.as_ref()?.get(*key))
            .map(|value| String::from_utf8_lossy(&value.0).trim_end_matches(['\r', '\n']).to_owned())
            .find(|value| !value.is_empty())
    }

    fn read_trimmed(&self, keys: &[&str]) -> Option<String> {
        self.read_value(keys).map(|value| value.trim().to_owned())
    }

    /// Reads a value such as a PEM file, and gives it Unix line endings and a final newline.
    fn read_multiline(&self, keys: &[&str]) -> Option<String> {
        self.read_trimmed(keys).map(|value| value.replace("\r\n", "\n") + "\n")
    }

    /// `problem` completes the sentence "Secret NAME ...".
    fn build_error(&self, problem: &str) -> Failure {
        Reason::InvalidSecret.with_message(format!("Secret {} {problem}", self.secret.name_any()))
    }
}

fn is_valid_owner_name(owner: &str) -> bool {
    owner.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// Most hosts accept a token with any username. Bitbucket Cloud requires a specific username for each token type.
fn get_default_username(url: &Url, token: &str) -> &'static str {
    match url.host_str() {
        Some("bitbucket.org") if token.starts_with("ATATT") => "x-bitbucket-api-token-auth",
        Some("bitbucket.org") => "x-token-auth",
        _ if token.starts_with("ATCTT") => "x-token-auth",
        _ => "x-access-token",
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::remote::test_fixtures::create_secret;

    const HTTPS_URL: &str = "https://git.example.com/acme/lib.git";
    const SSH_URL: &str = "git@git.example.com:acme/lib.git";

    fn parse_secret(url: &str, entries: &[(&str, &str)]) -> Result<Credentials, Failure> {
        Credentials::from_secret(&create_secret(entries), &url.parse().unwrap())
    }

    #[test]
    fn token_without_username_uses_host_default_username() {
        for (url, token, expected) in [
            ("https://bitbucket.org/acme/lib.git", "ATCTT3x", "x-token-auth"),
            ("https://bitbucket.org/acme/lib.git", "ATATT3x", "x-bitbucket-api-token-auth"),
            ("https://me@bitbucket.org/acme/lib.git", "ATATT3x", "me"),
            ("https://github.com/acme/lib.git", "ghp_x", "x-access-token"),
        ] {
            let http_auth = parse_secret(url, &[("password", token)]).unwrap().http_auth;
            assert_matches!(http_auth, Some(HttpAuth::Basic { username, .. }) if username == expected);
        }
    }

    #[test]
    fn bearer_token_takes_precedence_over_password() {
        let credentials = parse_secret(HTTPS_URL, &[("password", "a"), ("bearerToken", "b\n")]).unwrap();
        assert_matches!(credentials.http_auth, Some(HttpAuth::Bearer(token)) if token.expose_secret() == "b");
    }

    #[test]
    fn ssh_identity_gets_unix_line_endings_and_final_newline() {
        let credentials = parse_secret(SSH_URL, &[("sshPrivateKey", "first\r\nsecond")]).unwrap();
        assert_eq!(credentials.ssh_identity.unwrap().expose_secret(), "first\nsecond\n");
    }

    #[test]
    fn passphrase_keeps_surrounding_spaces() {
        let credentials = parse_secret(SSH_URL, &[("identity", "key"), ("password", " a \n")]).unwrap();
        assert_eq!(credentials.passphrase.unwrap().expose_secret(), " a ");
    }

    #[test]
    fn github_app_without_installation_uses_repository_owner() {
        let credentials = parse_secret(HTTPS_URL, &[(APP_ID_KEY, "1"), ("githubAppPrivateKey", "key")]).unwrap();
        assert_matches!(
            credentials.http_auth,
            Some(HttpAuth::GitHubApp(app)) if app.installation == Installation::RepositoryOwner
        );
    }

    #[test]
    fn incomplete_or_malformed_secret_is_rejected() {
        let cases: [(&str, &[(&str, &str)]); 6] = [
            (SSH_URL, &[("password", "a")]),
            (HTTPS_URL, &[("username", "a")]),
            (HTTPS_URL, &[("tls.crt", "a")]),
            (HTTPS_URL, &[("bearerToken", "a\nb")]),
            (HTTPS_URL, &[(APP_ID_KEY, "1")]),
            (HTTPS_URL, &[(APP_ID_KEY, "1"), ("githubAppPrivateKey", "a"), ("githubAppInstallationOwner", "a/b")]),
        ];

        for (url, entries) in cases {
            assert_eq!(parse_secret(url, entries).unwrap_err().reason, Reason::InvalidSecret, "{entries:?}");
        }
    }

    #[test]
    fn debug_output_omits_secret_values() {
        let entries = [("password", "hunter2"), ("tls.crt", "certificate"), ("tls.key", "hunter2")];
        let debug_output = format!("{:?}", parse_secret(HTTPS_URL, &entries).unwrap());

        assert!(!debug_output.contains("hunter2"), "{debug_output}");
    }
}
