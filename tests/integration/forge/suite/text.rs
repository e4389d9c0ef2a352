//! Scenarios in which text must pass between a forge and a Run unchanged.

use serde_json::json;

use crate::{
    forge::fixture::{ForgeRun, assert_fields},
    support::{Forge, ForgeUser::Member},
};

const TITLE: &str = "/health hangs on <!-- in \u{645}\u{6cc}\u{200c}\u{634}\u{648}\u{62f}";
const BODY: &str = "A lone `<!--` hangs \u{1f469}\u{200d}\u{1f4bb}.\n\n\
    ```sh\n<!-- build:css -->\n// once\n/usr/bin/env python3\n```\n\nExpected: 400.";

fn visible_text_reaches_run_unchanged(forge: &dyn Forge) {
    let number = forge.open_issue(Member, TITLE, BODY);

    let issue = ForgeRun::start(forge).run_vitrine_json(&format!("issue view {number}"));

    assert_fields(&issue, json!({"title": TITLE, "body": BODY}));
}

fn text_without_commands_reaches_forge_unchanged(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    run.commit_file("fix");

    run.run_vitrine_json(&format!("pr create --title '{TITLE}' --body '{BODY}'"));

    let pull_request = forge.list_pull_requests().remove(0);
    assert_eq!((&*pull_request.title, &*pull_request.body), (TITLE, BODY));
}

test_on_each_forge!(visible_text_reaches_run_unchanged, text_without_commands_reaches_forge_unchanged,);
