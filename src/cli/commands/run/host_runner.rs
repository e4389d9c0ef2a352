//! `vitrine run --host`: reads the manifests and passes them to the host runner. Only the workload writes to stdout.

use std::{fmt::Display, path::PathBuf};

use anyhow::{Context, Result};

use super::{exit_code::EXIT_CODE_NOT_STARTED, flags::RunArgs};
use crate::{
    api::{ConditionStatus, DEFAULT_STATE_DIR, Repo},
    cli::{
        global_args::GlobalArgs,
        k8s::build_not_found_error,
        manifest_namespace::select_namespace,
        output::{self, format_count, format_failure, print_note},
    },
    host_runner::{self, RetainedClone},
    manifests::{ManifestSet, NamespaceManifests},
    util::{Name, text::escape_path},
};

/// Returns the workload's exit code, or `EXIT_CODE_NOT_STARTED` if the Run is refused.
pub fn run_on_host(args: RunArgs, repo: Name, run_name: Name, global_args: &GlobalArgs) -> Result<u8> {
    let manifest_set = ManifestSet::read(&args.host_runner.files, global_args.namespace.as_deref())?;
    // Any invalid object refuses the Run, because that object may be one of the Run's RepoImports.
    let diagnostics = manifest_set.diagnostics();
    if !diagnostics.is_empty() {
        diagnostics.iter().for_each(print_note);
        let cause = format!("its manifests have {}", format_count(diagnostics.len(), "problem"));
        return Ok(report_refusal(&run_name, cause));
    }

    let manifests = select_namespace(manifest_set, global_args, Some(&repo))?;
    if !manifests.repos.contains_key(&repo) {
        let known_names = manifests.repos.keys().map(|name| &**name);
        return Ok(report_refusal(&run_name, build_not_found_error::<Repo>(&repo, &manifests.namespace, known_names)));
    }

    let is_quiet = args.quiet;
    let print_progress = |line: &str| {
        if !is_quiet {
            print_note(line);
        }
    };
    let options = build_options(args, manifests, repo, run_name.clone())?;
    print_progress(&format!("Run {run_name}: querying the remotes"));

    match host_runner::run(options, &print_progress) {
        Ok(result) => {
            if let Some(retained_clone) = &result.retained_clone {
                print_note(describe_retained_clone(retained_clone));
            }
            Ok(result.exit_code)
        }
        Err(failure) => Ok(report_refusal(&run_name, format_failure(&failure))),
    }
}

fn build_options(args: RunArgs, manifests: NamespaceManifests, repo: Name, name: Name) -> Result<host_runner::Options> {
    let push = args.build_push_spec();
    let state_dir = args.host_runner.state_dir.unwrap_or_else(|| DEFAULT_STATE_DIR.into());
    let cache_dir = args.host_runner.cache_dir.or_else(get_default_cache_dir);
    let cache_dir = cache_dir.context("there is no home directory in which to store mirrors; pass --cache-dir")?;

    Ok(host_runner::Options {
        manifests,
        repo,
        name,
        work_ref: args.work_ref,
        work_base: args.base,
        pull_request: args.pull_request.map(Into::into),
        push,
        state_dir: std::path::absolute(state_dir)?,
        mirror_settings: args.host_runner.mirrors.into_settings(std::path::absolute(cache_dir)?),
        command: args.command,
    })
}

/// Prints why the Run is refused, and returns the exit code.
fn report_refusal(run_name: &Name, cause: impl Display) -> u8 {
    output::print_error(format_args!("Run {run_name} is refused: {cause}"));
    EXIT_CODE_NOT_STARTED
}

fn describe_retained_clone(clone: &RetainedClone) -> String {
    let path = escape_path(&clone.path);
    let work = &clone.unpushed_work;
    let scan_errors = work.unread.join("; ");
    if work.get_condition_status() != ConditionStatus::True {
        return format!("kept {path}, which may hold work that was not pushed: {scan_errors}");
    }

    let description = format!("kept {path}, which holds work that was not pushed: {}", work.format_counts());
    if scan_errors.is_empty() { description } else { format!("{description}; there may be more: {scan_errors}") }
}

fn get_default_cache_dir() -> Option<PathBuf> {
    let cache_home = match std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from) {
        Some(path) if path.is_absolute() => path,
        _ => std::env::home_dir()?.join(".cache"),
    };
    Some(cache_home.join("vitrine"))
}
