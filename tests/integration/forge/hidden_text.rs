//! Text that the credential can read on GitHub or GitLab, and that a Run must not receive.

use serde_json::json;

use super::fixture::{ForgeRun, ForgeRunBuilder, assert_fields, open_member_pull_request};
use crate::support::{
    FakeForge, Forge,
    ForgeUser::{Member, ReadOnlyUser},
    LOOPBACK, assert_contains, assert_not_contains,
};

#[test]
fn gitlab_internal_notes_are_withheld_even_if_authors_is_anyone() {
    let forge = FakeForge::start_gitlab(LOOPBACK);
    let issue_number = forge.open_issue(Member, "It crashes", "");
    let merge_request_number = open_member_pull_request(&forge).number;
    forge.add_internal_notes("Classified");
    let run = ForgeRunBuilder::new(&forge).with_forge_field("authors", json!("Anyone")).start();

    for arguments in [format!("issue view {issue_number}"), format!("pr view {merge_request_number}")] {
        assert_fields(&run.run_vitrine_json(&arguments), json!({"comments": [], "withheld": 1}));
    }
}

#[test]
fn gitlab_confidential_issue_is_withheld_with_its_comments() {
    let forge = FakeForge::start_gitlab(LOOPBACK);
    let number = forge.open_issue(Member, "Classified", "Classified");
    forge.comment_on_issue(number, Member, "Classified");
    forge.make_issue_confidential(number);

    let stdout = ForgeRun::start(&forge).run_shell(&format!("vitrine issue view {number}")).expect_success();

    assert_contains(&stdout, &["Confidential issues"]);
    assert_not_contains(&stdout, &["Classified"]);
}

#[test]
fn gitlab_description_that_reporter_has_edited_is_withheld() {
    let forge = FakeForge::start_gitlab(LOOPBACK);
    let number = forge.open_issue(Member, "It crashes", "On start.");
    forge.edit_issue(number, ReadOnlyUser, "Untrusted");

    let issue = ForgeRun::start(&forge).run_vitrine_json(&format!("issue view {number}"));

    assert_fields(&issue, json!({"title": null, "body": null}));
}

#[test]
fn github_issue_in_other_repository_is_refused() {
    let forge = FakeForge::start_github(LOOPBACK);
    let number = forge.open_issue(Member, "Classified", "Classified");
    forge.transfer_issue(number);

    let output = ForgeRun::start(&forge).run_shell(&format!("vitrine issue view {number}")).expect_failure();

    assert_contains(&output, &["transferred", "NotOnForge"]);
    assert_not_contains(&output, &["Classified", "acme/other"]);
}
