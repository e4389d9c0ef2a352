//! The HEAD, branches and tags that a remote advertises.

use std::collections::BTreeMap;

use gix::{
    ObjectId,
    bstr::{BStr, BString, ByteSlice},
    protocol::handshake::Ref,
};

use crate::{
    error::{Failure, Reason},
    git::{Commit, Tip, ref_name},
    util::text,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RefScope {
    Head,
    /// HEAD, and all branches and tags.
    All,
}

pub const BRANCH_REF_PREFIX: &str = "refs/heads/";
pub const TAG_REF_PREFIX: &str = "refs/tags/";

#[derive(Debug, Default)]
pub struct RefList {
    /// The ref that HEAD points to, which may not exist.
    pub head_target: Option<BString>,
    /// The commit that HEAD resolves to.
    pub head: Option<ObjectId>,
    /// The valid branches and tags, by full name.
    pub refs: BTreeMap<BString, RefTarget>,
}

#[derive(Clone, Copy, Debug)]
pub struct RefTarget {
    pub id: ObjectId,
    /// The object that an annotated tag points to. For any other ref, this equals `id`.
    pub peeled_id: ObjectId,
}

impl RefList {
    /// Adds HEAD and the valid branches and tags among `refs`, and ignores all other refs.
    pub fn add_refs(&mut self, refs: Vec<Ref>) {
        for reference in refs {
            let (name, id, peeled_id) = reference.unpack();

            if name == "HEAD" {
                self.head = id.map(Into::into);
                if let Ref::Symbolic { target, .. } | Ref::Unborn { target, .. } = reference {
                    self.head_target = if is_valid_branch_or_tag(target.as_bstr()) { Some(target) } else { None };
                }
            } else if let Some(id) = id
                && is_valid_branch_or_tag(name)
            {
                self.refs.insert(name.into(), RefTarget { id: id.into(), peeled_id: peeled_id.unwrap_or(id).into() });
            }
        }
    }

    /// Returns the short name of the default branch.
    ///
    /// An old server does not advertise the target of HEAD. Like git, this function then picks a branch at HEAD's
    /// commit, and prefers `main` and `master`.
    pub fn get_default_branch(&self) -> Option<&[u8]> {
        if let Some(target) = &self.head_target {
            return target.strip_prefix(BRANCH_REF_PREFIX.as_bytes());
        }

        let branches_at_head = self.iter_branches().filter(|(_, id)| Some(*id) == self.head).map(|(name, _)| name);
        branches_at_head.min_by_key(|name| !matches!(*name, b"main" | b"master"))
    }

    /// Returns the default branch and its commit. Fails if the remote has branches but its HEAD does not resolve.
    pub fn get_default_tip(&self) -> Result<Tip, Failure> {
        if self.head.is_none() && self.iter_branches().next().is_some() {
            let branches = text::format_list(self.iter_branches().map(|(name, _)| text::escape(name)), 5);
            return Err(Reason::NoDefaultBranch.with_message(format!(
                "the remote's HEAD names none of its branches ({branches}); set its default branch"
            )));
        }

        Ok(Tip { branch: self.get_default_branch().map(ref_name::to_text), commit: self.head.map(Commit) })
    }

    /// Looks up `name` as a branch, then as a tag, then as a full ref name.
    pub fn find_tip(&self, name: &str) -> Option<Tip> {
        let full_names = [format!("{BRANCH_REF_PREFIX}{name}"), format!("{TAG_REF_PREFIX}{name}"), name.into()];

        full_names.into_iter().find_map(|full_name| {
            let RefTarget { peeled_id, .. } = self.refs.get(ref_name::to_bytes(&full_name).as_bstr())?;
            let branch = full_name.strip_prefix(BRANCH_REF_PREFIX).map(Into::into);
            Some(Tip { branch, commit: Some(Commit(*peeled_id)) })
        })
    }

    /// Iterates over the short name and the commit of each branch.
    fn iter_branches(&self) -> impl Iterator<Item = (&[u8], ObjectId)> {
        self.refs
            .iter()
            .filter_map(|(name, target)| Some((name.strip_prefix(BRANCH_REF_PREFIX.as_bytes())?, target.id)))
    }
}

fn is_valid_branch_or_tag(name: &BStr) -> bool {
    let is_branch_or_tag = name.starts_with_str(BRANCH_REF_PREFIX) || name.starts_with_str(TAG_REF_PREFIX);
    is_branch_or_tag && gix::validate::reference::name(name).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_id(byte: u8) -> ObjectId {
        ObjectId::from([byte; 20])
    }

    fn create_ref(name: &str, id_byte: u8) -> Ref {
        Ref::Direct { full_ref_name: name.into(), object: create_id(id_byte) }
    }

    fn create_ref_list(refs: Vec<Ref>) -> RefList {
        let mut ref_list = RefList::default();
        ref_list.add_refs(refs);
        ref_list
    }

    #[test]
    fn add_refs_ignores_invalid_names_and_other_namespaces() {
        let names = ["refs/heads/main", "refs/heads/a..b", "refs/pull/1/head"];
        let ref_list = create_ref_list(names.map(|name| create_ref(name, 1)).into());

        assert_eq!(ref_list.refs.into_keys().collect::<Vec<_>>(), ["refs/heads/main"]);
    }

    #[test]
    fn default_branch_without_head_target_prefers_main() {
        let names = ["HEAD", "refs/heads/develop", "refs/heads/main"];
        let ref_list = create_ref_list(names.map(|name| create_ref(name, 1)).into());

        assert_eq!(ref_list.get_default_branch(), Some("main".as_bytes()));
    }

    #[test]
    fn default_tip_fails_for_dangling_head() {
        let ref_list = create_ref_list(vec![create_ref("refs/heads/develop", 1)]);
        assert_eq!(ref_list.get_default_tip().unwrap_err().reason, Reason::NoDefaultBranch);
    }

    #[test]
    fn default_tip_of_empty_remote_has_no_commit() {
        assert_eq!(RefList::default().get_default_tip().unwrap().commit, None);
    }

    #[test]
    fn find_tip_prefers_branch_to_tag() {
        let ref_list = create_ref_list(vec![create_ref("refs/tags/v1", 1), create_ref("refs/heads/v1", 2)]);
        let expected = Tip { branch: Some("v1".into()), commit: Some(Commit(create_id(2))) };

        assert_eq!(ref_list.find_tip("v1"), Some(expected));
    }

    #[test]
    fn find_tip_peels_annotated_tag() {
        let tag = Ref::Peeled { full_ref_name: "refs/tags/v1".into(), tag: create_id(1), object: create_id(2) };
        let expected = Tip { branch: None, commit: Some(Commit(create_id(2))) };

        assert_eq!(create_ref_list(vec![tag]).find_tip("v1"), Some(expected));
    }
}
