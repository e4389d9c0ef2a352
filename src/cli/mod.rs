//! The command line: parses the arguments, dispatches to a command, and converts its result into an exit code.
//! A command builds an async runtime and a Kubernetes client only if it needs a cluster.

mod binary_name;
mod commands;
mod credential;
mod dependency_scan;
pub mod entrypoints;
mod forge_kind_arg;
mod global_args;
mod graph_format;
mod import_graph;
mod k8s;
mod manifest_namespace;
mod mirror_args;
mod output;
mod run_locator;
mod runtime;
mod secret_data;
#[cfg(test)]
mod test_args;
mod value_parsers;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::global_args::GlobalArgs;

/// The exit code that a shell reports for a process that SIGPIPE terminated.
const EXIT_CODE_BROKEN_PIPE: u8 = 141;

/// Give a job fresh, read-only snapshots of the git repositories it was granted
#[derive(Parser)]
#[command(
    name = "vitrine",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  vitrine repo add app https://git.example.com/acme/app.git
  vitrine repo add lib https://git.example.com/acme/lib.git --token-stdin < token
  vitrine import add app lib
  vitrine run app --image busybox -- ls ../imports/lib"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global_args: GlobalArgs,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<commands::run::RunArgs>),
    /// Register, list and remove Repos
    #[command(subcommand, alias = "repos")]
    Repo(commands::repo::RepoCommand),
    /// Grant, list, graph and revoke read-only imports
    #[command(subcommand, alias = "imports")]
    Import(commands::import::ImportCommand),
    /// Manage GitHosts, which share a git credential between namespaces
    #[command(subcommand, alias = "hosts")]
    Host(commands::git_host::GitHostCommand),
    Status(commands::status::StatusArgs),
    #[command(flatten)]
    Lifecycle(commands::lifecycle::LifecycleCommand),
    Diff(commands::unpushed::DiffArgs),
    Fetch(commands::unpushed::FetchArgs),
    PullBase(commands::pull_base::PullBaseArgs),
    /// Read an issue, from inside a Run
    #[command(subcommand)]
    Issue(commands::pr::IssueCommand),
    /// Create, view and comment on pull requests, from inside a Run
    #[command(subcommand)]
    Pr(commands::pr::PrCommand),
    /// Copy a file into a running Run
    #[command(subcommand)]
    Asset(commands::asset::AssetCommand),
    Check(commands::check::CheckArgs),
    #[command(alias = "completions")]
    Completion(commands::completion::CompletionArgs),
    #[command(hide = true)]
    OperatorRelease(commands::uninstall::OperatorReleaseArgs),
    #[command(hide = true)]
    NodeCacheRelease(commands::uninstall::NodeCacheReleaseArgs),
    #[command(flatten)]
    Internal(entrypoints::InternalCommand),
}

pub fn build_command() -> clap::Command {
    let command = Cli::command();
    if binary_name::is_kubectl_plugin() { binary_name::adapt_help_for_plugin(command) } else { command }
}

pub fn main() -> ExitCode {
    let matches = build_command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());

    match cli.command.run(&cli.global_args) {
        Ok(exit_code) => ExitCode::from(exit_code),
        Err(error) if error.is::<output::StdoutClosed>() => ExitCode::from(EXIT_CODE_BROKEN_PIPE),
        Err(error) => {
            output::print_error(k8s::format_error_chain(&error));
            ExitCode::FAILURE
        }
    }
}

impl Command {
    /// Runs the command, and returns the exit code.
    fn run(self, global_args: &GlobalArgs) -> Result<u8> {
        match self {
            // These commands choose their own exit code.
            Self::Run(args) => return args.run(global_args),
            Self::Lifecycle(command) => return command.run(global_args),
            Self::Pr(command) => return command.run(),
            Self::PullBase(args) => return args.run(global_args),
            Self::Asset(command) => return command.run(global_args),

            Self::Repo(command) => command.run(global_args)?,
            Self::Import(command) => command.run(global_args)?,
            Self::Host(command) => command.run(global_args)?,
            Self::Status(args) => args.run(global_args)?,
            Self::Issue(command) => command.run()?,
            Self::Diff(args) => args.run(global_args)?,
            Self::Fetch(args) => args.run(global_args)?,
            Self::Check(args) => args.run(global_args)?,
            Self::Completion(args) => args.run(&Cli::command())?,
            Self::OperatorRelease(args) => args.run(global_args)?,
            Self::NodeCacheRelease(args) => args.run(global_args)?,
            Self::Internal(command) => command.run(global_args)?,
        }
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The width to which clap wraps help when stdout is not a terminal.
    const DEFAULT_HELP_WIDTH: usize = 100;

    /// Returns the paths of the visible commands and arguments, at or below `command`, that have no help text.
    fn find_missing_help(command: &clap::Command, path: &str) -> Vec<String> {
        let mut missing = Vec::new();
        if command.get_about().is_none() {
            missing.push(path.to_owned());
        }
        for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
            let help = argument.get_help().map_or_default(ToString::to_string);
            // A default value alone does not describe an argument.
            if help.is_empty() || help.starts_with('[') {
                missing.push(format!("{path} {}", argument.get_id()));
            }
        }
        for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
            missing.extend(find_missing_help(subcommand, &format!("{path} {}", subcommand.get_name())));
        }
        missing
    }

    fn render_run_help(width: usize) -> String {
        let result = Cli::command().term_width(width).try_get_matches_from(["vitrine", "run", "--help"]);
        result.unwrap_err().render().to_string()
    }

    #[test]
    fn command_definition_passes_clap_assertions() {
        // clap runs these checks only if `clap_builder` itself is compiled with debug assertions.
        Cli::command().debug_assert();
    }

    #[test]
    fn conflicts_reference_existing_arguments() {
        let mut root = Cli::command();
        root.build();

        let mut pending_commands = vec![&root];
        while let Some(command) = pending_commands.pop() {
            for argument in command.get_arguments() {
                // Panics if `conflicts_with` names an unknown id.
                command.get_arg_conflicts_with(argument);
            }
            pending_commands.extend(command.get_subcommands());
        }
    }

    #[test]
    fn visible_commands_and_arguments_have_help() {
        assert_eq!(find_missing_help(&Cli::command(), "vitrine"), Vec::<String>::new());
    }

    #[test]
    fn run_help_does_not_wrap_at_default_width() {
        assert_eq!(render_run_help(DEFAULT_HELP_WIDTH), render_run_help(1000));
    }

    #[test]
    fn run_help_has_no_blank_lines_between_flags() {
        let help = render_run_help(DEFAULT_HELP_WIDTH);
        assert!(!help.contains("\n\n "), "{help}");
    }
}
