//! Tests whether the workload can read a repository without Vitrine, because it is public or the workload has its own
//! credential.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process_group};

/// A network policy may drop the packets, and git would then wait for minutes.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const URL_VARIABLE: &str = "VITRINE_PROBED_URL";

pub fn is_directly_accessible(url: &str) -> bool {
    run_with_timeout(build_probe_command(url)).unwrap_or(false)
}

/// Builds a `git ls-remote` that never prompts. A rule for the whole of `url` overrides the Run's shorter rules.
fn build_probe_command(url: &str) -> Command {
    let mut command = Command::new("git");
    command.arg(format!("--config-env=url.{url}.insteadOf={URL_VARIABLE}")).env(URL_VARIABLE, url);
    command.args(["ls-remote", "--", url, "HEAD"]);

    command.envs([("GIT_TERMINAL_PROMPT", "0"), ("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force")]);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Returns true if `command` succeeds within `PROBE_TIMEOUT`.
fn run_with_timeout(mut command: Command) -> io::Result<bool> {
    let mut child = command.process_group(0).spawn()?;
    let deadline = Instant::now() + PROBE_TIMEOUT;

    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            return Ok(status.success());
        }
        thread::sleep(POLL_INTERVAL);
    }

    kill_process_group(Pid::from_child(&child), Signal::KILL)?;
    child.wait()?;
    Ok(false)
}
