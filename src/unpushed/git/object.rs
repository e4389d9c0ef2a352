//! The values that a read of a git object returns.

use gix::objs::Kind;

#[derive(Debug, PartialEq)]
pub struct Object {
    pub kind: Kind,
    pub data: Vec<u8>,
}

pub struct ObjectHeader {
    pub kind: Kind,
    /// The size of the uncompressed data, in bytes.
    pub size: u64,
}
