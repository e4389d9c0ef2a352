//! The request line that the operator receives: a token, and then the request.
//!
//! The operator reads it in two steps, so that an unauthenticated client can make it buffer only a small prefix.

use std::io;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use super::{async_codec::MAX_LINE_BYTES, codec};

/// This type does not implement `Debug`, which would print the token.
#[derive(Serialize, Deserialize)]
pub struct RequestEnvelope<R> {
    /// Must be the first field, so that it is within the [`RequestPrefix`].
    pub token: String,
    #[serde(rename = "call")]
    pub request: R,
}

/// The start of a request line, which is all that the operator reads before it has verified the token.
pub struct RequestPrefix(Vec<u8>);

impl RequestPrefix {
    /// Enough for the longest service account token.
    const MAX_BYTES: u64 = 20 << 10;

    pub async fn read(input: impl AsyncBufRead + Unpin) -> io::Result<Self> {
        let mut prefix = Vec::new();
        input.take(Self::MAX_BYTES).read_until(b'\n', &mut prefix).await?;
        Ok(Self(prefix))
    }

    /// Returns the value of the `token` field, or an empty string if there is none.
    pub fn extract_token(&self) -> &str {
        // The prefix may be incomplete JSON, so it is split at quotes. A token has no character that JSON escapes.
        let mut json_strings = self.0.split(|byte| *byte == b'"').skip(1).step_by(2);
        let token = json_strings.find(|key| *key == b"token").and_then(|_| json_strings.next());
        str::from_utf8(token.unwrap_or_default()).unwrap_or_default()
    }

    /// Reads the rest of the line from `input`, and returns the request.
    pub async fn read_request(self, input: impl AsyncBufRead + Unpin) -> io::Result<serde_json::Value> {
        let mut line = self.0;
        if !line.ends_with(b"\n") {
            input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
        }
        codec::decode::<RequestEnvelope<_>>(&line).map(|envelope| envelope.request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode_request(request: &str) -> Vec<u8> {
        codec::encode(&RequestEnvelope { token: "a.b.c".into(), request }).unwrap()
    }

    #[tokio::test]
    async fn prefix_of_long_request_is_bounded_and_contains_token() {
        let line = encode_request(&"x".repeat(100_000));

        let prefix = RequestPrefix::read(line.as_slice()).await.unwrap();

        assert_eq!(prefix.0.len() as u64, RequestPrefix::MAX_BYTES);
        assert_eq!(prefix.extract_token(), "a.b.c");
    }

    #[test]
    fn extract_token_returns_empty_string_without_token_field() {
        assert_eq!(RequestPrefix(br#"{"call":"begin"}"#.into()).extract_token(), "");
    }

    #[tokio::test]
    async fn read_request_completes_request_that_exceeds_prefix() {
        let request = "x".repeat(100_000);
        let line = encode_request(&request);
        let mut input = line.as_slice();
        let prefix = RequestPrefix::read(&mut input).await.unwrap();

        assert_eq!(prefix.read_request(input).await.unwrap(), request);
    }

    #[tokio::test]
    async fn read_request_leaves_bytes_after_short_request_unread() {
        let bytes = [encode_request("begin"), b"raw bytes\n".into()].concat();
        let mut input = bytes.as_slice();
        let prefix = RequestPrefix::read(&mut input).await.unwrap();

        prefix.read_request(&mut input).await.unwrap();

        assert_eq!(input, b"raw bytes\n");
    }
}
