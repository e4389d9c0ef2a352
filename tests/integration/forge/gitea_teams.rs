//! Whose text is shown on a real Gitea, for each way in which users and the bot can have access.

use serde_json::{Value, json};

use super::fixture::{ForgeRunBuilder, collect_field};
use crate::support::{
    Forge,
    ForgeUser::{Bot, Member, ReadOnlyUser},
    GiteaForge, assert_contains,
};

/// Returns an issue with one comment each by the owner, the member and the outsider, as a Run with `secret` sees it.
fn view_issue(forge: &GiteaForge, secret: Value) -> Value {
    let number = forge.send_as_owner("POST", "/issues", json!({"title": "It crashes"}))["number"].as_u64().unwrap();
    forge.send_as_owner("POST", &format!("/issues/{number}/comments"), json!({"body": "Text"}));
    for author in [Member, ReadOnlyUser] {
        forge.comment_on_issue(number, author, "Text");
    }

    ForgeRunBuilder::new(forge).with_secret(secret).start().run_vitrine_json(&format!("issue view {number}"))
}

#[track_caller]
fn assert_shown_authors(issue: &Value, expected: &[&str]) {
    assert_eq!(collect_field(&issue["comments"], "author"), expected, "{issue:#}");
}

fn create_secret_without_organization_scopes(forge: &GiteaForge) -> Value {
    forge.create_secret_with_scopes(&["write:repository", "write:issue"])
}

#[test]
fn owner_and_teammate_of_bot_are_trusted() {
    let forge = GiteaForge::start();
    assert_shown_authors(&view_issue(&forge, forge.create_secret()), &["acme", "member"]);
}

#[test]
fn developer_is_trusted_by_administrator_bot_in_same_team() {
    let forge =
        GiteaForge::start_with_teams(&[("admin", &[Bot]), ("write", &[Bot, Member]), ("read", &[ReadOnlyUser])]);
    assert_shown_authors(&view_issue(&forge, forge.create_secret()), &["acme", "member"]);
}

#[test]
fn developer_in_unreadable_team_is_withheld_with_remedy() {
    let forge = GiteaForge::start_with_teams(&[("write", &[Bot]), ("write", &[Member]), ("read", &[ReadOnlyUser])]);

    let issue = view_issue(&forge, forge.create_secret());

    assert_shown_authors(&issue, &["acme"]);
    assert_contains(&issue["withheldReasons"].to_string(), &["`member`", "their team", "forge.trustedAuthors"]);
}

#[test]
fn all_members_are_trusted_if_every_team_can_write() {
    let forge = GiteaForge::start_with_teams(&[("write", &[Bot]), ("write", &[Member, ReadOnlyUser])]);
    let issue = view_issue(&forge, create_secret_without_organization_scopes(&forge));

    assert_shown_authors(&issue, &["acme", "member", "outsider"]);
}

#[test]
fn only_collaborators_with_write_access_are_trusted() {
    let forge = GiteaForge::start_with_collaborators(&[(Bot, "write"), (Member, "write"), (ReadOnlyUser, "read")]);
    let issue = view_issue(&forge, create_secret_without_organization_scopes(&forge));

    assert_shown_authors(&issue, &["acme", "member"]);
}

#[test]
fn own_text_is_shown_without_organization_scopes() {
    let forge = GiteaForge::start();
    let run = ForgeRunBuilder::new(&forge).with_secret(create_secret_without_organization_scopes(&forge)).start();
    run.create_pull_request();

    assert_eq!(run.run_vitrine_json("pr view")["title"], "WIP: Fix");
}

#[test]
fn text_of_public_repository_is_withheld_with_remedy_without_token() {
    let forge = GiteaForge::start();
    forge.send_as_owner("PATCH", "", json!({"private": false}));

    let issue = view_issue(&forge, json!({"ca.crt": forge.create_secret()["ca.crt"]}));

    assert_shown_authors(&issue, &[]);
    assert_contains(&issue["withheldReasons"].to_string(), &["give the Repo a token"]);
}
