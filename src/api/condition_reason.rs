//! The reasons of the status conditions. A condition's reason can also be a failure's `Reason` or a Run's phase.

// `Ready` of a GitHost, a Repo or a RunTemplate.
pub const UNTRIED: &str = "Untried";
pub const REACHABLE: &str = "Reachable";
pub const PROBING: &str = "Probing";

// `Ready` of a RunTemplate.
pub const AVAILABLE: &str = "Available";
pub const SUSPENDED: &str = "Suspended";
pub const WATCHING: &str = "Watching";

// `Ready` of a RepoImport.
pub const GRANTED: &str = "Granted";
pub const DUPLICATE: &str = "Duplicate";

// `Held` of a Repo.
pub const HELD: &str = "Held";
pub const IN_USE: &str = "InUse";

// `Started` and `GrantsChanged` of a Run.
pub const STARTED: &str = "Started";
pub const GRANTS_CHANGED: &str = "GrantsChanged";

// `UnpushedWork` of a Run.
pub const NOTHING_UNPUSHED: &str = "NothingUnpushed";
pub const NOT_READ: &str = "NotRead";
pub const NOT_KEPT: &str = "NotKept";
pub const KEPT: &str = "Kept";
pub const PARTLY_KEPT: &str = "PartlyKept";
