//! Sends and receives the JSON lines of [`super::codec`] on an asynchronous connection.

use std::io;

use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::codec;

/// The maximum length of a request line or a response line.
pub(super) const MAX_LINE_BYTES: u64 = 1 << 20;

pub async fn read_message<T: DeserializeOwned>(input: impl AsyncBufRead + Unpin) -> io::Result<T> {
    let mut line = Vec::new();
    input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
    codec::decode(&line)
}

/// Writes `message` and flushes `output`.
pub async fn write_message(mut output: impl AsyncWrite + Unpin, message: &impl Serialize) -> io::Result<()> {
    output.write_all(&codec::encode(message)?).await?;
    output.flush().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn read_message_rejects_line_over_limit() {
        let line = codec::encode(&"x".repeat(MAX_LINE_BYTES as usize)).unwrap();

        let error = read_message::<String>(line.as_slice()).await.unwrap_err();

        assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
    }
}
