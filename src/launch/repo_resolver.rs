//! Resolves one Repo of a launch: queries its remote for the current commit, fetches the commit, and validates its
//! tree.

use std::sync::Arc;

use kube::ResourceExt;

use super::{
    object_reader::ObjectReader,
    outcome::build_unresolved_import_status,
    repo_access::RepoAccess,
    request::{LaunchRequest, WorkRequest},
};
use crate::{
    api::{ImportStatus, PathFilter, PushPolicy, Repo, WorkPullRequest, WorkStatus},
    error::{Failure, Reason},
    git::{Commit, Tip, ref_name},
    mirror::{MirrorManager, StartPoint},
    protocol::{IssueState, PullRequestSelector},
    remote::{BRANCH_REF_PREFIX, Remote},
    snapshot::SnapshotKey,
    util::{Name, text},
};

/// The approximate size of one entry of git's index.
const INDEX_ENTRY_BYTES: u64 = 100;

pub struct ResolvedRepo {
    pub name: Name,
    /// The estimated size of the Repo in the run directory.
    pub disk_bytes: u64,
    uid: String,
    url: String,
    lfs: bool,
    paths: PathFilter,
    missing_paths: Vec<String>,
    git_host: Option<String>,
    tip: Tip,
    entry_count: u64,
    /// Set only for the Run's own Repo.
    base_branch: Option<String>,
    /// The tip of `base_branch`.
    base_commit: Option<Commit>,
    /// Set only for the Run's own Repo.
    pull_request: Option<WorkPullRequest>,
}

impl ResolvedRepo {
    pub fn into_work_status(self, request: &LaunchRequest) -> WorkStatus {
        WorkStatus {
            path: request.run_dir.get_work_dir().display().to_string(),
            repo_uid: self.uid,
            branch: self.tip.branch,
            commit: self.tip.commit,
            base: self.base_branch,
            base_commit: self.base_commit,
            lfs: self.lfs,
            pull_request: self.pull_request,
            git_host: self.git_host,
        }
    }

    pub fn into_import_status(self, request: &LaunchRequest) -> ImportStatus {
        ImportStatus {
            repo_uid: Some(self.uid),
            branch: self.tip.branch,
            commit: self.tip.commit,
            launch_commit: self.tip.commit,
            url: Some(self.url),
            lfs: self.lfs,
            paths: self.paths,
            missing_paths: self.missing_paths,
            git_host: self.git_host,
            ..build_unresolved_import_status(request, &self.name)
        }
    }
}

struct ResolvedPullRequest {
    status: WorkPullRequest,
    base_branch: String,
}

pub struct RepoResolver<'a, R> {
    pub object_reader: &'a R,
    pub mirrors: &'a MirrorManager,
    pub request: &'a LaunchRequest<'a>,
}

impl<R: ObjectReader> RepoResolver<'_, R> {
    /// Resolves the import `name` to the tip of its default branch.
    pub async fn resolve_import(&self, name: &Name) -> Result<ResolvedRepo, Failure> {
        let Some(repo) = self.object_reader.get_repo(name).await? else {
            return Err(build_repo_not_found_failure(Reason::TargetNotFound, name));
        };
        let access = RepoAccess::resolve(self.object_reader, repo).await?;
        let remote = access.build_remote(self.object_reader, self.mirrors.remote_context()).await?;

        let tip = self.mirrors.fetch_default_tip(&remote).await?;
        self.prepare_tree(name, &access, &remote, tip, access.repo.spec.get_path_filter()).await
    }

    /// Resolves the Run's own Repo to the start point that `work` selects, and fetches its full history.
    pub async fn resolve_work_repo(&self, work: &WorkRequest<'_>) -> Result<ResolvedRepo, Failure> {
        let name = self.request.repo;
        let repo = get_work_repo(self.object_reader, name).await?;
        let access = RepoAccess::resolve(self.object_reader, repo).await?;
        let remote = access.build_remote(self.object_reader, self.mirrors.remote_context()).await?;

        let pull_request = match work.pull_request {
            Some(number) => Some(self.resolve_pull_request(&access, number).await?),
            None => None,
        };
        let pull_request_ref = pull_request.as_ref().map(|pull_request| pull_request.status.reference.as_str());
        let pull_request_base = pull_request.as_ref().map(|pull_request| pull_request.base_branch.as_str());

        let start = self.mirrors.resolve_start_point(&remote, pull_request_ref.or(work.reference)).await?;
        let base_branch = match work.base.or(pull_request_base) {
            Some(requested_base) => Some(resolve_requested_base(requested_base, &start)?),
            None => select_default_base(&start, access.repo.spec.push.as_ref()),
        };

        let mut resolved_repo = self.prepare_tree(name, &access, &remote, start.tip, PathFilter::default()).await?;
        let history_bytes = self.mirrors.get_history_bytes(&remote).await?;
        resolved_repo.disk_bytes += history_bytes + resolved_repo.entry_count * INDEX_ENTRY_BYTES;
        resolved_repo.base_commit = base_branch
            .as_ref()
            .and_then(|branch| start.ref_list.find_tip(&format!("{BRANCH_REF_PREFIX}{branch}"))?.commit);
        resolved_repo.base_branch = base_branch;
        resolved_repo.pull_request = pull_request.map(|pull_request| pull_request.status);
        Ok(resolved_repo)
    }

    /// Validates the tree of `tip` within `paths`, so that an unsafe or oversized tree blocks the Run before its Job is
    /// created. Also builds the tree's stream, unless the node cache may have the tree.
    async fn prepare_tree(
        &self,
        name: &Name,
        access: &RepoAccess,
        remote: &Arc<Remote>,
        tip: Tip,
        paths: PathFilter,
    ) -> Result<ResolvedRepo, Failure> {
        let lfs = access.repo.spec.lfs;
        let key = SnapshotKey::from_commit(tip.commit, lfs, paths.clone());
        let tree_stats = if self.request.node_cache_may_have_trees {
            self.mirrors.validate_snapshot(remote, key).await?
        } else {
            self.mirrors.prepare_snapshot(remote, key).await?
        };
        let missing_paths = self.mirrors.find_missing_paths(remote, tip.commit, &paths).await?;

        Ok(ResolvedRepo {
            name: name.clone(),
            disk_bytes: tree_stats.disk_bytes,
            uid: access.repo.uid().unwrap_or_default(),
            url: remote.origin_url.clone(),
            lfs,
            paths,
            missing_paths,
            git_host: access.get_authorization().map(|authorization| authorization.host.name_any()),
            tip,
            entry_count: tree_stats.entries,
            base_branch: None,
            base_commit: None,
            pull_request: None,
        })
    }

    async fn resolve_pull_request(&self, access: &RepoAccess, number: u64) -> Result<ResolvedPullRequest, Failure> {
        let forge = access.build_forge(self.object_reader, self.mirrors.remote_context()).await?;
        let pull_request = forge.get_pull_request(PullRequestSelector::Number(number)).await?;

        // The head branch of a fork is in another repository, and that of a closed pull request may be deleted.
        let reference = if !pull_request.fork && pull_request.summary.state == IssueState::Open {
            format!("refs/heads/{}", ref_name::to_text(pull_request.head.as_bytes()))
        } else {
            forge.format_head_ref(number)
        };

        let url = pull_request.summary.url;
        Ok(ResolvedPullRequest {
            status: WorkPullRequest { number: number.cast_signed(), url, reference, fork: pull_request.fork },
            base_branch: ref_name::to_text(pull_request.base.as_bytes()),
        })
    }
}

/// Returns the short name of the branch `requested_base`, or fails if the remote has no such branch.
fn resolve_requested_base(requested_base: &str, start: &StartPoint) -> Result<String, Failure> {
    start.ref_list.find_tip(requested_base).and_then(|tip| tip.branch).ok_or_else(|| {
        let base = text::escape(requested_base);
        Reason::RefNotFound.with_message(format!("work.base `{base}` is not a branch of the remote"))
    })
}

/// Selects the base branch of a Run that does not name one.
///
/// A start branch that Runs may not push, such as a release branch, is the target of the work and so is the base. A
/// start branch that Runs may push is a feature branch, whose base is the default branch.
fn select_default_base(start: &StartPoint, push_policy: Option<&PushPolicy>) -> Option<String> {
    if let Some(branch) = &start.tip.branch
        && !push_policy.is_some_and(|policy| policy.allows_branch(&ref_name::to_bytes(branch)))
    {
        return Some(branch.clone());
    }
    start.ref_list.get_default_branch().map(ref_name::to_text)
}

/// Reads the Repo that a launch is for. Fails if the Repo does not exist or is being deleted.
pub async fn get_work_repo(object_reader: &impl ObjectReader, name: &Name) -> Result<Repo, Failure> {
    let Some(repo) = object_reader.get_repo(name).await? else {
        return Err(build_repo_not_found_failure(Reason::RepoNotFound, name));
    };

    // The Repo's RepoImports may already be deleted, and the pod would then start with fewer imports.
    if repo.metadata.deletion_timestamp.is_some() {
        let message = format!("Repo {name} is being deleted, so no new Run may work on it");
        return Err(Reason::RepoNotFound.with_message(message));
    }
    Ok(repo)
}

fn build_repo_not_found_failure(reason: Reason, name: &Name) -> Failure {
    reason.with_message(format!("no Repo is named {name}; create it"))
}

#[cfg(test)]
mod tests {
    use gix::ObjectId;

    use super::*;
    use crate::remote::{RefList, RefTarget};

    /// Returns a start point on `branch`, in a remote with the default branch `main` and the tag `v1`.
    fn build_start_point(branch: Option<&str>) -> StartPoint {
        let id = ObjectId::from([1; 20]);
        let refs =
            ["refs/heads/main", "refs/tags/v1"].map(|name| (name.into(), RefTarget { id, peeled_id: id })).into();
        let ref_list = RefList { head_target: Some("refs/heads/main".into()), head: Some(id), refs };
        StartPoint { tip: Tip { branch: branch.map(Into::into), commit: None }, ref_list: Arc::new(ref_list) }
    }

    fn select_base_for(start_branch: Option<&str>) -> Option<String> {
        let push_policy = PushPolicy { branches: vec!["agent/*".into()], ..PushPolicy::default() };
        select_default_base(&build_start_point(start_branch), Some(&push_policy))
    }

    #[test]
    fn pushable_start_branch_has_default_branch_as_base() {
        assert_eq!(select_base_for(Some("agent/fix")).unwrap(), "main");
    }

    #[test]
    fn unpushable_start_branch_is_its_own_base() {
        assert_eq!(select_base_for(Some("release")).unwrap(), "release");
    }

    #[test]
    fn detached_start_point_has_default_branch_as_base() {
        assert_eq!(select_base_for(None).unwrap(), "main");
    }

    #[test]
    fn requested_base_is_shortened_to_branch_name() {
        assert_eq!(resolve_requested_base("refs/heads/main", &build_start_point(None)).unwrap(), "main");
    }

    #[test]
    fn tag_is_rejected_as_requested_base() {
        assert_eq!(resolve_requested_base("v1", &build_start_point(None)).unwrap_err().reason, Reason::RefNotFound);
    }
}
