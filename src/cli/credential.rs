//! Builds a credential's Secret from the flags of `repo add`, `host add` and `rotate`.
//! Secret values come only from stdin and files, because other users of the machine can see a process's arguments.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;

use super::secret_data::{
    APP_PRIVATE_KEY_KEY, APP_URL_KEY, BEARER_TOKEN_KEY, CA_KEY, IDENTITY_KEY, KNOWN_HOSTS_KEY, PASSWORD_KEY,
    SecretData, USERNAME_KEY,
};
use crate::{api::build_github_api_url, git::RemoteUrl, remote::APP_ID_KEY, util::text::escape_path};

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Credential to store in a Secret")]
pub struct CredentialArgs {
    /// Read an HTTPS token or password from stdin
    #[arg(long, visible_alias = "password-stdin", conflicts_with = "ssh_key")]
    token_stdin: bool,
    /// User name to send with the token of --token-stdin
    #[arg(long, requires = "token_stdin")]
    username: Option<String>,
    /// Send the token of --token-stdin as a bearer token instead of a password
    #[arg(long, requires = "token_stdin", conflicts_with = "username")]
    bearer: bool,
    /// Id of a GitHub App; its installation is looked up for each repository's owner
    #[arg(long, value_name = "ID", requires = "github_app_key", conflicts_with_all = ["token_stdin", "ssh_key"])]
    github_app_id: Option<String>,
    /// Private key of the GitHub App
    #[arg(long, value_name = "FILE", requires = "github_app_id")]
    github_app_key: Option<PathBuf>,
    /// PEM CA certificates with which to verify an HTTPS remote
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// SSH private key
    #[arg(long, value_name = "FILE")]
    ssh_key: Option<PathBuf>,
    /// Read the passphrase of the SSH private key from stdin
    #[arg(long, requires = "ssh_key")]
    passphrase_stdin: bool,
    /// Host keys of the SSH remote, in known_hosts format
    #[arg(long, value_name = "FILE", requires = "ssh_key")]
    known_hosts: Option<PathBuf>,
}

/// The remote to which a credential will be sent.
pub struct CredentialTarget {
    pub url: RemoteUrl,
    pub allows_insecure_http: bool,
}

impl CredentialArgs {
    /// Returns `None` if no credential flag was given.
    pub fn build_secret(&self, target: &CredentialTarget, metadata: ObjectMeta) -> Result<Option<Secret>> {
        let data = self.read_secret_data(target)?;
        if data.is_empty() {
            return Ok(None);
        }
        Ok(Some(Secret { metadata, data: Some(data), ..Secret::default() }))
    }

    /// Reads the credential from files and stdin. The result is empty if no credential flag was given.
    pub fn read_secret_data(&self, target: &CredentialTarget) -> Result<SecretData> {
        self.check_target(target)?;

        let mut data = self.read_files()?;
        if self.token_stdin || self.passphrase_stdin {
            let key = if self.bearer { BEARER_TOKEN_KEY } else { PASSWORD_KEY };
            insert_value(&mut data, key, read_secret_from_stdin()?);
        }
        if let Some(username) = &self.username {
            insert_value(&mut data, USERNAME_KEY, username.as_str());
        }
        if let Some(app_id) = &self.github_app_id
            && let RemoteUrl::Http { url, .. } = &target.url
        {
            let api_url = build_github_api_url(url.host_str().unwrap_or_default(), &url.origin().ascii_serialization());
            insert_value(&mut data, APP_ID_KEY, app_id.as_str());
            insert_value(&mut data, APP_URL_KEY, api_url);
        }
        Ok(data)
    }

    /// Checks that the type of credential matches the protocol of `target`.
    fn check_target(&self, target: &CredentialTarget) -> Result<()> {
        if self.token_stdin || self.github_app_id.is_some() {
            let is_http = matches!(target.url, RemoteUrl::Http { .. });
            ensure!(is_http, "--token-stdin and --github-app-id need an https:// URL");
        }
        if self.ssh_key.is_some() {
            let is_ssh = matches!(target.url, RemoteUrl::Ssh(_));
            ensure!(is_ssh, "--ssh-key needs an ssh:// or user@host:path URL");
        }
        if self.token_stdin && !target.allows_insecure_http {
            let is_plain_http = matches!(&target.url, RemoteUrl::Http { url, .. } if url.scheme() == "http");
            ensure!(
                !is_plain_http,
                "the token would be sent unencrypted; use an https:// URL, or pass --insecure-http"
            );
        }
        Ok(())
    }

    fn read_files(&self) -> Result<SecretData> {
        let paths_by_key = [
            (CA_KEY, &self.ca_file),
            (IDENTITY_KEY, &self.ssh_key),
            (KNOWN_HOSTS_KEY, &self.known_hosts),
            (APP_PRIVATE_KEY_KEY, &self.github_app_key),
        ];

        let mut data = SecretData::new();
        for (key, path) in paths_by_key {
            let Some(path) = path else { continue };
            let content = std::fs::read(path).with_context(|| format!("cannot read {}", escape_path(path)))?;
            insert_value(&mut data, key, content);
        }

        if let Some(identity) = data.get(IDENTITY_KEY) {
            let is_private_key = String::from_utf8_lossy(&identity.0).contains("PRIVATE KEY");
            ensure!(is_private_key, "the file of --ssh-key contains no private key; is it the .pub file?");
        }
        Ok(data)
    }
}

/// Builds an in-memory Secret, which is never saved, from a bearer token on stdin and the CA of `ca_source`.
pub fn build_secret_from_stdin_token(ca_source: Option<&Secret>) -> Result<Secret> {
    let mut data = ca_source.and_then(|secret| secret.data.clone()).unwrap_or_default();
    data.retain(|key, _| key == CA_KEY || key == "caFile");
    insert_value(&mut data, BEARER_TOKEN_KEY, read_secret_from_stdin()?);

    // The name appears in error messages.
    let metadata = ObjectMeta { name: Some("(stdin)".into()), ..ObjectMeta::default() };
    Ok(Secret { metadata, data: Some(data), ..Secret::default() })
}

fn insert_value(data: &mut SecretData, key: &str, value: impl Into<Vec<u8>>) {
    data.insert(key.into(), ByteString(value.into()));
}

fn read_secret_from_stdin() -> Result<String> {
    ensure!(!io::stdin().is_terminal(), "stdin is a terminal, which would echo the secret; use a pipe or a file");

    let text = io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(io::stdin())).context("cannot read stdin")?;
    let secret = text.trim_end_matches(['\r', '\n']);
    ensure!(!secret.is_empty() && !secret.contains('\n'), "stdin must contain only the secret, on one line");
    Ok(secret.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_target(url: &str) -> CredentialTarget {
        CredentialTarget { url: url.parse().unwrap(), allows_insecure_http: false }
    }

    fn build_token_args() -> CredentialArgs {
        CredentialArgs { token_stdin: true, ..CredentialArgs::default() }
    }

    #[test]
    fn build_secret_without_flags_returns_none() {
        let target = build_target("https://example.com/app");
        assert_eq!(CredentialArgs::default().build_secret(&target, ObjectMeta::default()).unwrap(), None);
    }

    #[test]
    fn check_target_rejects_token_for_ssh_url() {
        assert!(build_token_args().check_target(&build_target("git@example.com:app")).is_err());
    }

    #[test]
    fn check_target_rejects_ssh_key_for_https_url() {
        let args = CredentialArgs { ssh_key: Some("id_ed25519".into()), ..CredentialArgs::default() };
        assert!(args.check_target(&build_target("https://example.com/app")).is_err());
    }

    #[test]
    fn check_target_rejects_token_over_plain_http() {
        assert!(build_token_args().check_target(&build_target("http://example.com/app")).is_err());
    }

    #[test]
    fn check_target_accepts_token_over_plain_http_if_allowed() {
        let target = CredentialTarget { allows_insecure_http: true, ..build_target("http://example.com/app") };
        assert!(build_token_args().check_target(&target).is_ok());
    }
}
