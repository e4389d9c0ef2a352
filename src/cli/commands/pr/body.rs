//! The flags `--body` and `--body-file`, which supply the text of a pull request or a comment.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::util::{markdown::MAX_OUTGOING_BYTES, text::escape_path};

/// More than the operator posts, so that it notices a longer body, truncates it and reports that.
const MAX_BODY_BYTES: usize = MAX_OUTGOING_BYTES + 2 * char::MAX_LEN_UTF8;

#[derive(clap::Args)]
pub struct BodyArgs {
    /// Body text, in Markdown
    #[arg(short, long, allow_hyphen_values = true)]
    body: Option<String>,
    /// Read the body text from this file, or from stdin for -
    #[arg(short = 'F', long, value_name = "FILE", conflicts_with = "body")]
    body_file: Option<PathBuf>,
}

impl BodyArgs {
    /// Returns the body, truncated to `MAX_BODY_BYTES`, or `None` if neither flag was given.
    pub fn read_body(self) -> Result<Option<String>> {
        let Some(path) = self.body_file else {
            return Ok(self.body.map(|body| body[..body.floor_char_boundary(MAX_BODY_BYTES)].into()));
        };

        let body = read_body_file(&path).with_context(|| format!("cannot read {}", escape_path(&path)))?;
        Ok(Some(body))
    }
}

fn read_body_file(path: &Path) -> io::Result<String> {
    let reader: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path)?),
    };

    let decoder = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).encoding(None).build(reader);
    let mut bytes = Vec::new();
    decoder.take(MAX_BODY_BYTES as u64).read_to_end(&mut bytes)?;

    // The limit can split a character.
    if let Err(error) = str::from_utf8(&bytes)
        && error.valid_up_to() > MAX_OUTGOING_BYTES
    {
        bytes.truncate(error.valid_up_to());
    }
    io::read_to_string(bytes.as_slice())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn read_body_truncates_oversized_body() {
        let args = BodyArgs { body: Some("x".repeat(MAX_BODY_BYTES + 1)), body_file: None };
        assert_eq!(args.read_body().unwrap().unwrap().len(), MAX_BODY_BYTES);
    }

    #[test]
    fn read_body_file_truncates_at_character() {
        for prefix in ["", "a", "ab"] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(file.path(), format!("{prefix}{}", "\u{4e2d}".repeat(MAX_BODY_BYTES))).unwrap();

            let body = read_body_file(file.path()).unwrap();
            assert!(body.len() > MAX_OUTGOING_BYTES && body.ends_with('\u{4e2d}'));
        }
    }

    #[test]
    fn read_body_file_strips_byte_order_mark() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), "\u{feff}Fixes #1").unwrap();

        assert_eq!(read_body_file(file.path()).unwrap(), "Fixes #1");
    }
}
