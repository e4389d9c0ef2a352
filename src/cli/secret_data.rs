//! The keys of a git credential's Secret, and the merge of a new credential into an existing Secret's data.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;

use crate::remote::{APP_ID_KEY, APP_URL_KEYS, IDENTITY_KEYS};

// The CLI writes the keys that Flux uses.
pub const USERNAME_KEY: &str = "username";
/// Holds an HTTPS token or password, or the passphrase of an SSH key.
pub const PASSWORD_KEY: &str = "password";
pub const BEARER_TOKEN_KEY: &str = "bearerToken";
pub const IDENTITY_KEY: &str = "identity";
pub const KNOWN_HOSTS_KEY: &str = "known_hosts";
pub const CA_KEY: &str = "ca.crt";
pub const APP_PRIVATE_KEY_KEY: &str = "githubAppPrivateKey";
pub const APP_URL_KEY: &str = "githubAppBaseURL";
const APP_INSTALLATION_ID_KEY: &str = "githubAppInstallationID";

const HTTP_CREDENTIAL_KEYS: [&str; 4] = [PASSWORD_KEY, BEARER_TOKEN_KEY, APP_ID_KEY, APP_PRIVATE_KEY_KEY];
/// The keys that authenticate the server, and not the client.
const TRUST_KEYS: [&str; 2] = [CA_KEY, KNOWN_HOSTS_KEY];

pub type SecretData = BTreeMap<String, ByteString>;

#[derive(Clone, Copy, PartialEq)]
pub enum MergeMode {
    /// For `rotate`. The remote is unchanged and another tool may manage the Secret, so unrelated keys are kept.
    Rotate,
    /// For `add` with an unchanged URL. Nothing of the previous credential is kept except the user name.
    SameUrl,
    /// For `add` with a new URL. The previous user name is removed too, because it would override the URL's user.
    NewUrl,
}

impl MergeMode {
    /// Returns the mode for `add`. `current_url` is `None` if the Repo or GitHost does not exist yet.
    pub fn from_urls(current_url: Option<&str>, desired_url: &str) -> Self {
        if current_url == Some(desired_url) { Self::SameUrl } else { Self::NewUrl }
    }

    /// Returns true if the Secret's `key` is carried over to a new credential.
    fn keeps_key(self, key: &str) -> bool {
        match self {
            Self::Rotate => true,
            Self::SameUrl => key == USERNAME_KEY || TRUST_KEYS.contains(&key),
            Self::NewUrl => TRUST_KEYS.contains(&key),
        }
    }
}

/// Replaces the credential in `current` with the credential in `update`.
/// The CA certificates and host keys are kept unless `update` sets them.
pub fn merge_credential(mut current: SecretData, mut update: SecretData, mode: MergeMode) -> SecretData {
    let has_credential = update.keys().any(|key| !TRUST_KEYS.contains(&key.as_str()));
    if has_credential {
        current.retain(|key, _| mode.keeps_key(key));
    }

    if update.contains_key(IDENTITY_KEY) {
        prepare_ssh_key_replacement(&mut current, &mut update);
    } else if contains_any_key(&update, &HTTP_CREDENTIAL_KEYS) {
        prepare_http_credential_replacement(&mut current, &mut update);
    }

    current.extend(update);
    current
}

/// Removes the SSH key and its passphrase from `current`, and adapts `update` to the key names in `current`.
fn prepare_ssh_key_replacement(current: &mut SecretData, update: &mut SecretData) {
    // A Secret of type `kubernetes.io/ssh-auth` must keep the key name `ssh-privatekey`.
    if let Some(current_key) = IDENTITY_KEYS.iter().find(|key| current.contains_key(**key)) {
        rename_key(update, IDENTITY_KEY, current_key);
    }

    remove_keys(current, &IDENTITY_KEYS);
    remove_keys(current, &[PASSWORD_KEY]);
}

/// Removes the token or GitHub App from `current`, and adapts `update` to the settings in `current`.
fn prepare_http_credential_replacement(current: &mut SecretData, update: &mut SecretData) {
    if current.contains_key(BEARER_TOKEN_KEY) && !update.contains_key(USERNAME_KEY) {
        rename_key(update, PASSWORD_KEY, BEARER_TOKEN_KEY);
    }
    // An installation id is valid for one GitHub App only.
    if get_app_id(current) != get_app_id(update) {
        remove_keys(current, &[APP_INSTALLATION_ID_KEY]);
    }
    // The API URL in `update` is only derived from the remote's URL, so an existing API URL takes precedence.
    if contains_any_key(current, &APP_URL_KEYS) {
        remove_keys(update, &APP_URL_KEYS);
    }

    remove_keys(current, &HTTP_CREDENTIAL_KEYS);
}

fn get_app_id(data: &SecretData) -> Option<&[u8]> {
    data.get(APP_ID_KEY).map(|id| id.0.trim_ascii())
}

fn contains_any_key(data: &SecretData, keys: &[&str]) -> bool {
    keys.iter().any(|key| data.contains_key(*key))
}

fn rename_key(data: &mut SecretData, old_key: &str, new_key: &str) {
    if let Some(value) = data.remove(old_key) {
        data.insert(new_key.into(), value);
    }
}

fn remove_keys(data: &mut SecretData, keys: &[&str]) {
    data.retain(|key, _| !keys.contains(&key.as_str()));
}

#[cfg(test)]
mod tests {
    use super::{
        MergeMode::{NewUrl, Rotate, SameUrl},
        *,
    };

    const APP_UPDATE: &str = "githubAppID=7 githubAppPrivateKey=2 githubAppBaseURL=derived";

    /// Parses space-separated `key=value` pairs.
    fn parse_secret_data(text: &str) -> SecretData {
        let pairs = text.split(' ').map(|pair| pair.split_once('=').unwrap());
        pairs.map(|(key, value)| (key.into(), ByteString(value.into()))).collect()
    }

    #[track_caller]
    fn assert_merge(mode: MergeMode, current: &str, update: &str, expected: &str) {
        let merged = merge_credential(parse_secret_data(current), parse_secret_data(update), mode);
        assert_eq!(merged, parse_secret_data(expected));
    }

    #[test]
    fn new_password_keeps_username_and_ca() {
        for mode in [Rotate, SameUrl] {
            assert_merge(mode, "username=bot password=1 ca.crt=ca", "password=2", "username=bot password=2 ca.crt=ca");
        }
    }

    #[test]
    fn new_url_drops_username_and_keeps_ca() {
        assert_merge(NewUrl, "username=bot password=1 ca.crt=ca", "password=2", "password=2 ca.crt=ca");
    }

    #[test]
    fn new_ca_keeps_credential() {
        for mode in [Rotate, SameUrl] {
            assert_merge(mode, "password=1 ca.crt=old", "ca.crt=new", "password=1 ca.crt=new");
        }
    }

    #[test]
    fn new_ssh_key_keeps_known_hosts() {
        for mode in [Rotate, SameUrl] {
            assert_merge(mode, "known_hosts=k", "identity=2 password=p", "identity=2 password=p known_hosts=k");
        }
    }

    #[test]
    fn password_with_username_replaces_bearer_token() {
        assert_merge(Rotate, "bearerToken=1", "username=bot password=2", "username=bot password=2");
    }

    #[test]
    fn rotate_keeps_bearer_scheme() {
        assert_merge(Rotate, "bearerToken=1", "password=2", "bearerToken=2");
    }

    #[test]
    fn rotate_keeps_ssh_key_name_and_drops_passphrase() {
        assert_merge(Rotate, "ssh-privatekey=1 password=p", "identity=2", "ssh-privatekey=2");
    }

    #[test]
    fn rotate_from_app_to_password_drops_app_keys() {
        let current = "githubAppID=7 githubAppPrivateKey=1 githubAppInstallationID=9";
        assert_merge(Rotate, current, "password=2", "password=2");
    }

    #[test]
    fn rotate_from_password_to_app_uses_derived_api_url() {
        assert_merge(Rotate, "password=1", APP_UPDATE, APP_UPDATE);
    }

    #[test]
    fn rotate_with_same_app_id_keeps_installation_id_and_api_url() {
        for url_key in APP_URL_KEYS {
            let current = format!("githubAppID=7\n githubAppPrivateKey=1 githubAppInstallationID=9 {url_key}=custom");
            let expected = format!("githubAppID=7 githubAppPrivateKey=2 githubAppInstallationID=9 {url_key}=custom");
            assert_merge(Rotate, &current, APP_UPDATE, &expected);
        }
    }

    #[test]
    fn rotate_with_different_app_id_drops_installation_id() {
        for url_key in APP_URL_KEYS {
            let current = format!("githubAppID=6 githubAppPrivateKey=1 githubAppInstallationID=9 {url_key}=custom");
            let expected = format!("githubAppID=7 githubAppPrivateKey=2 {url_key}=custom");
            assert_merge(Rotate, &current, APP_UPDATE, &expected);
        }
    }

    #[test]
    fn same_url_switches_from_bearer_token_to_password() {
        assert_merge(SameUrl, "bearerToken=1", "password=2", "password=2");
    }

    #[test]
    fn same_url_drops_credential_of_other_protocol() {
        assert_merge(SameUrl, "identity=1", "password=2", "password=2");
    }
}
