//! Resolves a Run's `work.ref` when it is neither a branch nor a tag: a commit id, or a ref such as `refs/pull/1/head`.

use gix::{ObjectId, bstr::BString, hash::Prefix, hashtable::HashSet};

use super::repository::Mirror;
use crate::{
    error::{Failure, Reason},
    git::{Commit, ref_name},
    util::text,
};

const MIN_ABBREVIATED_ID_LENGTH: usize = 7;

impl Mirror {
    /// Resolves `revision` to a commit, and fetches the commit if the mirror lacks it. A full commit id takes
    /// precedence over a ref, and a ref over an abbreviated id.
    pub fn resolve_revision(&self, revision: &str) -> Result<Commit, Failure> {
        if let Ok(commit) = revision.parse() {
            return self.ensure_revision_commit(revision, commit);
        }
        if let Some(commit) = self.find_unmirrored_ref(revision)? {
            return Ok(commit);
        }

        match self.find_abbreviated_id(revision)? {
            Some(id) => self.ensure_revision_commit(revision, Commit(id)),
            None => Err(build_unknown_revision_failure(revision)),
        }
    }

    /// Fails unless the remote has `commit`, and that object is a commit.
    fn ensure_revision_commit(&self, revision: &str, commit: Commit) -> Result<Commit, Failure> {
        match self.ensure_requested_objects(&[commit.0], &HashSet::default()) {
            Err(failure) if failure.reason == Reason::CommitLost => Err(build_unknown_revision_failure(revision)),
            Err(failure) => Err(failure),
            Ok(()) if self.is_commit(commit.0)? => Ok(commit),
            Ok(()) => Err(build_unknown_revision_failure(revision)),
        }
    }

    /// Returns the only object whose id starts with `hex_prefix`, if it is reachable from a branch or a tag.
    fn find_abbreviated_id(&self, hex_prefix: &str) -> Result<Option<ObjectId>, Failure> {
        let Some(prefix) = parse_abbreviated_id(hex_prefix) else { return Ok(None) };

        let objects = self.history_store.open_objects()?;
        let Ok(Some(Ok(id))) = objects.store().lookup_prefix(prefix, None) else { return Ok(None) };

        let is_reachable = self.history_store.read_snapshot()?.layers.contains(id);
        Ok(is_reachable.then_some(id))
    }

    /// Queries the remote for the ref `name`, and fetches its commit.
    fn find_unmirrored_ref(&self, name: &str) -> Result<Option<Commit>, Failure> {
        let candidates = list_full_ref_names(name);
        if candidates.is_empty() {
            return Ok(None);
        }

        let Some(id) = self.connect()?.resolve_first_ref(&candidates)? else { return Ok(None) };
        self.ensure_requested_objects(&[id], &HashSet::from_iter([id]))?;
        Ok(self.is_commit(id)?.then_some(Commit(id)))
    }

    fn is_commit(&self, id: ObjectId) -> Result<bool, Failure> {
        Ok(self.history_store.open_objects()?.read_parents(id).is_some())
    }
}

fn parse_abbreviated_id(hex_prefix: &str) -> Option<Prefix> {
    if hex_prefix.len() < MIN_ABBREVIATED_ID_LENGTH {
        return None;
    }
    Prefix::from_hex(hex_prefix).ok()
}

/// Returns the valid full ref names that `name` can refer to, in order of precedence.
fn list_full_ref_names(name: &str) -> Vec<BString> {
    [name.to_owned(), format!("refs/{name}")]
        .iter()
        .map(|candidate| BString::from(ref_name::to_bytes(candidate)))
        .filter(|candidate| candidate.starts_with(b"refs/"))
        .filter(|candidate| gix::validate::reference::name(candidate.as_ref()).is_ok())
        .collect()
}

fn build_unknown_revision_failure(revision: &str) -> Failure {
    let revision = text::escape(revision);
    Reason::RefNotFound
        .with_message(format!("work.ref `{revision}` matches no branch, tag, other ref or commit of the remote"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn abbreviated_id_needs_seven_digits() {
        assert!(parse_abbreviated_id("abc123").is_none());
        assert!(parse_abbreviated_id("abc1234").is_some());
    }

    #[test]
    fn short_ref_name_gets_refs_prefix() {
        assert_eq!(list_full_ref_names("pull/1/head"), ["refs/pull/1/head"]);
    }

    #[test]
    fn invalid_ref_name_has_no_candidates() {
        assert!(list_full_ref_names("a..b").is_empty());
    }
}
