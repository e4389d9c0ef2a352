//! The init container of a Run's pod. It checks that the container runtime shares volumes correctly, writes the clone
//! if the sidecar requests that, and waits until the setup is complete.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
    thread,
    time::{Duration, Instant},
};

use signal_hook::consts::{SIGINT, SIGTERM};

use super::{clone_delegation, passwd, status_files};
use crate::{
    api::SUB_PATH_PROBE_DIR,
    error::{Failure, Reason},
    run_dir::RunDir,
};

const SUB_PATH_PROBE_FILE: &str = "seen";
const SETUP_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The kubelet cannot stop a pod while a hook is running, so the hook fails after this time. The kubelet then restarts
/// the sidecar, unless the pod is terminating.
const POST_START_HOOK_TIMEOUT: Duration = Duration::from_secs(60);

/// `workload_mount_paths` are the paths at which the workload's container mounts volumes.
pub fn run_init_container(run_dir: &RunDir, workload_mount_paths: &[PathBuf]) -> Result<(), Failure> {
    install_exit_handlers()?;
    run_init_steps(run_dir, workload_mount_paths).inspect_err(status_files::write_termination_failure)
}

/// Makes SIGTERM and SIGINT exit the process. PID 1 of a container has no default signal actions.
fn install_exit_handlers() -> io::Result<()> {
    for signal in [SIGTERM, SIGINT] {
        let should_exit = Arc::new(AtomicBool::new(true));
        signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, should_exit)?;
    }
    Ok(())
}

fn run_init_steps(run_dir: &RunDir, workload_mount_paths: &[PathBuf]) -> Result<(), Failure> {
    check_sub_path_support(run_dir)?;
    passwd::prepare_user_account(run_dir, workload_mount_paths)?;

    // The operator stops the pod at the Run's start timeout, or if the sidecar cannot run.
    wait_for_setup(run_dir, Duration::MAX)
}

/// Fails unless a file that is written to a volume is visible through a `subPath` mount. The workload mounts `work/`
/// and the `vitrine` binary with `subPath`, and Kata Containers mounts an empty directory instead.
fn check_sub_path_support(run_dir: &RunDir) -> Result<(), Failure> {
    let probe_dir = run_dir.get_tools_dir().join(RunDir::SUB_PATH_PROBE_DIR);
    fs::create_dir_all(&probe_dir)?;
    fs::write(probe_dir.join(SUB_PATH_PROBE_FILE), "")?;

    if Path::new(SUB_PATH_PROBE_DIR).join(SUB_PATH_PROBE_FILE).exists() {
        return Ok(());
    }
    Err(Reason::UnsupportedRuntime.with_message(
        "the pod's runtime does not share a volume's subPath between containers (a known limit of Kata), so work/ \
         would be empty; choose another runtimeClassName",
    ))
}

/// The sidecar's `postStart` hook, which delays the workload in a pod with no init container.
pub fn run_post_start_hook(run_dir: &RunDir) -> Result<(), Failure> {
    wait_for_setup(run_dir, POST_START_HOOK_TIMEOUT)
}

/// Returns the result of the sidecar's setup, and handles the sidecar's clone requests while waiting. `timeout`
/// restarts for as long as checkout filters are running.
fn wait_for_setup(run_dir: &RunDir, timeout: Duration) -> Result<(), Failure> {
    let mut last_progress_time = Instant::now();
    loop {
        if let Some(result) = status_files::read_setup_result(run_dir) {
            for line in result? {
                eprintln!("{line}");
            }
            return Ok(());
        }

        // Checkout filters are slow on a large tree but always finish, and a restart of the sidecar would repeat them.
        if run_dir.get_filter_output_dir().exists() {
            last_progress_time = Instant::now();
        } else if last_progress_time.elapsed() >= timeout {
            let message = "the setup has not finished; check that this pod can reach the operator";
            return Err(Reason::StartTimeout.with_message(message));
        }

        // The sidecar receives the result of the clone, and reports any failure in the setup result.
        let _ = clone_delegation::handle_clone_request(run_dir);
        thread::sleep(SETUP_POLL_INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_run_dir(temp_dir: &tempfile::TempDir) -> RunDir {
        let run_dir = RunDir::from_root(temp_dir.path().into());
        fs::create_dir_all(run_dir.get_tools_dir()).unwrap();
        run_dir
    }

    #[test]
    fn wait_for_setup_times_out_without_result() {
        let temp_dir = tempfile::tempdir().unwrap();
        let run_dir = create_run_dir(&temp_dir);

        assert_eq!(wait_for_setup(&run_dir, Duration::ZERO).unwrap_err().reason, Reason::StartTimeout);
    }

    #[test]
    fn wait_for_setup_returns_failure_of_sidecar() {
        let temp_dir = tempfile::tempdir().unwrap();
        let run_dir = create_run_dir(&temp_dir);
        status_files::write_setup_result(&run_dir, &Err(Reason::StorageFailed.with_message("disk full"))).unwrap();

        assert_eq!(wait_for_setup(&run_dir, Duration::ZERO).unwrap_err().reason, Reason::StorageFailed);
    }

    #[test]
    fn wait_for_setup_does_not_time_out_while_checkout_filters_are_running() {
        let temp_dir = tempfile::tempdir().unwrap();
        let run_dir = create_run_dir(&temp_dir);
        fs::create_dir_all(run_dir.get_filter_output_dir()).unwrap();

        thread::scope(|scope| {
            let waiter = scope.spawn(|| wait_for_setup(&run_dir, Duration::ZERO));
            // A wrong timeout would occur during this delay.
            thread::sleep(Duration::from_millis(100));
            status_files::write_setup_result(&run_dir, &Ok(Vec::new())).unwrap();

            assert_eq!(waiter.join().unwrap(), Ok(()));
        });
    }
}
