//! Scenarios for `vitrine pr comment`.

use serde_json::json;

use crate::{
    forge::fixture::{
        ForgeRun, ForgeRunBuilder, SLASH_COMMANDS_SCRIPT, assert_fields, collect_field, open_member_pull_request,
    },
    support::{Forge, ForgeUser::Member, assert_contains},
};

/// Opens a pull request from the branch `feature`, which the Repo's push policy does not match. Returns its number.
fn open_unpushable_pull_request(forge: &dyn Forge) -> u64 {
    forge.commit_file("feature", "feature", "feature\n");
    forge.open_pull_request("feature", "main")
}

fn reply_is_posted_once_in_its_thread(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    let number = run.create_pull_request();
    forge.start_review_thread(number, Member, "fix", "Rename this");
    forge.comment_on_pull_request(number, Member, "Almost done");
    let details = run.run_vitrine_json("pr view");
    let thread_id = collect_field(&details["threads"], "id")[0];

    for expected_created in [true, false] {
        let response = run.run_vitrine_json(&format!("pr comment --body Renamed --reply-to {thread_id}"));
        assert_fields(&response, json!({"number": number, "created": expected_created}));
    }

    assert_eq!(forge.list_bot_comments(number).len(), 1);
    let details = run.run_vitrine_json("pr view");
    assert_eq!(collect_field(&details["threads"][0]["comments"], "body"), ["Rename this", "Renamed"]);
    assert_eq!(collect_field(&details["comments"], "body"), ["Almost done"]);
}

fn comment_is_dropped_only_if_it_repeats_latest_comment(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    let number = run.create_pull_request();

    for (body, expected_created) in [("Done", true), ("Done", false), ("More", true), ("Done", true)] {
        let response = run.run_vitrine_json(&format!("pr comment --body {body}"));
        assert_fields(&response, json!({"number": number, "created": expected_created}));
    }

    // A stored comment ends with an HTML comment that identifies it, and `pr view` removes that marker.
    let stored_comments = forge.list_bot_comments(number);
    assert_eq!(stored_comments.len(), 3, "{stored_comments:?}");
    assert!(stored_comments[0].starts_with("Done"), "{stored_comments:?}");
    assert!(stored_comments[0].trim_end().ends_with("-->"), "{stored_comments:?}");
    assert_eq!(collect_field(&run.run_vitrine_json("pr view")["comments"], "body"), ["Done", "More", "Done"]);
}

fn slash_commands_in_posted_text_are_escaped(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    run.commit_file("fix");

    run.run_shell(SLASH_COMMANDS_SCRIPT).expect_success();

    let pull_request = forge.list_pull_requests().remove(0);
    let comment = forge.list_bot_comments(pull_request.number).remove(0);
    for stored_text in [pull_request.body, comment] {
        assert_contains(&stored_text, &["\\/approve", "\\/ready", "\\/merge", "\nFixes #1\n", "See a/b"]);
        assert!(!stored_text.replace('\r', "").lines().any(|line| line.starts_with('/')), "{stored_text}");
    }
}

fn pr_comment_requires_pushable_head_branch(forge: &dyn Forge) {
    let unpushable_number = open_unpushable_pull_request(forge);
    let pushable_number = open_member_pull_request(forge).number;
    let run = ForgeRun::start(forge);

    let output = run.run_shell(&format!("vitrine pr comment {unpushable_number} --body Hello")).expect_failure();
    assert_contains(&output, &["may comment only"]);
    assert_eq!(forge.list_bot_comments(unpushable_number).len(), 0);
    assert_fields(&run.run_vitrine_json(&format!("pr view {unpushable_number}")), json!({"head": "feature"}));

    let response = run.run_vitrine_json(&format!("pr comment {pushable_number} --body Hello"));
    assert_fields(&response, json!({"created": true}));
}

fn pr_comment_is_allowed_on_assigned_pull_request(forge: &dyn Forge) {
    let number = open_unpushable_pull_request(forge);
    let run = ForgeRunBuilder::new(forge).with_pull_request(number).start();

    let response = run.run_vitrine_json("pr comment --body Hello");

    assert_fields(&response, json!({"number": number, "created": true}));
    assert_eq!(forge.list_bot_comments(number).len(), 1);
}

fn same_reply_is_posted_again_after_reviewer_responds(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    let number = run.create_pull_request();
    run.run_vitrine_json("pr comment --body Done");
    forge.comment_on_pull_request(number, Member, "One more thing");

    assert_fields(&run.run_vitrine_json("pr comment --body Done"), json!({"created": true}));
    assert_eq!(forge.list_bot_comments(number).len(), 2);
}

fn same_comment_is_posted_again_after_push(forge: &dyn Forge) {
    let number = open_member_pull_request(forge).number;
    let run = ForgeRunBuilder::new(forge).with_pull_request(number).start();
    run.run_vitrine_json("pr comment --body Pushed");
    forge.commit_file("agent/x", "more", "more\n");

    assert_fields(&run.run_vitrine_json("pr comment --body Pushed"), json!({"created": true}));
}

fn long_body_is_truncated_at_character_with_notice(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    run.commit_file("fix");
    run.run_shell("yes \u{4e2d} | head -n 30000 | tr -d '\\n' >.git/body").expect_success();

    for command in ["pr create --title Fix", "pr comment"] {
        let output = run.run_shell(&format!("vitrine {command} --body-file .git/body -o json"));
        assert_contains(&output.stderr, &["truncated", "40000 bytes"]);
        assert_fields(&output.expect_json(), json!({"truncated": true}));
    }

    let pull_request = forge.list_pull_requests().remove(0);
    for stored_text in [pull_request.body, forge.list_bot_comments(pull_request.number).remove(0)] {
        assert_contains(&stored_text, &["\u{4e2d}\n\n_Truncated to 40000 bytes._"]);
    }
}

test_on_each_forge!(
    reply_is_posted_once_in_its_thread,
    comment_is_dropped_only_if_it_repeats_latest_comment,
    slash_commands_in_posted_text_are_escaped,
    pr_comment_requires_pushable_head_branch,
    pr_comment_is_allowed_on_assigned_pull_request,
    same_reply_is_posted_again_after_reviewer_responds,
    same_comment_is_posted_again_after_push,
    long_body_is_truncated_at_character_with_notice,
);
