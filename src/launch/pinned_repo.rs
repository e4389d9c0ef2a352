//! Checks that a Repo still grants the access that it granted at the launch.

use super::{object_reader::ObjectReader, repo_access::RepoAccess};
use crate::{
    api::{ImportStatus, PathFilter, Repo, WorkStatus},
    error::{Failure, Reason, RetryPolicy},
    util::Name,
};

/// The identity and access of a Repo, as a launch recorded them.
pub struct PinnedRepo<'a> {
    pub name: &'a Name,
    pub uid: Option<&'a String>,
    /// The `snapshot.paths` of an import. `None` for a Run's own Repo.
    pub paths: Option<&'a PathFilter>,
    /// True if a GitHost authorized the Repo at the launch. A GitHost must then still authorize it.
    pub requires_git_host: bool,
}

impl<'a> PinnedRepo<'a> {
    pub(super) fn from_import(import: &'a ImportStatus) -> Self {
        Self {
            name: &import.name,
            uid: import.repo_uid.as_ref(),
            paths: Some(&import.paths),
            requires_git_host: import.git_host.is_some(),
        }
    }

    pub(super) fn from_work(name: &'a Name, work: &'a WorkStatus) -> Self {
        Self { name, uid: Some(&work.repo_uid), paths: None, requires_git_host: work.git_host.is_some() }
    }

    /// Reads the current Repo and its GitHosts. Fails if they grant less than they did at the launch.
    pub async fn resolve_access(&self, object_reader: &impl ObjectReader) -> Result<RepoAccess, Failure> {
        let repo = self.check_current_repo(object_reader.get_repo(self.name).await?)?;

        let access = RepoAccess::resolve(object_reader, repo).await?;
        if self.requires_git_host {
            access.check_still_authorized()?;
        }
        Ok(access)
    }

    /// Returns `current_repo`, unless the Repo was deleted or recreated, or its `snapshot.paths` were narrowed.
    fn check_current_repo(&self, current_repo: Option<Repo>) -> Result<Repo, Failure> {
        let name = self.name;

        // A new Repo with the same name was never granted.
        let Some(repo) = current_repo.filter(|repo| repo.metadata.uid.as_ref() == self.uid) else {
            let reason = if self.paths.is_some() { Reason::TargetNotFound } else { Reason::RepoNotFound };
            let message = format!("Repo {name} has been deleted since this Run was launched");
            return Err(reason.with_message(message).with_retry_policy(RetryPolicy::Stop));
        };

        if self.paths.is_some_and(|paths| !repo.spec.get_path_filter().is_superset_of(paths)) {
            let message =
                format!("the snapshot.paths of Repo {name} have been narrowed since the launch; start a new Run");
            return Err(Reason::NotPermitted.with_message(message).with_retry_policy(RetryPolicy::Stop));
        }
        Ok(repo)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Checks a Repo against an import that was pinned with the UID `pinned` and the path `api`.
    fn check_import(current_uid: &str, current_paths: &[&str]) -> Result<(), Reason> {
        let spec = json!({"url": "https://example.com/lib", "snapshot": {"paths": current_paths}});
        let mut repo = Repo::new("lib", serde_json::from_value(spec).unwrap());
        repo.metadata.uid = Some(current_uid.into());

        let pinned_repo = PinnedRepo {
            name: &"lib".parse().unwrap(),
            uid: Some(&"pinned".to_owned()),
            paths: Some(&PathFilter::new(&["api".into()])),
            requires_git_host: false,
        };
        pinned_repo.check_current_repo(Some(repo)).map(drop).map_err(|failure| failure.reason)
    }

    #[test]
    fn import_with_widened_paths_is_allowed() {
        assert_eq!(check_import("pinned", &["api", "docs"]), Ok(()));
    }

    #[test]
    fn import_with_narrowed_paths_is_not_permitted() {
        assert_eq!(check_import("pinned", &["api/v1"]), Err(Reason::NotPermitted));
    }

    #[test]
    fn recreated_import_is_not_found() {
        assert_eq!(check_import("recreated", &["api"]), Err(Reason::TargetNotFound));
    }
}
