//! The title and body from `--fill`, and the report from `--report-file`.

use super::fixture::{CREATE_ALL, Fixture};
use crate::{
    forge::fixture::{ForgeRunBuilder, open_member_pull_request},
    support::{Forge, assert_contains},
};

const COMMIT_SCRIPT: &str = "echo edit >README; git commit -qam 'Round once' -m 'Fixes #7'";
const CREATE_WITH_REPORT: &str = "echo Summary >.git/report; vitrine pr create --all --fill --report-file .git/report";

#[track_caller]
fn assert_text(fixture: &Fixture, expected_title: &str, expected_body: &str) {
    let pull_request = fixture.get_only_pull_request();
    assert_eq!([pull_request.title.as_str(), pull_request.body.trim()], [expected_title, expected_body]);
}

#[test]
fn fill_ignores_merge_commit_and_commit_of_leftover_file() {
    let fixture = Fixture::from_script(COMMIT_SCRIPT);
    fixture.forge.commit_file("main", "unrelated", "unrelated\n");

    fixture.run_script(&format!("vitrine pull-base; touch leftover; {CREATE_ALL}"));

    assert_text(&fixture, "Round once", "Fixes #7");
}

#[test]
fn fill_lists_several_commits_oldest_first() {
    let script = format!("git switch -qc agent/fix-sum; commit_file one; commit_file two; {CREATE_ALL}");
    assert_text(&Fixture::from_script(&script), "agent/fix sum", "- **one**\n- **two**");
}

#[test]
fn title_flag_overrides_only_filled_title() {
    let script = format!("{COMMIT_SCRIPT}; touch leftover; {CREATE_ALL} --title Explicit");
    assert_text(&Fixture::from_script(&script), "Explicit", "Fixes #7");
}

#[test]
fn body_flag_overrides_only_filled_body() {
    let script = format!("{COMMIT_SCRIPT}; {CREATE_ALL} --body Explicit");
    assert_text(&Fixture::from_script(&script), "Round once", "Explicit");
}

#[test]
fn repeated_report_is_appended_once_to_body_that_run_wrote() {
    let fixture = Fixture::from_script("touch new; vitrine pr create --all --title Title --body Body");

    fixture.run_script(&format!("{CREATE_WITH_REPORT}; {CREATE_WITH_REPORT}"));

    assert_text(&fixture, "Title", "Body\n\n---\n\nReport of Run `run`.\n\nSummary");
}

#[test]
fn report_is_comment_if_person_has_edited_body() {
    let fixture = Fixture::from_script("touch new; vitrine pr create --all --title Title --body Body");
    let number = fixture.get_only_pull_request().number;
    fixture.forge.edit_pull_request_body(number, "Body, and a reviewer's note");

    fixture.run_script(CREATE_WITH_REPORT);

    assert_text(&fixture, "Title", "Body, and a reviewer's note");
    assert_contains(&fixture.forge.list_bot_comments(number).concat(), &["Summary"]);
}

#[test]
fn report_is_comment_on_pull_request_of_other_author() {
    let fixture = Fixture::start_with(|forge| {
        ForgeRunBuilder::new(forge).with_pull_request(open_member_pull_request(forge).number)
    });
    let original = fixture.get_only_pull_request();

    fixture.run_script(CREATE_WITH_REPORT);

    assert_eq!(fixture.get_only_pull_request(), original);
    assert_contains(&fixture.forge.list_bot_comments(original.number).concat(), &["Summary"]);
}
