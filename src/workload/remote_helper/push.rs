//! Copies a push between the workload's git and the relay. It logs the commits that the remote accepts, so that they do
//! not count as unpushed work.

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    sync::Arc,
    thread,
};

use parking_lot::Mutex;

use super::fetch::BUFFER_BYTES;
use crate::{error::Failure, unpushed::PushLog};

pub fn relay_push(from_git: BufReader<File>, to_git: File, relay: UnixStream, log: PushLog) -> Result<(), Failure> {
    let log = Arc::new(Mutex::new(log));

    let request_log = log.clone();
    let request_socket = relay.try_clone()?;
    thread::spawn(move || {
        let _ = copy_and_observe(from_git, &request_socket, |chunk| request_log.lock().observe_request(chunk));
        request_socket.shutdown(Shutdown::Write)
    });

    // Git reports a truncated response itself.
    let _ = copy_and_observe(&relay, to_git, |chunk| log.lock().observe_response(chunk));
    Ok(())
}

/// Passes each chunk of `input` to `observe`, and then writes it to `output`.
///
/// `io::copy` would use `splice`, which holds a pipe's lock while it waits on the socket and stalls a two-way exchange.
pub fn copy_and_observe(mut input: impl Read, mut output: impl Write, observe: impl Fn(&[u8])) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let length = input.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }

        observe(&buffer[..length]);
        output.write_all(&buffer[..length])?;
    }
}
