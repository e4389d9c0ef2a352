//! The inputs of the Run state machine: the observed cluster state, or one event from the launcher or the server.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};

use super::work_status::WorkReport;
use crate::{
    api::AuditEvent,
    error::{Failure, FailureSubject},
    git::{Commit, Tip},
    launch::{LaunchError, LaunchResult},
    run_dir::{ImportReport, SnapshotKind},
    util::Name,
};

#[derive(Clone, Copy)]
pub enum DecisionInput<'a> {
    Observed(&'a ObservedState),
    Event(&'a RunEvent),
}

#[derive(Clone, Debug, Default)]
pub struct ObservedState {
    /// The Job that has the Run's name, regardless of its owner.
    pub job: Option<Arc<Job>>,
    /// The pods that have the Run's label.
    pub pods: Vec<Arc<Pod>>,
    /// The message of the Job's latest `FailedCreate` event, if the Job has no pod.
    pub pod_creation_error: Option<String>,
    /// The message of the pod's latest `FailedMount` event for the run directory.
    pub mount_error: Option<String>,
    /// The Repos that the Run's Repo currently imports.
    pub import_targets: BTreeSet<Name>,
    /// The minimum TTL of a finished Run that has unpushed work.
    pub min_unpushed_ttl: Duration,
}

/// An occurrence that updates a Run's status. This is not a Kubernetes Event.
#[derive(Clone, Debug)]
pub enum RunEvent {
    /// The launch is slow enough that the status should report it as in progress.
    Launching,
    Launched(LaunchResult),
    LaunchFailed(LaunchError),
    JobCreated {
        uid: Option<String>,
    },
    JobCreationFailed(Failure),
    /// The server has allowed this pod to set up the run directory, and so to start the workload.
    PodAdmitted {
        job_uid: Option<String>,
        pod_uid: String,
        pod_name: String,
    },
    /// The server refused the CSI driver's retry of a mount, because the attempt no longer uses the node cache.
    MountRefused,
    /// A recorded commit became unavailable before the pod received it, and `tip` replaces that commit.
    CommitReresolved {
        snapshot_kind: SnapshotKind,
        tip: Tip,
        /// The entries of an import's `snapshot.paths` that do not exist at `tip`.
        missing_paths: Vec<String>,
    },
    /// The server is about to send a refresh of `import`, whose snapshot is at `from_commit`.
    RefreshOffered {
        import: Name,
        from_commit: Option<Commit>,
        to_commit: Option<Commit>,
    },
    ImportsRefreshed(Vec<ImportReport>),
    AuditEventsReported(Vec<AuditEvent>),
    /// A write request to the forge is about to be sent.
    ForgeWriteReserved,
    /// The request that caused a `ForgeWriteReserved` wrote nothing.
    ForgeWriteReleased,
    /// A fetch, push, LFS or forge request has finished. `failure` is `None` if it succeeded.
    RemoteOperationFinished {
        subject: FailureSubject,
        failure: Option<Failure>,
    },
    WorkReported(WorkReport),
    /// The Run's stored log and untracked files must be deleted, to free the storage budget for another Run's source.
    OutputEvicted,
}
