//! `vitrine asset add`: copies a local file into a running Run. The source is opened only after the user confirms.

use std::{
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use tokio_util::sync::CancellationToken;

use crate::{
    api::WORKLOAD_BINARY,
    cli::{
        global_args::GlobalArgs,
        k8s::{Cluster, ExecOutput, InputStream},
        output::{self, OutputArgs, OutputFormat, print_note},
        run_locator::{self, RunLocationArgs, WorkloadContainer},
        runtime::{block_on, listen_for_signals},
    },
    util::{Name, text::escape_path},
    workload::asset::{self, AssetSource, CopyResult, Destination},
};

/// The exit code of `asset receive` after it has printed an error.
const EXIT_CODE_RECEIVE_FAILED: u8 = 1;

#[derive(clap::Subcommand)]
pub enum AssetCommand {
    Add(AddArgs),
    /// Receive a file on stdin; `asset add` runs this command in the workload's container
    #[command(hide = true)]
    Receive,
}

/// Copy a file from this machine into the work/ directory of a running Run
///
/// Shows the source and the destination, and asks for confirmation. Prints the path of the copy, relative to work/.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  vitrine asset add fix-42 ~/Desktop/mock-up.png
  vitrine asset add fix-42 spec.pdf docs/ --yes")]
pub struct AddArgs {
    /// Name of the Run
    run: Name,
    /// File to copy
    source: PathBuf,
    /// Destination path, relative to work/; a trailing / means a directory [default: .vitrine/assets/, which git
    /// ignores]
    #[arg(value_name = "DEST")]
    destination: Option<PathBuf>,
    /// Copy without asking for confirmation
    #[arg(short, long)]
    yes: bool,
    /// Replace an existing file, symbolic link or directory at the destination
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    location: RunLocationArgs,
    #[command(flatten)]
    output: OutputArgs,
}

enum CopyOutcome {
    Copied(CopyResult),
    /// The error has already been printed.
    Failed {
        exit_code: u8,
    },
}

impl AssetCommand {
    pub fn run(self, global_args: &GlobalArgs) -> Result<u8> {
        match self {
            Self::Add(args) => args.run(global_args),
            Self::Receive => receive_from_stdin(),
        }
    }
}

fn receive_from_stdin() -> Result<u8> {
    let work_dir = run_locator::get_current_run_dir()?.get_work_dir();
    match asset::receive_asset(&work_dir, io::stdin()) {
        Ok(copy_result) => {
            OutputFormat::Json.print(&copy_result)?;
            Ok(0)
        }
        Err(error) => {
            // The sender closes stdin when it sees the error. Exiting with unread input would hang its exec session.
            output::print_error(error);
            io::copy(&mut io::stdin(), &mut io::sink())?;
            Ok(EXIT_CODE_RECEIVE_FAILED)
        }
    }
}

impl AddArgs {
    fn run(self, global_args: &GlobalArgs) -> Result<u8> {
        let source = AssetSource::from_path(&self.source)?;
        let file_name = self.source.file_name().context("the source has no file name")?;
        let destination = Destination::resolve(self.destination.as_deref(), file_name)?;

        let outcome = match self.location.find_host_run(&self.run, global_args)? {
            Some(run_dir) => {
                let work_dir = run_dir.get_work_dir();
                let input = self.confirm_and_open_source(source, &destination, &work_dir, "on this machine")?;
                block_on(copy_on_host(work_dir, input))?
            }
            None => global_args.with_cluster(async |cluster| self.copy_to_pod(cluster, source, &destination).await)?,
        };

        match outcome {
            CopyOutcome::Copied(copy_result) => self.print_result(&copy_result, &destination).map(|()| 0),
            CopyOutcome::Failed { exit_code } => Ok(exit_code),
        }
    }

    /// Describes the copy, asks for confirmation, and opens `source`. No other code reads the source's content.
    fn confirm_and_open_source(
        &self,
        source: AssetSource,
        destination: &Destination,
        work_dir: &Path,
        run_location: &str,
    ) -> Result<InputStream> {
        let size_bytes = source.get_size_bytes();
        print_note(format_args!("Source:       {} ({})", escape_path(&source.path), HumanBytes(size_bytes)));
        print_note(format_args!("Destination:  {}", escape_path(work_dir.join(destination.path()))));
        print_note(format_args!("Run:          {} {run_location}", self.run));
        if self.replace {
            print_note("Any existing file or directory at the destination will be replaced, with all of its content.");
        }

        if !self.yes {
            prompt_for_confirmation()?;
        }

        let style = ProgressStyle::with_template("{bar:30} {bytes} of {total_bytes}, {bytes_per_sec}")?;
        let progress_bar = ProgressBar::new(size_bytes).with_style(style).with_finish(ProgressFinish::AndClear);
        let reader = source.open(destination.clone(), self.replace)?;
        Ok(Box::new(progress_bar.wrap_read(reader)))
    }

    async fn copy_to_pod(
        &self,
        cluster: &Cluster,
        source: AssetSource,
        destination: &Destination,
    ) -> Result<CopyOutcome> {
        let WorkloadContainer { container, run_dir } = run_locator::find_workload_container(cluster, &self.run).await?;
        let run_location = format!("in namespace {}, pod {}", cluster.namespace, container.pod_name);
        let input = self.confirm_and_open_source(source, destination, &run_dir.join("work"), &run_location)?;

        // Ctrl-C needs no handler: the receiver sees a truncated input, and removes its partial file.
        let ExecOutput { exit_code, stdout } =
            container.exec(&[WORKLOAD_BINARY, "asset", "receive"], Some(input)).await?;
        match exit_code {
            0 => {
                let copy_result = serde_json::from_slice(&stdout).context("cannot parse the receiver's output")?;
                Ok(CopyOutcome::Copied(copy_result))
            }
            EXIT_CODE_RECEIVE_FAILED => Ok(CopyOutcome::Failed { exit_code }),
            _ => bail!(
                "the receiver in pod {} exited with code {exit_code}; is the Run still running?",
                container.pod_name
            ),
        }
    }

    fn print_result(&self, copy_result: &CopyResult, destination: &Destination) -> Result<()> {
        if let Some(format) = self.output.format {
            return format.print(copy_result);
        }

        print_note(format_args!("copied {}, SHA-256 {}", HumanBytes(copy_result.bytes), copy_result.sha256));
        output::write_stdout([destination.path().as_os_str().as_encoded_bytes(), b"\n"].concat())
    }
}

/// Fails unless the user confirms on the terminal.
fn prompt_for_confirmation() -> Result<()> {
    ensure!(io::stdin().is_terminal(), "stdin is not a terminal, so nothing was copied; confirm with --yes");
    output::write_stderr("Copy it? [y/N] ");

    let mut response = String::new();
    io::stdin().read_line(&mut response)?;
    ensure!(is_confirmation(&response), "not approved, so nothing was copied");
    Ok(())
}

fn is_confirmation(response: &str) -> bool {
    matches!(response.trim().to_lowercase().as_str(), "y" | "yes")
}

/// Copies `input` into `work_dir`. On a signal, truncates the input so that the receiver removes its partial file.
async fn copy_on_host(work_dir: PathBuf, input: InputStream) -> Result<CopyOutcome> {
    let signal = listen_for_signals()?;
    let cancellation = CancellationToken::new();
    let reader = CancellableReader { cancellation: cancellation.clone(), inner: input };
    let mut copy_task = tokio::task::spawn_blocking(move || asset::receive_asset(&work_dir, reader));

    let exit_code = tokio::select! {
        result = &mut copy_task => return Ok(CopyOutcome::Copied(result??)),
        exit_code = signal => exit_code,
    };

    cancellation.cancel();
    match copy_task.await? {
        Ok(copy_result) => Ok(CopyOutcome::Copied(copy_result)),
        Err(error) => {
            output::print_error(error);
            Ok(CopyOutcome::Failed { exit_code })
        }
    }
}

/// A reader that returns end-of-file after `cancellation` is cancelled.
struct CancellableReader {
    cancellation: CancellationToken,
    inner: InputStream,
}

impl Read for CancellableReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.cancellation.is_cancelled() { Ok(0) } else { self.inner.read(buffer) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_y_or_yes_is_confirmation() {
        assert_eq!(
            ["y\n", " YES\n", "\n", "n\n", "yes please\n"].map(is_confirmation),
            [true, true, false, false, false]
        );
    }

    #[test]
    fn cancellable_reader_returns_end_of_file_after_cancellation() {
        let mut reader = CancellableReader { cancellation: CancellationToken::new(), inner: Box::new(io::repeat(1)) };
        assert_eq!(reader.read(&mut [0; 4]).unwrap(), 4);

        reader.cancellation.cancel();
        assert_eq!(reader.read(&mut [0; 4]).unwrap(), 0);
    }
}
