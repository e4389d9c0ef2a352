//! The kinds of review and pull request that only Gitea has, on a real Gitea.

use serde_json::{Value, json};

use super::fixture::{ForgeRun, ForgeRunBuilder, collect_field};
use crate::support::{Forge, GiteaForge, assert_contains};

#[test]
fn dismissed_review_is_shown_as_dismissed() {
    let forge = GiteaForge::start();
    let run = ForgeRun::start(&forge);
    let number = run.create_pull_request();
    forge.request_changes(number);
    let review_id = forge.list_resources(&format!("/pulls/{number}/reviews")).remove(0)["id"].take();

    forge.send_as_owner("POST", &format!("/pulls/{number}/reviews/{review_id}/dismissals"), json!({"message": "No"}));

    assert_eq!(collect_field(&run.run_vitrine_json("pr view")["reviews"], "verdict"), ["dismissed"]);
}

#[test]
fn run_on_pull_request_without_head_branch_starts_at_its_commit_and_cannot_push() {
    let forge = GiteaForge::start();
    let script = "echo fix >fix; git add fix; git commit -qm Fix; git push -q origin HEAD:refs/for/main -o topic=fix";
    let commit = forge.get_gitea().run_in_clone(&forge.repo_full_name, &format!("{script}; git rev-parse HEAD"));

    let run = ForgeRunBuilder::new(&forge).with_pull_request(1).start();

    assert_eq!(run.get_head_commit(), commit);
    run.commit_file("more");
    assert_contains(&run.run_shell("vitrine pr create --title Copy").expect_failure(), &["pull request"]);
    assert_eq!(forge.send_as_owner("GET", "/pulls", Value::Null).as_array().unwrap().len(), 1);
}
