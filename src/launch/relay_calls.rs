//! Authorizes the git and git-lfs connections of a launched Run, and passes them to the relay.

use std::{os::unix::net::UnixStream, sync::Arc};

use super::{
    object_reader::ObjectReader,
    repo_access::RepoAccess,
    session::{Session, get_explicit_base},
};
use crate::{
    api::{AuditEvent, ForgeKind, RefusedPush, build_history_not_granted_failure},
    error::{Failure, FailureOrigin, Reason, RetryPolicy},
    git::GitService,
    protocol::sidecar::RelayTarget,
    relay::{self, PushContext, RunBase},
    remote::Remote,
    util::Name,
};

impl<R: ObjectReader> Session<R> {
    /// Serves `target` on `socket`. Appends each pushed or refused ref to `audit_events`, even if the call then fails.
    pub async fn serve_relay(
        &self,
        target: &RelayTarget,
        socket: UnixStream,
        audit_events: &mut Vec<AuditEvent>,
    ) -> Result<(), Failure> {
        match target {
            RelayTarget::Git(GitService::Fetch) => {
                let remote = self.resolve_work_remote().await?;
                relay::serve_fetch(&self.mirrors, &remote, socket).await
            }
            RelayTarget::FetchImport(name) => {
                let remote = self.resolve_history_remote(name).await?;
                relay::serve_fetch(&self.mirrors, &remote, socket).await
            }
            RelayTarget::Git(GitService::Push) => self.serve_push(socket, audit_events).await,
            RelayTarget::Lfs(None) => {
                let access = self.resolve_work_access().await?;
                let remote = self.build_remote(&access).await?;
                let upload_permission = self.get_push_policy(&access).map(drop);
                relay::serve_lfs(&self.mirrors, &remote, upload_permission, socket).await
            }
            RelayTarget::Lfs(Some(name)) => {
                let remote = self.resolve_history_remote(name).await?;
                let denial = Reason::AccessDenied.with_message("a Run pushes only to its own Repo");
                let upload_permission = Err(denial.with_origin(FailureOrigin::Workload));
                relay::serve_lfs(&self.mirrors, &remote, upload_permission, socket).await
            }
        }
    }

    async fn serve_push(&self, socket: UnixStream, audit_events: &mut Vec<AuditEvent>) -> Result<(), Failure> {
        let access = self.resolve_work_access().await?;
        let remote = self.build_remote(&access).await?;

        match self.build_push_context(&access).await {
            Ok(context) => relay::serve_push(&self.mirrors, &remote, context, socket, audit_events).await,
            Err(failure) => {
                let refusal = RefusedPush { reference: None, message: failure.message.clone() };
                audit_events.push(AuditEvent::PushRefused(refusal));
                Err(failure)
            }
        }
    }

    async fn build_push_context(&self, access: &RepoAccess) -> Result<PushContext, Failure> {
        let policy = self.get_push_policy(access)?;
        let work = &self.work;

        // A Run in format version 2 has no `base_commit`.
        let start_commit_on_base = if work.branch.is_some() && work.branch == work.base { work.commit } else { None };
        let base = RunBase {
            branch: work.base.clone(),
            commit: work.base_commit.or(start_commit_on_base),
            follows_default_branch: get_explicit_base(work, &self.options).is_none(),
        };

        let branch_start = if work.branch.is_some() { work.commit } else { None };
        let ci_config_path =
            if policy.uses_default_protected_paths() { self.query_ci_config_path(access).await? } else { None };
        Ok(PushContext { policy, base, branch_start, ci_config_path })
    }

    /// Returns GitLab's setting for the CI configuration file, or `None` if the Repo's credential cannot read it.
    ///
    /// A transient failure refuses the push, because a workload can cause one by exhausting the rate limit.
    async fn query_ci_config_path(&self, access: &RepoAccess) -> Result<Option<String>, Failure> {
        if !access.resolve_forge_spec().is_ok_and(|spec| spec.kind == ForgeKind::GitLab) {
            return Ok(None);
        }

        let query = async {
            let forge = access.build_forge(&self.object_reader, self.mirrors.remote_context()).await?;
            forge.get_ci_config_path().await
        };
        match query.await {
            Err(failure) if failure.retry_policy == RetryPolicy::NeedsPerson => Ok(None),
            result => {
                result.map_err(|failure| failure.context("the project's CI configuration path could not be read"))
            }
        }
    }

    /// Returns the remote of the import `name`, or fails if the Run was not granted its history.
    async fn resolve_history_remote(&self, name: &Name) -> Result<Arc<Remote>, Failure> {
        if !self.get_import(name)?.history {
            return Err(build_history_not_granted_failure(&self.repo, name));
        }
        self.resolve_import_remote(name).await
    }
}
