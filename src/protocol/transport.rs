//! The TLS and TCP settings of a connection to the operator, and the copying of raw bytes over that connection.

use std::{
    io::{self, Read},
    os::unix::net::UnixStream,
    sync::Arc,
    time::Duration,
};

use rustls::{ClientConfig, ConfigBuilder, ServerConfig, WantsVerifier, crypto::CryptoProvider};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::snapshot::Stream;

/// The buffer size for relaying a connection.
pub const BUFFER_BYTES: usize = 128 << 10;
/// The number of bytes that [`copy_stream`] reads in each blocking task.
const STREAM_CHUNK_BYTES: usize = 256 << 10;
/// How long [`copy_stream`] waits for the peer to accept one chunk.
const CHUNK_WRITE_TIMEOUT: Duration = Duration::from_secs(600);

const KEEPALIVE_IDLE_TIME: Duration = Duration::from_secs(5);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(2);
const KEEPALIVE_PROBE_COUNT: u32 = 5;

fn create_crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn create_client_tls_builder() -> io::Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    ClientConfig::builder_with_provider(create_crypto_provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)
}

pub fn create_server_tls_builder() -> io::Result<ConfigBuilder<ServerConfig, WantsVerifier>> {
    ServerConfig::builder_with_provider(create_crypto_provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)
}

/// Enables TCP keepalive and `TCP_NODELAY`. A response can take minutes, so a read timeout cannot detect a lost peer.
pub fn set_keepalive(socket: &tokio::net::TcpStream) -> io::Result<()> {
    let keepalive = socket2::TcpKeepalive::new()
        .with_time(KEEPALIVE_IDLE_TIME)
        .with_interval(KEEPALIVE_INTERVAL)
        .with_retries(KEEPALIVE_PROBE_COUNT);
    socket2::SockRef::from(socket).set_tcp_keepalive(&keepalive)?;
    socket.set_nodelay(true)
}

/// Copies the blocking stream `source` to `output`. A blocking thread is used only for each read, so a slow receiver
/// does not occupy one.
pub async fn copy_stream(source: Stream, output: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    let mut reader = ChunkReader { source, chunk: Vec::new() };
    loop {
        reader = tokio::task::spawn_blocking(move || reader.read_next_chunk()).await??;
        tokio::time::timeout(CHUNK_WRITE_TIMEOUT, output.write_all(&reader.chunk)).await??;

        let is_last_chunk = reader.chunk.len() < STREAM_CHUNK_BYTES;
        if is_last_chunk {
            return Ok(());
        }
    }
}

/// A stream and its buffer, which move into each blocking task and back.
struct ChunkReader {
    source: Stream,
    chunk: Vec<u8>,
}

impl ChunkReader {
    fn read_next_chunk(mut self) -> io::Result<Self> {
        self.chunk.clear();
        self.chunk.reserve(STREAM_CHUNK_BYTES);
        self.source.by_ref().take(STREAM_CHUNK_BYTES as u64).read_to_end(&mut self.chunk)?;
        Ok(self)
    }
}

/// Copies bytes in both directions between `connection` and `socket`, until both have reached end of file.
pub async fn copy_bidirectional(
    connection: &mut (impl AsyncRead + AsyncWrite + Unpin),
    socket: UnixStream,
) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let (mut connection_reader, mut connection_writer) = tokio::io::split(connection);
    let (mut socket_reader, mut socket_writer) = tokio::net::UnixStream::from_std(socket)?.into_split();

    tokio::join!(
        copy_or_drain(&mut connection_reader, &mut socket_writer),
        copy_or_drain(&mut socket_reader, &mut connection_writer)
    );
    Ok(())
}

/// Copies `input` to `output`, and then shuts `output` down. After a write error, the rest of `input` is read and
/// discarded, so that the sender finishes writing and then reads the receiver's error message.
async fn copy_or_drain(input: &mut (impl AsyncRead + Unpin), output: &mut (impl AsyncWrite + Unpin)) {
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut is_output_open = true;
    while let Ok(length @ 1..) = input.read(&mut buffer).await {
        if is_output_open {
            is_output_open = output.write_all(&buffer[..length]).await.is_ok() && output.flush().await.is_ok();
        }
    }
    let _ = output.shutdown().await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn copy_stream_copies_all_bytes_around_chunk_boundary() {
        for length in [0, STREAM_CHUNK_BYTES, STREAM_CHUNK_BYTES + 1] {
            let mut output = Vec::new();

            copy_stream(Box::new(io::Cursor::new(vec![7; length])), &mut output).await.unwrap();

            assert_eq!(output.len(), length);
        }
    }

    #[tokio::test]
    async fn copy_or_drain_consumes_input_after_output_closes() {
        let bytes = vec![0; 3 * BUFFER_BYTES];
        let mut input = bytes.as_slice();
        let (mut output, receiver) = tokio::io::duplex(1);
        drop(receiver);

        copy_or_drain(&mut input, &mut output).await;

        assert!(input.is_empty());
    }
}
