//! The messages with which a sidecar uploads unpushed work, and downloads its last checkpoint.

use serde::{Deserialize, Serialize};

use crate::{api::UnpushedWork, git::Commit};

/// Precedes the bundle and the patch.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkUploadHeader {
    pub summary: UnpushedWork,
    /// 0 if there is no work, or none of it could be packed.
    pub bundle_bytes: usize,
    pub patch_bytes: usize,
    /// The commit to which the patch applies.
    pub base: Option<Commit>,
    /// False for the final upload, after the workload has ended.
    #[serde(default, rename = "isEarly")]
    pub is_checkpoint: bool,
    /// Increases with each scan in a pod, so that the operator can discard an upload that arrives late.
    #[serde(default)]
    pub sequence: i64,
    /// True if the sidecar supports [`UploadRefusal::Defer`].
    #[serde(default)]
    pub is_deferrable: bool,
    /// The byte limit for untracked files with which the bundle was packed. If absent, the sidecar does not support
    /// [`UploadRefusal::Reduce`].
    #[serde(default)]
    pub untracked_limit: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum UploadRefusal {
    /// The checkpoint rate limit is reached: retry after `seconds`.
    Defer { seconds: u64 },
    /// The storage budget is nearly exhausted: pack again within these limits.
    Reduce { total_bytes: u64, untracked_bytes: u64 },
}

/// Why a sidecar downloads the last checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CheckpointPurpose {
    /// The Run was resumed on an empty volume.
    Restore,
    /// The clone is damaged, so the next upload must include the checkpoint.
    Embed,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn format_v2_header_disables_defer_and_reduce() {
        let stored =
            json!({"summary": {"commits": 1}, "bundleBytes": 9, "patchBytes": 3, "base": null, "isEarly": true});
        let header: WorkUploadHeader = serde_json::from_value(stored).unwrap();

        assert!(header.is_checkpoint);
        assert!(!header.is_deferrable);
        assert_eq!(header.untracked_limit, None);
    }
}
