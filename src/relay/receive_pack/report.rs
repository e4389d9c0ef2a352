//! The status report of a push (`report-status` in gitprotocol-pack(5)), and the audit events that follow from it.

use std::iter;

use gix::bstr::{BString, ByteSlice};

use super::request::{MAX_DISPLAYED_NAME_BYTES, RefUpdate};
use crate::{
    api::{AuditEvent, PushRecord, RefusedPush},
    git::{Commit, ref_name},
    util::text,
};

/// Distinguishes the relay's messages from the remote's.
pub const MESSAGE_PREFIX: &str = "vitrine: ";

const MAX_AUDIT_MESSAGE_BYTES: usize = 500;

/// The decision on one ref update.
#[derive(Clone, Debug, PartialEq)]
pub enum RefVerdict {
    Allowed,
    /// Git prints the message next to the ref.
    Refused(String),
}

impl RefVerdict {
    pub fn is_allowed(&self) -> bool {
        matches!(self, Self::Allowed)
    }
}

pub struct PushReport {
    /// An `unpack <status>` line, and then `ok <ref>` or `ng <ref> <message>` for each ref.
    pub lines: Vec<BString>,
}

impl PushReport {
    /// Builds a report that refuses the whole request. Git prints `message`, and fails every ref that a report omits.
    pub fn from_unpack_error(message: &str) -> Self {
        Self { lines: vec![format!("unpack {MESSAGE_PREFIX}{message}").into()] }
    }

    /// Builds a report in which each of `updates` has the same `verdict`.
    pub fn from_common_verdict(updates: &[RefUpdate], verdict: RefVerdict) -> Self {
        Self::from_verdicts(updates, iter::repeat(verdict))
    }

    /// Builds a report that refuses all `updates` if any of `verdicts` is a refusal. Otherwise returns `None`.
    pub fn from_refusals(updates: &[RefUpdate], verdicts: Vec<RefVerdict>) -> Option<Self> {
        if verdicts.iter().all(RefVerdict::is_allowed) {
            return None;
        }

        let refusals = verdicts.into_iter().map(|verdict| match verdict {
            RefVerdict::Allowed => RefVerdict::Refused("not pushed, because another ref was refused".into()),
            refusal => refusal,
        });
        Some(Self::from_verdicts(updates, refusals))
    }

    fn from_verdicts(updates: &[RefUpdate], verdicts: impl Iterator<Item = RefVerdict>) -> Self {
        let mut lines = vec![BString::from("unpack ok")];
        for (update, verdict) in updates.iter().zip(verdicts) {
            let name = update.ref_name.as_bytes();
            let line = match verdict {
                RefVerdict::Allowed => [b"ok ", name].concat(),
                RefVerdict::Refused(message) => {
                    [b"ng ", name, b" ", MESSAGE_PREFIX.as_bytes(), message.as_bytes()].concat()
                }
            };
            lines.push(line.into());
        }
        Self { lines }
    }

    /// Returns true if the remote refused a ref with a message that mentions a workflow.
    pub fn has_workflow_refusal(&self) -> bool {
        self.lines.iter().any(|line| line.starts_with(b"ng ") && line.contains_str("workflow"))
    }

    /// Returns the audit event for `update`. If the report omits its ref, the outcome is unknown.
    pub fn build_audit_event(&self, update: &RefUpdate) -> AuditEvent {
        if let Some(message) = self.find_status_message(b"ng ", &update.ref_name) {
            let message = text::to_single_line(message.to_str_lossy().trim().trim_start_matches(MESSAGE_PREFIX));
            return AuditEvent::PushRefused(RefusedPush {
                reference: Some(format_ref_name(&update.ref_name)),
                message: text::truncate(message, MAX_AUDIT_MESSAGE_BYTES),
            });
        }

        if self.find_status_message(b"ok ", &update.ref_name).is_some() {
            AuditEvent::Pushed(build_push_record(update))
        } else {
            AuditEvent::PushUnconfirmed(build_push_record(update))
        }
    }

    /// Finds the line that starts with `status` and the whole of `ref_name`, and returns the remainder of that line.
    fn find_status_message(&self, status: &[u8], ref_name: &[u8]) -> Option<&[u8]> {
        self.lines
            .iter()
            .filter_map(|line| line.strip_prefix(status)?.strip_prefix(ref_name))
            .find(|remainder| matches!(remainder, [] | [b' ', ..]))
    }
}

pub fn build_push_record(update: &RefUpdate) -> PushRecord {
    let branch = update.get_branch().unwrap_or(&update.ref_name);
    PushRecord { branch: format_ref_name(branch), commit: Commit(update.new_id) }
}

fn format_ref_name(name: &[u8]) -> String {
    text::truncate(ref_name::to_text(name), MAX_DISPLAYED_NAME_BYTES)
}

#[cfg(test)]
mod tests {
    use gix::ObjectId;

    use super::*;

    fn build_update(branch: &str) -> RefUpdate {
        let ref_name = format!("refs/heads/{branch}").into();
        RefUpdate { old_id: ObjectId::from([1; 20]), new_id: ObjectId::from([2; 20]), ref_name }
    }

    #[test]
    fn allowed_updates_have_no_refusal_report() {
        assert!(PushReport::from_refusals(&[build_update("a")], vec![RefVerdict::Allowed]).is_none());
    }

    #[test]
    fn one_refusal_refuses_all_updates() {
        let verdicts = vec![RefVerdict::Allowed, RefVerdict::Refused("protected".into())];
        let report = PushReport::from_refusals(&["a", "b"].map(build_update), verdicts).unwrap();

        assert!(report.lines[1].starts_with(b"ng refs/heads/a "));
        assert_eq!(report.lines[2], "ng refs/heads/b vitrine: protected");
    }

    #[test]
    fn ok_line_yields_pushed_event() {
        let report = PushReport { lines: vec!["ok refs/heads/a".into()] };
        let expected = PushRecord { branch: "a".into(), commit: Commit(ObjectId::from([2; 20])) };

        assert_eq!(report.build_audit_event(&build_update("a")), AuditEvent::Pushed(expected));
    }

    #[test]
    fn ng_line_yields_refused_event_without_message_prefix() {
        let report = PushReport { lines: vec!["ng refs/heads/a vitrine: protected".into()] };
        let expected = RefusedPush { reference: Some("refs/heads/a".into()), message: "protected".into() };

        assert_eq!(report.build_audit_event(&build_update("a")), AuditEvent::PushRefused(expected));
    }

    #[test]
    fn ref_missing_from_report_yields_unconfirmed_event() {
        let report = PushReport { lines: vec!["ok refs/heads/ab".into()] };
        assert!(matches!(report.build_audit_event(&build_update("a")), AuditEvent::PushUnconfirmed(_)));
    }
}
