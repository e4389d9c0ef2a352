//! The steps of one push: advertise the refs, check the commands, receive and check the pack, forward it, and report.

use std::{io, os::unix::net::UnixStream, sync::Arc};

use super::{
    client::{PushClient, advertise_refs},
    commit_check::CommitCheck,
    context::PushContext,
    forward::forward_push,
    pack_reader::copy_pack,
    policy::check_ref_update,
    report::{PushReport, RefVerdict, build_push_record},
    request::PushRequest,
};
use crate::{
    api::{AuditEvent, RefusedPush},
    error::{Failure, Reason},
    git::GitService,
    mirror::{Mirror, MirrorManager},
    remote::{Connection, Remote, Spool},
};

/// How much of a refused pack is read and discarded. Git prints fewer errors if it can send its whole pack.
const MAX_DRAIN_BYTES: u64 = 256 << 10;

const WORKFLOWS_PERMISSION_MESSAGE: &str = "the GitHub App's installation lacks the permission `workflows: write`, \
    which is needed to push a change to a workflow file, even in a merge commit";

/// Serves `git push` on `socket`, and forwards the push to `remote` if `context.policy` allows every ref update.
/// Appends the outcome of each update to `audit_events`, even if the push fails.
pub async fn serve_push(
    mirrors: &MirrorManager,
    remote: &Arc<Remote>,
    context: PushContext,
    socket: UnixStream,
    audit_events: &mut Vec<AuditEvent>,
) -> Result<(), Failure> {
    let job = move |mirror: &Mirror| {
        let mut new_events = Vec::new();
        let result = relay_push(mirror, &context, &socket, &mut new_events);
        Ok((result, new_events))
    };

    let (result, new_events) = mirrors.with_mirror(remote, job).await?;
    audit_events.extend(new_events);
    result
}

fn relay_push(
    mirror: &Mirror,
    context: &PushContext,
    socket: &UnixStream,
    audit_events: &mut Vec<AuditEvent>,
) -> Result<(), Failure> {
    let fetch_timeout = mirror.task.remote_context.settings.fetch_timeout;
    socket.set_read_timeout(Some(fetch_timeout))?;
    socket.set_write_timeout(Some(fetch_timeout))?;

    let mut connection = Connection::open(&mirror.task, &mirror.remote, GitService::Push)?;
    advertise_refs(&connection, socket)?;

    let request = PushRequest::read(socket);
    let client = PushClient { socket, has_sideband: request.has_sideband() };
    let mut session = PushSession { mirror, context, client, request: &request, audit_events };
    session.handle_request(&mut connection)
}

struct PushSession<'a> {
    mirror: &'a Mirror,
    context: &'a PushContext,
    client: PushClient<'a>,
    request: &'a PushRequest,
    audit_events: &'a mut Vec<AuditEvent>,
}

impl PushSession<'_> {
    fn handle_request(&mut self, connection: &mut Connection) -> Result<(), Failure> {
        let PushRequest { updates, rejection_reason, .. } = self.request;
        if let Some(message) = rejection_reason {
            self.audit_events.push(AuditEvent::PushRefused(RefusedPush { reference: None, message: message.clone() }));
            return self.refuse_before_pack(&PushReport::from_unpack_error(message));
        }
        if updates.is_empty() {
            return Ok(());
        }

        let policy = &self.context.policy;
        let ref_verdicts =
            updates.iter().map(|update| check_ref_update(update, policy, &connection.advertised_refs)).collect();
        if let Some(report) = PushReport::from_refusals(updates, ref_verdicts) {
            self.record_audit_events(&report);
            return self.refuse_before_pack(&report);
        }

        let pack = self.receive_pack().inspect_err(|failure| self.report_failure(failure))?;
        let commit_check = CommitCheck { mirror: self.mirror, context: self.context, updates, pack: &pack };
        let commit_verdicts =
            commit_check.check_push(&connection.advertised_refs).inspect_err(|failure| self.report_failure(failure))?;
        let report = match PushReport::from_refusals(updates, commit_verdicts) {
            Some(report) => report,
            None => self.forward_to_remote(connection, &pack)?,
        };
        self.record_audit_events(&report);

        if connection.lacks_workflows_permission() && report.has_workflow_refusal() {
            self.client.send_relay_message(WORKFLOWS_PERMISSION_MESSAGE)?;
        }
        Ok(self.client.send_report(&report)?)
    }

    /// Sends `report`, and then discards the start of the client's pack.
    fn refuse_before_pack(&self, report: &PushReport) -> Result<(), Failure> {
        self.client.send_report(report)?;
        if !self.request.is_deletion_only() {
            let _ = copy_pack(&self.mirror.task, self.client.socket, io::sink(), MAX_DRAIN_BYTES);
        }
        Ok(())
    }

    fn receive_pack(&self) -> Result<Spool, Failure> {
        let task = &self.mirror.task;
        let mut pack = Spool::new(task)?;
        copy_pack(task, self.client.socket, &mut pack, task.remote_context.settings.max_fetch_bytes)?;
        Ok(pack)
    }

    fn forward_to_remote(&mut self, connection: &mut Connection, pack: &Spool) -> Result<PushReport, Failure> {
        let failure = match forward_push(connection, self.request, pack, self.client) {
            Ok(report) => return Ok(report),
            Err(failure) => failure,
        };
        if connection.error_classifier.monitor.is_request_rejected() {
            self.report_failure(&failure);
            return Err(failure);
        }
        self.recover_lost_report(failure)
    }

    /// Handles a `failure` after which the remote may have applied the push. If the remote's refs do not show the push,
    /// it can still be applied later, so it is recorded as unconfirmed instead of refused.
    fn recover_lost_report(&mut self, failure: Failure) -> Result<PushReport, Failure> {
        let updates = &self.request.updates;
        if self.has_remote_applied_updates() {
            let _ = self.client.send_relay_message(&format!("{failure}; the remote has applied the push anyway"));
            return Ok(PushReport::from_common_verdict(updates, RefVerdict::Allowed));
        }

        self.audit_events.extend(updates.iter().map(build_push_record).map(AuditEvent::PushUnconfirmed));

        let reason = if failure.reason == Reason::RemoteTimeout { Reason::RemoteTimeout } else { Reason::RemoteError };
        let message = format!("{failure}; the remote may still apply the push, so fetch before you push again");
        self.client.send_relay_message(&message)?;
        Err(reason.with_message(message))
    }

    fn has_remote_applied_updates(&self) -> bool {
        let Ok(connection) = Connection::open(&self.mirror.task, &self.mirror.remote, GitService::Push) else {
            return false;
        };
        let mut updates = self.request.updates.iter();
        updates.all(|update| update.find_advertised_id(&connection.advertised_refs) == Some(update.new_id))
    }

    /// Records a `failure` that is known to have left the remote unchanged, and reports it to the client.
    fn report_failure(&mut self, failure: &Failure) {
        let updates = &self.request.updates;
        let audit_report = PushReport::from_common_verdict(updates, RefVerdict::Refused(failure.message.clone()));
        self.record_audit_events(&audit_report);

        // The client gets the full message once, and only the reason next to each ref.
        let client_report = PushReport::from_common_verdict(updates, RefVerdict::Refused(failure.reason.to_string()));
        let _ = self.client.send_relay_message(&failure.to_string());
        let _ = self.client.send_report(&client_report);
    }

    fn record_audit_events(&mut self, report: &PushReport) {
        self.audit_events.extend(self.request.updates.iter().map(|update| report.build_audit_event(update)));
    }
}
