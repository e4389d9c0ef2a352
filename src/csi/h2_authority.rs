//! Rewrites the HTTP/2 `:authority` header in the kubelet's requests.
//!
//! During plugin registration the kubelet sends the socket's path as `:authority`, and the `h2` crate rejects a value
//! that is not a hostname. HPACK compresses headers against earlier headers, so every header block is decoded and
//! re-encoded.

use std::io;

use loona_hpack::{Decoder, Encoder};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream},
    net::UnixStream,
};

const BUFFER_BYTES: usize = 64 << 10;

const PREFACE_BYTES: u64 = 24;
const FRAME_HEADER_BYTES: usize = 9;
const HEADERS_FRAME_TYPE: u8 = 1;
const END_STREAM_FLAG: u8 = 1;
const END_HEADERS_FLAG: u8 = 4;

/// Spawns a proxy for `kubelet_socket`, and returns the stream that the gRPC server should use instead.
pub fn rewrite_authority(kubelet_socket: UnixStream) -> DuplexStream {
    let (proxy_stream, server_stream) = tokio::io::duplex(BUFFER_BYTES);

    tokio::spawn(async move {
        let (kubelet_reader, mut kubelet_writer) = kubelet_socket.into_split();
        let (mut server_reader, server_writer) = tokio::io::split(proxy_stream);

        // The connection closes as soon as either direction ends.
        tokio::select! {
            _ = forward_frames(kubelet_reader, server_writer) => {}
            _ = tokio::io::copy(&mut server_reader, &mut kubelet_writer) => {}
        }
    });
    server_stream
}

/// Copies the connection preface and then each frame, until `reader` ends or an error occurs.
async fn forward_frames(mut reader: impl AsyncRead + Unpin, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
    tokio::io::copy(&mut (&mut reader).take(PREFACE_BYTES), &mut writer).await?;

    let mut decoder = Decoder::new();
    let mut encoder = Encoder::new();
    loop {
        let mut frame_header = [0; FRAME_HEADER_BYTES];
        reader.read_exact(&mut frame_header).await?;
        let [length_high, length_middle, length_low, frame_type, flags, ..] = frame_header;

        let payload_length = u32::from_be_bytes([0, length_high, length_middle, length_low]);
        let mut payload = vec![0; payload_length as usize];
        reader.read_exact(&mut payload).await?;

        if frame_type == HEADERS_FRAME_TYPE {
            check_headers_flags(flags)?;
            payload = rewrite_header_block(&mut decoder, &mut encoder, &payload)?;
            frame_header[..3].copy_from_slice(&(payload.len() as u32).to_be_bytes()[1..]);
        }
        writer.write_all(&[&frame_header[..], &payload].concat()).await?;
    }
}

/// Fails for a HEADERS frame that has padding, a priority or a continuation. The kubelet never sends those.
fn check_headers_flags(flags: u8) -> io::Result<()> {
    if flags & !END_STREAM_FLAG != END_HEADERS_FLAG {
        return Err(io::Error::other(format!("unsupported flags {flags:#04x} in an HTTP/2 HEADERS frame")));
    }
    Ok(())
}

fn rewrite_header_block(decoder: &mut Decoder, encoder: &mut Encoder, block: &[u8]) -> io::Result<Vec<u8>> {
    let headers = decoder.decode(block).map_err(io::Error::other)?;
    let rewritten_headers = headers.iter().map(|(name, value)| match &name[..] {
        b":authority" => (&name[..], &b"localhost"[..]),
        _ => (&name[..], &value[..]),
    });
    Ok(encoder.encode(rewritten_headers))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    const DATA_FRAME_TYPE: u8 = 0;
    const PADDED_FLAG: u8 = 8;

    /// `payload` must be shorter than 256 bytes.
    fn build_frame(frame_type: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&[0, 0, payload.len() as u8, frame_type, flags, 0, 0, 0, 1], payload].concat()
    }

    fn build_headers_frame(flags: u8, authority: &str) -> Vec<u8> {
        let headers = [(":authority", authority), (":path", "/csi.v1.Identity/Probe")];
        let block = Encoder::new().encode(headers.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        build_frame(HEADERS_FRAME_TYPE, flags, &block)
    }

    /// Returns the bytes that the server receives after the preface.
    async fn forward_frame(frame: &[u8]) -> Vec<u8> {
        let mut output = Vec::new();
        forward_frames(&[PREFACE, frame].concat()[..], &mut output).await.unwrap_err();
        output.strip_prefix(PREFACE).unwrap().to_vec()
    }

    #[tokio::test]
    async fn forward_frames_replaces_socket_path_in_authority() {
        let output = forward_frame(&build_headers_frame(END_HEADERS_FLAG, "/var/lib/kubelet/plugin.sock")).await;
        assert_eq!(output, build_headers_frame(END_HEADERS_FLAG, "localhost"));
    }

    #[tokio::test]
    async fn forward_frames_copies_data_frame_unchanged() {
        let frame = build_frame(DATA_FRAME_TYPE, END_STREAM_FLAG, b"message");
        assert_eq!(forward_frame(&frame).await, frame);
    }

    #[tokio::test]
    async fn forward_frames_stops_at_padded_headers_frame() {
        assert!(forward_frame(&build_headers_frame(END_HEADERS_FLAG | PADDED_FLAG, "localhost")).await.is_empty());
    }
}
