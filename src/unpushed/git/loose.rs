//! Writes loose objects into a trusted git directory.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use gix::{
    ObjectId,
    objs::{Kind, encode::loose_header},
    zlib::{Compression, stream::deflate},
};

use super::object_store::get_loose_path;
use crate::snapshot::bytes_to_path;

/// Writes the object `id` under a temporary name and renames it, so that an interruption leaves no partial object.
pub fn write_loose_object(
    git_dir: &Path,
    id: ObjectId,
    kind: Kind,
    data: &[u8],
    compression: Compression,
) -> io::Result<()> {
    let mut compressor = deflate::Write::new(Vec::new(), compression);
    compressor.write_all(&loose_header(kind, data.len() as u64))?;
    compressor.write_all(data)?;
    compressor.flush()?;

    let path = git_dir.join(bytes_to_path(&get_loose_path(id)));
    fs::create_dir_all(path.parent().unwrap_or(git_dir))?;
    let temporary_path = path.with_file_name("tmp_obj_vitrine");
    fs::write(&temporary_path, compressor.into_inner())?;
    fs::rename(temporary_path, path)
}
