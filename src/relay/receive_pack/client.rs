//! Writes to a pushing client: the ref advertisement, progress messages and the status report.

use std::{
    io::{self, Write},
    iter,
    os::unix::net::UnixStream,
};

use gix::ObjectId;
use gix_transport::packetline::{Channel, blocking_io::encode};

use super::{
    report::{MESSAGE_PREFIX, PushReport},
    request::RELAYED_CAPABILITIES,
};
use crate::{protocol::pkt_line, remote::Connection};

const MAX_SIDEBAND_PACKET_BYTES: usize = 32 << 10;

/// Sends the refs of `connection` to the client, with the capabilities that both the remote and the relay support.
pub fn advertise_refs(connection: &Connection, mut socket: &UnixStream) -> io::Result<()> {
    let mut capabilities: Vec<_> =
        RELAYED_CAPABILITIES.into_iter().chain(["no-thin"]).filter(|name| connection.has_capability(name)).collect();
    // Without `delete-refs`, git would refuse a deletion itself, and the user would not see the relay's reason.
    capabilities.push("delete-refs");

    // The capabilities follow the first ref. An empty repository advertises a placeholder instead of a ref.
    let placeholder = format!("{} capabilities^{{}}", ObjectId::null(gix::hash::Kind::Sha1));
    let mut ref_lines = connection.advertised_refs.iter().map(|line| line.as_slice());
    let first_ref = ref_lines.next().unwrap_or(placeholder.as_bytes());
    let first_line = [first_ref, b"\0", capabilities.join(" ").as_bytes()].concat();

    socket.write_all(&pkt_line::encode_message(iter::once(first_line.as_slice()).chain(ref_lines))?)
}

#[derive(Clone, Copy)]
pub struct PushClient<'a> {
    pub socket: &'a UnixStream,
    /// True if the client requested `side-band-64k`, without which it cannot receive progress messages.
    pub has_sideband: bool,
}

impl PushClient<'_> {
    /// Sends `text`, which git prints after `remote:`, even while it is still sending its pack.
    pub fn send_progress(&self, text: &[u8]) -> io::Result<()> {
        if self.has_sideband {
            self.send_on_channel(Channel::Progress, text)?;
        }
        Ok(())
    }

    /// Sends one line of progress text, marked as a message from the relay.
    pub fn send_relay_message(&self, message: &str) -> io::Result<()> {
        self.send_progress(format!("{MESSAGE_PREFIX}{message}\n").as_bytes())
    }

    /// Sends `report`, which is the last message of a push.
    pub fn send_report(&self, report: &PushReport) -> io::Result<()> {
        let mut socket = self.socket;
        let message = pkt_line::encode_message(&report.lines)?;
        if !self.has_sideband {
            return socket.write_all(&message);
        }

        self.send_on_channel(Channel::Data, &message)?;
        encode::flush_to_write(socket)?;
        Ok(())
    }

    fn send_on_channel(&self, channel: Channel, bytes: &[u8]) -> io::Result<()> {
        for chunk in bytes.chunks(MAX_SIDEBAND_PACKET_BYTES) {
            encode::band_to_write(channel, chunk, self.socket)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::Shutdown;

    use super::*;

    /// Sends the progress text `hi` and a report through `client`, and returns what `peer` receives.
    fn capture_output(client: PushClient, peer: UnixStream) -> String {
        client.send_progress(b"hi").unwrap();
        client.send_report(&PushReport { lines: vec!["unpack ok".into()] }).unwrap();
        client.socket.shutdown(Shutdown::Write).unwrap();
        io::read_to_string(peer).unwrap()
    }

    #[test]
    fn client_without_sideband_gets_only_report() {
        let (socket, peer) = UnixStream::pair().unwrap();
        let output = capture_output(PushClient { socket: &socket, has_sideband: false }, peer);

        assert_eq!(output, "000eunpack ok\n0000");
    }

    #[test]
    fn client_with_sideband_gets_progress_and_report_on_separate_channels() {
        let (socket, peer) = UnixStream::pair().unwrap();
        let output = capture_output(PushClient { socket: &socket, has_sideband: true }, peer);

        assert_eq!(output, "0007\x02hi0017\x01000eunpack ok\n00000000");
    }
}
