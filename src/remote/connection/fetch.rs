//! Downloads a pack from a remote, with a single round of negotiation.

use std::{
    io::{self, BufRead},
    ops::ControlFlow,
};

use gix::{
    ObjectId,
    protocol::{
        self,
        fetch::{Arguments, Response, response::ShallowUpdate},
    },
};
use gix_transport::Protocol;

use super::Connection;
use crate::{
    error::{Failure, Reason},
    git::GitService,
    remote::monitor::TransferMonitor,
};

/// Phrases with which git servers refuse to send a requested object.
const MISSING_OBJECT_PATTERNS: [&str; 4] = ["not our ref", "unadvertised object", " not valid", "no such remote ref"];

#[derive(Default)]
pub struct FetchRequest {
    /// The objects to fetch.
    pub wants: Vec<ObjectId>,
    /// Commits that the mirror already has.
    pub haves: Vec<ObjectId>,
    /// Commits that the mirror has without their parents.
    pub shallow_commits: Vec<ObjectId>,
    /// If true, fetches `wants` without their parents.
    pub is_shallow: bool,
}

impl Connection {
    /// Sends `request`, and calls `store_pack` with the pack and with the commits that it has without their parents.
    /// Fails with `CommitLost` if the remote refuses to send a requested object.
    pub fn fetch<T>(
        &mut self,
        request: FetchRequest,
        store_pack: impl FnOnce(&mut dyn BufRead, Vec<ObjectId>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let task = self.error_classifier.monitor.task.clone();
        let remote = self.error_classifier.remote.clone();

        if self.needs_reconnect {
            *self = Self::open(&task, &remote, GitService::Fetch)?;
        }
        self.needs_reconnect = self.handshake.server_protocol_version != Protocol::V2;

        // This releases the permit for a large ref listing before the wait for a download permit.
        self.error_classifier.monitor.start_content_transfer();
        let downloads = task.remote_context.quotas.downloads.get_or_create(&remote.host);
        let _download_permit = task.block_on(downloads.acquire(&task.tenant, 1))?;

        self.download_pack(request, store_pack).map_err(|failure| {
            let error_text = self.error_classifier.monitor.error_text();
            map_missing_object_error(failure, error_text.as_deref())
        })
    }

    fn download_pack<T>(
        &mut self,
        request: FetchRequest,
        store_pack: impl FnOnce(&mut dyn BufRead, Vec<ObjectId>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut arguments = self.build_fetch_arguments(&request)?;
        let Self { transport, error_classifier, handshake, .. } = self;
        let monitor = error_classifier.monitor.clone();

        // The wait for the download permit does not count toward the fetch timeout.
        monitor.start_content_transfer();
        monitor.disable_idle_timeout();

        let mut reader = arguments.send(transport, true).map_err(|error| error_classifier.classify(&error))?;
        let response = Response::from_line_reader(
            handshake.server_protocol_version,
            gix::hash::Kind::Sha1,
            &mut reader,
            true,
            false,
        )
        .map_err(|error| error_classifier.classify(&error))?;
        if !response.has_pack() {
            return Err(error_classifier.classify(&io::Error::other("the remote sent no pack")));
        }

        reader.set_progress_handler(Some(Box::new(move |is_error, message| {
            if is_error {
                record_sideband_error(&monitor, message);
            }
            ControlFlow::Continue(())
        })));

        // The first byte of the pack arrives when the remote has finished counting objects.
        reader.fill_buf().map_err(|error| error_classifier.classify(&error))?;
        error_classifier.monitor.enable_idle_timeout();

        let shallow_updates = response.shallow_updates().iter().chain(handshake.v1_shallow_updates.iter().flatten());
        let shallow_commits = shallow_updates.filter_map(|update| match update {
            ShallowUpdate::Shallow(id) => Some(*id),
            ShallowUpdate::Unshallow(_) => None,
        });

        store_pack(&mut reader, shallow_commits.collect()).map_err(|failure| match failure.reason {
            Reason::TransferFailed => error_classifier.classify(&failure),
            _ => error_classifier.monitor.first_failure().unwrap_or(failure),
        })
    }

    fn build_fetch_arguments(&self, request: &FetchRequest) -> Result<Arguments, Failure> {
        let version = self.handshake.server_protocol_version;
        let mut features = protocol::Command::Fetch.default_features(version, &self.handshake.capabilities);
        features.retain(|(name, _)| !matches!(*name, "sideband-all" | "no-done" | "deepen-relative" | "filter"));
        if version != Protocol::V2 && !features.iter().any(|(name, _)| name.starts_with("side-band")) {
            return Err(Reason::RemoteError.with_message("the remote lacks git's side-band capability"));
        }
        features.extend(self.build_agent_feature());

        let mut arguments = Arguments::new(version, features, false);
        arguments.add_feature("no-progress");
        for id in &request.wants {
            arguments.want(id);
        }

        if arguments.can_use_shallow() {
            for id in &request.shallow_commits {
                arguments.shallow(id);
            }
            if request.is_shallow {
                arguments.deepen(1);
            }
        }

        for id in &request.haves {
            arguments.have(id);
        }

        Ok(arguments)
    }
}

fn record_sideband_error(monitor: &TransferMonitor, message: &[u8]) {
    let error_text = monitor.sanitize_message(&String::from_utf8_lossy(message));
    monitor.record_error_text(&error_text);
    monitor.record_failure(Reason::RemoteError.with_message(format!("the remote reported an error: {error_text}")));
}

/// Changes the reason of `failure` to `CommitLost` if the remote's `error_text` reports a missing object.
fn map_missing_object_error(failure: Failure, error_text: Option<&str>) -> Failure {
    let is_remote_error = matches!(failure.reason, Reason::RemoteError | Reason::RemoteNotFound);
    let is_object_missing =
        error_text.is_some_and(|text| MISSING_OBJECT_PATTERNS.iter().any(|pattern| text.contains(pattern)));

    if is_remote_error && is_object_missing { Reason::CommitLost.with_message(failure.message) } else { failure }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MISSING_OBJECT_TEXT: &str = "upload-pack: not our ref 1234";

    #[test]
    fn missing_object_reported_by_remote_becomes_commit_lost() {
        let failure = map_missing_object_error(Reason::RemoteError.with_message("failed"), Some(MISSING_OBJECT_TEXT));
        assert_eq!(failure.reason, Reason::CommitLost);
    }

    #[test]
    fn failure_without_remote_error_text_keeps_its_reason() {
        let failure = map_missing_object_error(Reason::RemoteError.with_message("the pack is not valid"), None);
        assert_eq!(failure.reason, Reason::RemoteError);
    }

    #[test]
    fn rejected_credential_does_not_become_commit_lost() {
        let failure = Reason::CredentialRejected.with_message("failed");
        assert_eq!(map_missing_object_error(failure, Some("token not valid")).reason, Reason::CredentialRejected);
    }
}
