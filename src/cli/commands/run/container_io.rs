//! Connects this process's stdin, stdout or terminal to the workload container of a followed Run.

use anyhow::Result;

use super::flags::RunArgs;
use crate::cli::{
    k8s::{Container, logs},
    output::print_note,
};

/// Streams input and output until `container` exits. If it never starts, prints the failed init container's log.
pub async fn stream_container_io(container: &Container<'_>, args: &RunArgs) -> Result<()> {
    if !logs::wait_for_start(container).await? {
        return logs::print_failed_init_logs(container).await;
    }
    if args.tty {
        return attach_terminal(container, args).await;
    }

    // The output comes from the log even with `--stdin`, because an attachment misses any earlier output.
    tokio::select! {
        result = logs::follow_logs(container) => result,
        Err(error) = forward_stdin(container), if args.stdin => Err(error),
    }
}

async fn attach_terminal(container: &Container<'_>, args: &RunArgs) -> Result<()> {
    let was_running = logs::is_running(container).await?;
    if was_running && !args.quiet {
        print_note("If no prompt appears, press Enter.");
    }

    logs::print_current_logs(container).await?;
    if !was_running {
        return Ok(());
    }
    let attach_result = container.attach_terminal().await;
    ignore_error_if_exited(container, attach_result).await
}

async fn forward_stdin(container: &Container<'_>) -> Result<()> {
    let attach_result = container.attach_stdin().await;
    ignore_error_if_exited(container, attach_result).await
}

/// An attachment can fail merely because its container has exited, which is not an error.
async fn ignore_error_if_exited(container: &Container<'_>, attach_result: Result<()>) -> Result<()> {
    if attach_result.is_err() && logs::is_running(container).await? { attach_result } else { Ok(()) }
}
