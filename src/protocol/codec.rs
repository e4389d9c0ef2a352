//! Encodes each message as one line of JSON, and sends and receives such lines on a blocking connection.

use std::io::{self, BufRead, Read, Write};

use serde::{Serialize, de::DeserializeOwned};

const MAX_UNBUFFERED_LINE_BYTES: u64 = 64 << 10;

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// Fails with `UnexpectedEof` unless `line` ends with a newline.
pub fn decode<T: DeserializeOwned>(line: &[u8]) -> io::Result<T> {
    if !line.ends_with(b"\n") {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed before the end of a message"));
    }
    Ok(serde_json::from_slice(line)?)
}

pub fn send(mut output: impl Write, message: &impl Serialize) -> io::Result<()> {
    output.write_all(&encode(message)?)
}

/// Reads one message. Fails with `UnexpectedEof` if its line, including the newline, is longer than `max_bytes`.
pub fn receive<T: DeserializeOwned>(input: impl BufRead, max_bytes: u64) -> io::Result<T> {
    let mut line = Vec::new();
    input.take(max_bytes).read_until(b'\n', &mut line)?;
    decode(&line)
}

/// Reads one message byte by byte, so that the data after it stays in `input` for the next reader.
pub fn receive_unbuffered<T: DeserializeOwned>(input: impl Read) -> io::Result<T> {
    receive(io::BufReader::with_capacity(1, input), MAX_UNBUFFERED_LINE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn string_with_newline_is_encoded_as_one_line() {
        assert_eq!(encode(&"a\nb").unwrap(), b"\"a\\nb\"\n");
    }

    #[test]
    fn decode_rejects_valid_json_without_newline() {
        assert_eq!(decode::<u32>(b"12").unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }

    #[test]
    fn receive_enforces_max_bytes() {
        let line = b"123\n".as_slice();

        assert_eq!(receive::<u32>(line, 4).unwrap(), 123);
        assert!(receive::<u32>(line, 3).is_err());
    }

    #[test]
    fn receive_unbuffered_leaves_following_bytes_unread() {
        let mut input = b"1\nraw bytes".as_slice();

        receive_unbuffered::<u32>(&mut input).unwrap();

        assert_eq!(input, b"raw bytes");
    }
}
