//! Copies a fetch between the workload's git and the relay. It logs the commits that the remote delivers, so that they
//! do not count as unpushed work.
//!
//! For a full clone, it installs the mirror's packs and pack indexes directly, so that git does not have to index them.

use std::{
    env,
    fs::{self, File},
    io::{self, BufReader, Read, Write},
    iter,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
};

use gix::ObjectId;
use gix_transport::packetline::blocking_io::encode;
use rustix::event::{PollFd, PollFlags, poll};

use crate::{
    error::Failure,
    protocol::{pkt_line, sidecar::PACKS_COMMAND},
    snapshot::{self, WriteMode},
    unpushed::FetchLog,
};

pub const BUFFER_BYTES: usize = 128 << 10;

const OBJECT_ID_HEX_LENGTH: usize = 40;

/// A request that has a line with one of these prefixes asks for less than the full history.
const PARTIAL_FETCH_PREFIXES: [&str; 4] = ["have", "deepen", "shallow", "filter"];

/// Copies requests and responses until either side disconnects. Git reports a truncated response itself, so a
/// disconnect is not an error here.
pub fn relay_fetch(
    mut from_git: BufReader<File>,
    mut to_git: File,
    mut relay: &UnixStream,
    mut log: Option<FetchLog>,
) -> Result<(), Failure> {
    let mut buffer = vec![0; BUFFER_BYTES];

    // One thread is enough, because git reads a whole response before it sends the next request.
    loop {
        if from_git.buffer().is_empty() && poll_relay_readable(from_git.get_ref(), relay)? {
            let Ok(length @ 1..) = relay.read(&mut buffer) else { return Ok(()) };
            if let Some(log) = &mut log {
                log.observe_response(&buffer[..length]);
            }
            if to_git.write_all(&buffer[..length]).is_err() {
                return Ok(());
            }
        } else {
            let Ok(request_bytes) = pkt_line::read_request(&mut from_git) else { return Ok(()) };
            let request = FetchRequest::parse(request_bytes);
            if let Some(log) = &mut log {
                log.observe_request(&request.wants);
            }
            forward_request(request, relay)?;
        }
    }
}

/// Waits until `from_git` or `relay` is readable, and returns true if `relay` is.
fn poll_relay_readable(from_git: &File, relay: &UnixStream) -> io::Result<bool> {
    let mut poll_fds = [PollFd::new(from_git, PollFlags::IN), PollFd::new(relay, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut poll_fds, None))?;

    let [_, relay_fd] = &poll_fds;
    Ok(!relay_fd.revents().is_empty())
}

/// Sends `request` to the relay. For a full clone, first tries to download the mirror's packs.
fn forward_request(mut request: FetchRequest, mut relay: &UnixStream) -> Result<(), Failure> {
    if request.is_full_clone()
        && let Some(pack_dir) = find_pack_dir()
    {
        let file_count = receive_packs(relay, &request.wants, &pack_dir)
            .map_err(|failure| failure.context("the clone was interrupted"))?;
        if file_count > 0 {
            request.mark_wants_as_haves()?;
        }
    }

    // If the write fails, the relay has closed the connection. The next read returns its error message, if it sent one.
    let _ = relay.write_all(&request.bytes);
    Ok(())
}

/// One protocol version 2 request from git.
struct FetchRequest {
    /// The raw request, including its pkt-line framing.
    bytes: Vec<u8>,
    wants: Vec<ObjectId>,
    /// The position of the last line in `bytes`, if that line is `done`.
    done_offset: Option<usize>,
    is_partial: bool,
}

impl FetchRequest {
    fn parse(bytes: Vec<u8>) -> Self {
        let mut wants = Vec::new();
        let mut done_offset = None;
        let mut is_partial = false;

        for line in pkt_line::iter_data_lines(&bytes) {
            wants.extend(parse_want(line.text));
            done_offset = (line.text.trim_ascii_end() == b"done").then_some(line.offset);
            is_partial |= PARTIAL_FETCH_PREFIXES.iter().any(|prefix| line.text.starts_with(prefix.as_bytes()));
        }
        Self { bytes, wants, done_offset, is_partial }
    }

    /// Returns true if git has no objects and requests the full history.
    fn is_full_clone(&self) -> bool {
        self.done_offset.is_some() && !self.is_partial
    }

    /// Inserts a `have` line for each want before `done`, so that the relay responds with an empty pack. Git still
    /// verifies that it has every object that is reachable from the wants.
    fn mark_wants_as_haves(&mut self) -> io::Result<()> {
        let Some(done_offset) = self.done_offset else { return Ok(()) };

        let done_and_flush = self.bytes.split_off(done_offset);
        for id in &self.wants {
            encode::text_to_write(format!("have {id}").as_bytes(), &mut self.bytes)?;
        }
        self.bytes.extend(done_and_flush);
        Ok(())
    }
}

fn parse_want(line: &[u8]) -> Option<ObjectId> {
    let hex = line.strip_prefix(b"want ")?.get(..OBJECT_ID_HEX_LENGTH)?;
    ObjectId::from_hex(hex).ok()
}

/// Returns the pack directory of the repository that git is fetching into.
fn find_pack_dir() -> Option<PathBuf> {
    let objects_dir = match env::var_os("GIT_OBJECT_DIRECTORY") {
        Some(objects_dir) => PathBuf::from(objects_dir),
        None => PathBuf::from(env::var_os("GIT_DIR")?).join("objects"),
    };

    let pack_dir = objects_dir.join("pack");
    pack_dir.is_dir().then_some(pack_dir)
}

/// Downloads the mirror's packs into `pack_dir`, and returns the number of files. The relay sends no files unless its
/// packs contain exactly the objects that are reachable from `wants`.
fn receive_packs(mut relay: &UnixStream, wants: &[ObjectId], pack_dir: &Path) -> Result<usize, Failure> {
    let want_lines = wants.iter().map(|id| format!("want {id}"));
    let request_lines = iter::once(format!("command={PACKS_COMMAND}")).chain(want_lines);
    relay.write_all(&pkt_line::encode_message(request_lines)?)?;

    // If the helper is killed, `git gc` removes leftovers that have this prefix.
    let temp_dir = tempfile::Builder::new().prefix("tmp_").tempdir_in(pack_dir)?;
    snapshot::unpack(&mut relay, temp_dir.path(), WriteMode::WorldWritable)?;

    let entries = fs::read_dir(temp_dir.path().join("objects/pack"))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;

    // Git finds a pack by its index, so the indexes are moved last.
    paths.sort_by_key(|path| path.extension().is_some_and(|extension| extension == "idx"));
    for path in &paths {
        fs::rename(path, pack_dir.join(path.file_name().unwrap_or_default()))?;
    }
    Ok(paths.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    const WANT_LINE: &str = "want 1111111111111111111111111111111111111111";
    const HAVE_LINE: &str = "have 1111111111111111111111111111111111111111";

    fn parse_request(lines: &[&str]) -> FetchRequest {
        FetchRequest::parse(pkt_line::encode_message(lines).unwrap())
    }

    #[test]
    fn request_with_only_wants_and_done_is_full_clone() {
        assert!(parse_request(&["command=fetch", WANT_LINE, "done"]).is_full_clone());
    }

    #[test]
    fn request_without_done_is_not_full_clone() {
        assert!(!parse_request(&["command=fetch", WANT_LINE]).is_full_clone());
    }

    #[test]
    fn request_with_have_is_not_full_clone() {
        assert!(!parse_request(&["command=fetch", WANT_LINE, HAVE_LINE, "done"]).is_full_clone());
    }

    #[test]
    fn mark_wants_as_haves_inserts_lines_before_done() {
        let mut request = parse_request(&[WANT_LINE, "done"]);
        request.mark_wants_as_haves().unwrap();

        assert_eq!(request.bytes, pkt_line::encode_message([WANT_LINE, HAVE_LINE, "done"]).unwrap());
    }
}
