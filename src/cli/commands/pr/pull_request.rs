//! `vitrine pr`: creates, views and comments on pull requests, and reads their checks.

use anyhow::{Context, Result};

use super::{
    body::BodyArgs,
    checks::ChecksArgs,
    client::{PullRequestArgs, print_result, print_truncation_warning, with_forge_client},
    create::CreateArgs,
    markdown,
};
use crate::{
    protocol::{CommentResponse, requests::GetPullRequest},
    workload::pull_request::ForgeClient,
};

#[derive(clap::Subcommand)]
pub enum PrCommand {
    Create(CreateArgs),
    /// Show a pull request, with its reviews, review threads and comments
    View(PullRequestArgs),
    Checks(ChecksArgs),
    Log(LogArgs),
    Comment(CommentArgs),
}

impl PrCommand {
    /// Runs the command, and returns the exit code.
    pub fn run(self) -> Result<u8> {
        with_forge_client(|client| {
            match self {
                Self::Checks(args) => return args.run(client),
                Self::Create(args) => args.run(client)?,
                Self::View(args) => view_pull_request(client, &args)?,
                Self::Log(args) => args.run(client)?,
                Self::Comment(args) => args.run(client)?,
            }
            Ok(0)
        })
    }
}

fn view_pull_request(client: &ForgeClient, args: &PullRequestArgs) -> Result<()> {
    let selector = client.resolve_pull_request(args.number)?;
    let details = client.send_request(GetPullRequest(selector))?;
    print_result(&args.output, &details, markdown::format_pull_request)
}

/// Save a check's log to a file, and print its last lines
#[derive(clap::Args)]
pub struct LogArgs {
    /// Name of the check, as `pr checks` prints it
    check: String,
    #[command(flatten)]
    pull_request: PullRequestArgs,
}

impl LogArgs {
    fn run(self, client: &ForgeClient) -> Result<()> {
        let selector = client.resolve_pull_request(self.pull_request.number)?;
        let log = client.download_check_log(selector, &self.check)?;
        print_result(&self.pull_request.output, &log, markdown::format_check_log)
    }
}

/// Comment on a pull request, or reply in one of its review threads
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("text").args(["body", "body_file"]).required(true)))]
pub struct CommentArgs {
    #[command(flatten)]
    pull_request: PullRequestArgs,
    #[command(flatten)]
    body_args: BodyArgs,
    /// Id of the review thread to reply in, as `pr view` prints it
    #[arg(long, value_name = "ID")]
    reply_to: Option<String>,
}

impl CommentArgs {
    fn run(self, client: &ForgeClient) -> Result<()> {
        let body =
            self.body_args.read_body()?.filter(|body| !body.trim().is_empty()).context("the comment is empty")?;
        let selector = client.resolve_pull_request(self.pull_request.number)?;

        let response = client.create_comment(selector, body, self.reply_to)?;
        if response.truncated {
            print_truncation_warning();
        }
        print_result(&self.pull_request.output, &response, format_comment_response)
    }
}

fn format_comment_response(response: &CommentResponse) -> String {
    if response.created {
        format!("Commented on pull request {}.", response.number)
    } else {
        format!("This Run has already posted that comment on pull request {}.", response.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::test_args::parse_args;

    #[test]
    fn comment_requires_exactly_one_body_flag() {
        let command_lines = ["--body text", "--body-file -", "", "--body text --body-file -"];
        let is_valid = command_lines.map(|flags| parse_args::<CommentArgs>(flags).is_ok());
        assert_eq!(is_valid, [true, true, false, false]);
    }
}
