//! Scenarios for the reviews and review threads that `vitrine pr view` shows.

use serde_json::json;

use crate::{
    forge::fixture::{ForgeRun, ForgeRunBuilder, assert_fields, collect_field, open_member_pull_request},
    support::{Forge, ForgeUser::Member, assert_contains},
};

/// Returns the verdicts on the Run's pull request that still apply.
fn list_current_verdicts(run: &ForgeRun) -> Vec<String> {
    let mut reviews = run.run_vitrine_json("pr view")["reviews"].take();
    reviews.as_array_mut().unwrap().retain(|review| review["superseded"] == false && review["verdict"] != "dismissed");
    collect_field(&reviews, "verdict").into_iter().map(String::from).collect()
}

/// Starts a Run on a pull request that has an outdated thread, and a later thread on the same line number.
fn start_run_with_outdated_thread(forge: &dyn Forge) -> ForgeRun {
    let number = open_member_pull_request(forge).number;
    forge.start_review_thread(number, Member, "fix", "Drop this line");
    forge.commit_file("agent/x", "fix", "replacement\n");
    forge.start_review_thread(number, Member, "fix", "Another matter");

    ForgeRunBuilder::new(forge).with_pull_request(number).start()
}

fn request_for_changes_applies_until_same_reviewer_approves(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    let number = run.create_pull_request();

    forge.request_changes(number);
    assert_eq!(list_current_verdicts(&run), ["changes requested"]);

    forge.approve_pull_request(number);
    assert_eq!(list_current_verdicts(&run), ["approved"]);
}

fn thread_on_changed_line_is_outdated_and_keeps_its_code(forge: &dyn Forge) {
    let run = start_run_with_outdated_thread(forge);

    let threads = run.run_vitrine_json("pr view")["threads"].take();

    assert_eq!(
        collect_field(&threads, "code").iter().map(|code| code.trim_prefix("+")).collect::<Vec<_>>(),
        ["fix", "replacement"]
    );
    assert_fields(&threads[0], json!({"outdated": true, "line": 1}));
    assert_fields(&threads[1], json!({"outdated": false, "line": 1}));
    assert_contains(&run.run_shell("vitrine pr view").expect_success(), &["(open, outdated)", "replacement"]);
}

fn thread_on_unchanged_line_stays_current_after_push(forge: &dyn Forge) {
    let number = open_member_pull_request(forge).number;
    forge.start_review_thread(number, Member, "fix", "Rename this");
    forge.commit_file("agent/x", "fix", "fix\nmore\n");

    let details = ForgeRun::start(forge).run_vitrine_json(&format!("pr view {number}"));

    assert_fields(&details["threads"][0], json!({"outdated": false}));
}

fn reply_to_outdated_thread_does_not_join_later_thread(forge: &dyn Forge) {
    let run = start_run_with_outdated_thread(forge);
    let thread_id = run.run_vitrine_json("pr view")["threads"][0]["id"].take();

    run.run_vitrine_json(&format!("pr comment --body Dropped --reply-to {thread_id}"));

    let threads = run.run_vitrine_json("pr view")["threads"].take();
    assert!(collect_field(&threads[0]["comments"], "body")[1].ends_with("Dropped"), "{threads:#}");
    assert_eq!(collect_field(&threads[1]["comments"], "body"), ["Another matter"]);
}

test_on_each_forge!(
    request_for_changes_applies_until_same_reviewer_approves,
    thread_on_changed_line_is_outdated_and_keeps_its_code,
    thread_on_unchanged_line_stays_current_after_push,
    reply_to_outdated_thread_does_not_join_later_thread,
);
