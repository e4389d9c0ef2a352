//! Scenarios for `vitrine issue view` and `vitrine pr view`.

use serde_json::json;

use crate::{
    forge::fixture::{ForgeRun, ForgeRunBuilder, assert_fields, collect_field, open_member_pull_request},
    support::{
        Forge,
        ForgeUser::{Member, ReadOnlyUser},
        assert_contains, assert_not_contains,
    },
};

/// Issue numbers. Every text that the outsider wrote starts with `Untrusted`.
struct Issues {
    by_member: u64,
    by_outsider: u64,
}

fn open_issues(forge: &dyn Forge) -> Issues {
    let by_member = forge.open_issue(Member, "It crashes", "On start.");
    forge.comment_on_issue(by_member, Member, "First");
    forge.comment_on_issue(by_member, ReadOnlyUser, "Untrusted comment");
    forge.comment_on_issue(by_member, Member, "Last");

    let by_outsider = forge.open_issue(ReadOnlyUser, "Untrusted title", "Untrusted body");
    Issues { by_member, by_outsider }
}

fn outsider_text_is_withheld_and_counted(forge: &dyn Forge) {
    let Issues { by_member, by_outsider } = open_issues(forge);
    let run = ForgeRun::start(forge);

    let issue = run.run_vitrine_json(&format!("issue view {by_member}"));
    assert_fields(&issue, json!({"number": by_member, "author": "member", "title": "It crashes", "body": "On start."}));
    assert_fields(&issue, json!({"state": "open", "withheld": 1, "omitted": 0}));
    assert_eq!(collect_field(&issue["comments"], "body"), ["First", "Last"]);

    let issue = run.run_vitrine_json(&format!("issue view {by_outsider}"));
    assert_fields(&issue, json!({"title": null, "body": null}));

    let script = format!("vitrine issue view {by_member}; vitrine issue view {by_outsider}");
    let stdout = run.run_shell(&script).expect_success();
    assert_contains(&stdout, &["It crashes", "On start.", "Last", "withheld", "forge.trustedAuthors"]);
    assert_not_contains(&stdout, &["Untrusted"]);
}

fn outsider_text_is_shown_if_authors_is_anyone(forge: &dyn Forge) {
    let Issues { by_member, by_outsider } = open_issues(forge);
    let run = ForgeRunBuilder::new(forge).with_forge_field("authors", json!("Anyone")).start();

    let issue = run.run_vitrine_json(&format!("issue view {by_member}"));
    assert_eq!(collect_field(&issue["comments"], "body"), ["First", "Untrusted comment", "Last"]);
    assert_eq!(collect_field(&issue["comments"], "author"), ["member", "outsider", "member"]);
    assert_fields(&issue, json!({"withheld": 0}));

    let issue = run.run_vitrine_json(&format!("issue view {by_outsider}"));
    assert_fields(&issue, json!({"title": "Untrusted title", "body": "Untrusted body"}));
}

fn view_strips_invisible_text_and_terminal_escapes(forge: &dyn Forge) {
    let text = "Vis\u{200b}ible\u{202e}\u{e0041} <!-- covert\nwords --> \u{1b}[31mcolored\u{1b}[0m\u{1b}]0;covert\u{7}";
    let issue_number = forge.open_issue(Member, "Ti\u{200b}tle\u{1b}[31m", text);
    forge.comment_on_issue(issue_number, Member, text);
    let pull_request_number = open_member_pull_request(forge).number;
    forge.comment_on_pull_request(pull_request_number, Member, text);
    forge.start_review_thread(pull_request_number, Member, "fix", text);

    let run = ForgeRun::start(forge);
    for arguments in [format!("issue view {issue_number}"), format!("pr view {pull_request_number}")] {
        let text_output = run.run_shell(&format!("vitrine {arguments}")).expect_success();
        let json_output = run.run_vitrine_json(&arguments).to_string();

        for output in [text_output, json_output] {
            assert_eq!(output.matches("Visible").count(), 2, "{output}");
            assert_eq!(output.matches("colored").count(), 2, "{output}");
            assert_not_contains(&output, &["\u{200b}", "\u{202e}", "\u{e0041}", "\u{1b}", "\\u001b", "[31m", "covert"]);
        }
    }
}

fn pr_view_shows_comments_reviews_and_threads_of_members(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    run.commit_file("other");
    let number = run.create_pull_request();
    forge.start_review_thread(number, Member, "fix", "Rename this");
    forge.start_review_thread(number, ReadOnlyUser, "other", "Untrusted review");
    forge.comment_on_pull_request(number, Member, "Almost done");
    forge.comment_on_pull_request(number, ReadOnlyUser, "Untrusted comment");
    forge.approve_pull_request(number);

    let details = run.run_vitrine_json("pr view");

    assert_fields(&details, json!({"number": number, "state": "open", "draft": true, "author": "bot", "fork": false}));
    assert_fields(&details, json!({"head": "agent/run", "base": "main", "commit": run.get_head_commit()}));
    assert_fields(&details, json!({"withheld": 2, "omitted": 0}));
    assert_fields(&details, json!({"body": ""}));
    assert_eq!(collect_field(&details["comments"], "body"), ["Almost done"]);
    assert_not_contains(&details.to_string(), &["Untrusted"]);

    let verdicts = collect_field(&details["reviews"], "verdict");
    let approval_count = verdicts.iter().filter(|verdict| verdict.to_lowercase().contains("approve")).count();
    assert_eq!(approval_count, 1, "{details:#}");

    let thread = &details["threads"][0];
    assert_fields(thread, json!({"path": "fix", "line": 1}));
    assert_ne!(thread["resolved"], true);
    assert_eq!(collect_field(&thread["comments"], "body"), ["Rename this"]);

    let thread_id = thread["id"].as_str().unwrap();
    assert_contains(&run.run_shell("vitrine pr view").expect_success(), &["Rename this", "Almost done", thread_id]);
}

fn text_of_trusted_author_is_shown(forge: &dyn Forge) {
    let number = open_issues(forge).by_outsider;
    let run = ForgeRunBuilder::new(forge).with_forge_field("trustedAuthors", json!(["Outsider"])).start();

    let issue = run.run_vitrine_json(&format!("issue view {number}"));

    assert_fields(&issue, json!({"title": "Untrusted title", "withheld": 0}));
}

test_on_each_forge!(
    outsider_text_is_withheld_and_counted,
    outsider_text_is_shown_if_authors_is_anyone,
    view_strips_invisible_text_and_terminal_escapes,
    pr_view_shows_comments_reviews_and_threads_of_members,
    text_of_trusted_author_is_shown,
);
