//! `vitrine pr create`: its flags and its output.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    body::BodyArgs,
    client::{print_result, print_truncation_warning},
};
use crate::{
    cli::output::{OutputArgs, print_note},
    util::text::escape_path,
    workload::pull_request::{CreatePullRequestArgs, CreatePullRequestOutcome, ForgeClient},
};

/// More than a report can contain, so that a longer file is marked as truncated.
const MAX_REPORT_FILE_BYTES: u64 = 64 << 10;

/// Push HEAD, create or update its pull request, and print the URL
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  vitrine pr create --title 'Round prices once' --body 'Fixes #12'
  vitrine pr create --all --fill")]
pub struct CreateArgs {
    /// Title of the pull request
    #[arg(short, long, required_unless_present = "fill", allow_hyphen_values = true)]
    title: Option<String>,
    /// Take a new pull request's title and body from its commits, unless --title or --body is given
    #[arg(short, long)]
    fill: bool,
    #[command(flatten)]
    body_args: BodyArgs,
    /// Add this file's Markdown and the imports' commits to the body, or post them as a comment if the body is another
    /// author's
    #[arg(long, value_name = "FILE")]
    report_file: Option<PathBuf>,
    /// Branch to push to [default: the head of the Run's pull request, or the current branch if the Run may push to it,
    /// or a branch named after the Run]
    #[arg(short = 'H', long, value_name = "BRANCH")]
    head: Option<String>,
    /// Commit all uncommitted changes before pushing
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    output: OutputArgs,
}

impl CreateArgs {
    pub fn run(self, client: &ForgeClient) -> Result<()> {
        ensure!(self.title.as_ref().is_none_or(|title| !title.trim().is_empty()), "the title is empty");
        let request = CreatePullRequestArgs {
            title: self.title,
            body: self.body_args.read_body()?,
            should_fill: self.fill,
            report_text: self.report_file.as_deref().map(read_report_file).transpose()?,
            head: self.head,
            should_commit_all: self.all,
        };

        match client.create_pull_request(&request, &|note| print_note(note))? {
            CreatePullRequestOutcome::Upserted(response) => {
                if response.truncated {
                    print_truncation_warning();
                }
                print_result(&self.output, &response, |response| response.url.clone())
            }
            CreatePullRequestOutcome::NoChanges { cause, has_uncommitted } => {
                let hint = if has_uncommitted { "; commit your changes, or pass --all" } else { "" };
                print_note(format_args!("nothing to propose: {cause}{hint}"));
                match self.output.format {
                    Some(format) => format.print(&serde_json::Value::Null),
                    None => Ok(()),
                }
            }
        }
    }
}

/// Accepts invalid UTF-8, because the output of an agent that was killed can end within a character.
fn read_report_file(path: &Path) -> Result<String> {
    let mut content = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_REPORT_FILE_BYTES).read_to_end(&mut content))
        .with_context(|| format!("cannot read {}", escape_path(path)))?;
    Ok(String::from_utf8_lossy_owned(content))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::test_args::parse_args;

    #[test]
    fn create_requires_title_or_fill() {
        let is_valid = ["--title Fix", "--fill", "--all"].map(|flags| parse_args::<CreateArgs>(flags).is_ok());
        assert_eq!(is_valid, [true, true, false]);
    }
}
