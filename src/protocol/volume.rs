//! The messages with which the operator authorizes the content of a pod's volume, and with which the node cache or an
//! init container downloads that content.

use serde::{Deserialize, Serialize};

use crate::{
    api::PathFilter,
    git::Commit,
    run_dir::{ImportsOnlyState, RunState, SnapshotKind},
    snapshot::CachePolicy,
    util::Name,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct VolumeManifest {
    pub contents: VolumeContents,
    /// One token for each import in `contents`, in order, and then one for `work/` if the volume includes it.
    #[serde(rename = "tickets")]
    pub tree_tokens: Vec<TreeToken>,
    pub owner: FileOwner,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum VolumeContents {
    Run(Box<RunState>),
    /// The volume of a pod that is not a Run.
    Imports(ImportsOnlyState),
}

/// The user and group that own a volume's files.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileOwner {
    pub uid: u32,
    pub gid: u32,
}

impl FileOwner {
    /// The user of Vitrine's container image.
    pub const IMAGE_USER: Self = Self { uid: 65532, gid: 65532 };
}

/// The operator's signed statement that a pod in a given namespace may read `tree`. Any replica can verify it, so the
/// operator stores no state for such a pod.
///
/// Only an unexpired token can download its tree. A token of any age can be the base of a diff.
#[derive(Clone, Serialize, Deserialize)]
pub struct TreeToken {
    #[serde(flatten)]
    pub tree: TreeDescriptor,
    /// The time of signing, in seconds since the Unix epoch.
    #[serde(rename = "issued")]
    pub issued_at: i64,
    /// The HMAC signature.
    #[serde(rename = "seal")]
    pub signature: String,
}

/// Identifies a tree of a Repo. Its JSON is the input of a token's HMAC, so the order of the fields must not change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TreeDescriptor {
    #[serde(rename = "part")]
    pub kind: SnapshotKind,
    pub repo: Name,
    #[serde(rename = "repoUID")]
    pub repo_uid: String,
    pub commit: Option<Commit>,
    /// True if Git LFS pointers are replaced with their content.
    pub lfs: bool,
    #[serde(default, skip_serializing_if = "PathFilter::is_unrestricted")]
    pub paths: PathFilter,
    /// True if a GitHost authorized the access. A GitHost must then also authorize each download.
    #[serde(rename = "permitted", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_host_authorized: bool,
}

impl TreeDescriptor {
    /// Returns a key that is equal for all commits of one Repo with the same kind, LFS setting and paths.
    pub fn get_view_key(&self) -> String {
        let kind = if self.kind == SnapshotKind::WorkTree { "work" } else { "import" };
        let lfs_suffix = if self.lfs { "-lfs" } else { "" };
        let paths_suffix = self.paths.compute_cache_suffix();
        format!("{}/{kind}{lfs_suffix}{paths_suffix}", self.repo_uid)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TreeRequest {
    pub to: TreeToken,
    /// A tree that the client has. The operator sends a diff from it if possible, and the full tree otherwise.
    pub from: Option<TreeToken>,
    #[serde(rename = "retry")]
    pub cache_policy: CachePolicy,
}

/// Describes a stream of `work/.git`.
#[derive(Serialize, Deserialize)]
pub struct HistoryResponse {
    pub commit: Option<Commit>,
    /// The names of all packs of the clone. The stream omits those that the client already has.
    pub packs: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_descriptor() -> TreeDescriptor {
        TreeDescriptor {
            kind: SnapshotKind::WorkTree,
            repo: "app".parse().unwrap(),
            repo_uid: "uid".into(),
            commit: None,
            lfs: false,
            paths: PathFilter::default(),
            is_host_authorized: false,
        }
    }

    #[test]
    fn view_key_is_independent_of_commit() {
        let other_commit = TreeDescriptor { commit: Some("1".repeat(40).parse().unwrap()), ..build_descriptor() };

        assert_eq!(other_commit.get_view_key(), build_descriptor().get_view_key());
    }

    #[test]
    fn view_key_depends_on_kind_lfs_and_paths() {
        for descriptor in [
            TreeDescriptor { kind: SnapshotKind::Import("app".parse().unwrap()), ..build_descriptor() },
            TreeDescriptor { lfs: true, ..build_descriptor() },
            TreeDescriptor { paths: PathFilter::new(&["docs".into()]), ..build_descriptor() },
        ] {
            assert_ne!(descriptor.get_view_key(), build_descriptor().get_view_key(), "{descriptor:?}");
        }
    }
}
