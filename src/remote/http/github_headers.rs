//! The headers of every request to GitHub's API.

use reqwest::{RequestBuilder, header};

const MEDIA_TYPE: &str = "application/vnd.github+json";
/// github.com and GitHub Enterprise Server 3.9 or later have this version. Earlier servers have no versions.
const API_VERSION: &str = "2022-11-28";

pub fn add_github_headers(builder: RequestBuilder) -> RequestBuilder {
    builder.header(header::ACCEPT, MEDIA_TYPE).header("x-github-api-version", API_VERSION)
}
