//! Authorizes and serves the requests of a launched Run, which may access only its own Repo and its recorded imports.
//!
//! Repos, Secrets and GitHosts are read again for each request, so a rotated credential, a changed push policy or
//! revoked access takes effect immediately.

use std::{io, sync::Arc, time::SystemTime};

use futures::future::try_join_all;

use super::{object_reader::ObjectReader, pinned_repo::PinnedRepo, repo_access::RepoAccess};
use crate::{
    api::{ImportStatus, PathFilter, RunPush, WorkStatus},
    error::{Failure, FailureSubject, Reason},
    git::{Commit, Tip},
    mirror::{CloneStream, MirrorManager},
    remote::Remote,
    run_dir::{RefreshResponse, SnapshotKind},
    snapshot::{CachePolicy, SnapshotKey, WithStream},
    util::{Name, quantity::format_mebibytes},
};

pub struct Session<R> {
    pub object_reader: R,
    pub mirrors: MirrorManager,
    /// The name of the Run's own Repo.
    pub repo: Name,
    /// The commits that the launch resolved.
    pub work: WorkStatus,
    pub imports: Vec<ImportStatus>,
    pub options: SessionOptions,
}

/// The parts of a Run's spec and metadata that a [`Session`] needs.
pub struct SessionOptions {
    pub work_ref: Option<String>,
    pub work_base: Option<String>,
    pub push: Option<RunPush>,
    /// The maximum size of the run directory.
    pub size_limit_bytes: Option<u64>,
    /// The Run's creation time. Its clone contains no commit that the remote had dropped before this time.
    pub created_at: SystemTime,
    /// A unique id, which also differs from that of a later Run with the same name.
    pub run_id: String,
}

impl<R: ObjectReader> Session<R> {
    /// Returns the commit that the launch recorded for `kind`, and the stream of that commit.
    pub async fn open_snapshot_stream(
        &self,
        kind: &SnapshotKind,
        cache_policy: CachePolicy,
    ) -> Result<WithStream<Option<Commit>>, Failure> {
        let work = &self.work;
        let key = match kind {
            SnapshotKind::Import(name) => {
                let import = self.get_import(name)?;
                SnapshotKey::from_commit(import.commit, import.lfs, import.paths.clone())
            }
            SnapshotKind::WorkTree => SnapshotKey::from_commit(work.commit, work.lfs, PathFilter::default()),
            SnapshotKind::WorkHistory => {
                let clone = self.open_clone_stream(Vec::new(), cache_policy).await?;
                return Ok(WithStream { response: work.commit, stream: clone.stream });
            }
        };

        let commit = key.to;
        let remote = self.resolve_snapshot_remote(kind).await?;
        let stream = self.mirrors.open_snapshot_stream(&remote, key, cache_policy).await?.stream;
        Ok(WithStream { response: commit, stream })
    }

    /// Opens the stream of the clone's `.git` directory, omitting `cached_pack_names`.
    pub async fn open_clone_stream(
        &self,
        cached_pack_names: Vec<String>,
        cache_policy: CachePolicy,
    ) -> Result<CloneStream, Failure> {
        let remote = self.resolve_work_remote().await?;
        let work = &self.work;
        let start = Tip { branch: work.branch.clone(), commit: work.commit };
        self.mirrors.build_clone_stream(&remote, start, cached_pack_names, self.options.created_at, cache_policy).await
    }

    /// Resolves `kind` again, for a Run whose recorded commit the remote no longer has.
    pub async fn resolve_current_tip(&self, kind: &SnapshotKind) -> Result<Tip, Failure> {
        let remote = self.resolve_snapshot_remote(kind).await?;
        match kind {
            SnapshotKind::Import(_) => self.mirrors.fetch_default_tip(&remote).await,
            SnapshotKind::WorkTree | SnapshotKind::WorkHistory => {
                let reference = match &self.work.pull_request {
                    Some(pull_request) => Some(pull_request.reference.as_str()),
                    None => self.options.work_ref.as_deref(),
                };
                Ok(self.mirrors.resolve_start_point(&remote, reference).await?.tip)
            }
        }
    }

    /// Returns the entries of an import's `snapshot.paths` that do not exist in `commit`. `work/` has none.
    pub async fn find_missing_paths(
        &self,
        kind: &SnapshotKind,
        commit: Option<Commit>,
    ) -> Result<Vec<String>, Failure> {
        let SnapshotKind::Import(name) = kind else { return Ok(Vec::new()) };

        let remote = self.resolve_import_remote(name).await?;
        self.mirrors.find_missing_paths(&remote, commit, &self.get_import(name)?.paths).await
    }

    /// Returns the current tip of the import `name`, and a stream that updates its snapshot from the commit `from`. The
    /// caller must have verified that the Run received `from`.
    pub async fn refresh_import(
        &self,
        name: &Name,
        from: Option<Commit>,
        cache_policy: CachePolicy,
    ) -> Result<WithStream<RefreshResponse>, Failure> {
        let remote = self.resolve_import_remote(name).await?;
        let tip = self.mirrors.fetch_default_tip(&remote).await?;
        if from.is_some() && tip.commit == from {
            let response = RefreshResponse { tip, is_full_snapshot: false, missing_paths: Vec::new() };
            return Ok(WithStream { response, stream: Box::new(io::empty()) });
        }

        let import = self.get_import(name)?;
        let key = SnapshotKey { from, to: tip.commit, lfs: import.lfs, paths: import.paths.clone() };
        let WithStream { response: actual_key, stream } =
            self.mirrors.open_snapshot_stream(&remote, key, cache_policy).await?;

        if let Some(limit_bytes) = self.options.size_limit_bytes {
            let tree_stats = self.mirrors.get_tree_stats(&remote, actual_key.clone()).await?;
            check_refreshed_size(tree_stats.disk_bytes, limit_bytes)?;
        }

        let missing_paths = self.mirrors.find_missing_paths(&remote, tip.commit, &import.paths).await?;
        let response = RefreshResponse { tip, is_full_snapshot: actual_key.from.is_none(), missing_paths };
        Ok(WithStream { response, stream })
    }

    /// Returns the current tip of the Run's base branch.
    pub async fn resolve_base(&self) -> Result<Tip, Failure> {
        let remote = self.resolve_work_remote().await?;
        match get_explicit_base(&self.work, &self.options) {
            Some(branch) => self.mirrors.query_branch_tip(&remote, branch).await,
            None => self.mirrors.query_default_tip(&remote).await,
        }
    }

    /// Returns the recorded status of the import `name`, or fails if the Run has no such import.
    pub fn get_import(&self, name: &Name) -> Result<&ImportStatus, Failure> {
        let import = self.imports.iter().find(|import| import.name == *name);
        import.ok_or_else(|| Reason::AccessDenied.with_message(format!("{name} is not an import of this Run")))
    }

    /// Checks that each import, and the Run's own Repo if a GitHost authorized it, still grants what it granted at the
    /// launch. The node cache needs this check because it sends no request for a tree that it has cached.
    pub async fn verify_all_access(&self) -> Result<(), Failure> {
        let mut checks = Vec::new();
        if self.work.git_host.is_some() {
            checks.push(self.verify_access(self.get_pinned_work_repo(), FailureSubject::Repo(self.repo.clone())));
        }
        for import in &self.imports {
            checks
                .push(self.verify_access(PinnedRepo::from_import(import), FailureSubject::Import(import.name.clone())));
        }

        try_join_all(checks).await?;
        Ok(())
    }

    async fn verify_access(&self, pinned_repo: PinnedRepo<'_>, subject: FailureSubject) -> Result<(), Failure> {
        pinned_repo.resolve_access(&self.object_reader).await.map_err(|failure| failure.with_subject(subject))?;
        Ok(())
    }

    pub(super) fn get_pinned_work_repo(&self) -> PinnedRepo<'_> {
        PinnedRepo::from_work(&self.repo, &self.work)
    }

    pub(super) async fn resolve_work_access(&self) -> Result<RepoAccess, Failure> {
        self.get_pinned_work_repo().resolve_access(&self.object_reader).await
    }

    pub(super) async fn build_remote(&self, access: &RepoAccess) -> Result<Arc<Remote>, Failure> {
        access.build_remote(&self.object_reader, self.mirrors.remote_context()).await
    }

    pub(super) async fn resolve_work_remote(&self) -> Result<Arc<Remote>, Failure> {
        let access = self.resolve_work_access().await?;
        self.build_remote(&access).await
    }

    pub(super) async fn resolve_import_remote(&self, name: &Name) -> Result<Arc<Remote>, Failure> {
        let pinned_repo = PinnedRepo::from_import(self.get_import(name)?);
        let access = pinned_repo.resolve_access(&self.object_reader).await?;
        self.build_remote(&access).await
    }

    async fn resolve_snapshot_remote(&self, kind: &SnapshotKind) -> Result<Arc<Remote>, Failure> {
        match kind {
            SnapshotKind::Import(name) => self.resolve_import_remote(name).await,
            SnapshotKind::WorkTree | SnapshotKind::WorkHistory => self.resolve_work_remote().await,
        }
    }
}

/// Returns the base branch if the Run's spec selected it, through `work.base`, `work.pullRequest` or `work.ref`. `None`
/// means that the base is the remote's default branch, even if that has been renamed since the launch.
pub(super) fn get_explicit_base<'a>(work: &'a WorkStatus, options: &SessionOptions) -> Option<&'a str> {
    let is_work_ref = options.work_ref.as_ref().is_some_and(|name| name != "HEAD") && work.base == work.branch;
    let is_explicit = options.work_base.is_some() || work.pull_request.is_some() || is_work_ref;
    if is_explicit { work.base.as_deref() } else { None }
}

fn check_refreshed_size(disk_bytes: u64, limit_bytes: u64) -> Result<(), Failure> {
    if disk_bytes > limit_bytes {
        let size = format_mebibytes(disk_bytes);
        let limit = format_mebibytes(limit_bytes);
        let message = format!("the snapshot has grown to {size}, over the {limit} of volume.sizeLimit");
        return Err(Reason::LimitExceeded.with_message(message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_work_status(branch: &str, base: &str) -> WorkStatus {
        WorkStatus { branch: Some(branch.into()), base: Some(base.into()), ..WorkStatus::default() }
    }

    fn build_options(work_ref: &str) -> SessionOptions {
        SessionOptions {
            work_ref: Some(work_ref.into()),
            work_base: None,
            push: None,
            size_limit_bytes: None,
            created_at: SystemTime::UNIX_EPOCH,
            run_id: "run-uid".into(),
        }
    }

    #[test]
    fn base_is_explicit_if_work_ref_names_it() {
        let work = build_work_status("release", "release");
        assert_eq!(get_explicit_base(&work, &build_options("release")), Some("release"));
    }

    #[test]
    fn base_is_explicit_if_work_base_is_set() {
        let options = SessionOptions { work_base: Some("release".into()), ..build_options("agent/fix") };
        assert_eq!(get_explicit_base(&build_work_status("agent/fix", "release"), &options), Some("release"));
    }

    #[test]
    fn base_of_feature_branch_follows_default_branch() {
        assert_eq!(get_explicit_base(&build_work_status("agent/fix", "main"), &build_options("agent/fix")), None);
    }

    #[test]
    fn base_of_head_follows_default_branch() {
        assert_eq!(get_explicit_base(&build_work_status("main", "main"), &build_options("HEAD")), None);
    }

    #[test]
    fn refreshed_size_fails_only_above_limit() {
        assert_eq!(check_refreshed_size(100, 100), Ok(()));
        assert_eq!(check_refreshed_size(101, 100).unwrap_err().reason, Reason::LimitExceeded);
    }
}
