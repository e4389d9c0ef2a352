//! Signs and verifies tree tokens with HMAC-SHA256. A tree token authorizes the pods of one namespace to download one
//! tree. Every replica derives the same HMAC key from the CA's private key.

use std::time::Duration;

use aws_lc_rs::{constant_time::verify_slices_are_equal, hmac};
use k8s_openapi::jiff::Timestamp;

use crate::{
    protocol::{TreeDescriptor, TreeToken},
    util::hash::encode_hex,
};

/// Long enough for a node to fetch many large trees sequentially.
const TOKEN_TTL: Duration = Duration::from_secs(1800);
/// Changing this label would invalidate the tokens that nodes have stored with their cached layers.
const KEY_DERIVATION_LABEL: &[u8] = b"tickets";

#[derive(Clone)]
pub struct TokenSigner {
    key: hmac::Key,
}

impl TokenSigner {
    pub fn new(secret: &[u8]) -> Self {
        let root_key = hmac::Key::new(hmac::HMAC_SHA256, secret);
        let derived_key = hmac::sign(&root_key, KEY_DERIVATION_LABEL);
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, derived_key.as_ref()) }
    }

    pub fn issue_token(&self, namespace: &str, tree: TreeDescriptor, now: Timestamp) -> TreeToken {
        let issue_time_seconds = now.as_second();
        let signature = self.compute_signature(namespace, &tree, issue_time_seconds);
        TreeToken { tree, issued_at: issue_time_seconds, signature }
    }

    /// Returns true if `token` was issued for `namespace`, regardless of the token's age.
    pub fn has_valid_signature(&self, namespace: &str, token: &TreeToken) -> bool {
        let expected_signature = self.compute_signature(namespace, &token.tree, token.issued_at);
        verify_slices_are_equal(expected_signature.as_bytes(), token.signature.as_bytes()).is_ok()
    }

    /// Returns true if `token` was issued for `namespace` within `TOKEN_TTL` of `now`.
    pub fn is_valid_at(&self, namespace: &str, token: &TreeToken, now: Timestamp) -> bool {
        let age_seconds = now.as_second().abs_diff(token.issued_at);
        self.has_valid_signature(namespace, token) && age_seconds <= TOKEN_TTL.as_secs()
    }

    fn compute_signature(&self, namespace: &str, tree: &TreeDescriptor, issue_time_seconds: i64) -> String {
        let payload = serde_json::json!([namespace, tree, issue_time_seconds]).to_string();
        encode_hex(hmac::sign(&self.key, payload.as_bytes()).as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run_dir::SnapshotKind;

    const ISSUE_TIME: Timestamp = Timestamp::UNIX_EPOCH;

    fn create_signer() -> TokenSigner {
        TokenSigner::new(b"key")
    }

    fn create_token() -> TreeToken {
        let tree = TreeDescriptor {
            kind: SnapshotKind::WorkTree,
            repo: "lib".parse().unwrap(),
            repo_uid: "uid".into(),
            commit: "1".repeat(40).parse().ok(),
            lfs: false,
            paths: Default::default(),
            is_host_authorized: false,
        };
        create_signer().issue_token("team", tree, ISSUE_TIME)
    }

    #[test]
    fn token_is_valid_until_ttl() {
        assert!(create_signer().is_valid_at("team", &create_token(), ISSUE_TIME + TOKEN_TTL));
    }

    #[test]
    fn expired_token_is_invalid_but_has_valid_signature() {
        assert!(!create_signer().is_valid_at("team", &create_token(), ISSUE_TIME + 2 * TOKEN_TTL));
        assert!(create_signer().has_valid_signature("team", &create_token()));
    }

    #[test]
    fn signature_is_invalid_in_other_namespace() {
        assert!(!create_signer().has_valid_signature("other", &create_token()));
    }

    #[test]
    fn signature_is_invalid_with_other_key() {
        assert!(!TokenSigner::new(b"other").has_valid_signature("team", &create_token()));
    }

    #[test]
    fn signature_is_invalid_if_token_is_modified() {
        let modifications: [fn(&mut TreeToken); 3] = [
            |token| token.tree.commit = "2".repeat(40).parse().ok(),
            |token| token.tree.repo_uid = "other".into(),
            |token| token.issued_at += 1,
        ];
        for (index, modify_token) in modifications.into_iter().enumerate() {
            let mut token = create_token();
            modify_token(&mut token);

            assert!(!create_signer().has_valid_signature("team", &token), "modification {index}");
        }
    }
}
