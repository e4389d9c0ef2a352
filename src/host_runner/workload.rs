//! Runs the user's command as a child process in the run directory.

use std::{
    ffi::OsString,
    io,
    os::unix::process::ExitStatusExt,
    process::{Child, Command, ExitStatus},
};

use rustix::process::{Pid, WaitId, WaitIdOptions};

use super::signals::SignalForwarder;
use crate::{
    error::{Failure, Reason},
    run_dir::RunDir,
    workload::{set_system_config, set_workload_environment},
};

const EXIT_CODE_UNKNOWN: u8 = 1;
const EXIT_CODE_NOT_EXECUTABLE: u8 = 126;
const EXIT_CODE_NOT_FOUND: u8 = 127;

/// Runs `command_line` in `work/`, and returns the exit code that a shell would report.
pub fn run_command(
    command_line: &[OsString],
    run_dir: &RunDir,
    system_git_config: Option<&str>,
    signals: &SignalForwarder,
    report_progress: &dyn Fn(&str),
) -> Result<u8, Failure> {
    let Some((program, arguments)) = command_line.split_first() else {
        return Err(Reason::InvalidTemplate.with_message("there is no command to run"));
    };

    let work_dir = run_dir.get_work_dir();
    let mut command = Command::new(program);
    set_workload_environment(&mut command, run_dir).args(arguments).current_dir(&work_dir).env("PWD", &work_dir);
    if let Some(config) = system_git_config {
        set_system_config(&mut command, run_dir, config)?;
    }

    // With the lock held, each signal either fails the check or is forwarded to the new process.
    let mut workload_pid = signals.lock_workload_pid();
    signals.check_not_interrupted()?;
    let child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            report_progress(&format!("could not run {}: {error}", program.display()));
            let is_not_found = error.kind() == io::ErrorKind::NotFound;
            return Ok(if is_not_found { EXIT_CODE_NOT_FOUND } else { EXIT_CODE_NOT_EXECUTABLE });
        }
    };
    *workload_pid = Some(Pid::from_child(&child));
    drop(workload_pid);

    Ok(wait_for_exit(child, signals))
}

/// Waits for `child` to exit, and returns its exit code.
fn wait_for_exit(mut child: Child, signals: &SignalForwarder) -> u8 {
    // `NOWAIT` leaves the child unreaped until forwarding has stopped, so no signal can reach a reused PID.
    let pid = Pid::from_child(&child);
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let _ = rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), options));
    *signals.lock_workload_pid() = None;

    child.wait().map_or(EXIT_CODE_UNKNOWN, to_shell_exit_code)
}

fn to_shell_exit_code(status: ExitStatus) -> u8 {
    match (status.code(), status.signal()) {
        (Some(code), _) => code as u8,
        (None, Some(signal)) => (128 + signal) as u8,
        (None, None) => EXIT_CODE_UNKNOWN,
    }
}

#[cfg(test)]
mod tests {
    use signal_hook::consts::SIGTERM;

    use super::*;

    #[test]
    fn shell_exit_code_of_exited_process_is_its_own_code() {
        assert_eq!(to_shell_exit_code(ExitStatus::from_raw(3 << 8)), 3);
    }

    #[test]
    fn shell_exit_code_of_killed_process_is_128_plus_signal() {
        assert_eq!(to_shell_exit_code(ExitStatus::from_raw(SIGTERM)), 143);
    }
}
