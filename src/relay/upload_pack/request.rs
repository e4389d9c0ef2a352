//! Reads one protocol version 2 request from a fetching client, within size limits.

use gix::ObjectId;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{
    error::{Failure, Reason},
    protocol::pkt_line::{self, PREFIX_BYTES, PacketHeader},
    util::fair_semaphore::Permit,
};

/// Enough for 300,000 `want` lines.
const MAX_REQUEST_BYTES: usize = 16 << 20;
/// A larger request needs a permit, which bounds the memory use of concurrent requests.
const MAX_SMALL_REQUEST_BYTES: usize = 128 << 10;

pub struct UploadPackRequest {
    /// The raw request, including its pkt-line framing.
    pub bytes: Vec<u8>,
    _permit: Option<Permit>,
}

pub fn build_malformed_request_failure() -> Failure {
    Reason::ProtocolError.with_message("the relay accepts only git protocol version 2, which needs git 2.18 or later")
}

impl UploadPackRequest {
    /// Returns `None` if the client disconnects, or ends the session with an empty request. Awaits `acquire_permit`
    /// before reading more than [`MAX_SMALL_REQUEST_BYTES`].
    pub async fn read<F: Future<Output = Permit>>(
        client: &mut (impl AsyncRead + Unpin),
        acquire_permit: impl Fn() -> F,
    ) -> Result<Option<Self>, Failure> {
        let mut bytes = Vec::new();
        let mut permit = None;

        loop {
            let mut prefix = [0; PREFIX_BYTES];
            if client.read_exact(&mut prefix).await.is_err() {
                return Ok(None);
            }
            bytes.extend(prefix);

            let header = pkt_line::decode_prefix(&prefix).map_err(|_| build_malformed_request_failure())?;
            let payload_bytes = match header {
                PacketHeader::Flush => break,
                PacketHeader::Separator => continue,
                PacketHeader::Data { payload_bytes } => payload_bytes,
            };

            if bytes.len() > MAX_REQUEST_BYTES {
                let message = format!("the fetch request exceeds the limit of {MAX_REQUEST_BYTES} bytes");
                return Err(Reason::LimitExceeded.with_message(message));
            }
            if bytes.len() > MAX_SMALL_REQUEST_BYTES && permit.is_none() {
                permit = Some(acquire_permit().await);
            }

            let mut payload = client.take(payload_bytes.into());
            payload.read_to_end(&mut bytes).await.map_err(|_| build_malformed_request_failure())?;
        }

        if bytes.len() == PREFIX_BYTES {
            return Ok(None);
        }
        Ok(Some(Self { bytes, _permit: permit }))
    }

    /// Returns the remainder of each line that starts with `line_prefix`.
    pub fn iter_values<'a>(&'a self, line_prefix: &'a str) -> impl Iterator<Item = &'a [u8]> {
        pkt_line::iter_data_lines(&self.bytes).filter_map(move |line| line.text.strip_prefix(line_prefix.as_bytes()))
    }

    pub fn has_line(&self, text: &str) -> bool {
        pkt_line::iter_data_lines(&self.bytes).any(|line| line.text == text.as_bytes())
    }

    /// Returns true if the client has no objects and requests the full history.
    pub fn is_full_clone(&self) -> bool {
        ["have ", "deepen"].iter().all(|line_prefix| self.iter_values(line_prefix).next().is_none())
    }

    pub fn parse_wants(&self) -> Result<Vec<ObjectId>, Failure> {
        self.iter_values("want ")
            .map(|hex| ObjectId::from_hex(hex).map_err(|_| build_malformed_request_failure()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read_request(mut input: &[u8]) -> Result<Option<UploadPackRequest>, Failure> {
        UploadPackRequest::read(&mut input, std::future::pending::<Permit>).await
    }

    fn build_request(lines: &[&str]) -> UploadPackRequest {
        UploadPackRequest { bytes: pkt_line::encode_message(lines).unwrap(), _permit: None }
    }

    #[tokio::test]
    async fn read_returns_raw_bytes_up_to_flush_packet() {
        let request = read_request(b"0006a\n00010006b\n0000next").await.unwrap().unwrap();
        assert_eq!(request.bytes, b"0006a\n00010006b\n0000");
    }

    #[tokio::test]
    async fn read_returns_none_for_empty_request() {
        assert!(read_request(b"0000").await.unwrap().is_none());
    }

    #[tokio::test]
    async fn read_rejects_invalid_length_prefix() {
        assert_eq!(read_request(b"GET /").await.err().unwrap().reason, Reason::ProtocolError);
    }

    #[test]
    fn parse_wants_rejects_abbreviated_id() {
        assert!(build_request(&["want 1234567"]).parse_wants().is_err());
    }

    #[test]
    fn request_without_haves_or_depth_is_full_clone() {
        assert!(build_request(&["command=fetch", "done"]).is_full_clone());
    }

    #[test]
    fn request_with_depth_is_not_full_clone() {
        assert!(!build_request(&["command=fetch", "deepen 1", "done"]).is_full_clone());
    }
}
