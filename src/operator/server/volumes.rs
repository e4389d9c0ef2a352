//! Volume manifests and tree downloads. A manifest lists the trees that a pod's volume may contain, with a signed token
//! for each tree. The CSI driver sends these requests with the pod's own service account token.

use std::{path::PathBuf, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{api::ObjectMeta, runtime::events::EventType};

use super::{
    auth::{PodIdentity, build_access_denied_failure, build_pod_deleted_failure},
    response::Response,
};
use crate::{
    api::{ImportStatus, WorkStatus},
    error::Failure,
    git::Commit,
    k8s::to_unavailable_failure,
    launch::{self, LaunchRequest, PinnedRepo},
    operator::{
        client::get_full,
        context::{Operator, get_current_time},
        controllers::run::{NodeCacheOwner, format_repo_commit, get_node_cache_owner},
        token_signer::TokenSigner,
    },
    protocol::{FileOwner, OperatorResponse, TreeDescriptor, TreeRequest, TreeToken, VolumeContents, VolumeManifest},
    run_dir::{ImportsOnlyState, RunDir, RunState, SnapshotKind},
    snapshot::{SnapshotKey, WithStream},
    util::Name,
};

/// Shorter than the kubelet's two-minute mount timeout, so that the kubelet receives the cause of a failure.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(100);

/// Builds the manifest for a pod that its Run has admitted.
pub async fn build_run_manifest(
    operator: &Operator,
    identity: &PodIdentity,
    work: &WorkStatus,
    imports: &[ImportStatus],
    state: RunState,
) -> Result<VolumeManifest, Failure> {
    let pod = get_full(&operator.client, &build_pod_stub(identity)).await.map_err(to_unavailable_failure)?;
    let NodeCacheOwner { owner, is_workload_user } = pod
        .map(|pod| get_node_cache_owner(&pod.object.spec.unwrap_or_default()))
        .ok_or_else(|| build_pod_deleted_failure(&identity.pod_name))?;

    let mut trees: Vec<_> = imports.iter().map(build_import_tree).collect();
    // `work/` must belong to the workload's user. If that user is unknown, the init container writes `work/` instead.
    if is_workload_user {
        trees.push(build_work_tree(&state.work.repo, work));
    }

    let tree_tokens = issue_tree_tokens(operator, identity, trees);
    Ok(VolumeManifest { contents: VolumeContents::Run(state.into()), tree_tokens, owner })
}

/// Launches the imports of `repo` for a pod that does not belong to a Run, and responds with their manifest. The result
/// is recorded as an event on the pod, because there is no Run status.
pub async fn handle_imports_request(
    operator: &Operator,
    identity: &PodIdentity,
    repo: Name,
) -> Result<Response, Failure> {
    if identity.has_run_label {
        return Err(build_access_denied_failure("a Run's pod may access only the imports of the Run's own Repo"));
    }
    operator.record_activity();

    let result = launch_imports(operator, identity, &repo).await;
    publish_launch_event(operator, identity, &repo, &result);
    let imports = result?;

    let tree_tokens = issue_tree_tokens(operator, identity, imports.iter().map(build_import_tree));
    let state = ImportsOnlyState {
        namespace: identity.namespace.clone(),
        pod: identity.pod_name.clone(),
        repo,
        imports: imports.into_iter().map(launch::build_import_state).collect(),
    };
    let manifest =
        VolumeManifest { contents: VolumeContents::Imports(state), tree_tokens, owner: FileOwner::IMAGE_USER };
    Ok(Response::from_message(OperatorResponse::Imports(manifest)))
}

async fn launch_imports(
    operator: &Operator,
    identity: &PodIdentity,
    repo: &Name,
) -> Result<Vec<ImportStatus>, Failure> {
    // The pod chooses the mount path, so the paths of the imports are relative to the volume.
    let relative_run_dir = RunDir::from_root(PathBuf::new());
    let request = LaunchRequest {
        repo,
        expected_imports: &[],
        cached_targets: None,
        run_dir: &relative_run_dir,
        size_limit_bytes: None,
        node_cache_may_have_trees: true,
        timeout: LAUNCH_TIMEOUT,
    };

    let object_reader = operator.create_reader_for_namespace(&identity.namespace);
    launch::launch_imports(&object_reader, &operator.mirrors, &request, &identity.service_account).await
}

fn publish_launch_event(
    operator: &Operator,
    identity: &PodIdentity,
    repo: &Name,
    result: &Result<Vec<ImportStatus>, Failure>,
) {
    let pod = build_pod_stub(identity);
    match result {
        Ok(imports) => {
            let commits: Vec<_> =
                imports.iter().map(|import| format_repo_commit(&import.name, import.commit)).collect();
            let commit_list = if commits.is_empty() { "none".into() } else { commits.join(", ") };
            operator.publish_event(
                &pod,
                EventType::Normal,
                "Launched",
                &format!("the imports of {repo}: {commit_list}"),
            );
        }
        Err(failure) => operator.publish_event(&pod, EventType::Warning, failure.reason, &failure.message),
    }
}

/// Responds with the tree of `request.to`, either in full or as a diff from `request.from`.
pub async fn handle_tree_request(
    operator: &Operator,
    identity: &PodIdentity,
    request: &TreeRequest,
) -> Result<Response, Failure> {
    let namespace = &identity.namespace;
    if !operator.token_signer.is_valid_at(namespace, &request.to, get_current_time()) {
        return Err(build_access_denied_failure("the tree token is invalid or has expired"));
    }
    let from_commit = get_diff_base(&operator.token_signer, namespace, request);

    let tree = &request.to.tree;
    let object_reader = operator.create_reader_for_namespace(namespace);
    let pinned_repo = PinnedRepo {
        name: &tree.repo,
        uid: Some(&tree.repo_uid),
        paths: if tree.kind == SnapshotKind::WorkTree { None } else { Some(&tree.paths) },
        requires_git_host: tree.is_host_authorized,
    };
    let repo_access = pinned_repo.resolve_access(&object_reader).await?;
    let remote = repo_access.build_remote(&object_reader, operator.mirrors.remote_context()).await?;

    let requested_key = SnapshotKey { from: from_commit, to: tree.commit, lfs: tree.lfs, paths: tree.paths.clone() };
    let WithStream { response: actual_key, stream } =
        operator.mirrors.open_snapshot_stream(&remote, requested_key, request.cache_policy).await?;
    Ok(Response::with_stream(OperatorResponse::Tree(actual_key.from.is_none()), stream))
}

/// Returns the commit of `request.from`, if that token was issued to `namespace` for the same view as `request.to`.
/// A diff reveals the names of deleted files, so it may start only at a tree that the namespace was allowed to read.
fn get_diff_base(token_signer: &TokenSigner, namespace: &str, request: &TreeRequest) -> Option<Commit> {
    let base_token = request.from.as_ref()?;
    let is_allowed = token_signer.has_valid_signature(namespace, base_token)
        && base_token.tree.get_view_key() == request.to.tree.get_view_key();

    if is_allowed { base_token.tree.commit } else { None }
}

fn build_import_tree(import: &ImportStatus) -> TreeDescriptor {
    TreeDescriptor {
        kind: SnapshotKind::Import(import.name.clone()),
        repo: import.name.clone(),
        repo_uid: import.repo_uid.clone().unwrap_or_default(),
        commit: import.commit,
        lfs: import.lfs,
        paths: import.paths.clone(),
        is_host_authorized: import.git_host.is_some(),
    }
}

fn build_work_tree(repo: &Name, work: &WorkStatus) -> TreeDescriptor {
    TreeDescriptor {
        kind: SnapshotKind::WorkTree,
        repo: repo.clone(),
        repo_uid: work.repo_uid.clone(),
        commit: work.commit,
        lfs: work.lfs,
        paths: Default::default(),
        is_host_authorized: work.git_host.is_some(),
    }
}

fn issue_tree_tokens(
    operator: &Operator,
    identity: &PodIdentity,
    trees: impl IntoIterator<Item = TreeDescriptor>,
) -> Vec<TreeToken> {
    let issue_token = |tree| operator.token_signer.issue_token(&identity.namespace, tree, get_current_time());
    trees.into_iter().map(issue_token).collect()
}

/// Returns a Pod with only the namespace, name and UID, which is enough for an object reference.
fn build_pod_stub(identity: &PodIdentity) -> Pod {
    let metadata = ObjectMeta {
        namespace: Some(identity.namespace.clone()),
        name: Some(identity.pod_name.clone()),
        uid: Some(identity.pod_uid.clone()),
        ..ObjectMeta::default()
    };
    Pod { metadata, ..Pod::default() }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;
    use crate::snapshot::CachePolicy;

    fn create_commit(digit: &str) -> Option<Commit> {
        Some(digit.repeat(40).parse().unwrap())
    }

    fn create_token(namespace: &str, repo_uid: &str, commit: Option<Commit>) -> TreeToken {
        let work = WorkStatus { repo_uid: repo_uid.into(), commit, ..WorkStatus::default() };
        let tree = build_work_tree(&"app".parse().unwrap(), &work);
        TokenSigner::new(b"key").issue_token(namespace, tree, Timestamp::UNIX_EPOCH)
    }

    /// Requests a tree of the Repo with UID `uid` in namespace `team`, as a diff from `base_token`.
    fn get_diff_base_for(base_token: TreeToken) -> Option<Commit> {
        let to = create_token("team", "uid", create_commit("2"));
        get_diff_base(
            &TokenSigner::new(b"key"),
            "team",
            &TreeRequest { to, from: Some(base_token), cache_policy: CachePolicy::Use },
        )
    }

    #[test]
    fn get_diff_base_accepts_token_for_same_view() {
        assert_eq!(get_diff_base_for(create_token("team", "uid", create_commit("1"))), create_commit("1"));
    }

    #[test]
    fn get_diff_base_ignores_token_of_other_namespace() {
        assert_eq!(get_diff_base_for(create_token("other", "uid", create_commit("1"))), None);
    }

    #[test]
    fn get_diff_base_ignores_token_for_other_repo() {
        assert_eq!(get_diff_base_for(create_token("team", "other", create_commit("1"))), None);
    }
}
