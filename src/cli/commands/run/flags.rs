//! The flags of `vitrine run`. The help of each flag must fit on one line of a 100-column terminal.

use std::{ffi::OsString, num::NonZeroUsize, path::PathBuf};

use anyhow::{Result, ensure};
use clap::{builder::NonEmptyStringValueParser, value_parser};

use crate::{
    api::RunPush,
    cli::{
        mirror_args::{MIRROR_HEADING, MirrorArgs},
        output::OutputFormat,
        value_parsers::{parse_duration_seconds, parse_size},
    },
    util::{Name, quantity},
};

// `restrict_flag_to_mode` uses a flag's heading to decide whether the flag requires or conflicts with `--host`.
const COMMON_HEADING: &str = "Run options (cluster and host runner)";
const CLUSTER_HEADING: &str = "Run options (cluster only)";
const POD_HEADING: &str = "Pod options (cluster only)";
const STORAGE_HEADING: &str = "Volume and unpushed work options (cluster only)";
const HOST_RUNNER_HEADING: &str = "Host runner options (with --host only)";
const HOST_LIMITS_HEADING: &str = "Remote and limit options (with --host only)";

/// A Run's name is also used as a label value.
pub const MAX_RUN_NAME_LENGTH: usize = 63;

// A second paragraph in this doc comment, or in that of a flag, would make clap use several lines for each flag.
/// Run a command on a Repo, with snapshots of that Repo's imports
#[derive(clap::Args)]
#[command(next_help_heading = COMMON_HEADING, mut_args = restrict_flag_to_mode)]
#[command(after_help = "\
Prints progress to stderr and the workload's output to stdout. Exits with the workload's exit code,
or with 125 if the workload never started. On a cluster, Ctrl-C deletes a Run that has not started,
and leaves a started Run running.

Defaults:
  --base            REF if that is a branch to which Runs may not push, else the default branch
  --max-concurrent  The RunTemplate's maxConcurrent, else no limit
  --user            1000, except on OpenShift and with --template or --from

Examples:
  vitrine run app --image busybox -- ls ../imports
  vitrine run app --image example/dev --rm -it -- bash
  vitrine run app --image example/agent --name fix-42 --env-from agent-key --detach
  vitrine run app --template pod.yaml --name nightly --export > run.yaml
  vitrine run app --from agent -e TASK='Resolve issue 7.'
  vitrine run --importers-of lib --from tests
  vitrine run app --host -f repos.yaml -- make test")]
pub struct RunArgs {
    /// Name of the Repo to work on [default with --from: the RunTemplate's Repo]
    #[arg(help_heading = None, required_unless_present_any = ["from", "importers_of"])]
    pub repo: Option<Name>,
    /// Command to run in work/ [default on a cluster: the image's entrypoint]
    #[arg(help_heading = None, last = true, value_name = "CMD", required_if_eq("host", "true"))]
    pub command: Vec<OsString>,
    /// Name of the Run [default: REPO with a random suffix]
    #[arg(long, value_parser = parse_run_name)]
    pub name: Option<Name>,
    /// Branch, tag, ref or commit for work/ [default: the default branch]
    #[arg(long = "ref", value_name = "REF", value_parser = NonEmptyStringValueParser::new())]
    pub work_ref: Option<String>,
    /// Check out the head of this pull request in work/
    #[arg(long, value_name = "NUMBER", conflicts_with = "work_ref")]
    #[arg(value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    pub pull_request: Option<u32>,
    /// Branch that pull-base merges into work/ [default: see below]
    #[arg(long, value_name = "BRANCH", value_parser = NonEmptyStringValueParser::new())]
    pub base: Option<String>,
    /// Narrow the Repo's push policy to matching branches; repeatable
    #[arg(long, value_name = "PATTERN", value_parser = NonEmptyStringValueParser::new())]
    push: Vec<String>,
    /// Deny all pushes from the Run
    #[arg(long, conflicts_with = "push")]
    read_only: bool,
    /// Pass stdin to the workload (always on with --host)
    #[arg(short = 'i', long)]
    pub stdin: bool,
    /// Attach this terminal to the workload (always on with --host)
    #[arg(short, long, requires = "stdin")]
    pub tty: bool,
    /// Do not print progress
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    pub cluster: ClusterArgs,
    #[command(flatten)]
    pub pod: PodArgs,
    #[command(flatten)]
    pub storage: StorageArgs,
    #[command(flatten)]
    pub host_runner: HostRunnerArgs,
}

impl RunArgs {
    /// Returns the Run's `spec.push`. An empty list of branches makes the Run read-only.
    pub fn build_push_spec(&self) -> Option<RunPush> {
        if !self.read_only && self.push.is_empty() {
            return None;
        }
        Some(RunPush { branches: self.push.clone() })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = CLUSTER_HEADING)]
pub struct ClusterArgs {
    /// Create the Run, print its name and exit
    #[arg(short, long, conflicts_with_all = ["rm", "keep_waiting"])]
    pub detach: bool,
    /// Delete the Run on exit or Ctrl-C, unless it has unpushed work
    #[arg(long)]
    pub rm: bool,
    /// Keep waiting for a blocked Run, up to its start timeout
    #[arg(long)]
    pub keep_waiting: bool,
    /// Print the Run's manifest instead of creating the Run
    #[arg(long)]
    pub export: bool,
    /// Format for --export and --detach
    #[arg(short = 'o', long = "output")]
    pub format: Option<OutputFormat>,
    /// Add a label to the Run; repeatable
    #[arg(short = 'l', long = "label", value_name = "KEY=VALUE")]
    pub labels: Vec<String>,
    /// Do not launch unless the Repo imports TARGET; repeatable
    #[arg(long = "expect-import", value_name = "TARGET")]
    pub expected_imports: Vec<Name>,
    /// Maximum time for the workload to start [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration_seconds)]
    pub start_timeout: Option<i32>,
    /// Maximum lifetime of the pod (activeDeadlineSeconds)
    #[arg(long, value_name = "DURATION", value_parser = parse_duration_seconds)]
    pub deadline: Option<i32>,
    /// Delete the Run this long after it finishes
    #[arg(long, value_name = "DURATION", value_parser = parse_duration_seconds)]
    pub ttl: Option<i32>,
    /// Create a Run for each importer of TARGET; fail if any Run fails
    #[arg(long, value_name = "TARGET", conflicts_with_all = ["repo", "name", "stdin", "pull_request"])]
    pub importers_of: Option<Name>,
    /// Maximum concurrent Runs for --importers-of [default: see below]
    #[arg(long, value_name = "N", requires = "importers_of", conflicts_with_all = ["repo", "detach", "export"])]
    pub max_concurrent: Option<NonZeroUsize>,
}

#[derive(clap::Args)]
#[command(next_help_heading = POD_HEADING)]
pub struct PodArgs {
    /// Image of the workload, or of a template's first container
    #[arg(long, required_unless_present_any = ["template", "from", "host", "files"])]
    pub image: Option<String>,
    /// Start from a manifest with a pod template; flags override it
    #[arg(long, value_name = "FILE")]
    pub template: Option<PathBuf>,
    /// Start from a RunTemplate in the cluster; flags override it
    #[arg(long, value_name = "TEMPLATE", conflicts_with = "template")]
    pub from: Option<Name>,
    /// Set an environment variable; repeatable
    #[arg(short, long, value_name = "NAME=VALUE")]
    pub env: Vec<String>,
    /// Set environment variables from a Secret's keys; repeatable
    #[arg(long, value_name = "SECRET")]
    pub env_from: Vec<Name>,
    /// runAsUser, or `image` to leave it unset [default: see below]
    #[arg(long, value_name = "UID", value_parser = parse_user)]
    pub user: Option<RunAsUser>,
    /// CPU request and limit, such as 500m or 2
    #[arg(long, value_name = "CORES", value_parser = parse_cpu)]
    pub cpu: Option<String>,
    /// Memory request and limit, such as 4Gi
    #[arg(long, value_name = "SIZE", value_parser = validate_size)]
    pub memory: Option<String>,
    /// Service account of the pod
    #[arg(long, value_name = "NAME")]
    pub service_account: Option<Name>,
    /// Image pull policy
    #[arg(long, value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub image_pull_policy: Option<String>,
    /// Secret with which to pull the image; repeatable
    #[arg(long = "image-pull-secret", value_name = "SECRET")]
    pub image_pull_secrets: Vec<Name>,
}

impl PodArgs {
    /// Returns true if the pod starts from the user's template, to which the CLI adds no default security settings.
    pub fn has_template(&self) -> bool {
        self.template.is_some() || self.from.is_some()
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = STORAGE_HEADING)]
pub struct StorageArgs {
    /// Maximum size of the run directory, such as 20Gi
    #[arg(long, value_name = "SIZE", value_parser = validate_size)]
    pub size_limit: Option<String>,
    /// Use a PersistentVolumeClaim, so that the Run can be parked
    #[arg(long)]
    pub claim: bool,
    /// Storage class of the PersistentVolumeClaim
    #[arg(long, value_name = "NAME", requires = "claim")]
    pub storage_class: Option<Name>,
    /// Do not report or store unpushed work
    #[arg(long)]
    pub no_keep_work: bool,
    /// Checkpoint interval; 0 uploads only at exit [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration_seconds, conflicts_with = "no_keep_work")]
    pub checkpoint_interval: Option<i32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = HOST_RUNNER_HEADING)]
pub struct HostRunnerArgs {
    /// Run on this machine, without a cluster and without isolation
    #[arg(long, requires = "files")]
    pub host: bool,
    /// Manifest file or directory with the Repos and RepoImports; repeatable
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// Parent directory of run directories [default: /var/tmp/vitrine]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Mirror directory [default: $XDG_CACHE_HOME/vitrine or ~/.cache/vitrine]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    #[command(flatten)]
    pub mirrors: MirrorArgs,
}

/// Makes cluster flags conflict with `--host`, and host runner flags require `--host`, so that no flag is ignored.
fn restrict_flag_to_mode(argument: clap::Arg) -> clap::Arg {
    match argument.get_help_heading() {
        Some(CLUSTER_HEADING | POD_HEADING | STORAGE_HEADING) => argument.conflicts_with("host"),
        Some(HOST_RUNNER_HEADING) if argument.get_id() != "host" => require_host_flag(argument),
        Some(MIRROR_HEADING) => require_host_flag(argument).help_heading(HOST_LIMITS_HEADING),
        _ => argument,
    }
}

fn require_host_flag(argument: clap::Arg) -> clap::Arg {
    // clap waives `requires` if another given flag conflicts with `--host`, so those conflicts are repeated here.
    argument.requires("host").conflicts_with_all(["image", "template", "from"])
}

#[derive(Clone, Copy)]
pub enum RunAsUser {
    Id(u32),
    /// Sets no `runAsUser`, which leaves the choice to the image or the cluster.
    Image,
}

fn parse_user(text: &str) -> Result<RunAsUser, &'static str> {
    if text == "image" {
        return Ok(RunAsUser::Image);
    }
    text.parse().map(RunAsUser::Id).or(Err("expected a number, or `image`"))
}

fn parse_run_name(text: &str) -> Result<Name> {
    ensure!(text.len() <= MAX_RUN_NAME_LENGTH, "a Run's name has at most {MAX_RUN_NAME_LENGTH} characters");
    Ok(text.parse()?)
}

fn parse_cpu(text: &str) -> Result<String, &'static str> {
    match quantity::parse_quantity(text) {
        // A unit of bytes is valid in Kubernetes, but is always a mistake in a number of cores.
        Some(cores) if cores > 0.0 && !text.ends_with(['i', 'k', 'M', 'G', 'T', 'P', 'E']) => Ok(text.into()),
        _ => Err("expected a number of cores such as 500m or 2"),
    }
}

/// Validates a size, and returns it as written.
fn validate_size(text: &str) -> Result<String, String> {
    parse_size(text)?;
    Ok(text.into())
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use super::*;
    use crate::cli::test_args::parse_args;

    fn get_error_kind(command_line: &str) -> Option<ErrorKind> {
        parse_args::<RunArgs>(command_line).err().map(|error| error.kind())
    }

    #[test]
    fn common_flags_are_accepted_in_both_modes() {
        for mode_flags in ["--image busybox", "--host -f repos.yaml"] {
            assert_eq!(get_error_kind(&format!("app {mode_flags} --ref fix --read-only -q -- true")), None);
        }
    }

    #[test]
    fn cluster_flags_conflict_with_host() {
        for flag in ["--ttl 1h", "--cpu 2", "--claim"] {
            let error_kind = get_error_kind(&format!("app --host -f repos.yaml {flag} -- true"));
            assert_eq!(error_kind, Some(ErrorKind::ArgumentConflict), "{flag}");
        }
    }

    #[test]
    fn host_runner_flags_conflict_with_image() {
        for flag in ["--state-dir state", "--max-imports 3"] {
            assert_eq!(
                get_error_kind(&format!("app --image busybox {flag}")),
                Some(ErrorKind::ArgumentConflict),
                "{flag}"
            );
        }
    }

    #[test]
    fn read_only_builds_empty_push_spec() {
        let args: RunArgs = parse_args("app --image busybox --read-only").unwrap();
        assert_eq!(args.build_push_spec(), Some(RunPush { branches: Vec::new() }));
    }

    #[test]
    fn parse_cpu_accepts_only_positive_finite_amounts() {
        let is_valid = ["500m", "1.5", "0", "inf", "2Gi", "1e3m"].map(|text| parse_cpu(text).is_ok());
        assert_eq!(is_valid, [true, true, false, false, false, false]);
    }
}
