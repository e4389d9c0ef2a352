//! Checks the commits of a push for force pushes and for changes to protected paths.

use gix::bstr::BString;

use super::{
    context::{PushContext, RunBase},
    protected_paths::{BoundedRepository, ProtectedPathScanner, ScanBaseline, Violation, ViolationKind},
    quarantine::QuarantineRepo,
    report::RefVerdict,
    request::{MAX_DISPLAYED_NAME_BYTES, RefUpdate, find_advertised_id},
};
use crate::{
    error::{Failure, Reason},
    git::{Commit, ref_name},
    mirror::{FetchScope, Mirror, PackLayers},
    policy::{PolicyOwner, ci_includes::parse_ci_config_path},
    remote::{BRANCH_REF_PREFIX, RefList, Spool},
    util::text,
};

pub struct CommitCheck<'a> {
    pub mirror: &'a Mirror,
    pub context: &'a PushContext,
    pub updates: &'a [RefUpdate],
    pub pack: &'a Spool,
}

impl CommitCheck<'_> {
    /// Returns one verdict for each update. `advertised_refs` is the remote's ref advertisement.
    pub fn check_push(&self, advertised_refs: &[BString]) -> Result<Vec<RefVerdict>, Failure> {
        let has_protected_paths = self.updates.iter().any(|update| self.has_protected_paths(update));
        if !has_protected_paths && self.updates.iter().all(|update| self.find_force_prohibition(update).is_none()) {
            return Ok(vec![RefVerdict::Allowed; self.updates.len()]);
        }

        // The pack omits objects that the remote has, and the mirror may be behind the remote. So only a check that
        // allows every update is final without a sync.
        let layers = self.mirror.history_store.read_snapshot()?.layers;
        let base_tip = find_advertised_base_tip(&self.context.base, advertised_refs);
        let has_base_tip = base_tip.is_some_and(|commit| layers.contains(commit.0));
        let has_old_tips = self.updates.iter().all(|update| update.old_id.is_null() || layers.contains(update.old_id));
        if has_old_tips && (has_base_tip || !has_protected_paths) {
            match self.check_updates(layers, base_tip) {
                Ok(verdicts) if verdicts.iter().all(RefVerdict::is_allowed) => return Ok(verdicts),
                Err(failure) if !may_be_caused_by_stale_mirror(&failure) => return Err(failure),
                Ok(_) | Err(_) => {}
            }
        }

        let ref_list = self.mirror.sync(FetchScope::History)?;
        let base_tip = find_base_tip(&self.context.base, &ref_list);
        self.check_updates(self.mirror.history_store.read_snapshot()?.layers, base_tip)
    }

    fn check_updates(&self, remote_history: PackLayers, base_tip: Option<Commit>) -> Result<Vec<RefVerdict>, Failure> {
        let quarantine = QuarantineRepo::create(self.mirror, self.pack)?;
        let repository = BoundedRepository::new(&self.mirror.task, quarantine.git_dir(), &quarantine.objects);
        let baseline = ScanBaseline {
            remote_history,
            base_tip,
            base_start: self.context.base.commit,
            branch_start: self.context.branch_start,
            forge_include: self.context.ci_config_path.as_deref().and_then(parse_ci_config_path),
        };
        let mut scanner = ProtectedPathScanner::new(&repository, &self.context.policy, baseline);

        let mut verdicts = Vec::new();
        for update in self.updates {
            let verdict = if let Some(owner) = self.find_force_prohibition(update)
                && !quarantine.is_fast_forward(update)
            {
                RefVerdict::Refused(format!("a Run may not rewrite a branch without {}", owner.describe_field("force")))
            } else if let Some(violation) = scanner.find_violation(update)? {
                RefVerdict::Refused(describe_violation(violation))
            } else {
                RefVerdict::Allowed
            };
            verdicts.push(verdict);
        }
        Ok(verdicts)
    }

    fn has_protected_paths(&self, update: &RefUpdate) -> bool {
        !self.context.policy.get_protected_paths(update.get_branch().unwrap_or_default()).is_empty()
    }

    /// Returns the owner of the policy that requires `update` to be a fast-forward, if any.
    fn find_force_prohibition(&self, update: &RefUpdate) -> Option<PolicyOwner> {
        if update.old_id.is_null() {
            return None;
        }
        self.context.policy.find_force_prohibition(update.get_branch().unwrap_or_default())
    }
}

fn may_be_caused_by_stale_mirror(failure: &Failure) -> bool {
    matches!(failure.reason, Reason::RemoteError | Reason::MirrorDamaged)
}

fn format_base_ref(base: &RunBase) -> Option<String> {
    base.branch.as_ref().map(|branch| format!("{BRANCH_REF_PREFIX}{branch}"))
}

/// The advertisement of a push has no `HEAD`, so this assumes that the default branch has not changed.
fn find_advertised_base_tip(base: &RunBase, advertised_refs: &[BString]) -> Option<Commit> {
    find_advertised_id(advertised_refs, &ref_name::to_bytes(&format_base_ref(base)?)).map(Commit)
}

fn find_base_tip(base: &RunBase, ref_list: &RefList) -> Option<Commit> {
    if base.follows_default_branch
        && let Some(head) = ref_list.head
    {
        return Some(Commit(head));
    }
    ref_list.find_tip(&format_base_ref(base)?)?.commit
}

fn describe_violation(Violation { kind, commit, version }: Violation) -> String {
    let commit = commit.to_short_hex();
    let path = text::truncate(text::escape(version.path), MAX_DISPLAYED_NAME_BYTES);
    let source = version.source;

    let difference = match (kind, version.entry) {
        (ViolationKind::Change, _) => return format!("commit {commit} changes {path}, which is protected ({source})"),
        (ViolationKind::Inheritance, Some(_)) => "has an outdated or unmerged version of",
        (ViolationKind::Inheritance, None) => "lacks",
    };
    format!(
        "commit {commit} {difference} {path}, which is protected ({source}); the file must match the base branch, so \
         run `vitrine pull-base`, or commit the base's version"
    )
}
