//! Observes a relayed fetch or push, and records the ids that the remote confirms it has.

use std::{collections::BTreeMap, path::PathBuf};

use gix::{ObjectId, bstr::ByteSlice};

use super::{
    git::git_dir::parse_id,
    remote_commits::{record_fetch, record_push},
};

/// Splits a byte stream into git's pkt-lines.
#[derive(Default)]
struct PacketDecoder {
    buffer: Vec<u8>,
    offset: usize,
}

impl PacketDecoder {
    fn push_bytes(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.offset));
        self.buffer.extend_from_slice(bytes);
    }

    /// Returns the payload of the next complete packet. It is empty for a flush or a delimiter.
    fn pop_packet(&mut self) -> Option<&[u8]> {
        let remaining = &self.buffer[self.offset..];
        let length = usize::from_str_radix(remaining.get(..4)?.to_str().ok()?, 16).ok()?.max(4);
        let payload = remaining.get(4..length)?;
        self.offset += length;
        Some(payload)
    }
}

/// Records the `want` ids of a protocol version 2 fetch, once the remote starts to send a pack for them.
pub struct FetchLog {
    git_dir: PathBuf,
    /// The ids in the `want` lines of the current request.
    wants: Vec<ObjectId>,
    response: PacketDecoder,
}

impl FetchLog {
    pub fn new(git_dir: PathBuf) -> Self {
        Self { git_dir, wants: Vec::new(), response: PacketDecoder::default() }
    }

    pub fn observe_request(&mut self, wants: &[ObjectId]) {
        self.wants = wants.to_vec();
        self.response = PacketDecoder::default();
    }

    /// Call this before git receives `bytes`, so that the record exists before git updates a ref.
    pub fn observe_response(&mut self, bytes: &[u8]) {
        if self.wants.is_empty() {
            return;
        }
        self.response.push_bytes(bytes);
        while let Some(packet) = self.response.pop_packet() {
            if packet.trim_ascii_end() == b"packfile" {
                // Without the record, fetched commits count as unpushed, which loses nothing.
                let _ = record_fetch(&self.git_dir, &std::mem::take(&mut self.wants));
                return;
            }
        }
    }
}

/// Records each ref update of a push that the remote reports as `ok`.
pub struct PushLog {
    git_dir: PathBuf,
    /// The new id of each ref that git asked to update.
    updates: BTreeMap<Vec<u8>, ObjectId>,
    /// `None` after the commands, where the pack starts.
    request: Option<PacketDecoder>,
    response: PacketDecoder,
    /// The packets in sideband 1 of the response.
    status_report: PacketDecoder,
}

impl PushLog {
    pub fn new(git_dir: PathBuf) -> Self {
        Self {
            git_dir,
            updates: BTreeMap::new(),
            request: Some(PacketDecoder::default()),
            response: PacketDecoder::default(),
            status_report: PacketDecoder::default(),
        }
    }

    pub fn observe_request(&mut self, bytes: &[u8]) {
        let Some(request) = &mut self.request else { return };
        request.push_bytes(bytes);
        while let Some(packet) = request.pop_packet() {
            if packet.is_empty() {
                self.request = None;
                return;
            }
            // A command is `OLD NEW REF`, and the first has capabilities after a NUL.
            let command = packet.split_once_str("\0").map_or(packet, |(command, _)| command);
            if let Some(id) = command.get(41..).and_then(parse_id)
                && let Some(name) = command.get(82..)
            {
                self.updates.insert(name.trim_ascii_end().to_vec(), id);
            }
        }
    }

    /// Call this before git receives `bytes`, so that the record exists before git exits.
    pub fn observe_response(&mut self, bytes: &[u8]) {
        let record_status = |status: &[u8]| {
            if let Some(name) = status.trim_ascii_end().strip_prefix(b"ok ")
                && let Some(id) = self.updates.get(name)
            {
                // Without the record, pushed commits may count as unpushed, which loses nothing.
                let _ = record_push(&self.git_dir, name, *id);
            }
        };
        self.response.push_bytes(bytes);
        while let Some(packet) = self.response.pop_packet() {
            match packet {
                [1, report @ ..] => self.status_report.push_bytes(report),
                _ => record_status(packet),
            }
        }
        while let Some(status) = self.status_report.pop_packet() {
            record_status(status);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const OLD_ID: ObjectId = ObjectId::Sha1([1; 20]);
    const NEW_ID: ObjectId = ObjectId::Sha1([2; 20]);

    fn encode_packet(payload: &str) -> String {
        format!("{:04x}{payload}", payload.len() + 4)
    }

    #[test]
    fn decoder_waits_for_rest_of_split_packet() {
        let mut decoder = PacketDecoder::default();
        decoder.push_bytes(b"0008ab");
        assert_eq!(decoder.pop_packet(), None);

        decoder.push_bytes(b"cd");

        assert_eq!(decoder.pop_packet().unwrap(), b"abcd");
    }

    #[test]
    fn fetch_is_recorded_only_when_pack_starts() {
        let git_dir = tempfile::tempdir().unwrap();
        let record_path = git_dir.path().join("vitrine/relayed");
        let mut log = FetchLog::new(git_dir.path().into());
        log.observe_request(&[NEW_ID]);
        log.observe_response(encode_packet("acknowledgments\n").as_bytes());
        assert!(!record_path.exists());

        log.observe_response(encode_packet("packfile\n").as_bytes());

        assert_eq!(fs::read_to_string(record_path).unwrap(), format!("{NEW_ID}\n"));
    }

    #[test]
    fn push_records_only_accepted_ref() {
        let git_dir = tempfile::tempdir().unwrap();
        let mut log = PushLog::new(git_dir.path().into());
        for name in ["refs/heads/accepted\0report-status", "refs/heads/rejected"] {
            log.observe_request(encode_packet(&format!("{OLD_ID} {NEW_ID} {name}\n")).as_bytes());
        }
        let statuses = encode_packet("ok refs/heads/accepted\n") + &encode_packet("ng refs/heads/rejected denied\n");

        log.observe_response(encode_packet(&format!("\x01{statuses}")).as_bytes());

        let record = fs::read_to_string(git_dir.path().join("vitrine/pushed")).unwrap();
        assert_eq!(record, format!("{NEW_ID} refs/heads/accepted\n"));
    }
}
