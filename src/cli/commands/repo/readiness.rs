//! Asks the operator to probe the remotes of Repos, and waits for the results in their `Ready` conditions.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use k8s_openapi::jiff::Timestamp;
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;

use crate::{
    api::{REQUESTED_AT_ANNOTATION, Repo, condition_reason, condition_type},
    cli::{
        k8s::Cluster,
        output::{self, format_count, print_note},
    },
    k8s::lenient::MaybeInvalid,
    util::text::to_single_line,
};

/// The maximum number of concurrent writes to the API server.
pub const MAX_CONCURRENT_WRITES: usize = 8;

const OPERATOR_HINT: &str = "is the operator running, and watching this namespace?";

#[derive(Debug, PartialEq)]
enum ProbeResult {
    /// `revision` is `None` if the repository is empty.
    Ready {
        revision: Option<String>,
        /// Describes the pushes that the Repo allows and its GitHost refuses.
        push_restriction: Option<String>,
    },
    NotReady {
        reason: String,
        message: String,
    },
}

/// Makes the operator probe the remote of the Repo `name`. The operator does not watch Secrets, so it would not
/// otherwise notice a new credential.
pub async fn request_probe(cluster: &Cluster, name: &str) -> Result<Repo> {
    let patch = json!({"metadata": {"annotations": {REQUESTED_AT_ANNOTATION: Timestamp::now()}}});
    cluster.merge_patch(name, patch).await
}

/// Returns `None` until `observed` has the result of a probe that started after `saved` was written.
fn get_probe_result(observed: &Repo, saved: &Repo) -> Option<ProbeResult> {
    let status = observed.status.as_ref()?;
    let is_current = status.observed_generation >= saved.metadata.generation
        && status.observed_requested_at.as_ref() == observed.get_requested_at();
    let ready = status.conditions.get(condition_type::READY)?;
    if !is_current || ready.reason == condition_reason::PROBING {
        return None;
    }

    if !ready.is_true() {
        return Some(ProbeResult::NotReady { reason: ready.reason.clone(), message: to_single_line(&ready.message) });
    }
    let revision = status.commit.map(|commit| output::format_revision(status.default_branch.as_deref(), Some(commit)));
    let push_restriction =
        status.conditions.get(condition_type::PUSH_RESTRICTED).map(|condition| to_single_line(&condition.message));
    Some(ProbeResult::Ready { revision, push_restriction })
}

fn print_push_warning(repo_name: &str, push_restriction: Option<&str>) {
    if let Some(message) = push_restriction {
        print_note(format_args!("warning: Repo {repo_name}: {message}"));
    }
}

/// Fails unless `saved` becomes ready within `timeout`.
pub async fn wait_until_ready(cluster: &Cluster, saved: &Repo, timeout: Duration) -> Result<()> {
    let name = saved.name_any();
    let result = cluster.wait_until(saved, timeout, |observed| match observed {
        Some(observed) => get_probe_result(&observed, saved).map(Some),
        None => Some(None),
    });

    let Some(probe_result) = result.await? else {
        bail!("Repo {name} is saved, but has no probe result after {} s; {OPERATOR_HINT}", timeout.as_secs());
    };
    match probe_result {
        Some(ProbeResult::Ready { revision, push_restriction }) => {
            print_note(format_args!(
                "the remote is reachable: {}",
                revision.as_deref().unwrap_or("the repository is empty")
            ));
            print_push_warning(&name, push_restriction.as_deref());
            Ok(())
        }
        Some(ProbeResult::NotReady { reason, message }) => {
            bail!("Repo {name} is saved, but is not ready ({reason}): {message}")
        }
        None => bail!("Repo {name} was deleted"),
    }
}

/// Fails unless all of `saved_repos` become ready within `timeout`. A `timeout` of zero skips the wait.
pub async fn wait_until_all_ready(cluster: &Cluster, saved_repos: &[Repo], timeout: Duration) -> Result<()> {
    if timeout.is_zero() || saved_repos.is_empty() {
        return Ok(());
    }

    let mut probes = ProbeTracker {
        pending: saved_repos.iter().map(|repo| (repo.name_any(), repo)).collect(),
        results: BTreeMap::new(),
    };
    if let Ok(watch_result) = tokio::time::timeout(timeout, probes.collect_results(cluster)).await {
        watch_result?;
    }

    let mut failed_count = 0;
    for (name, result) in &probes.results {
        match result {
            ProbeResult::Ready { push_restriction, .. } => print_push_warning(name, push_restriction.as_deref()),
            ProbeResult::NotReady { reason, message } => {
                print_note(format_args!("Repo {name} is not ready ({reason}): {message}"));
                failed_count += 1;
            }
        }
    }

    let total = format_count(saved_repos.len(), "Repo");
    let pending = format_count(probes.pending.len(), "Repo");
    ensure!(probes.pending.is_empty(), "no probe result for {pending} after {} s; {OPERATOR_HINT}", timeout.as_secs());
    ensure!(failed_count == 0, "{failed_count} of {total} saved, but not ready");
    print_note(format_args!("{total} ready"));
    Ok(())
}

/// The state of a wait for several probes. Both maps are keyed by the Repo's name.
struct ProbeTracker<'a> {
    pending: BTreeMap<String, &'a Repo>,
    results: BTreeMap<String, ProbeResult>,
}

impl ProbeTracker<'_> {
    /// Watches the namespace's Repos until no probe is pending.
    async fn collect_results(&mut self, cluster: &Cluster) -> Result<()> {
        let progress_bar = create_progress_bar("querying the remotes", self.pending.len());
        let api = cluster.build_api::<MaybeInvalid<Repo>>();
        let mut updates = watcher(api, watcher::Config::default()).applied_objects().boxed();

        while !self.pending.is_empty()
            && let Some(update) = updates.try_next().await?
        {
            let MaybeInvalid::Valid(observed) = update else { continue };
            let name = observed.name_any();

            if let Some(result) = self.pending.get(&name).and_then(|saved| get_probe_result(&observed, saved)) {
                self.pending.remove(&name);
                self.results.insert(name, result);
                progress_bar.inc(1);
            }
        }
        Ok(())
    }
}

/// Creates a progress bar that is visible only on a terminal, and is cleared when dropped.
pub fn create_progress_bar(message: &'static str, length: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}").expect("the template is valid");
    ProgressBar::new(length as u64).with_style(style).with_message(message).with_finish(ProgressFinish::AndClear)
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    /// Builds a Repo at generation 2, whose status is current and has the given `Ready` condition.
    fn build_repo(ready_status: &str, reason: &str) -> Repo {
        let ready = json!({
            "type": "Ready", "status": ready_status, "reason": reason, "message": "details",
            "lastTransitionTime": "2030-01-01T00:00:00Z",
        });

        let mut repo = Repo::new("app", Default::default());
        repo.metadata.generation = Some(2);
        repo.status = from_value(json!({"observedGeneration": 2, "conditions": [ready]})).unwrap();
        repo
    }

    #[test]
    fn ready_repo_without_commit_is_empty() {
        let repo = build_repo("True", "Reachable");
        assert_eq!(get_probe_result(&repo, &repo), Some(ProbeResult::Ready { revision: None, push_restriction: None }));
    }

    #[test]
    fn ready_repo_returns_push_restriction() {
        let mut repo = build_repo("True", "Reachable");
        let conditions = &mut repo.status.as_mut().unwrap().conditions;
        conditions.set("PushRestricted", true, "NotPermitted", "read-only", Timestamp::UNIX_EPOCH);

        let expected = ProbeResult::Ready { revision: None, push_restriction: Some("read-only".into()) };
        assert_eq!(get_probe_result(&repo, &repo), Some(expected));
    }

    #[test]
    fn failed_probe_returns_reason_and_message() {
        let repo = build_repo("False", "RemoteNotFound");
        let expected = ProbeResult::NotReady { reason: "RemoteNotFound".into(), message: "details".into() };
        assert_eq!(get_probe_result(&repo, &repo), Some(expected));
    }

    #[test]
    fn probe_in_progress_has_no_result() {
        let repo = build_repo("Unknown", "Probing");
        assert_eq!(get_probe_result(&repo, &repo), None);
    }

    #[test]
    fn status_of_earlier_generation_has_no_result() {
        let observed = build_repo("True", "Reachable");
        let mut saved = observed.clone();
        saved.metadata.generation = Some(3);

        assert_eq!(get_probe_result(&observed, &saved), None);
    }

    #[test]
    fn status_from_before_probe_request_has_no_result() {
        let mut repo = build_repo("True", "Reachable");
        repo.annotations_mut().insert(REQUESTED_AT_ANNOTATION.into(), "2030-01-02T00:00:00Z".into());

        assert_eq!(get_probe_result(&repo, &repo), None);
    }
}
