//! Shows the progress of a launch on stderr: lines that update in place on a terminal, and otherwise one plain line
//! for each change.

use std::{collections::HashMap, io::IsTerminal, time::Duration};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::flags::RunArgs;
use crate::{
    api::{ImportStatus, Phase, RunStatus, condition_type, describe_missing_paths},
    cli::{
        commands::status::{format_import_message, is_unreported_message},
        output::{format_failure, format_revision, print_note},
    },
    error::Reason,
    util::{Name, text::to_single_line},
};

const SPINNER_INTERVAL: Duration = Duration::from_millis(100);

/// The display that the Runs of `--importers-of` share, with one line for each Run.
#[derive(Default)]
pub struct MultiRunProgress {
    progress_bars: MultiProgress,
    /// Held by the Run that is printing output, so that the output of two Runs does not interleave.
    output_lock: tokio::sync::Mutex<()>,
}

/// Awaits `future`, which prints output. Meanwhile, holds the output lock of `multi_progress` and hides its lines.
pub async fn with_progress_hidden<T>(multi_progress: Option<&MultiRunProgress>, future: impl Future<Output = T>) -> T {
    let Some(MultiRunProgress { progress_bars, output_lock }) = multi_progress else { return future.await };

    let _output_guard = output_lock.lock().await;
    let was_visible = !progress_bars.is_hidden();
    let _ = progress_bars.clear();
    progress_bars.set_draw_target(ProgressDrawTarget::hidden());

    let result = future.await;
    if was_visible {
        progress_bars.set_draw_target(ProgressDrawTarget::stderr());
    }
    result
}

#[derive(PartialEq, Eq, Hash)]
enum LineKey {
    Run,
    Work,
    Import(Name),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum LineState {
    InProgress,
    Done,
    Failed,
}

#[derive(Debug, PartialEq)]
struct Line {
    state: LineState,
    text: String,
}

impl Line {
    fn new(state: LineState, text: impl Into<String>) -> Self {
        Self { state, text: text.into() }
    }
}

struct DisplayedLine {
    line: Line,
    progress_bar: ProgressBar,
}

pub struct RunProgress {
    run_name: String,
    /// True for `--importers-of`, where a Run has a single line that lasts until the Run stops.
    is_multi_run: bool,
    is_plain_text: bool,
    is_quiet: bool,
    should_keep_waiting: bool,
    progress_bars: MultiProgress,
    lines: HashMap<LineKey, DisplayedLine>,
}

impl RunProgress {
    pub fn new(run_name: &str, args: &RunArgs, multi_progress: Option<&MultiRunProgress>) -> Self {
        let is_multi_run = multi_progress.is_some();
        let progress_bars = multi_progress.map_or_default(|shared| shared.progress_bars.clone());
        // A shared display is also hidden temporarily, while another Run prints its output.
        let is_plain_text = if is_multi_run { !std::io::stderr().is_terminal() } else { progress_bars.is_hidden() };

        Self {
            run_name: run_name.into(),
            is_multi_run,
            is_plain_text,
            is_quiet: args.quiet,
            should_keep_waiting: args.cluster.keep_waiting,
            progress_bars,
            lines: HashMap::new(),
        }
    }

    pub fn show_status(&mut self, status: &RunStatus) {
        if !self.is_multi_run {
            self.show_work_and_imports(status);
        }

        let Line { state, text } = self.describe_phase(status);
        self.set_line(LineKey::Run, Line::new(state, format!("Run {}: {text}", self.run_name)));
    }

    fn describe_phase(&self, status: &RunStatus) -> Line {
        match (status.phase, &status.failure) {
            (Phase::Refused, _) => Line::new(LineState::Failed, "refused"),
            (Phase::Blocked, Some(failure)) if self.should_keep_waiting => {
                Line::new(LineState::InProgress, format!("blocked: {}", format_failure(failure)))
            }
            (Phase::Blocked, _) => Line::new(LineState::Failed, "blocked"),
            (Phase::Pending, _) => Line::new(LineState::InProgress, "querying the remotes"),
            (Phase::Starting, None) => {
                let started_condition = status.conditions.get(condition_type::STARTED);
                let message = started_condition.map_or_default(|condition| to_single_line(&condition.message));
                Line::new(LineState::InProgress, message)
            }
            (Phase::Starting, Some(failure)) => {
                Line::new(LineState::InProgress, format!("starting the pod: {}", to_single_line(&failure.message)))
            }
            (Phase::Running, _) if self.is_multi_run => Line::new(LineState::InProgress, "running"),
            (Phase::Succeeded, _) if self.is_multi_run => Line::new(LineState::Done, "succeeded"),
            _ if status.start_time.is_some() && !self.is_multi_run => Line::new(LineState::Done, "started"),
            (phase, _) => Line::new(LineState::Failed, phase.to_string().to_lowercase()),
        }
    }

    fn show_work_and_imports(&mut self, status: &RunStatus) {
        // On a terminal, a line has a spinner until the pod has the files. A plain line is printed only once.
        let has_spinner = status.phase == Phase::Starting && !self.is_plain_text;
        let resolved_state = if has_spinner { LineState::InProgress } else { LineState::Done };

        if let Some(work) = &status.work {
            let revision = format_revision(work.branch.as_deref(), work.commit);
            self.set_line(LineKey::Work, Line::new(resolved_state, format!("work: {revision}")));
        }
        for import in &status.imports {
            if let Some(Line { state, text }) = describe_import(status, import, resolved_state) {
                let line = Line::new(state, format_import_message(&import.name, &text));
                self.set_line(LineKey::Import(import.name.clone()), line);
            }
        }
    }

    fn set_line(&mut self, key: LineKey, line: Line) {
        let is_unchanged = self.lines.get(&key).is_some_and(|displayed| displayed.line == line);
        // A failed import is shown even with `--quiet`.
        let is_failed_import = line.state == LineState::Failed && key != LineKey::Run;
        if is_unchanged || (self.is_quiet && !is_failed_import) {
            return;
        }

        let progress_bar = match self.lines.remove(&key) {
            Some(displayed) => displayed.progress_bar,
            None => self.progress_bars.add(ProgressBar::new_spinner()),
        };
        if self.is_plain_text {
            print_note(&line.text);
        } else {
            draw_line(&progress_bar, &line);
        }
        self.lines.insert(key, DisplayedLine { line, progress_bar });
    }
}

/// Returns `None` for an import that is still being resolved. A resolved import gets `resolved_state`.
fn describe_import(status: &RunStatus, import: &ImportStatus, resolved_state: LineState) -> Option<Line> {
    Some(match (&import.message, import.commit) {
        (Some(message), _) if is_unreported_message(status, message) => Line::new(LineState::Failed, message),
        (Some(_), _) => Line::new(LineState::Failed, import.reason.unwrap_or(Reason::Unknown).as_str()),
        (None, None) if status.work.is_none() => return None,
        (None, None) => Line::new(resolved_state, "the remote is empty"),
        (None, commit) => {
            let revision = format_revision(import.branch.as_deref(), commit);
            let warning =
                describe_missing_paths(&import.missing_paths).map_or_default(|message| format!("; {message}"));
            Line::new(resolved_state, revision + &warning)
        }
    })
}

fn draw_line(progress_bar: &ProgressBar, line: &Line) {
    let template = match line.state {
        LineState::InProgress => "{spinner:.cyan} {msg}",
        LineState::Done => "{prefix:.green} {msg}",
        LineState::Failed => "{prefix:.red} {msg}",
    };

    progress_bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
    progress_bar.set_prefix(if line.state == LineState::Done { "✔" } else { "✗" });
    progress_bar.set_message(line.text.clone());
    progress_bar.enable_steady_tick(SPINNER_INTERVAL);
}

impl Drop for RunProgress {
    fn drop(&mut self) {
        // A shared display shows only the Runs that are in progress.
        if self.is_multi_run {
            for displayed in self.lines.values() {
                displayed.progress_bar.finish_and_clear();
            }
            return;
        }

        // The lines of a single Run stay on the terminal, and the cursor moves below them.
        for displayed in self.lines.values() {
            displayed.progress_bar.abandon();
        }
        if !self.is_plain_text && !self.lines.is_empty() {
            print_note("");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::cli::test_args::parse_args;

    /// Builds the status of a Run that is blocked by the import `lib`.
    fn build_blocked_status() -> RunStatus {
        let import = json!({"name": "lib", "path": "/lib", "reason": "RemoteNotFound", "message": "no repository"});
        let mut status: RunStatus = from_value(json!({"phase": "Blocked", "imports": [import]})).unwrap();
        status.failure = Some(Reason::RemoteNotFound.with_message("import lib: no repository"));
        status
    }

    fn get_blocked_line_state(flags: &str) -> LineState {
        let args: RunArgs = parse_args(&format!("app --image busybox {flags}")).unwrap();
        RunProgress::new("fix", &args, None).describe_phase(&build_blocked_status()).state
    }

    #[test]
    fn blocked_run_is_in_progress_only_with_keep_waiting() {
        assert_eq!(get_blocked_line_state(""), LineState::Failed);
        assert_eq!(get_blocked_line_state("--keep-waiting"), LineState::InProgress);
    }

    #[test]
    fn import_shows_only_reason_if_run_failure_has_its_message() {
        let status = build_blocked_status();
        let line = describe_import(&status, &status.imports[0], LineState::Done);
        assert_eq!(line, Some(Line::new(LineState::Failed, "RemoteNotFound")));
    }

    #[test]
    fn resolved_import_shows_missing_paths() {
        let import = json!({"name": "lib", "path": "/lib", "commit": "1".repeat(40), "missingPaths": ["dcos"]});
        let status: RunStatus = from_value(json!({"imports": [import]})).unwrap();

        let line = describe_import(&status, &status.imports[0], LineState::Done).unwrap();

        assert!(line.text.contains("the commit lacks `dcos`"), "{line:?}");
    }

    #[test]
    fn unresolved_import_has_no_line() {
        let status: RunStatus = from_value(json!({"imports": [{"name": "lib", "path": "/lib"}]})).unwrap();
        assert_eq!(describe_import(&status, &status.imports[0], LineState::Done), None);
    }
}
