//! Reads a Run's kept work from its Secrets.

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use crate::{api::StoredWork, util::hash::compute_sha256};

/// The data in the Secrets of a [`StoredWork`].
#[derive(Debug, PartialEq)]
pub enum StoredWorkContent {
    Intact {
        bundle: Vec<u8>,
        /// LZ4-compressed. Empty if the patch was too large to store.
        patch: Vec<u8>,
    },
    MissingSecret,
    ChecksumMismatch,
}

/// Reads the Secrets of `stored_work`, and verifies their content against its `sha256`.
pub async fn read_stored_work(api: &Api<Secret>, stored_work: &StoredWork) -> kube::Result<StoredWorkContent> {
    let secrets = try_join_all(stored_work.secrets.iter().map(|name| api.get_opt(name))).await?;
    let Some(secrets) = secrets.into_iter().collect::<Option<Vec<_>>>() else {
        return Ok(StoredWorkContent::MissingSecret);
    };

    let parts = secrets.into_iter().filter_map(|secret| secret.data?.remove(StoredWork::SECRET_KEY));
    Ok(split_content(parts.flat_map(|part| part.0).collect(), stored_work))
}

fn split_content(mut content: Vec<u8>, stored_work: &StoredWork) -> StoredWorkContent {
    let bundle_bytes = usize::try_from(stored_work.bundle_bytes).unwrap_or(usize::MAX);
    if compute_sha256(&content) != stored_work.sha256 || bundle_bytes > content.len() {
        return StoredWorkContent::ChecksumMismatch;
    }

    let patch = content.split_off(bundle_bytes);
    StoredWorkContent::Intact { bundle: content, patch }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTENT: &[u8] = b"bundlepatch";

    fn build_stored_work(bundle_bytes: i64) -> StoredWork {
        StoredWork { bundle_bytes, sha256: compute_sha256(CONTENT), ..StoredWork::default() }
    }

    #[test]
    fn split_content_separates_bundle_from_patch() {
        let expected = StoredWorkContent::Intact { bundle: b"bundle".into(), patch: b"patch".into() };

        assert_eq!(split_content(CONTENT.into(), &build_stored_work(6)), expected);
    }

    #[test]
    fn split_content_rejects_modified_content() {
        assert_eq!(split_content(b"modified".into(), &build_stored_work(6)), StoredWorkContent::ChecksumMismatch);
    }

    #[test]
    fn split_content_rejects_bundle_size_outside_content() {
        for bundle_bytes in [-1, 12] {
            let content = split_content(CONTENT.into(), &build_stored_work(bundle_bytes));
            assert_eq!(content, StoredWorkContent::ChecksumMismatch);
        }
    }
}
