//! Concatenates streams that are opened lazily, so that only one is open at a time.

use std::io::{self, Read};

use super::format::Stream;

struct ChainedReader<I> {
    current: Stream,
    remaining: I,
}

/// Returns the concatenation of `streams`. An error from the iterator becomes a read error.
pub fn chain_streams(streams: impl Iterator<Item = io::Result<Stream>> + Send + 'static) -> Stream {
    Box::new(ChainedReader { current: Box::new(io::empty()), remaining: streams })
}

impl<I: Iterator<Item = io::Result<Stream>>> Read for ChainedReader<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let bytes_read = self.current.read(buffer)?;
            if bytes_read > 0 || buffer.is_empty() {
                return Ok(bytes_read);
            }

            match self.remaining.next() {
                Some(next) => self.current = next?,
                None => return Ok(0),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open_text(text: &'static str) -> io::Result<Stream> {
        Ok(Box::new(text.as_bytes()))
    }

    #[test]
    fn chain_streams_continues_after_empty_stream() {
        let chained = chain_streams(["a", "", "b"].into_iter().map(open_text));

        assert_eq!(io::read_to_string(chained).unwrap(), "ab");
    }

    #[test]
    fn chain_streams_returns_open_error_from_read() {
        let chained = chain_streams([open_text("a"), Err(io::ErrorKind::NotFound.into())].into_iter());

        assert_eq!(io::read_to_string(chained).unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
