//! Parses the commands that a pushing client sends before its pack.

use std::io::Read;

use gix::{
    ObjectId,
    bstr::{BString, ByteSlice},
};
use gix_transport::packetline::{PacketLineRef, blocking_io::StreamingPeekableIter};

use crate::{remote::BRANCH_REF_PREFIX, util::text};

/// The capabilities that the relay passes in both directions. Push options and signed pushes are not relayed.
pub const RELAYED_CAPABILITIES: [&str; 5] = ["report-status", "side-band-64k", "ofs-delta", "quiet", "atomic"];

const MAX_REFS: usize = 1000;
const MAX_SHALLOW_COMMITS: usize = 1000;
const MAX_REF_NAME_BYTES: usize = 4096;
/// A refused request is read to its end, up to this many lines, because git reads no response until it has sent them.
const MAX_REQUEST_LINES: usize = 1_000_000;

/// A longer ref name or path is truncated in messages and audit events.
pub const MAX_DISPLAYED_NAME_BYTES: usize = 300;

const UNSUPPORTED_COMMAND_MESSAGE: &str =
    "the push request has a command that is not a ref update; signed pushes are not relayed";

pub struct RefUpdate {
    /// The null id if the update creates the ref.
    pub old_id: ObjectId,
    /// The null id if the update deletes the ref.
    pub new_id: ObjectId,
    pub ref_name: BString,
}

impl RefUpdate {
    /// Returns the short branch name, or `None` if the ref is not a branch.
    pub fn get_branch(&self) -> Option<&[u8]> {
        self.ref_name.strip_prefix(BRANCH_REF_PREFIX.as_bytes())
    }

    /// Returns the ref's current target in `advertised_refs`.
    pub fn find_advertised_id(&self, advertised_refs: &[BString]) -> Option<ObjectId> {
        find_advertised_id(advertised_refs, &self.ref_name)
    }
}

/// Returns the target of `ref_name` in `advertised_refs`, whose lines have the form `<id> <ref name>`.
pub fn find_advertised_id(advertised_refs: &[BString], ref_name: &[u8]) -> Option<ObjectId> {
    let hex = advertised_refs.iter().find_map(|line| line.strip_suffix(ref_name)?.strip_suffix(b" "))?;
    ObjectId::from_hex(hex).ok()
}

#[derive(Default)]
pub struct PushRequest {
    pub shallow_commits: Vec<ObjectId>,
    pub updates: Vec<RefUpdate>,
    /// The subset of [`RELAYED_CAPABILITIES`] that the client requested.
    pub capabilities: Vec<&'static str>,
    /// Why the whole request is refused. If set, `shallow_commits` and `updates` may be incomplete.
    pub rejection_reason: Option<String>,
}

impl PushRequest {
    /// Reads commands up to the flush packet. Returns an empty request if `client` disconnects first.
    pub fn read(client: impl Read) -> Self {
        let mut request = Self::default();
        let mut ref_count = 0;
        let mut shallow_count = 0;

        let mut lines = StreamingPeekableIter::new(client, &[PacketLineRef::Flush], false);
        while ref_count + shallow_count < MAX_REQUEST_LINES
            && let Some(line) = lines.read_line()
        {
            // Git closes the connection without a flush packet when it has nothing to push.
            let Ok(line) = line else { return Self::default() };
            let Some(line) = line.as_ref().ok().and_then(PacketLineRef::as_slice) else {
                request.rejection_reason = Some("the push request is not in pkt-line format".into());
                break;
            };

            let (command, capabilities) = line.split_once_str("\0").unwrap_or((line, &[]));
            request.add_capabilities(capabilities);

            let command = command.trim_suffix(b"\n");
            let result = if let Some(hex) = command.strip_prefix(b"shallow ") {
                shallow_count += 1;
                request.add_shallow_commit(hex)
            } else {
                ref_count += 1;
                request.add_update(command)
            };
            if let Err(message) = result {
                request.rejection_reason.get_or_insert(message);
            }
        }

        if let Err(message) = check_command_counts(ref_count, shallow_count) {
            request.rejection_reason = Some(message);
        }
        request
    }

    fn add_capabilities(&mut self, requested: &[u8]) {
        for name in RELAYED_CAPABILITIES {
            if !self.capabilities.contains(&name) && requested.fields().any(|field| field == name.as_bytes()) {
                self.capabilities.push(name);
            }
        }
    }

    fn add_shallow_commit(&mut self, hex: &[u8]) -> Result<(), String> {
        let commit = parse_object_id(hex)?;
        if self.shallow_commits.len() < MAX_SHALLOW_COMMITS {
            self.shallow_commits.push(commit);
        }
        Ok(())
    }

    fn add_update(&mut self, command: &[u8]) -> Result<(), String> {
        let [old_hex, new_hex, name] = command.splitn_str(3, " ").collect::<Vec<_>>()[..] else {
            return Err(UNSUPPORTED_COMMAND_MESSAGE.into());
        };
        let old_id = parse_object_id(old_hex)?;
        let new_id = parse_object_id(new_hex)?;
        check_ref_name(name)?;

        if self.updates.len() < MAX_REFS {
            self.updates.push(RefUpdate { old_id, new_id, ref_name: name.into() });
        }
        Ok(())
    }

    pub fn has_sideband(&self) -> bool {
        self.capabilities.contains(&"side-band-64k")
    }

    pub fn expects_report(&self) -> bool {
        self.capabilities.contains(&"report-status")
    }

    /// Returns true if every update deletes a ref. Git sends no pack after such a request.
    pub fn is_deletion_only(&self) -> bool {
        !self.updates.is_empty() && self.updates.iter().all(|update| update.new_id.is_null())
    }
}

fn parse_object_id(hex: &[u8]) -> Result<ObjectId, String> {
    ObjectId::from_hex(hex).map_err(|_| UNSUPPORTED_COMMAND_MESSAGE.into())
}

fn check_ref_name(name: &[u8]) -> Result<(), String> {
    if name.len() > MAX_REF_NAME_BYTES {
        return Err(format!("a ref name of {} bytes exceeds the limit of {MAX_REF_NAME_BYTES} bytes", name.len()));
    }
    if gix::validate::reference::name(name.as_bstr()).is_err() {
        let name = text::truncate(text::escape(name), MAX_DISPLAYED_NAME_BYTES);
        return Err(format!("`{name}` is not a valid ref name"));
    }
    Ok(())
}

fn check_command_counts(ref_count: usize, shallow_count: usize) -> Result<(), String> {
    if ref_count > MAX_REFS {
        return Err(format!(
            "the push has {ref_count} refs, which exceeds the limit of {MAX_REFS}; push fewer refs at once"
        ));
    }
    if shallow_count > MAX_SHALLOW_COMMITS {
        return Err(format!(
            "the clone has {shallow_count} shallow commits, which exceeds the limit of {MAX_SHALLOW_COMMITS}; run \
             `git fetch --unshallow` first"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::pkt_line;

    fn format_update(ref_name: &str) -> String {
        format!("{} {} {ref_name}", "1".repeat(40), "2".repeat(40))
    }

    fn parse_request(lines: &[String]) -> PushRequest {
        PushRequest::read(&pkt_line::encode_message(lines).unwrap()[..])
    }

    #[test]
    fn read_parses_branch_update() {
        let request = parse_request(&[format_update("refs/heads/main")]);

        assert_eq!(request.rejection_reason, None);
        assert_eq!(request.updates[0].get_branch().unwrap(), b"main");
    }

    #[test]
    fn read_drops_capabilities_that_are_not_relayed() {
        let request = parse_request(&[format_update("refs/heads/main\0 atomic push-options report-status")]);
        assert_eq!(request.capabilities, ["report-status", "atomic"]);
    }

    #[test]
    fn read_rejects_signed_push() {
        let request = parse_request(&["push-cert".into()]);
        assert_eq!(request.rejection_reason.unwrap(), UNSUPPORTED_COMMAND_MESSAGE);
    }

    #[test]
    fn read_rejects_invalid_ref_name() {
        assert!(parse_request(&[format_update("refs/heads/a..b")]).rejection_reason.is_some());
    }

    #[test]
    fn read_rejects_more_than_max_refs() {
        let request = parse_request(&vec![format_update("refs/heads/main"); MAX_REFS + 1]);

        assert!(request.rejection_reason.is_some());
        assert_eq!(request.updates.len(), MAX_REFS);
    }

    #[test]
    fn find_advertised_id_matches_whole_ref_name() {
        let request = parse_request(&[format_update("refs/heads/main")]);
        let advertised_refs = [format!("{} refs/remotes/refs/heads/main", "3".repeat(40)).into()];

        assert_eq!(request.updates[0].find_advertised_id(&advertised_refs), None);
    }
}
