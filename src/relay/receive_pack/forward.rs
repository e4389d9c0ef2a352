//! Forwards an allowed push to the remote, and reads the remote's progress messages and status report. Credentials are
//! redacted from both.

use std::{
    io::{self, BufReader, Write},
    mem,
};

use gix::bstr::{BString, ByteSlice};
use gix_transport::{
    client::{MessageKind, WriteMode, blocking_io::Transport},
    packetline::{
        PacketLineRef,
        blocking_io::{StreamingPeekableIter, encode},
    },
};

use super::{
    client::PushClient,
    report::PushReport,
    request::{PushRequest, RefUpdate},
};
use crate::{
    error::{Failure, Reason},
    remote::{Connection, Spool, TransferMonitor},
};

const MAX_REPORT_BYTES: usize = 1 << 20;
/// Progress text is buffered until the end of a line, or until it exceeds this size.
const MAX_PROGRESS_BUFFER_BYTES: usize = 64 << 10;
const PACK_BUFFER_BYTES: usize = 256 << 10;

/// The first byte of a side-band packet.
const DATA_CHANNEL: u8 = 1;
const PROGRESS_CHANNEL: u8 = 2;

/// Sends `request` and `pack` over `connection`, and returns the remote's report. Continues if `client` disconnects.
pub fn forward_push(
    connection: &mut Connection,
    request: &PushRequest,
    pack: &Spool,
    client: PushClient,
) -> Result<PushReport, Failure> {
    let Connection { transport, error_classifier, .. } = connection;
    let monitor = error_classifier.monitor.clone();
    // The remote may be silent for a long time while it runs its hooks.
    monitor.disable_idle_timeout();

    let (writer, mut reader) = transport
        .request(WriteMode::Binary, MessageKind::Flush, false)
        .map_err(|error| error_classifier.classify(&error))?
        .into_parts();
    send_commands_and_pack(request, pack, writer)
        .map_err(|error| Failure::from_io_error(error, |error| error_classifier.classify(&error)))?;

    reader.reset(gix_transport::Protocol::V1);
    let mut decoder = ResponseDecoder { client, monitor: &monitor, report: Vec::new(), progress: Vec::new() };
    while let Some(result) = reader.readline() {
        let result = result.map_err(|error| error_classifier.classify(&error))?;
        let packet = result.map_err(|error| error_classifier.classify(&error))?;
        decoder.handle_packet(packet.as_slice().unwrap_or_default())?;
    }

    let report = decoder.into_report();
    if report.lines.is_empty() && request.expects_report() {
        return Err(Reason::RemoteError.with_message("the remote sent no status report"));
    }
    Ok(report)
}

fn send_commands_and_pack(request: &PushRequest, pack: &Spool, mut writer: impl Write) -> io::Result<()> {
    write_commands(request, &mut writer)?;
    io::copy(&mut BufReader::with_capacity(PACK_BUFFER_BYTES, pack.clone_rewound_file()?), &mut writer)?;
    writer.flush()
}

fn write_commands(request: &PushRequest, mut writer: impl Write) -> io::Result<()> {
    for commit in &request.shallow_commits {
        encode::text_to_write(format!("shallow {commit}").as_bytes(), &mut writer)?;
    }

    // Only the first update carries the capabilities.
    let mut capabilities = format!("\0 {}", request.capabilities.join(" "));
    for RefUpdate { old_id, new_id, ref_name } in &request.updates {
        let suffix = mem::take(&mut capabilities);
        let command = [format!("{old_id} {new_id} ").as_bytes(), ref_name, suffix.as_bytes()].concat();
        encode::data_to_write(&command, &mut writer)?;
    }

    encode::flush_to_write(&mut writer)?;
    Ok(())
}

/// Separates the remote's response into the status report and the progress text, which it passes on to `client`.
struct ResponseDecoder<'a> {
    client: PushClient<'a>,
    monitor: &'a TransferMonitor,
    /// The status report so far, in pkt-line format.
    report: Vec<u8>,
    /// Progress text that has not been sent to `client` yet.
    progress: Vec<u8>,
}

impl ResponseDecoder<'_> {
    fn handle_packet(&mut self, payload: &[u8]) -> Result<(), Failure> {
        if self.client.has_sideband {
            self.handle_sideband_packet(payload)?;
        } else {
            encode::data_to_write(payload, &mut self.report)?;
        }
        self.send_progress(get_sendable_length(&self.progress));

        if self.report.len() > MAX_REPORT_BYTES {
            let message = format!("the remote's status report exceeds the limit of {MAX_REPORT_BYTES} bytes");
            return Err(Reason::RemoteError.with_message(message));
        }
        Ok(())
    }

    fn handle_sideband_packet(&mut self, payload: &[u8]) -> Result<(), Failure> {
        match payload {
            [DATA_CHANNEL, data @ ..] => self.report.extend(data),
            [PROGRESS_CHANNEL, text @ ..] => self.progress.extend(text),
            error_text => {
                let message = self.monitor.sanitize_message(&String::from_utf8_lossy(error_text));
                return Err(Reason::RemoteError.with_message(format!("the remote reported an error: {message}")));
            }
        }
        Ok(())
    }

    /// Sends the first `length` bytes of the buffered progress text.
    fn send_progress(&mut self, length: usize) {
        let redacted_text = self.monitor.redact_secrets(self.progress.drain(..length).as_slice());
        let _ = self.client.send_progress(&redacted_text);
    }

    /// Sends the remaining progress text, and parses the report.
    fn into_report(mut self) -> PushReport {
        self.send_progress(self.progress.len());

        let mut lines = Vec::new();
        let mut packets = StreamingPeekableIter::new(&self.report[..], &[PacketLineRef::Flush], false);
        while let Some(Ok(Ok(packet))) = packets.read_line() {
            if let Some(line) = packet.as_slice() {
                lines.push(BString::from(self.monitor.redact_secrets(line.trim_suffix(b"\n"))));
            }
        }
        PushReport { lines }
    }
}

/// Returns how much of `progress` can be sent now. A partial line is held back, since redaction would miss a credential
/// that is split across two packets.
fn get_sendable_length(progress: &[u8]) -> usize {
    if progress.len() > MAX_PROGRESS_BUFFER_BYTES {
        return progress.len();
    }
    progress.rfind_byteset(b"\r\n").map_or(0, |index| index + 1)
}

#[cfg(test)]
mod tests {
    use gix::ObjectId;

    use super::*;
    use crate::protocol::pkt_line;

    #[test]
    fn partial_progress_line_is_held_back() {
        assert_eq!(get_sendable_length(b"one\ntwo\rsecr"), 8);
    }

    #[test]
    fn oversized_progress_line_is_sent() {
        let progress = vec![b'a'; MAX_PROGRESS_BUFFER_BYTES + 1];
        assert_eq!(get_sendable_length(&progress), progress.len());
    }

    #[test]
    fn only_first_command_has_capabilities() {
        let id = ObjectId::from([1; 20]);
        let updates = ["a", "b"].map(|name| RefUpdate { old_id: id, new_id: id, ref_name: name.into() });
        let request = PushRequest { updates: updates.into(), capabilities: vec!["atomic"], ..PushRequest::default() };

        let mut output = Vec::new();
        write_commands(&request, &mut output).unwrap();

        let commands: Vec<_> = pkt_line::iter_data_lines(&output).map(|line| line.text.to_str_lossy()).collect();
        assert_eq!(commands, [format!("{id} {id} a\0 atomic"), format!("{id} {id} b")]);
    }
}
