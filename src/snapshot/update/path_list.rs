//! Reads and writes files of NUL-terminated paths.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    path::Path,
};

pub fn write_path(list: &mut impl Write, path: &[u8]) -> io::Result<()> {
    list.write_all(path)?;
    list.write_all(&[0])
}

pub fn read_path_list(list_path: &Path) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>> + use<>> {
    Ok(BufReader::new(File::open(list_path)?).split(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn path_with_newline_and_invalid_utf8_round_trips() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        write_path(&mut file, b"a\nb\xff").unwrap();

        let paths: Vec<_> = read_path_list(file.path()).unwrap().map(Result::unwrap).collect();

        assert_eq!(paths, [b"a\nb\xff"]);
    }
}
