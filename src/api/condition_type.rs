//! The types of the status conditions.

/// Every resource has this condition.
pub const READY: &str = "Ready";
/// A Repo's deletion is blocked by Runs or importers.
pub const HELD: &str = "Held";
/// A Repo's GitHost refuses a push that the Repo's `spec.push` allows.
pub const PUSH_RESTRICTED: &str = "PushRestricted";
/// A Run's workload has started.
pub const STARTED: &str = "Started";
/// A Run has reached a final phase.
pub const FINISHED: &str = "Finished";
/// A Run has failed or was refused.
pub const STALLED: &str = "Stalled";
/// A Run's clone has work that its remote lacks.
pub const UNPUSHED_WORK: &str = "UnpushedWork";
/// The imports of a Run's Repo changed after the launch.
pub const GRANTS_CHANGED: &str = "GrantsChanged";
