//! Tests of the redirect rules. They pass `Location` values to a chain, and send no requests.

use std::sync::Arc;

use super::*;
use crate::remote::{
    repo::Remote,
    test_fixtures::{create_git_host_remote, create_remote, create_task},
};

const GIT: RequestKind = RequestKind::Git(GitService::Fetch);
const LFS: RequestKind = RequestKind::Lfs(GitService::Fetch);
const ALL_KINDS: [RequestKind; 4] = [GIT, LFS, RequestKind::ForgeApi, RequestKind::ForgeApiWithBody];
/// The kinds of request that may be redirected to another origin.
const CROSS_ORIGIN_KINDS: [RequestKind; 3] = [GIT, LFS, RequestKind::ForgeApi];

const HTTPS_URL: &str = "https://git.example.com/acme/app.git/info/refs";
const HTTP_URL: &str = "http://git.example.com/acme/app.git/info/refs";
const OTHER_HOST_URL: &str = "https://other.example.com/acme/app.git/info/refs";
const ALLOWED_REPO_PATH: &str = "/acme/renamed.git/info/refs";
const DENIED_REPO_PATH: &str = "/private/app.git/info/refs";
const REMOTE_CREDENTIAL: &str = "Bearer remote";
const LINK_CREDENTIAL: &str = "Bearer link";

/// The request that would be sent after the last redirect.
#[derive(Debug)]
struct FinalRequest {
    url: Url,
    authorization: Option<HeaderValue>,
}

struct Fixture {
    client: HttpClient,
    url: Url,
    link_headers: Option<HeaderMap>,
}

impl Fixture {
    fn new(remote: Remote, url: &str) -> Self {
        let url = url.parse().unwrap();
        Self { client: HttpClient::new(&create_task(), &Arc::new(remote), &url), url, link_headers: None }
    }

    fn from_repo_secret() -> Self {
        Self::new(create_remote(HTTPS_URL), HTTPS_URL)
    }

    fn from_git_host_secret() -> Self {
        Self::new(create_git_host_remote("https://git.example.com/acme/app.git"), HTTPS_URL)
    }

    fn from_insecure_http_repo(url: &str) -> Self {
        let mut remote = create_remote(url);
        remote.insecure_http = true;
        Self::new(remote, url)
    }

    fn with_link(self, url: &str) -> Self {
        let link_headers = HeaderMap::from_iter([(header::AUTHORIZATION, HeaderValue::from_static(LINK_CREDENTIAL))]);
        Self { url: url.parse().unwrap(), link_headers: Some(link_headers), ..self }
    }

    fn follow_redirects(&self, kind: RequestKind, locations: &[&str]) -> Result<FinalRequest, Reason> {
        let authorization = HeaderValue::from_static(REMOTE_CREDENTIAL);
        let request = RedirectableRequest {
            kind,
            method: Method::GET,
            url: &self.url,
            authorization: Some(&authorization),
            link_headers: self.link_headers.as_ref(),
        };

        let mut chain = RedirectChain::new(&self.client, request);
        for location in locations {
            chain.follow_redirect(&location.parse().unwrap()).map_err(|failure| failure.reason)?;
        }

        let mut headers = chain.build_credential_headers().map_err(|failure| failure.reason)?;
        Ok(FinalRequest { url: chain.current_url, authorization: headers.remove(header::AUTHORIZATION) })
    }

    fn get_final_authorization(&self, kind: RequestKind, locations: &[&str]) -> Option<HeaderValue> {
        self.follow_redirects(kind, locations).unwrap().authorization
    }

    fn get_failure_reason(&self, kind: RequestKind, locations: &[&str]) -> Reason {
        self.follow_redirects(kind, locations).unwrap_err()
    }
}

#[tokio::test]
async fn same_origin_redirect_keeps_credential() {
    for kind in ALL_KINDS {
        let authorization = Fixture::from_repo_secret().get_final_authorization(kind, &[ALLOWED_REPO_PATH]);
        assert_eq!(authorization.unwrap(), REMOTE_CREDENTIAL, "{kind:?}");
    }
}

#[tokio::test]
async fn redirect_to_other_host_or_port_drops_credential() {
    for kind in CROSS_ORIGIN_KINDS {
        for location in [OTHER_HOST_URL, "https://git.example.com:8443/acme/app.git/info/refs"] {
            let authorization = Fixture::from_repo_secret().get_final_authorization(kind, &[location]);
            assert_eq!(authorization, None, "{kind:?} to {location}");
        }
    }
}

#[tokio::test]
async fn http_remote_keeps_credential_on_http_and_on_upgrade_to_https() {
    for kind in ALL_KINDS {
        for location in [ALLOWED_REPO_PATH, HTTPS_URL] {
            let authorization = Fixture::from_insecure_http_repo(HTTP_URL).get_final_authorization(kind, &[location]);
            assert_eq!(authorization.unwrap(), REMOTE_CREDENTIAL, "{kind:?} to {location}");
        }
    }
}

#[tokio::test]
async fn downgrade_to_http_fails_even_with_insecure_http() {
    for (kind, expected) in [
        (GIT, Reason::RemoteNotAllowed),
        (LFS, Reason::RemoteNotAllowed),
        (RequestKind::ForgeApi, Reason::RemoteError),
        (RequestKind::ForgeApiWithBody, Reason::RemoteError),
    ] {
        assert_eq!(Fixture::from_insecure_http_repo(HTTPS_URL).get_failure_reason(kind, &[HTTP_URL]), expected);
    }
}

#[tokio::test]
async fn downgrade_after_upgrade_fails() {
    for kind in ALL_KINDS {
        let result = Fixture::from_insecure_http_repo(HTTP_URL).follow_redirects(kind, &[HTTPS_URL, HTTP_URL]);
        assert!(result.is_err(), "{kind:?}");
    }
}

#[tokio::test]
async fn redirect_to_non_http_scheme_fails() {
    for kind in ALL_KINDS {
        let result = Fixture::from_insecure_http_repo(HTTP_URL).follow_redirects(kind, &["file:///app/info/refs"]);
        assert!(result.is_err(), "{kind:?}");
    }
}

#[tokio::test]
async fn malformed_location_fails() {
    assert_eq!(Fixture::from_repo_secret().get_failure_reason(LFS, &["https://["]), Reason::RemoteError);
}

#[tokio::test]
async fn username_and_password_are_removed_from_location() {
    let location = "https://user:password@other.example.com/acme/app.git/info/refs";

    for kind in CROSS_ORIGIN_KINDS {
        let request = Fixture::from_repo_secret().follow_redirects(kind, &[location]).unwrap();
        assert_eq!(request.url.as_str(), OTHER_HOST_URL, "{kind:?}");
    }
}

#[tokio::test]
async fn chain_is_limited_to_ten_requests() {
    let fixture = Fixture::from_repo_secret();

    assert!(fixture.follow_redirects(GIT, &[HTTPS_URL; 9]).is_ok());
    assert_eq!(fixture.get_failure_reason(GIT, &[HTTPS_URL; 10]), Reason::RemoteError);
}

#[tokio::test]
async fn git_redirect_to_sign_in_page_is_credential_rejection() {
    assert_eq!(Fixture::from_repo_secret().get_failure_reason(GIT, &["/login"]), Reason::CredentialRejected);
}

#[tokio::test]
async fn forge_request_with_body_is_not_redirected_to_other_origin() {
    let reason = Fixture::from_repo_secret().get_failure_reason(RequestKind::ForgeApiWithBody, &[OTHER_HOST_URL]);
    assert_eq!(reason, Reason::RemoteError);
}

#[tokio::test]
async fn git_host_credential_follows_redirect_to_allowed_repository() {
    for kind in [GIT, LFS] {
        let authorization = Fixture::from_git_host_secret().get_final_authorization(kind, &[ALLOWED_REPO_PATH]);
        assert_eq!(authorization.unwrap(), REMOTE_CREDENTIAL, "{kind:?}");
    }
}

#[tokio::test]
async fn git_redirect_to_repository_denied_by_git_host_fails() {
    assert_eq!(Fixture::from_git_host_secret().get_failure_reason(GIT, &[DENIED_REPO_PATH]), Reason::NotPermitted);
}

#[tokio::test]
async fn lfs_redirect_to_repository_denied_by_git_host_drops_credential() {
    assert_eq!(Fixture::from_git_host_secret().get_final_authorization(LFS, &[DENIED_REPO_PATH]), None);
}

#[tokio::test]
async fn git_host_credential_goes_only_to_first_forge_request() {
    let fixture = Fixture::from_git_host_secret();

    for kind in [RequestKind::ForgeApi, RequestKind::ForgeApiWithBody] {
        assert_eq!(fixture.get_final_authorization(kind, &[]).unwrap(), REMOTE_CREDENTIAL, "{kind:?}");
        assert_eq!(fixture.get_final_authorization(kind, &[ALLOWED_REPO_PATH]), None, "{kind:?}");
    }
}

#[tokio::test]
async fn link_headers_go_only_to_origin_of_link() {
    let fixture = Fixture::from_repo_secret().with_link("https://storage.example.com/object");

    assert_eq!(fixture.get_final_authorization(LFS, &["/moved"]).unwrap(), LINK_CREDENTIAL);
    assert_eq!(fixture.get_final_authorization(LFS, &[OTHER_HOST_URL]), None);
}

#[tokio::test]
async fn link_credential_takes_precedence_over_remote_credential() {
    let fixture = Fixture::from_repo_secret().with_link("https://git.example.com/object");
    assert_eq!(fixture.get_final_authorization(LFS, &[]).unwrap(), LINK_CREDENTIAL);
}

#[tokio::test]
async fn plain_http_link_of_https_remote_fails() {
    let url = "http://storage.example.com/object".parse().unwrap();
    let fixture = Fixture { url, ..Fixture::from_repo_secret() };

    assert_eq!(fixture.get_failure_reason(LFS, &[]), Reason::InsecureCredential);
}

#[tokio::test]
async fn link_credential_over_plain_http_requires_insecure_http() {
    let fixture = Fixture::new(create_remote(HTTP_URL), HTTP_URL).with_link("http://storage.example.com/object");
    assert_eq!(fixture.get_failure_reason(LFS, &[]), Reason::InsecureCredential);
}
