//! The argument parsing, forge client setup and result printing that the `issue` and `pr` commands share.

use anyhow::{Context, Result, anyhow};
use serde::Serialize;

use crate::{
    cli::output::{self, OutputArgs, format_failure, print_note},
    error::Failure,
    run_dir::RunDir,
    util::markdown::{MAX_OUTGOING_BYTES, MAX_OUTGOING_TITLE_BYTES},
    workload::pull_request::ForgeClient,
};

#[derive(clap::Args)]
pub struct PullRequestArgs {
    /// Number of the pull request [default: the Run's pull request, or the open pull request of the current branch]
    #[arg(value_parser = parse_number)]
    pub number: Option<u64>,
    #[command(flatten)]
    pub output: OutputArgs,
}

/// Parses an issue or pull request number, which may have the prefix `#` or GitLab's `!`.
pub fn parse_number(text: &str) -> Result<u64, &'static str> {
    let number: u32 = text.trim_start_matches(['#', '!']).parse().or(Err("expected a number"))?;
    Ok(number.into())
}

/// Runs `operation` with a client for the forge of the current Run, and adds the reason and origin to its `Failure`.
pub fn with_forge_client<T>(operation: impl FnOnce(&ForgeClient) -> Result<T>) -> Result<T> {
    let run_dir = RunDir::from_env().context("this command works only inside a Run")?;
    let client = ForgeClient::new(run_dir)?;

    operation(&client).map_err(|error| match error.downcast::<Failure>() {
        Ok(failure) => anyhow!(format_failure(&failure)),
        Err(error) => error,
    })
}

/// Prints `value` in the format of `--output`, or else as the text that `format_text` returns.
pub fn print_result<T: Serialize>(
    output: &OutputArgs,
    value: &T,
    format_text: impl FnOnce(&T) -> String,
) -> Result<()> {
    match output.format {
        Some(format) => format.print(value),
        None => output::print_line(format_text(value)),
    }
}

pub fn print_truncation_warning() {
    print_note(format_args!(
        "warning: the text was truncated; the limit is {MAX_OUTGOING_BYTES} bytes for a body, and \
         {MAX_OUTGOING_TITLE_BYTES} bytes for a title"
    ));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_number_accepts_forge_prefixes() {
        assert_eq!(["12", "#12", "!12"].map(parse_number), [Ok(12); 3]);
    }

    #[test]
    fn parse_number_rejects_branch_name() {
        assert!(parse_number("agent/12").is_err());
    }
}
