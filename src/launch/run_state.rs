//! Builds the initial content of `run.json` from the result of a launch.

use super::{object_reader::ObjectReader, pinned_repo::PinnedRepo, session::Session};
use crate::{
    api::ImportStatus,
    error::Failure,
    remote::Remote,
    run_dir::{ImportState, RunState, WorkTreeState},
};

pub async fn build_run_state(
    session: &Session<impl ObjectReader>,
    namespace: &str,
    run_name: &str,
) -> Result<RunState, Failure> {
    let work = session.work.clone();
    let imports = session.imports.clone();

    // A parked Run can be resumed after its GitHost has revoked access, so that its unpushed work can be recovered.
    let pinned_repo = PinnedRepo { requires_git_host: false, ..session.get_pinned_work_repo() };
    let access = pinned_repo.resolve_access(&session.object_reader).await?;
    let push_policy = session.summarize_push_policy(&access);

    let work = WorkTreeState {
        repo: session.repo.clone(),
        path: work.path,
        branch: work.branch,
        commit: work.commit,
        push: push_policy.clone().ok(),
        push_refusal: push_policy.err(),
        url: Some(Remote::new(&access.repo, None)?.origin_url),
        base: work.base,
        lfs: work.lfs,
        forge: access.resolve_forge_spec().is_ok(),
        pull_request: work.pull_request.map(|pull_request| pull_request.number.cast_unsigned()),
        omitted_paths: Default::default(),
        submodule_urls: Default::default(),
    };
    Ok(RunState {
        namespace: namespace.into(),
        run: run_name.into(),
        work,
        imports: imports.into_iter().map(build_import_state).collect(),
        volume_lost: false,
    })
}

pub fn build_import_state(status: ImportStatus) -> ImportState {
    let ImportStatus { name, path, branch, commit, url, history, paths, missing_paths, .. } = status;
    ImportState {
        name,
        path,
        branch,
        commit,
        url,
        history,
        paths,
        missing_paths,
        refreshing: None,
        stale: None,
        omitted_paths: Default::default(),
    }
}
