//! Audit records of a Run: its pushes, refused pushes, pull requests and comments.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{git::Commit, util::text};

/// The annotation on a Run that names its creator, as authenticated by the API server.
pub const CREATED_BY_ANNOTATION: &str = "vitrine.dev/created-by";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PushRecord {
    /// Name of the branch that was pushed.
    pub branch: String,
    /// Commit id that the branch was updated to.
    pub commit: Commit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RefusedPush {
    /// The ref whose update was refused. Absent if the push was refused as a whole, such as when the Run is read-only.
    #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// Explanation of why the push was refused.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PullRequestRef {
    /// Number of the pull request on the forge.
    pub number: i64,
    /// URL of the pull request's web page.
    pub url: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AuditEvent {
    Pushed(PushRecord),
    PushRefused(RefusedPush),
    /// The push was sent but no response arrived, so the remote may or may not have applied it.
    PushUnconfirmed(PushRecord),
    PullRequestOpened(PullRequestRef),
    PullRequestUpdated(PullRequestRef),
    Commented(PullRequestRef),
}

impl AuditEvent {
    /// Returns the `reason` of the Kubernetes Event that records this audit event.
    pub fn get_event_reason(&self) -> &'static str {
        match self {
            Self::Pushed(_) => "Pushed",
            Self::PushRefused(_) => "PushRefused",
            Self::PushUnconfirmed(_) => "PushUnconfirmed",
            Self::PullRequestOpened(_) => "PullRequestOpened",
            Self::PullRequestUpdated(_) => "PullRequestUpdated",
            Self::Commented(_) => "Commented",
        }
    }
}

impl fmt::Display for AuditEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pushed(PushRecord { branch, commit }) => write!(f, "pushed {commit} to {}", text::escape(branch)),
            Self::PushUnconfirmed(PushRecord { branch, commit }) => {
                write!(f, "sent {commit} for {}, but received no response from the remote", text::escape(branch))
            }
            Self::PushRefused(push) => write!(f, "refused {push}"),
            Self::PullRequestOpened(pull_request) => write!(f, "opened {}", pull_request.url),
            Self::PullRequestUpdated(pull_request) => write!(f, "updated {}", pull_request.url),
            Self::Commented(pull_request) => write!(f, "commented on {}", pull_request.url),
        }
    }
}

impl fmt::Display for RefusedPush {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = self.reference.as_ref().map_or("a push".into(), text::escape);
        write!(f, "{subject}: {}", text::to_single_line(&self.message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refused_push_displays_untrusted_text_on_one_line() {
        let push = RefusedPush { reference: Some("a\nb".into()), message: "hook\ndeclined".into() };

        assert_eq!(push.to_string(), r"a\nb: hook declined");
    }

    #[test]
    fn refused_push_without_ref_displays_generic_subject() {
        let event = AuditEvent::PushRefused(RefusedPush { reference: None, message: "read-only".into() });

        assert_eq!(event.to_string(), "refused a push: read-only");
    }
}
