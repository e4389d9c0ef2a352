//! Lists a remote's refs, with the `ls-refs` command or from the advertisement of protocol version 0.

use gix::{
    ObjectId,
    bstr::{BString, ByteSlice},
    protocol::{
        self,
        handshake::{Ref, refs},
    },
};
use gix_transport::{Protocol, client::blocking_io::TransportV2Ext};

use super::Connection;
use crate::{
    error::Failure,
    remote::ref_list::{BRANCH_REF_PREFIX, RefList, RefScope, TAG_REF_PREFIX},
};

impl Connection {
    /// Lists at least the refs in `scope`.
    pub fn list_refs(&mut self, scope: RefScope) -> Result<RefList, Failure> {
        let mut ref_list = RefList::default();

        // Before protocol version 2, the handshake has already listed every ref.
        if let Some(refs) = self.handshake.refs.take() {
            ref_list.add_refs(refs);
            return Ok(ref_list);
        }

        if scope == RefScope::Head {
            ref_list.add_refs(self.list_refs_by_prefix(&["HEAD".into()])?);

            // Otherwise the branches are needed, to distinguish an empty remote from one with a dangling HEAD.
            if ref_list.head.is_some() && ref_list.head_target.is_some() {
                return Ok(ref_list);
            }
        }

        let prefixes = ["HEAD", BRANCH_REF_PREFIX, TAG_REF_PREFIX].map(BString::from);
        ref_list.add_refs(self.list_refs_by_prefix(&prefixes)?);
        Ok(ref_list)
    }

    /// Returns the peeled object id of the first of `full_names` that exists on the remote.
    pub fn resolve_first_ref(&mut self, full_names: &[BString]) -> Result<Option<ObjectId>, Failure> {
        let refs = self.list_refs_by_prefix(full_names)?;
        Ok(find_first_peeled_id(&refs, full_names))
    }

    /// Lists the refs that start with one of `prefixes`, or all refs if `prefixes` is empty. The server may include
    /// other refs.
    pub fn list_refs_by_prefix(&mut self, prefixes: &[BString]) -> Result<Vec<Ref>, Failure> {
        if let Some(refs) = self.handshake.refs.take() {
            return Ok(refs);
        }

        let capabilities = &self.handshake.capabilities;
        let mut features = protocol::Command::LsRefs.default_features(Protocol::V2, capabilities);
        features.extend(self.build_agent_feature());

        let mut arguments = vec![BString::from("symrefs"), BString::from("peel")];
        if capabilities.capability("ls-refs").and_then(|capability| capability.supports("unborn")) == Some(true) {
            arguments.push("unborn".into());
        }
        arguments.extend(prefixes.iter().map(|prefix| BString::from([b"ref-prefix ", prefix.as_bytes()].concat())));

        let Self { transport, error_classifier, .. } = self;
        let mut response = transport
            .invoke("ls-refs", features.into_iter(), Some(arguments.into_iter()), false)
            .map_err(|error| error_classifier.classify(&error))?;

        refs::from_v2_refs(&mut response).map_err(|error| error_classifier.classify(&error))
    }
}

fn find_first_peeled_id(refs: &[Ref], full_names: &[BString]) -> Option<ObjectId> {
    let find_ref = |full_name: &BString| refs.iter().map(Ref::unpack).find(|(name, ..)| name == full_name);
    let (_, id, peeled_id) = full_names.iter().find_map(find_ref)?;

    peeled_id.or(id).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn find_first_peeled_id_follows_order_of_names() {
        let [branch_id, tag_id, peeled_id] = [1, 2, 3].map(|byte: u8| ObjectId::from([byte; 20]));
        let refs = [
            Ref::Direct { full_ref_name: "refs/heads/v1".into(), object: branch_id },
            Ref::Peeled { full_ref_name: "refs/tags/v1".into(), tag: tag_id, object: peeled_id },
        ];
        let full_names = ["refs/missing", "refs/tags/v1", "refs/heads/v1"].map(BString::from);

        assert_eq!(find_first_peeled_id(&refs, &full_names), Some(peeled_id));
    }
}
