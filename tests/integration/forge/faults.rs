//! The forge commands when a response is dropped, or the forge lags or is rate limiting requests.

use serde_json::json;

use super::fixture::{ForgeRun, assert_fields, collect_field, start_fake_forges};
use crate::support::{
    DroppedResponse, FakeForge, Forge, ForgeUser::Member, LOOPBACK, RateLimit, assert_contains, assert_not_contains,
};

/// Runs `vitrine <arguments>` twice, and drops the response to the first write. The second must create nothing.
#[track_caller]
fn repeat_after_dropped_response(forge: &FakeForge, run: &ForgeRun, fault: DroppedResponse, arguments: &str) {
    forge.drop_next_response(fault);
    // The first attempt may either fail or detect that its write succeeded.
    run.run_shell(&format!("vitrine {arguments}"));
    assert!(forge.has_dropped_response(), "`vitrine {arguments}` sent no write request");

    assert_fields(&run.run_vitrine_json(arguments), json!({"created": false}));
}

/// Calls `scenario` with a new Run, for each combination of fake forge and type of dropped response.
fn run_with_each_fault(scenario: impl Fn(&FakeForge, &ForgeRun, DroppedResponse)) {
    for fault in [DroppedResponse::ConnectionClosed, DroppedResponse::BadGateway] {
        for forge in start_fake_forges() {
            scenario(&forge, &ForgeRun::start(&forge), fault);
        }
    }
}

#[test]
fn pull_request_with_dropped_response_is_not_duplicated() {
    run_with_each_fault(|forge, run, fault| {
        run.commit_file("fix");

        repeat_after_dropped_response(forge, run, fault, "pr create --title Fix");

        assert_eq!(forge.list_pull_requests().len(), 1);
    });
}

#[test]
fn comment_with_dropped_response_is_not_duplicated() {
    run_with_each_fault(|forge, run, fault| {
        let number = run.create_pull_request();

        repeat_after_dropped_response(forge, run, fault, "pr comment --body Done");

        assert_eq!(forge.list_bot_comments(number).len(), 1);
    });
}

#[test]
fn reply_with_dropped_response_is_not_duplicated() {
    run_with_each_fault(|forge, run, fault| {
        let number = run.create_pull_request();
        forge.start_review_thread(number, Member, "fix", "Rename this");
        let details = run.run_vitrine_json("pr view");
        let thread_id = collect_field(&details["threads"], "id")[0];

        repeat_after_dropped_response(forge, run, fault, &format!("pr comment --body Renamed --reply-to {thread_id}"));

        assert_eq!(forge.list_bot_comments(number).len(), 1);
    });
}

#[test]
fn retry_of_comment_waits_for_slow_write() {
    for forge in start_fake_forges() {
        let run = ForgeRun::start(&forge);
        let number = run.create_pull_request();
        forge.delay_next_write();

        assert_contains(&run.run_shell("vitrine pr comment --body Done").expect_failure(), &["504", "at most once"]);
        assert_fields(&run.run_vitrine_json("pr comment --body Done"), json!({"created": false}));

        assert_eq!(forge.list_bot_comments(number).len(), 1);
    }
}

#[test]
fn retry_of_comment_posts_it_if_earlier_attempt_was_lost() {
    let forge = FakeForge::start_gitlab(LOOPBACK);
    let run = ForgeRun::start(&forge);
    let number = run.create_pull_request();
    forge.fail_next_request("/notes");
    run.run_shell("vitrine pr comment --body Done").expect_failure();
    run.run_shell("touch -d '1 minute ago' .vitrine/comments/*").expect_success();

    assert_fields(&run.run_vitrine_json("pr comment --body Done"), json!({"created": true}));

    assert_eq!(forge.list_bot_comments(number).len(), 1);
}

#[test]
fn same_comment_is_posted_after_push_that_api_has_not_noticed() {
    let forge = FakeForge::start_github(LOOPBACK);
    let run = ForgeRun::start(&forge);
    run.create_pull_request();
    run.run_vitrine_json("pr comment --body Pushed");
    forge.freeze_pull_request_heads();
    run.commit_file("more");
    run.run_shell("git push -q").expect_success();

    assert_fields(&run.run_vitrine_json("pr comment --body Pushed"), json!({"created": true}));
}

#[test]
fn pr_create_retries_until_forge_notices_pushed_branch() {
    for forge in start_fake_forges() {
        forge.hide_new_branches(2);

        let number = ForgeRun::start(&forge).create_pull_request();

        assert_eq!(forge.list_pull_requests()[0].number, number);
    }
}

#[test]
fn rate_limited_forge_receives_no_further_requests() {
    for (forge, rate_limit) in [
        (FakeForge::start_github(LOOPBACK), RateLimit::Primary),
        (FakeForge::start_github(LOOPBACK), RateLimit::Secondary),
        (FakeForge::start_github(LOOPBACK), RateLimit::SecondaryWithoutRetryAfter),
        (FakeForge::start_gitlab(LOOPBACK), RateLimit::Primary),
    ] {
        let script = format!("vitrine issue view {}", forge.open_issue(Member, "It crashes", ""));
        let run = ForgeRun::start(&forge);
        forge.set_rate_limit(rate_limit);

        let output = run.run_shell(&script).expect_failure();
        assert_contains(&output, &["origin Infra", "is rate limiting requests"]);
        assert_not_contains(&output, &["CredentialRejected", "lacks"]);

        let earlier_requests = forge.list_requests();
        assert_contains(&run.run_shell(&script).expect_failure(), &["is rate limiting requests"]);
        assert_eq!(forge.list_requests(), earlier_requests);
    }
}
