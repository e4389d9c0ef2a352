//! The sidecar container's entry point. The sidecar sets up the run directory, serves the workload's requests on a Unix
//! socket, and uploads the workload's unpushed work.

use std::{io, path::PathBuf, sync::Arc, thread, time::Duration};

use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
};

use super::{
    checkpoints,
    setup::{self, CloneWriter},
    start_gate, status_files,
    work_upload::WorkUploader,
};
use crate::{
    error::Failure,
    git::url_alias::UserRules,
    protocol::Client,
    run_dir::{RunDir, RunDirWriter, socket::Listener},
    sidecar_server::server::spawn_server,
    snapshot::WriteMode,
};

pub struct SidecarConfig {
    pub run_dir: PathBuf,
    pub operator: Client,
    /// True if the workload may run as another user than the sidecar, so the init container must write the clone.
    pub should_delegate_clone: bool,
    /// True if the run directory is on a PersistentVolumeClaim, which outlives the pod.
    pub is_durable: bool,
    /// True if the sidecar uploads unpushed work.
    pub should_keep_work: bool,
    /// `None` disables periodic checkpoints.
    pub checkpoint_interval: Option<Duration>,
}

/// Runs until the kubelet terminates the sidecar. Background threads are never joined, because their work is safe to
/// interrupt.
pub fn run_sidecar(config: SidecarConfig) -> Result<(), Failure> {
    let mut signals = Signals::new([SIGTERM, SIGINT, checkpoints::PRE_STOP_SIGNAL.as_raw()])?;
    let writer = Arc::new(RunDirWriter {
        backend: config.operator,
        run_dir: RunDir::from_root(config.run_dir),
        import_write_mode: WriteMode::OwnerWritable,
        uses_user_git_config: false,
        user_rules: UserRules::default(),
        is_durable: config.is_durable,
    });

    match status_files::read_setup_result(&writer.run_dir) {
        None => {
            start_gate::close(&writer.run_dir)?;
            let clone_writer =
                if config.should_delegate_clone { CloneWriter::InitContainer } else { CloneWriter::Sidecar };
            spawn_setup(writer.clone(), clone_writer);
        }
        Some(Ok(_)) => {
            start_sidecar_server(&writer)?;
            spawn_refresh_recovery(writer.clone());

            if config.should_keep_work {
                upload_work_until_terminated(&writer, config.checkpoint_interval, signals);
                return Ok(());
            }
        }
        Some(Err(_)) => {}
    }

    signals.forever().find(checkpoints::is_termination_signal);

    // In a pod with no init container, only the sidecar's termination message can report why the setup failed.
    if let Some(Err(failure)) = status_files::read_setup_result(&writer.run_dir) {
        status_files::write_termination_failure(&failure);
        return Err(failure);
    }
    Ok(())
}

fn spawn_setup(writer: Arc<RunDirWriter<Client>>, clone_writer: CloneWriter) {
    thread::spawn(move || {
        if let Err(error) = setup::set_up_and_reexec(&writer, clone_writer) {
            eprintln!("could not finish the setup: {error}");
            std::process::exit(1);
        }
    });
}

fn spawn_refresh_recovery(writer: Arc<RunDirWriter<Client>>) {
    thread::spawn(move || {
        if let Err(failure) = writer.recover_refresh() {
            eprintln!("could not finish an interrupted refresh: {failure}");
        }
    });
}

fn start_sidecar_server(writer: &Arc<RunDirWriter<Client>>) -> io::Result<()> {
    spawn_server(writer.clone(), Listener::bind_abstract(&writer.run_dir)?);

    // The socket file serves a workload in another network namespace, such as an agent's own sandbox. It is optional,
    // because gVisor may refuse to bind it.
    if let Ok(listener) = Listener::bind_socket_file(&writer.run_dir) {
        spawn_server(writer.clone(), listener);
    }
    Ok(())
}

fn upload_work_until_terminated(
    writer: &RunDirWriter<Client>,
    checkpoint_interval: Option<Duration>,
    signals: Signals,
) {
    if let Err(error) = WorkUploader::clean_scratch_directory() {
        eprintln!("could not clean the scratch directory: {error}");
    }

    let uploader = WorkUploader::new(writer);
    if let Err(failure) = checkpoints::run_upload_loop(uploader, checkpoint_interval, signals) {
        eprintln!("could not upload the unpushed work: {failure}");
    }
}
