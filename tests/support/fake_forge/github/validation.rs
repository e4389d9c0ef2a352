//! Runs `validate.mjs`, which compares requests and responses with GitHub's published API descriptions.

use std::process::Command;

use crate::support::{
    command::{decode_output, run_checked},
    fake_forge::api::Exchange,
    installed_tools::get_dev_cache_directory,
};

/// Panics if any of `exchanges` differs from the descriptions. Returns the sorted IDs of their operations.
pub fn validate_exchanges(exchanges: &[Exchange]) -> Vec<String> {
    let packages_directory = get_dev_cache_directory().join("github-api");
    assert!(
        packages_directory.exists(),
        "{} does not exist; run `hack/install-tools test`",
        packages_directory.display()
    );

    let mut command = Command::new("node");
    command.args(["--input-type=module", "--eval", include_str!("validate.mjs")]).current_dir(packages_directory);
    let stdout = run_checked(&mut command, &serde_json::to_vec(exchanges).unwrap());

    decode_output(&stdout).lines().map(String::from).collect()
}
