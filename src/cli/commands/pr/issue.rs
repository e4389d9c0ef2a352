//! `vitrine issue`: reads an issue of the Run's Repo.

use anyhow::Result;

use super::{
    client::{parse_number, print_result, with_forge_client},
    markdown,
};
use crate::{cli::output::OutputArgs, protocol::requests::GetIssue};

#[derive(clap::Subcommand)]
pub enum IssueCommand {
    /// Show an issue of the Run's Repo, with its comments
    View {
        /// Number of the issue
        #[arg(value_parser = parse_number)]
        number: u64,
        #[command(flatten)]
        output: OutputArgs,
    },
}

impl IssueCommand {
    pub fn run(self) -> Result<()> {
        let Self::View { number, output } = self;
        let issue = with_forge_client(|client| Ok(client.send_request(GetIssue { number })?))?;
        print_result(&output, &issue, markdown::format_issue)
    }
}
