//! The authentication and fault injection settings of a `GitServer`, which a test can change while the server runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use parking_lot::Mutex;

use crate::support::{fake_forge::ForgeApi, github_app::GitHubApp, lfs::LfsState};

#[derive(Clone, Default)]
pub struct GitServerConfig {
    pub auth: Auth,
    /// If true, an authenticated client can fetch, but a push fails with HTTP 403.
    pub is_read_only: bool,
    pub block_mode: BlockMode,
    pub pack_mode: PackMode,
    /// Maps the name of a moved repository to the URL that the server redirects to.
    pub redirects: BTreeMap<String, String>,
    /// If true, the server ignores the `Git-Protocol` header.
    pub is_protocol_v0_only: bool,
    /// The delay before the server starts to respond to a pack request.
    pub pack_delay: Duration,
    /// If set, handles the requests to the Git LFS batch API.
    pub lfs: Option<Arc<Mutex<LfsState>>>,
    pub stub_response: Option<StubResponse>,
    /// If set, handles the requests to the GitHub or GitLab API. Its tokens also authenticate git requests.
    pub forge: Option<Arc<ForgeApi>>,
}

/// The credential that the server requires for git requests.
#[derive(Clone, Default)]
pub enum Auth {
    #[default]
    Anonymous,
    Basic {
        user: String,
        password: String,
    },
    Bearer(String),
    /// An installation token of the GitHub App. The server issues these tokens under `/api/v3`.
    GitHub(Arc<GitHubApp>),
}

impl Auth {
    pub fn basic(user: &str, password: &str) -> Self {
        Self::Basic { user: user.into(), password: password.into() }
    }
}

/// Selects whether git requests are blocked. A blocked request gets no response until the mode is `Disabled`.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum BlockMode {
    #[default]
    Disabled,
    AllRequests,
    /// A barrier: the mode changes to `Disabled` when the given number of repositories have a blocked request.
    UntilRepoCount(usize),
}

/// Selects how the server sends a response that contains a pack.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum PackMode {
    #[default]
    Complete,
    /// The server closes the connection after the first half of the response.
    Truncated,
    /// The server does not send the second half of the response until the mode changes.
    Stalled,
    /// Like `Stalled`, but only for the repository with the given name.
    StalledFor(&'static str),
}

impl PackMode {
    pub(super) fn is_stalled_for(self, repo: &str) -> bool {
        match self {
            Self::Complete | Self::Truncated => false,
            Self::Stalled => true,
            Self::StalledFor(stalled_repo) => stalled_repo == repo,
        }
    }
}

/// A fixed HTML response that replaces the response of `git http-backend`.
#[derive(Clone)]
pub struct StubResponse {
    status: u16,
    headers: Vec<(&'static str, &'static str)>,
    pub(super) trigger: StubTrigger,
    pub(super) is_single_use: bool,
}

/// Selects the git requests that receive a `StubResponse`.
#[derive(Clone, Copy, PartialEq)]
pub enum StubTrigger {
    Always,
    OnPackRequest,
    /// The server applies the push, and then replaces the response.
    AfterPush,
}

impl StubResponse {
    pub fn new(status: u16, trigger: StubTrigger) -> Self {
        Self { status, headers: Vec::new(), trigger, is_single_use: false }
    }

    pub fn with_header(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Makes the server remove the stub from its configuration after the first use.
    pub fn with_single_use(self) -> Self {
        Self { is_single_use: true, ..self }
    }

    pub(super) fn to_response(&self) -> Response {
        let mut builder = Response::builder().status(self.status).header("content-type", "text/html");
        for (name, value) in &self.headers {
            builder = builder.header(*name, *value);
        }
        builder.body("<p>".into()).unwrap()
    }
}
