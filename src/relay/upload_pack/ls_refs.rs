//! The `ls-refs` command. Branches and tags come from the mirror's latest sync. Other refs, such as `refs/pull/*`, are
//! not mirrored and come from a separate query to the remote.

use std::io;

use gix::{
    ObjectId,
    bstr::{BStr, BString, ByteSlice},
    protocol::handshake::Ref,
};

use super::request::UploadPackRequest;
use crate::{
    protocol::pkt_line,
    remote::{BRANCH_REF_PREFIX, RefList, RefTarget, TAG_REF_PREFIX},
};

/// A request with more prefixes gets all refs. Git's own server does the same above its limit.
const MAX_PREFIXES: usize = 256;

/// The fields are the arguments of `ls-refs` in gitprotocol-v2(5).
pub struct LsRefsRequest {
    /// If empty, all refs match.
    prefixes: Vec<BString>,
    peel: bool,
    symrefs: bool,
    unborn: bool,
}

pub struct LsRefsResponse {
    pub bytes: Vec<u8>,
    /// The targets of the listed refs that are neither branches nor tags.
    pub unmirrored_ids: Vec<ObjectId>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ListedRef<'a> {
    name: &'a BStr,
    id: ObjectId,
    /// Differs from `id` only for an annotated tag.
    peeled_id: ObjectId,
}

impl LsRefsRequest {
    pub fn from_request(request: &UploadPackRequest) -> Self {
        let mut prefixes: Vec<BString> =
            request.iter_values("ref-prefix ").take(MAX_PREFIXES + 1).map(Into::into).collect();
        if prefixes.len() > MAX_PREFIXES {
            prefixes.clear();
        }

        Self {
            prefixes,
            peel: request.has_line("peel"),
            symrefs: request.has_line("symrefs"),
            unborn: request.has_line("unborn"),
        }
    }

    /// Returns the prefixes that need a query to the remote, because they could match an unmirrored ref.
    pub fn get_unmirrored_prefixes(&self, ref_list: &RefList) -> Vec<BString> {
        if self.prefixes.is_empty() {
            return vec!["refs/".into()];
        }

        let redundant_prefixes = self.list_redundant_prefixes(ref_list);
        self.prefixes
            .iter()
            .filter(|prefix| can_match_unmirrored_ref(prefix) && !redundant_prefixes.contains(prefix))
            .cloned()
            .collect()
    }

    /// For a short name such as `main`, git sends a prefix for each full name that it could mean. Returns those
    /// alternatives for `HEAD` and for each name that `ref_list` already resolves.
    fn list_redundant_prefixes(&self, ref_list: &RefList) -> Vec<Vec<u8>> {
        let resolved_names = self.prefixes.iter().filter(|prefix| ref_list.refs.contains_key(*prefix));
        let short_names = resolved_names.filter_map(|name| name.splitn_str(3, "/").nth(2));

        let mut redundant_prefixes = Vec::new();
        for short_name in short_names.chain([b"HEAD".as_slice()]) {
            redundant_prefixes.push([b"refs/", short_name].concat());
            redundant_prefixes.push([b"refs/remotes/", short_name].concat());
            redundant_prefixes.push([b"refs/remotes/", short_name, b"/HEAD"].concat());
        }
        redundant_prefixes
    }

    fn matches_ref(&self, name: &BStr) -> bool {
        self.prefixes.is_empty() || self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// Lists the matching refs of `ref_list`, and the matching unmirrored refs among `queried_refs`.
    pub fn build_response(&self, ref_list: &RefList, queried_refs: &[Ref]) -> io::Result<LsRefsResponse> {
        let mut listed_refs: Vec<_> = ref_list
            .refs
            .iter()
            .map(|(name, &RefTarget { id, peeled_id })| ListedRef { name: name.as_bstr(), id, peeled_id })
            .filter(|listed_ref| self.matches_ref(listed_ref.name))
            .collect();

        let mut unmirrored_ids = Vec::new();
        for (name, id, peeled_id) in queried_refs.iter().map(Ref::unpack) {
            if let Some(id) = id
                && is_valid_unmirrored_ref(name)
                && self.matches_ref(name)
            {
                listed_refs.push(ListedRef { name, id: id.into(), peeled_id: peeled_id.unwrap_or(id).into() });
                unmirrored_ids.push(id.into());
            }
        }
        listed_refs.sort();

        let ref_lines = listed_refs.iter().map(|listed_ref| self.format_ref_line(listed_ref));
        let bytes = pkt_line::encode_message(self.format_head_line(ref_list).into_iter().chain(ref_lines))?;
        Ok(LsRefsResponse { bytes, unmirrored_ids })
    }

    /// Returns `None` if the response omits `HEAD`.
    fn format_head_line(&self, ref_list: &RefList) -> Option<Vec<u8>> {
        if !self.matches_ref("HEAD".into()) {
            return None;
        }

        let symref_branch = if self.symrefs { ref_list.get_default_branch() } else { None };
        let mut line = match ref_list.head {
            Some(id) => format!("{id} HEAD").into_bytes(),
            None if self.unborn && symref_branch.is_some() => b"unborn HEAD".to_vec(),
            None => return None,
        };
        if let Some(branch) = symref_branch {
            line.extend([b" symref-target:", BRANCH_REF_PREFIX.as_bytes(), branch].concat());
        }
        Some(line)
    }

    fn format_ref_line(&self, &ListedRef { name, id, peeled_id }: &ListedRef) -> Vec<u8> {
        let peeled_suffix = if self.peel && peeled_id != id { format!(" peeled:{peeled_id}") } else { String::new() };
        [format!("{id} ").as_bytes(), name, peeled_suffix.as_bytes()].concat()
    }
}

fn is_mirrored(name: &[u8]) -> bool {
    name.starts_with_str(BRANCH_REF_PREFIX) || name.starts_with_str(TAG_REF_PREFIX)
}

fn can_match_unmirrored_ref(prefix: &[u8]) -> bool {
    let can_match_any_ref = prefix.starts_with(b"refs/") || b"refs/".starts_with(prefix);
    can_match_any_ref && !is_mirrored(prefix)
}

fn is_valid_unmirrored_ref(name: &BStr) -> bool {
    name.starts_with_str("refs/") && gix::validate::reference::name(name).is_ok() && !is_mirrored(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_id(byte: u8) -> ObjectId {
        ObjectId::from([byte; 20])
    }

    fn build_request(prefixes: &[&str]) -> LsRefsRequest {
        let prefixes = prefixes.iter().map(|prefix| BString::from(*prefix)).collect();
        LsRefsRequest { prefixes, peel: true, symrefs: true, unborn: true }
    }

    /// Returns the branch `main` and the annotated tag `v1`, both at commit 1.
    fn build_ref_list() -> RefList {
        let mut ref_list = RefList::default();
        ref_list.refs.insert("refs/heads/main".into(), RefTarget { id: build_id(1), peeled_id: build_id(1) });
        ref_list.refs.insert("refs/tags/v1".into(), RefTarget { id: build_id(2), peeled_id: build_id(1) });
        ref_list
    }

    #[test]
    fn request_without_prefixes_queries_all_refs() {
        assert_eq!(build_request(&[]).get_unmirrored_prefixes(&build_ref_list()), ["refs/"]);
    }

    #[test]
    fn short_name_of_mirrored_branch_needs_no_query() {
        let request = build_request(&["main", "refs/main", "refs/tags/main", "refs/heads/main", "refs/remotes/main"]);
        assert!(request.get_unmirrored_prefixes(&build_ref_list()).is_empty());
    }

    #[test]
    fn pull_request_ref_needs_query() {
        let request = build_request(&["refs/heads/", "refs/pull/1/head"]);
        assert_eq!(request.get_unmirrored_prefixes(&build_ref_list()), ["refs/pull/1/head"]);
    }

    #[test]
    fn response_peels_annotated_tag() {
        let response = build_request(&["refs/tags/"]).build_response(&build_ref_list(), &[]).unwrap();

        let expected_line = format!("{} refs/tags/v1 peeled:{}", build_id(2), build_id(1));
        assert_eq!(response.bytes, pkt_line::encode_message([expected_line]).unwrap());
    }

    #[test]
    fn response_takes_only_unmirrored_refs_from_query() {
        let queried_refs = [
            Ref::Direct { full_ref_name: "refs/pull/1/head".into(), object: build_id(3) },
            Ref::Direct { full_ref_name: "refs/heads/new".into(), object: build_id(4) },
        ];
        let response = build_request(&[]).build_response(&build_ref_list(), &queried_refs).unwrap();

        assert_eq!(response.unmirrored_ids, [build_id(3)]);
    }

    #[test]
    fn empty_remote_reports_unborn_head() {
        let ref_list = RefList { head_target: Some("refs/heads/main".into()), ..RefList::default() };
        let line = build_request(&["HEAD"]).format_head_line(&ref_list).unwrap();

        assert_eq!(line, b"unborn HEAD symref-target:refs/heads/main");
    }
}
