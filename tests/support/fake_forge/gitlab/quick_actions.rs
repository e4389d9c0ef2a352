//! Detects GitLab quick actions, which are lines such as `/close` in a description or a comment.

use crate::support::fake_forge::state::ForgeState;

/// Records the quick actions of `text` in `state`, and returns the remaining text.
pub fn extract_quick_actions(state: &mut ForgeState, text: &str) -> String {
    // GitLab removes carriage returns first, so a carriage return before the slash does not escape a quick action.
    let text = text.replace('\r', "");

    let mut remaining_lines = Vec::new();
    let mut is_in_code_block = false;
    for line in text.lines() {
        is_in_code_block ^= line.starts_with("```");
        if !is_in_code_block && is_quick_action(line) {
            state.quick_actions.push(line.into());
        } else {
            remaining_lines.push(line);
        }
    }
    remaining_lines.join("\n").trim_end().into()
}

fn is_quick_action(line: &str) -> bool {
    line.strip_prefix('/').is_some_and(|command| {
        command.split(' ').next().unwrap().chars().all(|character| character.is_alphabetic() || character == '_')
    })
}
