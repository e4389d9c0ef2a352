//! Stores bytes in Secrets that a Run owns. The Secrets outlive the operator's pod, are protected by ordinary RBAC
//! rules, and are garbage-collected with the Run.

use std::time::Duration;

use axum::http::StatusCode;
use futures::future::join_all;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Resource, ResourceExt, api::ObjectMeta};

use crate::{
    api::{RUN_LABEL, Run, StoredWork},
    k8s,
    util::hash::compute_sha256,
};

/// The API server's limit on the data in one Secret.
const MAX_SECRET_BYTES: usize = 1 << 20;
const MAX_DELETE_ATTEMPTS: usize = 3;
const DELETE_RETRY_DELAY: Duration = Duration::from_millis(200);

/// The HTTP status codes with which validation, a quota or an admission webhook rejects an object. The code is matched
/// rather than the reason, because a webhook can set any reason.
const REJECTION_CODES: [StatusCode; 4] =
    [StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN, StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY];

pub enum CreateError {
    /// A quota or an admission policy rejected a Secret with this message. A retry would fail too.
    Refused(String),
    Unavailable(kube::Error),
}

/// Creates the Secrets `RUN-KIND-ID-INDEX`, and returns their names. The ID is derived from `version` and the content,
/// so a new version never overwrites an old version, and the call is idempotent.
pub async fn create_secrets(
    api: &Api<Secret>,
    run: &Run,
    kind: &str,
    version: &str,
    content: &[u8],
) -> Result<Vec<String>, CreateError> {
    let secrets = build_secrets(run, kind, version, content);
    let names: Vec<String> = secrets.iter().map(Secret::name_any).collect();

    let results = join_all(secrets.iter().map(|secret| create_if_missing(api, secret))).await;
    let Some(error) = results.into_iter().find_map(Result::err) else {
        return Ok(names);
    };

    delete_secrets(api, &names).await;
    match error {
        kube::Error::Api(status) if REJECTION_CODES.iter().any(|code| *code == status.code) => {
            Err(CreateError::Refused(status.message))
        }
        error => Err(CreateError::Unavailable(error)),
    }
}

async fn create_if_missing(api: &Api<Secret>, secret: &Secret) -> Result<(), kube::Error> {
    let Err(error) = api.create(&Default::default(), secret).await else {
        return Ok(());
    };

    // The API server checks quotas before name conflicts, so any error can occur although the Secret already exists.
    match api.get_metadata_opt(&secret.name_any()).await {
        Ok(Some(_)) => Ok(()),
        _ => Err(error),
    }
}

fn build_secrets(run: &Run, kind: &str, version: &str, content: &[u8]) -> Vec<Secret> {
    let id_input = format!("{} {version} {}", run.uid().unwrap_or_default(), compute_sha256(content));
    let name_prefix = format!("{}-{kind}-{:.16}", run.name_any(), compute_sha256(id_input.as_bytes()));

    let chunks = content.chunks(MAX_SECRET_BYTES).enumerate();
    chunks.map(|(index, chunk)| build_secret(run, format!("{name_prefix}-{index}"), chunk)).collect()
}

fn build_secret(run: &Run, name: String, chunk: &[u8]) -> Secret {
    Secret {
        metadata: ObjectMeta {
            name: Some(name),
            labels: Some([(RUN_LABEL.into(), run.name_any())].into()),
            owner_references: Some(run.controller_owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        },
        type_: Some(StoredWork::SECRET_TYPE.into()),
        immutable: Some(true),
        data: Some([(StoredWork::SECRET_KEY.into(), ByteString(chunk.into()))].into()),
        ..Secret::default()
    }
}

/// Deletes the Secrets `names`. A failure is only logged, because the Secret is garbage-collected with its Run.
pub async fn delete_secrets(api: &Api<Secret>, names: &[String]) {
    join_all(names.iter().map(|name| delete_with_retries(api, name))).await;
}

async fn delete_with_retries(api: &Api<Secret>, name: &str) {
    for attempt in 1..=MAX_DELETE_ATTEMPTS {
        match api.delete_opt(name, &Default::default()).await {
            Ok(_) => return,
            Err(error) if attempt == MAX_DELETE_ATTEMPTS => {
                let error = k8s::describe_error(&error);
                tracing::warn!(secret = name, error, "could not delete a replaced Secret");
            }
            Err(_) => tokio::time::sleep(DELETE_RETRY_DELAY).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::http::Method;
    use serde_json::json;

    use super::*;
    use crate::operator::client::mock_server::create_mock_client;

    fn create_run() -> Run {
        let spec = json!({"repoRef": {"name": "app"}, "template": {}});
        serde_json::from_value(json!({"metadata": {"name": "run", "uid": "1"}, "spec": spec})).unwrap()
    }

    fn build_secret_names(version: &str, content: &[u8]) -> Vec<String> {
        build_secrets(&create_run(), "work", version, content).iter().map(Secret::name_any).collect()
    }

    /// Stores one byte on a server that has no Secrets and answers each POST with `post_status`.
    async fn create_with_post_status(post_status: StatusCode) -> Result<Vec<String>, CreateError> {
        let client = create_mock_client(move |method, _, _| {
            let status = if method == Method::POST { post_status } else { StatusCode::NOT_FOUND };
            (status, json!({"status": "Failure", "code": status.as_u16(), "message": "rejected"}))
        });
        create_secrets(&Api::namespaced(client, "team"), &create_run(), "work", "1", b"x").await
    }

    #[test]
    fn build_secrets_splits_content_at_secret_size_limit() {
        assert_eq!(build_secret_names("1", &vec![0; MAX_SECRET_BYTES]).len(), 1);
        assert_eq!(build_secret_names("1", &vec![0; MAX_SECRET_BYTES + 1]).len(), 2);
    }

    #[test]
    fn secret_names_depend_only_on_run_version_and_content() {
        assert_eq!(build_secret_names("1", b"a"), build_secret_names("1", b"a"));
        assert_ne!(build_secret_names("1", b"a"), build_secret_names("2", b"a"));
        assert_ne!(build_secret_names("1", b"a"), build_secret_names("1", b"b"));
    }

    #[tokio::test]
    async fn create_reports_forbidden_secret_as_refused() {
        let result = create_with_post_status(StatusCode::FORBIDDEN).await;
        assert!(matches!(result, Err(CreateError::Refused(message)) if message == "rejected"));
    }

    #[tokio::test]
    async fn create_reports_server_error_as_unavailable() {
        let result = create_with_post_status(StatusCode::INTERNAL_SERVER_ERROR).await;
        assert!(matches!(result, Err(CreateError::Unavailable(_))));
    }
}
