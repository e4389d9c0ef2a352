//! `vitrine repo add --from`, which lists the repositories of an organization, group or user and exports their Repos.

use std::sync::Arc;

use axum::{
    Router,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::fixture::{CliEnvironment, list_item_names};
use crate::{
    harness::CommandOutput,
    support::{FakeForge, GitHubApp, Gitea, LOOPBACK, ReservedPort, ServerHandle, assert_contains},
};

/// A Gitea whose private organization `Corp` has 55 repositories. `old` is archived, and `tracker` has no code.
struct GiteaOrganization {
    gitea: Gitea,
    cli: CliEnvironment,
}

impl GiteaOrganization {
    fn start() -> Self {
        let gitea = Gitea::start(LOOPBACK);
        gitea.post_as_owner("orgs", json!({"username": "Corp", "visibility": "private"}));

        let mut names = Vec::from(["Billing_API", "billing-api", ".github", "old", "tracker"].map(String::from));
        // With these, the repositories exceed Gitea's page size.
        names.extend((0..50).map(|index| format!("service-{index}")));
        for name in names {
            gitea.post_as_owner("orgs/Corp/repos", json!({"name": name, "private": true}));
        }
        gitea.call_api(&gitea.token, "PATCH", "repos/Corp/old", json!({"archived": true})).unwrap();
        gitea.call_api(&gitea.token, "PATCH", "repos/Corp/tracker", json!({"has_code": false})).unwrap();

        let cli = CliEnvironment::new();
        let secret = gitea.build_secret(&gitea.get_repo_url("any"));
        cli.write_file("ca", secret["ca.crt"].as_str().unwrap());
        Self { gitea, cli }
    }

    fn get_owner_url(&self, owner: &str) -> String {
        self.gitea.get_repo_url("any").replace("acme/any.git", owner)
    }

    fn export_repos_with_token(&self, owner: &str, token: &str, flags: &str) -> CommandOutput {
        let url = self.get_owner_url(owner);
        let arguments = format!("repo add --from {url} --token-stdin --ca-file ca --export {flags}");
        self.cli.run_vitrine_with_stdin(&arguments, token)
    }

    fn export_repos(&self, owner: &str, flags: &str) -> CommandOutput {
        self.export_repos_with_token(owner, &self.gitea.token, flags)
    }
}

/// `Billing_API` and `billing-api` normalize to the same name, so the former gets a hash suffix.
fn build_disambiguated_name() -> String {
    format!("billing-api-{:08x}", crc32fast::hash(b"Billing_API"))
}

/// The scenarios share one Gitea.
#[test]
fn repo_add_exports_repositories_of_gitea_owner() {
    let organization = GiteaOrganization::start();

    assert_export_has_unique_valid_names_and_skips_archived(&organization);
    assert_match_flag_ignores_case_and_keeps_names_stable(&organization);
    assert_repeated_match_flags_export_valid_manifests(&organization);
    assert_match_flag_without_matches_fails(&organization);
    assert_unknown_owner_fails(&organization);
    assert_private_repository_of_user_is_exported(&organization);
}

fn assert_export_has_unique_valid_names_and_skips_archived(organization: &GiteaOrganization) {
    let output = organization.export_repos("corp", "-o json --push agent/*");
    assert_contains(&output.stderr, &["skipped 1 archived", "skipped 1 whose code is disabled", "tracker"]);

    // The list has one Secret, followed by 53 Repos.
    let list = output.expect_json();
    let names = list_item_names(&list);
    assert_eq!(names.len(), 54);
    assert_eq!(names[..4], ["corp-git", "dot-github", &build_disambiguated_name(), "billing-api"]);

    let expected_spec = json!({
        "url": format!("{}/Billing_API.git", organization.get_owner_url("corp")),
        "secretRef": {"name": "corp-git"},
        "push": {"branches": ["agent/*"]},
    });
    assert_eq!(list["items"][2]["spec"], expected_spec);
}

fn assert_match_flag_ignores_case_and_keeps_names_stable(organization: &GiteaOrganization) {
    let list = organization.export_repos("corp", "-o json --match BILLING_*").expect_json();
    assert_eq!(list_item_names(&list)[1..], [build_disambiguated_name()]);
}

fn assert_repeated_match_flags_export_valid_manifests(organization: &GiteaOrganization) {
    let manifests = organization.export_repos("corp", "--match service-1? --match .*").expect_success();
    organization.cli.write_file("m.yaml", manifests);
    assert_contains(&organization.cli.run_vitrine("check -f m.yaml").expect_success(), &["11 Repos"]);
}

fn assert_match_flag_without_matches_fails(organization: &GiteaOrganization) {
    let output = organization.export_repos("corp", "--match nothing").expect_exit_code(1);
    assert_contains(&output, &["none of the 55 repositories"]);
}

fn assert_unknown_owner_fails(organization: &GiteaOrganization) {
    assert_contains(&organization.export_repos("corp-2", "").expect_exit_code(1), &["cannot list", "corp-2"]);
}

fn assert_private_repository_of_user_is_exported(organization: &GiteaOrganization) {
    let gitea = &organization.gitea;
    gitea.add_user("bot");
    let token = gitea.create_token("bot", &["write:repository", "write:user"]);
    gitea.call_api(&token, "POST", "user/repos", json!({"name": "own", "private": true})).unwrap();

    let list = organization.export_repos_with_token("bot", &token, "-o json").expect_json();

    assert_eq!(list_item_names(&list), ["bot-git", "own"]);
}

/// `next_page` is the value of GitLab's `x-next-page` header, which is empty on the last page.
fn build_page_response(next_page: &'static str, repositories: Value) -> Response {
    ([("x-next-page", next_page)], repositories.to_string()).into_response()
}

/// Mocks the endpoints of GitLab and GitHub that list repositories, as their documentation describes them.
async fn handle_list_request(request: Request) -> Response {
    let is_authorized = request.headers().get("authorization").is_some_and(|value| value == "Bearer token");
    if !is_authorized {
        return StatusCode::UNAUTHORIZED.into_response();
    }

    let query = request.uri().query().unwrap_or_default();
    let is_first_page = query.ends_with("page=1");
    match request.uri().path() {
        "/api/v4/groups/acme%2Fweb/projects" if is_first_page && query.contains("include_subgroups=true") => {
            let projects =
                json!([{"path_with_namespace": "acme/web/shop"}, {"path_with_namespace": "acme/website/other"}]);
            build_page_response("2", projects)
        }
        "/api/v4/groups/acme%2Fweb/projects" if !is_first_page => {
            build_page_response("", json!([{"path_with_namespace": "acme/web/libs/ui", "archived": false}]))
        }
        "/api/v3/users/me/repos" => build_page_response("", json!([{"full_name": "Me/public"}])),
        "/api/v3/user/repos" => {
            let repositories = json!([{"full_name": "Me/public"}, {"full_name": "Me/private"}, {"full_name": "you/x"}]);
            build_page_response("", repositories)
        }
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

/// Exports the repositories of `owner` from the mock. `--list-token-stdin` must not export the token as a Secret.
fn export_from_mock(forge_kind: &str, owner: &str) -> Value {
    let port = ReservedPort::reserve_ephemeral(LOOPBACK);
    let _server = ServerHandle::start(&port, None, Router::new().fallback(handle_list_request));

    let url = format!("http://{}/{owner}", port.address());
    let arguments =
        format!("repo add --from {url} --forge {forge_kind} --list-token-stdin --insecure-http --export -o json");
    CliEnvironment::new().run_vitrine_with_stdin(&arguments, "token\n").expect_json()
}

#[test]
fn gitlab_group_is_listed_with_subgroups() {
    assert_eq!(list_item_names(&export_from_mock("gitlab", "acme/web")), ["libs-ui", "shop"]);
}

#[test]
fn github_user_is_listed_with_own_private_repositories() {
    assert_eq!(list_item_names(&export_from_mock("github", "me")), ["private", "public"]);
}

/// A fake GitHub with an App that is installed for the organization `acme`.
struct GitHubOrganization {
    forge: FakeForge,
    github_app: Arc<GitHubApp>,
    cli: CliEnvironment,
}

impl GitHubOrganization {
    fn start() -> Self {
        let forge = FakeForge::start_github(LOOPBACK);
        let github_app = GitHubApp::generate();
        let secret = forge.install_github_app(&github_app);

        let cli = CliEnvironment::new();
        cli.write_file("ca", secret["ca.crt"].as_str().unwrap());
        cli.write_file("key", &github_app.private_key);
        Self { forge, github_app, cli }
    }

    fn export_repos(&self, owner: &str, flags: &str) -> CommandOutput {
        let url = format!("{}/{owner}", self.forge.server.get_origin());
        let credential_flags = format!("--github-app-id {} --github-app-key key --ca-file ca", GitHubApp::ID);
        self.cli.run_vitrine(&format!("repo add --from {url} {credential_flags} --export -o json {flags}"))
    }
}

#[test]
fn github_app_lists_organization_with_metadata_only_token() {
    let organization = GitHubOrganization::start();

    let list = organization.export_repos("acme", "").expect_json();

    assert_eq!(list_item_names(&list), ["acme-git", "app"]);
    let tokens = organization.github_app.list_tokens();
    assert_eq!(tokens.len(), 1, "{tokens:?}");
    assert_eq!(tokens[0].repositories, None);
    assert_eq!(json!(tokens[0].permissions), json!({"metadata": "read"}));
    assert_eq!(organization.forge.validate_github_exchanges(), ["apps/list-repos-accessible-to-installation"]);
}

#[test]
fn github_app_with_other_forge_kind_is_rejected() {
    let organization = GitHubOrganization::start();

    for flag in ["--forge gitea", "--forge gitlab"] {
        assert_contains(&organization.export_repos("acme", flag).expect_exit_code(1), &["works only with GitHub"]);
    }

    assert_eq!(organization.github_app.list_tokens().len(), 0);
}

#[test]
fn github_app_without_installation_for_owner_fails() {
    let output = GitHubOrganization::start().export_repos("third-party", "").expect_exit_code(1);

    assert_contains(&output, &["that it is installed"]);
}
