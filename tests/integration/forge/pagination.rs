//! The forge commands on issues and pull requests whose comments, threads or checks span several pages.

use serde_json::json;

use super::fixture::{
    ForgeRun, assert_fields, collect_field, list_check_states, open_member_pull_request,
    open_pull_request_with_failed_job, start_fake_forges,
};
use crate::support::{CheckOutcome, Forge, ForgeUser::Member};

/// GitLab filters some lists after pagination, so a short page is not necessarily the last page.
#[test]
fn pagination_continues_after_short_page() {
    for forge in start_fake_forges() {
        let pull_request = open_pull_request_with_failed_job(&forge, "");
        let issue_number = forge.open_issue(Member, "Long", "");
        let bodies: Vec<_> = (0..120).map(|index| format!("Comment {index}")).collect();
        for body in &bodies {
            forge.comment_on_issue(issue_number, Member, body);
            forge.start_review_thread(pull_request.number, Member, "fix", body);
            forge.add_ci_job(&pull_request.head_commit, body, CheckOutcome::Passed, String::new());
        }
        forge.resolve_threads(pull_request.number);
        let run = ForgeRun::start(&forge);

        let issue = run.run_vitrine_json(&format!("issue view {issue_number}"));
        assert_eq!(collect_field(&issue["comments"], "body"), bodies);

        let details = run.run_vitrine_json(&format!("pr view {}", pull_request.number));
        let threads = details["threads"].as_array().unwrap();
        assert_eq!(threads.iter().filter(|thread| thread["resolved"] == true).count(), 120);

        assert_eq!(list_check_states(&run.get_failing_checks(pull_request.number)).len(), 121);
    }
}

/// Returns 1000 distinct comment bodies of about 500 bytes each.
fn generate_long_comments() -> Vec<String> {
    (0..1000).map(|index| format!("Comment {index}{}", " word".repeat(100))).collect()
}

#[test]
fn view_of_1000_comments_shows_newest_and_counts_omitted() {
    for forge in start_fake_forges() {
        let pull_request_number = open_member_pull_request(&forge).number;
        let issue_number = forge.open_issue(Member, "Long", "");
        let bodies = generate_long_comments();
        for body in &bodies {
            forge.comment_on_issue(issue_number, Member, body);
            forge.comment_on_pull_request(pull_request_number, Member, body);
        }
        let run = ForgeRun::start(&forge);

        for arguments in [format!("issue view {issue_number}"), format!("pr view {pull_request_number}")] {
            let details = run.run_vitrine_json(&arguments);
            let omitted_count = details["omitted"].as_u64().unwrap() as usize;
            assert!((1..1000).contains(&omitted_count), "`{arguments}` omitted {omitted_count} comments");
            assert_eq!(collect_field(&details["comments"], "body"), bodies[omitted_count..]);

            let text_output = run.run_shell(&format!("vitrine {arguments}")).expect_success();
            assert!(text_output.len() < 100_000, "`{arguments}` printed {} bytes", text_output.len());
        }
    }
}

#[test]
fn duplicate_comment_is_detected_after_1000_comments() {
    for forge in start_fake_forges() {
        let number = open_member_pull_request(&forge).number;
        for body in generate_long_comments() {
            forge.comment_on_pull_request(number, Member, &body);
        }
        let run = ForgeRun::start(&forge);

        for expected_created in [true, false] {
            let response = run.run_vitrine_json(&format!("pr comment {number} --body Done"));
            assert_fields(&response, json!({"created": expected_created}));
        }
    }
}
