//! Tests of GitHost authorization, from a Repo's URL to the URL that receives the credential.

use std::sync::Arc;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, from_value, json};
use url::Url;

use super::{HostAuthorization, join_url};
use crate::{
    api::{ForgeSpec, GitHost, Repo},
    error::{Failure, Reason},
    git::{GitService, percent_decode},
};

/// Builds a GitHost that lets `team-*` read `acme/*` and `shared/lib`, and push to `acme/shop`. The fields of
/// `spec_overrides` replace those of its spec.
fn build_git_host(url: &str, spec_overrides: Value) -> Arc<GitHost> {
    let push = json!({"repositories": ["acme/shop"], "branches": ["agent/*"]});
    let access = json!([{"namespaces": ["team-*"], "read": ["acme/*", "shared/lib.git"], "push": push}]);
    let mut spec = json!({"url": url, "secretRef": {"name": "bot"}, "access": access});
    spec.as_object_mut().unwrap().extend(spec_overrides.as_object().unwrap().clone());

    Arc::new(from_value(json!({"metadata": {"name": "main"}, "spec": spec})).unwrap())
}

fn build_repo(namespace: &str, url: &str) -> Repo {
    from_value(json!({"metadata": {"namespace": namespace}, "spec": {"url": url}})).unwrap()
}

fn find_authorization(
    hosts: &[Arc<GitHost>],
    namespace: &str,
    url: &str,
) -> Option<Result<HostAuthorization, Failure>> {
    HostAuthorization::find(hosts, &build_repo(namespace, url))
}

fn authorize_url(host: Arc<GitHost>, url: &str) -> Result<HostAuthorization, Failure> {
    find_authorization(&[host], "team-a", url).unwrap()
}

#[test]
fn authorized_url_is_rebuilt_from_git_host_url() {
    for (base_url, url, expected) in [
        ("https://example.com", "https://me@EXAMPLE.com:443//acme//%73hop.git/", "https://example.com/acme/shop.git"),
        (
            "https://bot@example.com/git/",
            "https://example.com/git/shared/lib",
            "https://bot@example.com/git/shared/lib",
        ),
        ("ssh://git@example.com", "root@example.com:acme/.github", "ssh://git@example.com/acme/.github"),
        ("git@example.com:", "ssh://example.com:22/acme/a.git", "git@example.com:acme/a.git"),
    ] {
        assert_eq!(authorize_url(build_git_host(base_url, json!({})), url).unwrap().url, expected);
    }
}

#[test]
fn path_match_ignores_case_only_on_forge() {
    let url = "https://example.com/Acme/Shop";
    let plain_host = build_git_host("https://example.com", json!({}));
    let forge_host = build_git_host("https://example.com", json!({"forge": {"kind": "Gitea"}}));

    assert_eq!(authorize_url(plain_host, url).unwrap_err().reason, Reason::NotPermitted);
    assert!(authorize_url(forge_host, url).is_ok());
}

fn build_nested_git_hosts() -> [Arc<GitHost>; 2] {
    let owner_overrides = json!({"access": [{"namespaces": ["other"], "read": ["**"]}]});

    [build_git_host("https://example.com/acme", owner_overrides), build_git_host("https://example.com", json!({}))]
}

#[test]
fn find_selects_git_host_that_allows_namespace() {
    for (namespace, expected) in [("other", "https://example.com/acme"), ("team-a", "https://example.com")] {
        let result = find_authorization(&build_nested_git_hosts(), namespace, "https://example.com/acme/a").unwrap();

        assert_eq!(result.unwrap().host.spec.url, expected);
    }
}

#[test]
fn find_reports_denial_of_git_host_with_longest_url() {
    let result = find_authorization(&build_nested_git_hosts(), "third", "https://example.com/acme/a").unwrap();

    let failure = result.unwrap_err();
    assert_eq!(failure.reason, Reason::NotPermitted);
    assert!(failure.message.contains("namespaces: [third] and read: [a]"));
}

#[test]
fn find_ignores_repo_with_own_secret() {
    let mut repo = build_repo("team-a", "https://example.com/acme/a");
    repo.spec.secret_ref = from_value(json!({"name": "own"})).unwrap();

    assert!(HostAuthorization::find(&build_nested_git_hosts(), &repo).is_none());
}

#[test]
fn write_access_requires_push_rule() {
    let host = build_git_host("https://example.com", json!({}));
    let writable = authorize_url(host.clone(), "https://example.com/acme/shop").unwrap();
    let read_only = authorize_url(host, "https://example.com/acme/other").unwrap();

    assert_eq!(writable.check_write_access(), Ok(()));
    assert_eq!(read_only.check_write_access().unwrap_err().reason, Reason::NotPermitted);
}

#[test]
fn repo_on_public_host_is_unlisted_only_if_no_rule_names_its_owner() {
    let host = build_git_host("https://github.com", json!({}));

    assert!(host.is_unlisted_public_repo(&build_repo("team-a", "https://github.com/other/a")));
    assert!(!host.is_unlisted_public_repo(&build_repo("team-a", "https://github.com/shared/a")));
}

/// Resolves the forge settings of the repository at `path`, below a GitHost at `base_url` that allows every read.
fn resolve_forge(base_url: &str, path: &str, host_forge: &Value, repo_forge: &Value) -> Result<Value, Reason> {
    let overrides = json!({"forge": host_forge, "access": [{"namespaces": ["*"], "read": ["**"]}]});
    let authorization = authorize_url(build_git_host(base_url, overrides), &join_url(base_url, path)).unwrap();
    let repo_forge: Option<ForgeSpec> = from_value(repo_forge.clone()).unwrap();

    authorization.resolve_forge_spec(repo_forge.as_ref()).map(|forge| json!(forge)).map_err(|failure| failure.reason)
}

#[test]
fn repo_can_only_restrict_git_host_forge_spec() {
    let default = json!({"kind": "Gitea"});
    let permissive = json!({"kind": "Gitea", "draft": false, "authors": "Anyone"});
    let strict = json!({"kind": "Gitea", "draft": true, "authors": "Members"});

    for (host_forge, repo_forge, expected) in
        [(&default, &permissive, &default), (&permissive, &strict, &strict), (&permissive, &Value::Null, &permissive)]
    {
        assert_eq!(resolve_forge("https://example.com", "a/b", host_forge, repo_forge).as_ref(), Ok(expected));
    }
}

#[test]
fn trusted_authors_of_repo_and_git_host_are_combined() {
    let host_forge = json!({"kind": "Gitea", "trustedAuthors": ["review-bot"]});
    let repo_forge = json!({"kind": "Gitea", "trustedAuthors": ["alice"]});

    let forge = resolve_forge("https://example.com", "a/b", &host_forge, &repo_forge).unwrap();

    assert_eq!(forge["trustedAuthors"], json!(["review-bot", "alice"]));
}

#[test]
fn repo_cannot_override_api_url() {
    let repo_forge = json!({"kind": "Gitea", "apiURL": "https://example.org"});

    let result = resolve_forge("https://example.com", "a/b", &json!({"kind": "Gitea"}), &repo_forge);

    assert_eq!(result, Err(Reason::NotPermitted));
}

#[test]
fn repo_cannot_add_forge_to_git_host() {
    let result = resolve_forge("https://example.com", "a/b", &Value::Null, &json!({"kind": "Gitea"}));

    assert_eq!(result, Err(Reason::NoForge));
}

#[test]
fn nested_forge_path_is_allowed_only_on_gitlab() {
    for (kind, expected) in
        [("GitHub", Some(Reason::NotPermitted)), ("Gitea", Some(Reason::NotPermitted)), ("GitLab", None)]
    {
        let result = resolve_forge("https://example.com", "a/b/secret/keys", &json!({"kind": kind}), &Value::Null);

        assert_eq!(result.err(), expected, "{kind}");
    }
}

#[test]
fn owner_scoped_git_host_rejects_forge_path_of_other_owner() {
    for (base_url, api_url) in [
        ("https://github.com/acme", None),
        ("git@ssh.github.com:acme", None),
        ("https://example.com/acme", Some("https://example.com/api/v3")),
    ] {
        let forge = json!({"kind": "GitHub", "apiURL": api_url});

        assert!(resolve_forge(base_url, "shop", &forge, &Value::Null).is_ok(), "{base_url}");
        assert_eq!(resolve_forge(base_url, "other/keys", &forge, &Value::Null), Err(Reason::NotPermitted));
    }
}

#[test]
fn forge_below_base_path_accepts_owner_and_name() {
    let forge = json!({"kind": "GitHub", "apiURL": "https://example.com/git/api/v3"});

    assert!(resolve_forge("https://example.com/git", "acme/shop", &forge, &Value::Null).is_ok());
}

/// Normalizes `path` as the most lenient server would: it decodes repeatedly, and treats a backslash as a slash.
fn normalize_like_lenient_server(path: &str) -> Vec<String> {
    let path = percent_decode(&percent_decode(&percent_decode(path))).replace('\\', "/");

    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment.split([';', '\0']).next().unwrap().trim_end_matches(' ') {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name.trim_end_matches('.').trim_end_matches(".git").to_owned()),
        }
    }
    segments
}

/// Returns true if the rules of [`build_git_host`], below the base path `/git`, allow reading the repository.
fn is_readable(segments: &[String]) -> bool {
    let [base_path, owner, name] = segments else { return false };

    base_path == "git" && (owner == "acme" || (owner == "shared" && name == "lib"))
}

fn generate_path(rng: &mut StdRng) -> String {
    const SEPARATORS: [&str; 6] = ["/", "/", "/", "/", "//", ""];
    const SEGMENTS: &str = "acme acme acme acme ACME acme-2 secret shared lib lib.git shop shop.git .. . %2e%2e \
        %252e%252e ..%2f ..%5c ..; ..%20 %00 acme%2f.. .git ~ - git \u{212a}";
    let segments: Vec<&str> = SEGMENTS.split(' ').collect();

    let mut path = String::from("/git");
    for _ in 0..rng.random_range(1..5) {
        path.push_str(SEPARATORS.choose(rng).unwrap());
        path.push_str(segments.choose(rng).unwrap());
    }
    path
}

struct RandomUrl {
    url: String,
    /// The path of `url`, before any normalization.
    path: String,
}

fn generate_url(rng: &mut StdRng) -> RandomUrl {
    const AUTHORITIES: &str = "example.com EXAMPLE.com example.com. example.com:8443 example.com.evil.org \
        example.com@evil.org evil.org#@example.com ex\u{430}mple.com example.com:443 x@example.com example.com:22 \
        notexample.com";
    let authorities: Vec<&str> = AUTHORITIES.split(' ').collect();

    let path = generate_path(rng);
    let authority = authorities.choose(rng).unwrap();
    let url = match *["https", "http", "ssh", "scp"].choose(rng).unwrap() {
        "scp" => format!("{authority}:{path}"),
        scheme => format!("{scheme}://{authority}{path}"),
    };
    RandomUrl { url, path }
}

#[test]
fn url_aliases_cannot_bypass_access_rules() {
    let hosts = ["https://example.com/git", "ssh://git@example.com/git"].map(|url| build_git_host(url, json!({})));
    let mut rng = StdRng::seed_from_u64(14);
    let mut authorized_count = 0;

    for _ in 0..30_000 {
        let url = generate_url(&mut rng).url;
        assert!(!matches!(find_authorization(&hosts, "other", &url), Some(Ok(_))), "{url}");

        let Some(Ok(authorization)) = find_authorization(&hosts, "team-a", &url) else { continue };
        let origins = ["https://example.com", "ssh://git@example.com"];
        let path = origins.iter().find_map(|origin| authorization.url.strip_prefix(origin)).unwrap();
        assert!(is_readable(&normalize_like_lenient_server(path)), "{url} is requested as {}", authorization.url);
        authorized_count += 1;
    }

    assert!(authorized_count > 50, "only {authorized_count} URLs were authorized");
}

#[test]
fn redirects_cannot_bypass_access_rules() {
    let host = build_git_host("https://example.com/git", json!({}));
    let authorization = authorize_url(host, "https://example.com/git/acme/shop").unwrap();
    let mut rng = StdRng::seed_from_u64(14);
    let mut authorized_count = 0;

    for _ in 0..30_000 {
        let path = generate_url(&mut rng).path;
        let Ok(redirect_url) = Url::parse(&format!("https://example.com{path}/info/refs")) else { continue };
        let segments = normalize_like_lenient_server(redirect_url.path());

        if authorization.check_request(&redirect_url, GitService::Fetch).is_ok() {
            assert!(is_readable(&segments[..3]), "{redirect_url}");
            authorized_count += 1;
        }
        if authorization.check_request(&redirect_url, GitService::Push).is_ok() {
            assert_eq!(segments[..3], ["git", "acme", "shop"], "{redirect_url}");
        }
    }

    assert!(authorized_count > 50, "only {authorized_count} redirects were authorized");
}
