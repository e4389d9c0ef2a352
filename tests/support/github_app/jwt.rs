//! Validates the JSON Web Token (JWT) with which a client authenticates as a GitHub App.

use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use k8s_openapi::jiff::Timestamp;
use rustls::pki_types::PrivatePkcs1KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use super::app::GitHubApp;

/// GitHub rejects a JWT that expires more than ten minutes in the future.
const MAX_REMAINING_LIFETIME_SECONDS: i64 = 600;

struct Jwt<'a> {
    /// The encoded header and claims, which the signature covers.
    signing_input: &'a str,
    header: Value,
    claims: Value,
    signature: Vec<u8>,
}

impl<'a> Jwt<'a> {
    fn parse(encoded_jwt: &'a str) -> Option<Self> {
        let (signing_input, signature) = encoded_jwt.rsplit_once('.')?;
        let (header, claims) = signing_input.split_once('.')?;
        Some(Self {
            signing_input,
            header: decode_json_segment(header)?,
            claims: decode_json_segment(claims)?,
            signature: BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?,
        })
    }

    fn is_signed_with(&self, private_key_pem: &str) -> bool {
        let private_key = PrivatePkcs1KeyDer::from_pem_slice(private_key_pem.as_bytes()).unwrap();
        let key_pair = RsaKeyPair::from_der(private_key.secret_pkcs1_der()).unwrap();
        let public_key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key_pair.public_key().as_ref());

        self.header["alg"] == "RS256" && public_key.verify(self.signing_input.as_bytes(), &self.signature).is_ok()
    }

    fn has_valid_claims(&self) -> bool {
        let Some(issued_at) = self.claims["iat"].as_i64() else { return false };
        let Some(expires_at) = self.claims["exp"].as_i64() else { return false };
        let now = Timestamp::now().as_second();

        // The issuer may be a JSON string or a JSON number.
        self.claims["iss"].to_string().trim_matches('"') == GitHubApp::ID
            && issued_at <= now
            && (now + 1..=now + MAX_REMAINING_LIFETIME_SECONDS).contains(&expires_at)
    }
}

/// Returns true if `encoded_jwt` is signed with the key of `app`, has the App's ID as its issuer, and has not expired.
pub fn is_valid_jwt(app: &GitHubApp, encoded_jwt: &str) -> bool {
    Jwt::parse(encoded_jwt).is_some_and(|jwt| jwt.is_signed_with(&app.private_key) && jwt.has_valid_claims())
}

fn decode_json_segment(segment: &str) -> Option<Value> {
    let json = BASE64_URL_SAFE_NO_PAD.decode(segment).ok()?;
    serde_json::from_slice(&json).ok()
}
