//! Acts as ssh's `SSH_ASKPASS` program, which supplies the passphrase of a private key.

use std::{
    fs,
    io::{self, Write},
};

/// The environment variable with the path of the file that holds the passphrase.
pub const PASSPHRASE_FILE_ENV_VAR: &str = "VITRINE_PASSPHRASE_FILE";

/// Prints the passphrase if ssh started this process as its askpass program. Otherwise returns `None`.
pub fn run_askpass() -> Option<io::Result<()>> {
    let path = std::env::var_os(PASSPHRASE_FILE_ENV_VAR)?;
    Some(fs::read(path).and_then(|passphrase| io::stdout().write_all(&passphrase)))
}
