//! Validates a service account token, and returns the pod that the token is bound to.
//!
//! A cluster-wide operator creates a TokenReview. TokenReview is cluster-scoped, so no Role can grant access to it. An
//! operator that watches only some namespaces therefore verifies the JWT signature itself, with the cluster's public
//! keys.

use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation, jwk::JwkSet};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus, UserInfo};
use kube::{Api, Client};
use serde::Deserialize;

use crate::api::TOKEN_AUDIENCE;

/// The public keys for service account tokens. Every service account may read this path.
const JWKS_PATH: &str = "/openid/v1/jwks";

/// The `kubernetes.io` claim of a pod-bound token.
#[derive(Deserialize)]
pub struct TokenClaims {
    pub namespace: String,
    pub pod: PodRef,
    #[serde(rename = "serviceaccount")]
    pub service_account: ServiceAccountRef,
}

#[derive(Deserialize)]
pub struct ServiceAccountRef {
    pub name: String,
}

#[derive(Deserialize)]
pub struct PodRef {
    pub name: String,
    pub uid: String,
}

#[derive(Deserialize)]
struct JwtPayload {
    #[serde(rename = "kubernetes.io")]
    claims: TokenClaims,
}

/// Returns `None` if `token` is invalid, has another audience, or is not bound to a pod.
pub async fn review_token(client: &Client, token: &str) -> Result<Option<TokenClaims>, kube::Error> {
    let spec = TokenReviewSpec { token: Some(token.into()), audiences: Some(vec![TOKEN_AUDIENCE.into()]) };
    let request = TokenReview { spec, ..TokenReview::default() };

    let response = Api::all(client.clone()).create(&Default::default(), &request).await?;
    Ok(response.status.and_then(extract_claims))
}

fn extract_claims(status: TokenReviewStatus) -> Option<TokenClaims> {
    let has_audience = status.audiences.iter().flatten().any(|audience| audience == TOKEN_AUDIENCE);
    if status.authenticated != Some(true) || !has_audience {
        return None;
    }

    let user = status.user?;
    let (namespace, account_name) = user.username.as_ref()?.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    Some(TokenClaims {
        namespace: namespace.into(),
        pod: PodRef { name: get_extra_value(&user, "pod-name")?, uid: get_extra_value(&user, "pod-uid")? },
        service_account: ServiceAccountRef { name: account_name.into() },
    })
}

fn get_extra_value(user: &UserInfo, key: &str) -> Option<String> {
    let values = user.extra.as_ref()?.get(&format!("authentication.kubernetes.io/{key}"))?;
    values.first().cloned()
}

/// Like `review_token`, except that the caller must check that the pod still exists.
pub async fn verify_token_signature(client: &Client, token: &str) -> Result<Option<TokenClaims>, kube::Error> {
    let Ok(header) = jsonwebtoken::decode_header(token) else { return Ok(None) };

    let request = axum::http::Request::get(JWKS_PATH).body(Vec::new()).map_err(kube::Error::HttpError)?;
    let key_set: JwkSet = client.request(request).await?;

    let key = header.kid.and_then(|key_id| DecodingKey::from_jwk(key_set.find(&key_id)?).ok());
    Ok(key.and_then(|key| decode_claims(token, &key)))
}

/// Returns `None` unless the asymmetric `key` signed `token`, and `token` is unexpired and has Vitrine's audience.
fn decode_claims(token: &str, key: &DecodingKey) -> Option<TokenClaims> {
    if key.family() == AlgorithmFamily::Hmac {
        return None;
    }

    // The algorithm family comes from the key, because the token's header is not trusted.
    let mut validation = Validation::new_for_family(key.family());
    validation.set_audience(&[TOKEN_AUDIENCE]);
    validation.set_required_spec_claims(&["aud", "exp"]);

    let payload: JwtPayload = jsonwebtoken::decode(token, key, &validation).ok()?.claims;
    Some(payload.claims)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_valid_status() -> TokenReviewStatus {
        let extra =
            json!({"authentication.kubernetes.io/pod-name": ["pod"], "authentication.kubernetes.io/pod-uid": ["1"]});
        let user = json!({"username": "system:serviceaccount:team:ci", "extra": extra});
        serde_json::from_value(json!({"authenticated": true, "audiences": [TOKEN_AUDIENCE], "user": user})).unwrap()
    }

    #[test]
    fn extract_claims_returns_pod_and_service_account() {
        let TokenClaims { namespace, pod, service_account } = extract_claims(create_valid_status()).unwrap();
        assert_eq!([namespace, pod.name, pod.uid, service_account.name], ["team", "pod", "1", "ci"]);
    }

    #[test]
    fn extract_claims_rejects_unauthenticated_token() {
        let status = TokenReviewStatus { authenticated: Some(false), ..create_valid_status() };
        assert!(extract_claims(status).is_none());
    }

    #[test]
    fn extract_claims_rejects_other_audience() {
        let status = TokenReviewStatus { audiences: Some(vec!["other".into()]), ..create_valid_status() };
        assert!(extract_claims(status).is_none());
    }

    #[test]
    fn extract_claims_rejects_token_without_pod_binding() {
        let mut status = create_valid_status();
        status.user.as_mut().unwrap().extra = None;

        assert!(extract_claims(status).is_none());
    }
}
