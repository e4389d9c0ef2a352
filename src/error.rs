//! [`Failure`], the error type that is reported in a status, a refresh report or the terminal. It records what failed,
//! the reason, who must act, and whether the operation is retried.

use std::{borrow::Cow, cmp::Reverse, error::Error, fmt, io, sync::Arc};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use crate::util::{Name, text};

const MAX_JOINED_MESSAGE_BYTES: usize = 3000;

/// Who must act on a failure: the platform's administrator, the author of the manifests, or the author of the workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FailureOrigin {
    Infra,
    Config,
    Workload,
}

impl FailureOrigin {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Infra => "Infra",
            Self::Config => "Config",
            Self::Workload => "Workload",
        }
    }
}

/// Whether and when a failed operation is retried. The variants are ordered by increasing severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RetryPolicy {
    /// An immediate retry may succeed.
    Retry,
    /// The failure may be transient, so the operation is retried with backoff.
    BackOff,
    /// The failure persists until a person fixes the cause. The operation is retried in the meantime.
    NeedsPerson,
    /// The failure is permanent for the current attempt. An unknown value is also read as `Stop`.
    #[serde(other)]
    Stop,
}

/// Defines [`Reason`] from groups of the form `default origin, default retry policy: reasons;`.
macro_rules! define_reasons {
    ($($origin:ident, $retry_policy:ident: $($reason:ident)+;)+) => {
        /// The cause of a failure. The set is fixed, which bounds the cardinality of metric labels.
        /// docs/troubleshooting.md explains each reason.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Reason {
            $($($reason,)+)+
            /// A reason that a later release wrote.
            #[serde(other)]
            Unknown,
        }

        impl Reason {
            pub const ALL: &[Reason] = &[$($(Self::$reason,)+)+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $($(Self::$reason => stringify!($reason),)+)+
                    Self::Unknown => "Unknown",
                }
            }

            /// Returns the origin and the retry policy that a failure has unless its creator overrides them.
            fn get_defaults(self) -> (FailureOrigin, RetryPolicy) {
                match self {
                    $($(Self::$reason)|+ => (FailureOrigin::$origin, RetryPolicy::$retry_policy),)+
                    Self::Unknown => (FailureOrigin::Infra, RetryPolicy::BackOff),
                }
            }
        }
    };
}

define_reasons! {
    Config, NeedsPerson: RepoNotFound TargetNotFound ImportNotGranted InvalidUrl RemoteNotAllowed InsecureCredential
        RemoteNotFound NoDefaultBranch RefNotFound LfsObjectMissing InvalidTree LimitExceeded NameTaken PodRejected ImagePullFailed
        ContainerConfigError NoForge NotOnForge ForgeRefused PathNotFound HistoryRefused NotPermitted RunRejected
        CacheQuotaExceeded;
    Config, Stop: InvalidTemplate UnsupportedRuntime Unreadable;
    Infra, Retry: MirrorDamaged TransferFailed;
    Infra, BackOff: RemoteUnreachable RemoteTimeout RemoteError RateLimited CommitLost OperatorUnavailable MountFailed;
    Infra, NeedsPerson: SecretNotFound InvalidSecret CredentialRejected HostKeyRejected TlsFailed LfsQuotaExceeded;
    Infra, Stop: StorageFailed AccessDenied SetupFailed StartTimeout Evicted PodDeleted PodLost JobDeleted
        WorkNotKept ProtocolError;
    Workload, Stop: WorkloadFailed OOMKilled DeadlineExceeded PushFailed NotInRun;
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Reason {
    pub fn with_message(self, message: impl Into<String>) -> Failure {
        let (origin, retry_policy) = self.get_defaults();
        Failure {
            origin,
            reason: self,
            message: message.into(),
            subject: None,
            retry_policy,
            source: FailureSource::default(),
        }
    }
}

/// The object or operation that failed. It is serialized as its `Display` text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum FailureSubject {
    Import(Name),
    Repo(Name),
    Fetch,
    Push,
    Lfs,
    Forge,
    Pod,
    /// A subject that a later release wrote.
    Other(String),
}

impl fmt::Display for FailureSubject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Import(name) => write!(f, "import {name}"),
            Self::Repo(name) => write!(f, "Repo {name}"),
            Self::Fetch => f.write_str("git fetch"),
            Self::Push => f.write_str("git push"),
            Self::Lfs => f.write_str("git lfs"),
            Self::Forge => f.write_str("forge"),
            Self::Pod => f.write_str("pod"),
            Self::Other(text) => f.write_str(text),
        }
    }
}

impl From<FailureSubject> for String {
    fn from(subject: FailureSubject) -> Self {
        subject.to_string()
    }
}

impl From<String> for FailureSubject {
    fn from(text: String) -> Self {
        let known_subject = match text.split_once(' ') {
            Some(("import", name)) => name.parse().ok().map(Self::Import),
            Some(("Repo", name)) => name.parse().ok().map(Self::Repo),
            _ => [Self::Fetch, Self::Push, Self::Lfs, Self::Forge, Self::Pod]
                .into_iter()
                .find(|subject| subject.to_string() == text),
        };
        known_subject.unwrap_or(Self::Other(text))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredFailure")]
pub struct Failure {
    pub origin: FailureOrigin,
    pub reason: Reason,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<FailureSubject>,
    #[serde(rename = "next")]
    pub retry_policy: RetryPolicy,
    #[serde(skip)]
    pub source: FailureSource,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for Failure {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.0.as_deref()?)
    }
}

/// The error that caused a [`Failure`], if any. It is not serialized, so all values are equal: a failure must equal its
/// stored copy, or every reconciliation would rewrite the status.
#[derive(Clone, Debug, Default)]
pub struct FailureSource(Option<Arc<dyn Error + Send + Sync>>);

impl PartialEq for FailureSource {
    fn eq(&self, _other: &Self) -> bool {
        true
    }
}

impl Eq for FailureSource {}

// The form in which a `Failure` is deserialized, and the source of its CRD schema. `subject` and `next` are optional
// because format version 1 has neither.
#[derive(Deserialize, JsonSchema)]
struct StoredFailure {
    /// Who must act: the administrator of the cluster or git host (Infra), the author of the manifests (Config), or the
    /// author of the workload (Workload).
    origin: FailureOrigin,
    /// Machine-readable cause of the failure, such as CredentialRejected or WorkloadFailed.
    #[schemars(with = "String")]
    reason: Reason,
    /// Human-readable description of the failure.
    message: String,
    /// The object or operation that failed: `import NAME`, `Repo NAME`, `git fetch`, `git push`, `git lfs`, `forge` or
    /// `pod`.
    #[schemars(with = "Option<String>")]
    subject: Option<FailureSubject>,
    /// Retry policy: Retry (retried immediately), BackOff (retried after a delay), NeedsPerson (retried, but fails
    /// until a person fixes the cause) or Stop (not retried).
    #[schemars(with = "Option<String>")]
    next: Option<RetryPolicy>,
}

impl JsonSchema for Failure {
    fn schema_name() -> Cow<'static, str> {
        "Failure".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        StoredFailure::json_schema(generator)
    }
}

impl From<StoredFailure> for Failure {
    fn from(StoredFailure { origin, reason, message, subject, next }: StoredFailure) -> Self {
        let (_, default_retry_policy) = reason.get_defaults();
        Self {
            origin,
            reason,
            message,
            subject,
            retry_policy: next.unwrap_or(default_retry_policy),
            source: FailureSource::default(),
        }
    }
}

impl Failure {
    /// Sets the subject, and prefixes the message with it, as in "import lib: ...".
    pub fn with_subject(self, subject: FailureSubject) -> Self {
        Self { subject: Some(subject.clone()), ..self.context(subject) }
    }

    /// Prefixes the message with `context`, without changing the subject.
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Records `source` as the cause. The message must already describe the cause, because only the message is shown.
    pub fn with_source(self, source: impl Error + Send + Sync + 'static) -> Self {
        Self { source: FailureSource(Some(Arc::new(source))), ..self }
    }

    pub fn with_origin(self, origin: FailureOrigin) -> Self {
        Self { origin, ..self }
    }

    pub fn with_retry_policy(self, retry_policy: RetryPolicy) -> Self {
        Self { retry_policy, ..self }
    }

    /// Returns true if only the platform's administrator can fix the cause, such as an expired credential.
    pub fn requires_admin_action(&self) -> bool {
        self.origin == FailureOrigin::Infra && self.retry_policy == RetryPolicy::NeedsPerson
    }

    /// Combines `failures` into one that has all of their messages. Its reason, origin, subject and retry policy all
    /// come from the most severe failure (the first, on a tie), because a mix could be more severe than any of its
    /// parts.
    pub fn join<'a>(failures: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let failures: Vec<&Self> = failures.into_iter().collect();
        let most_severe = failures.iter().copied().min_by_key(|failure| Reverse(failure.get_severity()))?;
        let messages: Vec<&str> = failures.iter().map(|failure| failure.message.as_str()).collect();

        Some(Self { message: text::truncate(messages.join("; "), MAX_JOINED_MESSAGE_BYTES), ..most_severe.clone() })
    }

    /// Orders by retry policy. A permanent configuration error ranks highest, because only that error refuses a Run.
    fn get_severity(&self) -> impl Ord + use<> {
        let refuses_run = self.retry_policy == RetryPolicy::Stop && self.origin == FailureOrigin::Config;
        (self.retry_policy, refuses_run)
    }

    /// Returns the failure that `error` wraps, or else the result of `build_fallback`.
    pub fn from_io_error(error: io::Error, build_fallback: impl FnOnce(io::Error) -> Self) -> Self {
        error.downcast().unwrap_or_else(build_fallback)
    }
}

/// An I/O error that does not wrap a failure is attributed to the local disk.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::from_io_error(error, |error| Reason::StorageFailed.with_message(error.to_string()).with_source(error))
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Self::other(failure)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn format_v1_failure_gets_default_retry_policy() {
        let stored = json!({"origin": "Infra", "reason": "CredentialRejected", "message": "git push: no"});

        assert_eq!(from_value::<Failure>(stored).unwrap(), Reason::CredentialRejected.with_message("git push: no"));
    }

    #[test]
    fn unknown_reason_and_retry_policy_deserialize_to_fallbacks() {
        let stored = json!({"origin": "Infra", "reason": "NewReason", "message": "", "next": "NewPolicy"});

        let failure: Failure = from_value(stored).unwrap();

        assert_eq!(failure.reason, Reason::Unknown);
        assert_eq!(failure.retry_policy, RetryPolicy::Stop);
    }

    #[test]
    fn failure_subject_round_trips_through_json() {
        let name: Name = "lib".parse().unwrap();

        for subject in [
            FailureSubject::Import(name.clone()),
            FailureSubject::Repo(name),
            FailureSubject::Fetch,
            FailureSubject::Push,
            FailureSubject::Lfs,
            FailureSubject::Forge,
            FailureSubject::Pod,
            FailureSubject::Other("issue 4".into()),
        ] {
            let failure =
                Reason::RemoteError.with_message("down").with_subject(subject).with_retry_policy(RetryPolicy::Stop);
            assert_eq!(from_value::<Failure>(json!(failure)).unwrap(), failure);
        }
    }

    #[test]
    fn with_subject_prefixes_message() {
        let failure = Reason::RemoteError.with_message("down").with_subject(FailureSubject::Push);

        assert_eq!(failure.message, "git push: down");
    }

    #[test]
    fn failure_round_trips_through_io_error() {
        let failure = Reason::RemoteTimeout.with_message("no response");

        assert_eq!(Failure::from(io::Error::from(failure.clone())), failure);
    }

    #[test]
    fn other_io_error_becomes_storage_failed() {
        assert_eq!(Failure::from(io::Error::other("disk full")).reason, Reason::StorageFailed);
    }

    #[test]
    fn failure_from_io_error_has_that_error_as_source() {
        let failure = Failure::from(io::Error::from(io::ErrorKind::StorageFull));

        let source: &io::Error = failure.source().unwrap().downcast_ref().unwrap();
        assert_eq!(source.kind(), io::ErrorKind::StorageFull);
    }

    #[test]
    fn source_changes_neither_equality_nor_json() {
        let failure = Reason::RemoteError.with_message("down");
        let failure_with_source = failure.clone().with_source(io::Error::other("reset"));

        assert_eq!(failure_with_source, failure);
        assert_eq!(json!(failure_with_source), json!(failure));
    }

    #[test]
    fn join_concatenates_messages_in_order() {
        let joined = Failure::join(&[Reason::RemoteError.with_message("a"), Reason::StorageFailed.with_message("b")]);

        assert_eq!(joined, Some(Reason::StorageFailed.with_message("a; b")));
    }

    #[test]
    fn join_keeps_first_reason_on_equal_severity() {
        let joined =
            Failure::join(&[Reason::SecretNotFound.with_message("a"), Reason::TargetNotFound.with_message("b")]);

        assert_eq!(joined.unwrap().reason, Reason::SecretNotFound);
    }

    fn is_permanent_config_error(failure: &Failure) -> bool {
        failure.origin == FailureOrigin::Config && failure.retry_policy == RetryPolicy::Stop
    }

    #[test]
    fn join_is_permanent_config_error_only_if_any_input_is() {
        for first in Reason::ALL {
            for second in Reason::ALL {
                let failures = [first.with_message("a"), second.with_message("b")];
                let expected = failures.iter().any(is_permanent_config_error);

                let joined = Failure::join(&failures).unwrap();

                assert_eq!(is_permanent_config_error(&joined), expected, "{first} and {second}");
            }
        }
    }

    #[test]
    fn troubleshooting_page_lists_every_reason() {
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/troubleshooting.md")).unwrap();

        for reason in Reason::ALL {
            assert!(page.contains(&format!("| `{reason}` |")), "{reason}");
        }
    }
}
