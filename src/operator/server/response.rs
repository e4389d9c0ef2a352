//! The server's response to a request: one JSON line, followed by an optional transfer of raw bytes.

use std::os::unix::net::UnixStream;

use super::work_upload::WorkUpload;
use crate::{protocol::OperatorResponse, snapshot::Stream};

pub struct Response {
    pub message: OperatorResponse,
    pub body: ResponseBody,
}

/// The transfer that follows the JSON line.
pub enum ResponseBody {
    Empty,
    SendStream(Stream),
    /// The client sends the upload's content, and a second JSON line reports whether the content was stored.
    ReceiveUpload(Box<WorkUpload>),
    /// Bytes are copied in both directions between the client and this socket.
    Splice(UnixStream),
}

impl Response {
    pub fn from_message(message: OperatorResponse) -> Self {
        Self { message, body: ResponseBody::Empty }
    }

    pub fn with_stream(message: OperatorResponse, stream: Stream) -> Self {
        Self { message, body: ResponseBody::SendStream(stream) }
    }
}
