//! `vitrine exec`: runs a command in a container of a running Run.

use std::io::{self, IsTerminal};

use anyhow::Result;

use crate::{
    cli::{
        k8s::{Cluster, InputMode},
        run_locator::find_workload_container,
    },
    util::Name,
};

/// Run a command in the workload container of a running Run
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  vitrine exec fix-42 -- git status
  vitrine exec fix-42 -it -- sh")]
pub struct ExecArgs {
    /// Name of the Run
    run: Name,
    /// Command to run, with its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
    /// Name of the container [default: the first running container of the pod template]
    #[arg(short, long)]
    container: Option<String>,
    /// Pass stdin to the command
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Attach this terminal to the command
    #[arg(short, long, requires = "stdin")]
    tty: bool,
}

impl ExecArgs {
    /// Returns the exit code of the command.
    pub async fn run(self, cluster: &Cluster) -> Result<u8> {
        let mut container = find_workload_container(cluster, &self.run).await?.container;
        if let Some(name) = &self.container {
            container.name = name.clone();
        }

        let command: Vec<_> = self.command.iter().map(String::as_str).collect();
        container.exec_interactive(&command, self.select_input_mode()).await
    }

    fn select_input_mode(&self) -> InputMode {
        if self.tty && io::stdin().is_terminal() {
            InputMode::Terminal
        } else if self.stdin {
            InputMode::Stdin
        } else {
            InputMode::None
        }
    }
}
