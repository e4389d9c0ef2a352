//! Generates SSH key pairs with `ssh-keygen`.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::command::run_checked;

pub struct SshKey {
    pub private_key: String,
    pub public_key: String,
}

impl SshKey {
    /// Generates an Ed25519 key pair. If `passphrase` is empty, the private key is not encrypted.
    pub fn generate(passphrase: &str) -> Self {
        Self::generate_with_args(&["-t", "ed25519", "-N", passphrase])
    }

    /// Generates a key pair, passing `args` to `ssh-keygen`.
    pub fn generate_with_args(args: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let mut command = Command::new("ssh-keygen");
        command.args(["-q", "-C", "", "-f"]).arg(directory.path().join("key")).args(args);
        run_checked(&mut command, b"");

        let private_key = fs::read_to_string(directory.path().join("key")).unwrap();
        let public_key = fs::read_to_string(directory.path().join("key.pub")).unwrap();
        Self { private_key, public_key: public_key.trim().to_owned() }
    }
}
