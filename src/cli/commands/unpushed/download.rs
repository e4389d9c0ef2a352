//! Downloads a Run's kept work for `vitrine diff` and `vitrine fetch`.

use anyhow::{Context, Result, bail, ensure};

use crate::{
    api::{ConditionStatus, Run, StoredWork, UnpushedWork},
    cli::{global_args::GlobalArgs, output::print_note},
    git::Commit,
    k8s::{StoredWorkContent, read_stored_work},
    util::{Name, text},
};

/// A new checkpoint can replace the Secrets between the read of the Run and the read of the Secrets.
const MAX_ATTEMPTS: usize = 5;

pub struct DownloadedWork {
    pub bundle: Vec<u8>,
    /// LZ4-compressed. Empty if the patch was too large to keep.
    pub patch: Vec<u8>,
    /// The commit to which the patch applies. `None` if the work starts from an empty repository.
    pub base: Option<Commit>,
}

/// Prints a summary on stderr. Returns `None` if the Run has no unpushed work.
pub fn download_work(global_args: &GlobalArgs, name: &Name) -> Result<Option<DownloadedWork>> {
    global_args.with_cluster(async |cluster| {
        for _ in 0..MAX_ATTEMPTS {
            let run: Run = cluster.get(name).await?;
            let Some(summary) = get_unpushed_work(name, &run)? else { return Ok(None) };
            let stored = summary.kept.as_ref().with_context(|| format!("Run {name}: {}", summary.describe(name)))?;

            let read_result = read_stored_work(&cluster.build_api(), stored).await;
            match read_result.with_context(|| format!("cannot read the Secrets that hold the work of Run {name}"))? {
                StoredWorkContent::Intact { bundle, patch } => {
                    print_summary(name, summary, stored);
                    return Ok(Some(DownloadedWork { bundle, patch, base: stored.base }));
                }
                StoredWorkContent::ChecksumMismatch => {
                    bail!(
                        "the Secrets that hold the work of Run {name} have been changed: their checksum does not match"
                    )
                }
                StoredWorkContent::MissingSecret => {}
            }
        }
        bail!("the Secrets that hold the work of Run {name} do not exist")
    })
}

/// Returns `None`, and prints a note, if `run` has pushed all of its work.
fn get_unpushed_work<'a>(name: &Name, run: &'a Run) -> Result<Option<&'a UnpushedWork>> {
    ensure!(run.spec.should_keep_work(), "Run {name} keeps no work, because its spec.work.keep is false");

    let phase = run.get_phase();
    match run.status.as_ref().and_then(|status| status.unpushed_work.as_ref()) {
        None if !phase.has_stopped() => bail!("Run {name} is {phase}, and no checkpoint has been taken yet"),
        None => {
            bail!("Run {name} has no record of its work: it never started, or ran on a version that did not keep work")
        }
        Some(summary) if summary.get_condition_status() == ConditionStatus::False => {
            let checkpoint_suffix = if phase.has_stopped() { "" } else { " as of its last checkpoint" };
            print_note(format_args!("Run {name} has no work that was not pushed{checkpoint_suffix}"));
            Ok(None)
        }
        Some(summary) => Ok(Some(summary)),
    }
}

fn print_summary(name: &Name, summary: &UnpushedWork, stored: &StoredWork) {
    let base = stored.base.map_or_default(|base| format!(", on top of {}", base.to_short_hex()));
    let time = stored.time.map_or_default(|time| format!(", stored at {time:.0}"));
    print_note(format_args!("Run {name}: {}{base}{time}", summary.format_counts()));

    for line in &summary.left_out {
        print_note(format_args!("not kept: {}", text::to_single_line(line)));
    }
    for line in &summary.unread {
        print_note(format_args!("there may be more: {}", text::to_single_line(line)));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Returns the number of unpushed commits that `get_unpushed_work` finds for a Run with `status`.
    fn get_commit_count(status: Value) -> Result<Option<i64>> {
        let mut run = Run::new("fix", from_value(json!({"repoRef": {"name": "app"}, "template": {}})).unwrap());
        run.status = from_value(status).unwrap();

        Ok(get_unpushed_work(&"fix".parse().unwrap(), &run)?.map(|work| work.commits))
    }

    #[test]
    fn running_run_without_checkpoint_is_error() {
        assert!(get_commit_count(json!({"phase": "Running"})).is_err());
    }

    #[test]
    fn running_run_with_checkpoint_has_unpushed_work() {
        assert_eq!(get_commit_count(json!({"phase": "Running", "unpushedWork": {"commits": 2}})).unwrap(), Some(2));
    }

    #[test]
    fn fully_pushed_run_has_no_unpushed_work() {
        assert_eq!(get_commit_count(json!({"phase": "Succeeded", "unpushedWork": {}})).unwrap(), None);
    }
}
