//! The names of the volumes that Vitrine adds to a Run's pod.

use crate::api::WRITES_VOLUME;

/// The run directory.
pub const RUN_VOLUME: &str = "vitrine-run";
/// The Vitrine binary, the sidecar's socket and the generated files for `/etc`.
pub const TOOLS_VOLUME: &str = "vitrine-tools";
/// The service account token with which the sidecar calls the operator.
pub const TOKEN_VOLUME: &str = "vitrine-token";
/// The sidecar's scratch directory for scans of unpushed work.
pub const SCRATCH_VOLUME: &str = "vitrine-early-copy";

/// Returns true if a user's pod template must not declare or mount a volume named `name`.
pub fn is_reserved_volume_name(name: &str) -> bool {
    [RUN_VOLUME, TOOLS_VOLUME, TOKEN_VOLUME, WRITES_VOLUME, SCRATCH_VOLUME].contains(&name)
}
