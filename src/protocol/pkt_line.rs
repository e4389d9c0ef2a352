//! Git's pkt-line framing, as used by the relay and by the workload's remote helper.
//!
//! Each packet starts with four hexadecimal digits that give its length. A request is a sequence of packets that ends
//! with a flush packet.

use std::io::{self, Read};

use gix_transport::packetline::{
    PacketLineRef,
    blocking_io::encode,
    decode::{PacketLineOrWantedSize, hex_prefix},
};

pub const PREFIX_BYTES: usize = 4;

#[derive(Debug, PartialEq)]
pub enum PacketHeader {
    /// The packet `0000`, which ends a request.
    Flush,
    /// A delimiter or response-end packet. Neither has a payload.
    Separator,
    Data {
        payload_bytes: u16,
    },
}

/// A packet that has a payload.
#[derive(Debug, PartialEq)]
pub struct DataLine<'a> {
    /// The position of the packet's length prefix in the request.
    pub offset: usize,
    /// The payload, without a trailing newline.
    pub text: &'a [u8],
}

pub fn decode_prefix(prefix: &[u8; PREFIX_BYTES]) -> io::Result<PacketHeader> {
    Ok(match hex_prefix(prefix).map_err(io::Error::other)? {
        PacketLineOrWantedSize::Line(PacketLineRef::Flush) => PacketHeader::Flush,
        PacketLineOrWantedSize::Line(_) => PacketHeader::Separator,
        PacketLineOrWantedSize::Wanted(payload_bytes) => PacketHeader::Data { payload_bytes },
    })
}

/// Reads one request from `input`, and returns its raw bytes including the flush packet. The size is not limited.
pub fn read_request(mut input: impl Read) -> io::Result<Vec<u8>> {
    let mut request = Vec::new();
    loop {
        let mut prefix = [0; PREFIX_BYTES];
        input.read_exact(&mut prefix)?;
        request.extend(prefix);

        match decode_prefix(&prefix)? {
            PacketHeader::Flush => return Ok(request),
            PacketHeader::Separator => {}
            PacketHeader::Data { payload_bytes } => {
                let payload_offset = request.len();
                request.resize(payload_offset + usize::from(payload_bytes), 0);
                input.read_exact(&mut request[payload_offset..])?;
            }
        }
    }
}

/// Iterates over the packets of `request` that have a payload. Stops at the first malformed or truncated packet.
pub fn iter_data_lines(request: &[u8]) -> impl Iterator<Item = DataLine<'_>> {
    let mut remaining = request;
    std::iter::from_fn(move || {
        loop {
            let offset = request.len() - remaining.len();
            let (prefix, after_prefix) = remaining.split_first_chunk()?;
            let PacketHeader::Data { payload_bytes } = decode_prefix(prefix).ok()? else {
                remaining = after_prefix;
                continue;
            };

            let (payload, after_payload) = after_prefix.split_at_checked(payload_bytes.into())?;
            remaining = after_payload;
            return Some(DataLine { offset, text: payload.trim_suffix(b"\n") });
        }
    })
}

/// Encodes each of `lines` as a packet that ends with a newline, and appends a flush packet.
pub fn encode_message(lines: impl IntoIterator<Item = impl AsRef<[u8]>>) -> io::Result<Vec<u8>> {
    let mut message = Vec::new();
    for line in lines {
        encode::text_to_write(line.as_ref(), &mut message)?;
    }
    encode::flush_to_write(&mut message)?;
    Ok(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decode_prefix_excludes_prefix_from_payload_length() {
        assert_eq!(decode_prefix(b"0009").unwrap(), PacketHeader::Data { payload_bytes: 5 });
    }

    #[test]
    fn decode_prefix_rejects_non_hexadecimal_digits() {
        assert!(decode_prefix(b"GET ").is_err());
    }

    #[test]
    fn read_request_stops_after_flush_packet() {
        let mut input = &b"0006a\n00010006b\n0000next"[..];

        assert_eq!(read_request(&mut input).unwrap(), b"0006a\n00010006b\n0000");
        assert_eq!(input, b"next");
    }

    #[test]
    fn read_request_fails_on_truncated_payload() {
        assert_eq!(read_request(&b"0009do"[..]).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }

    #[test]
    fn iter_data_lines_skips_packets_without_payload() {
        let lines: Vec<_> = iter_data_lines(b"0006a\n00010005b0000").collect();
        assert_eq!(lines, [DataLine { offset: 0, text: b"a" }, DataLine { offset: 10, text: b"b" }]);
    }

    #[test]
    fn encode_message_appends_newlines_and_flush_packet() {
        assert_eq!(encode_message(["a", "done"]).unwrap(), b"0006a\n0009done\n0000");
    }
}
