//! Helpers that the integration and end-to-end tests share: git repositories, the servers that host them, fake forges,
//! and functions that run commands and wait for conditions.
//!
//! The helpers are synchronous and do not require root. Each server stops when it is dropped.

mod assertions;
mod command;
mod daemon;
mod fake_forge;
mod fixtures;
mod git_command;
mod git_server;
mod gitea;
mod gitea_runner;
mod github_app;
mod http;
mod installed_tools;
mod lfs;
mod lfs_user;
mod nginx;
mod oldest_git;
mod port;
mod process;
mod proxy;
mod random;
mod ssh_key;
mod sshd;
mod tls;
mod tree_comparison;
mod upstream;
mod wait;

use std::net::{IpAddr, Ipv4Addr};

pub use assertions::{assert_contains, assert_not_contains};
pub use command::{build_wrapper_command, decode_output, run_checked, run_with_stdin};
pub use daemon::Daemon;
pub use fake_forge::{
    CheckOutcome, CiRun, DroppedResponse, FakeForge, Forge, ForgeApi, ForgeKind, ForgePermission, ForgeUser,
    ForkPullRequest, GiteaForge, PullRequestSummary, RateLimit,
};
pub use fixtures::{assert_only_adds_fields, get_fixture_path};
pub use git_command::{build_git_command, isolate_git_env};
pub use git_server::{
    Auth, BlockMode, GitServer, GitServerConfig, PackMode, RecordedRequest, StubResponse, StubTrigger,
};
pub use gitea::Gitea;
pub use gitea_runner::GiteaRunner;
pub use github_app::{GitHubApp, InstallationToken, NewTokenRejection};
pub use http::ServerHandle;
pub use lfs::{BatchError, LfsState, LfsStore};
pub use lfs_user::LfsUser;
pub use nginx::Nginx;
pub use oldest_git::OldestGit;
pub use port::ReservedPort;
pub use process::{Process, ProcessExit};
pub use proxy::Proxy;
pub use random::generate_random_bytes;
pub use ssh_key::SshKey;
pub use sshd::Sshd;
pub use tls::{CertificateAuthority, ClientAuth, TlsIdentity};
pub use upstream::{CommitBuilder, Upstream};
pub use wait::{get_timeout, get_timeout_factor, wait_for, wait_until, wait_until_ok};

pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
