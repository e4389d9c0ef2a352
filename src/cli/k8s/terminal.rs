//! Puts the local terminal into raw mode for the duration of an exec or attach session.

use std::io;

use rustix::termios::{self, OptionalActions, Termios};

/// Restores the terminal's settings when dropped.
pub struct RawModeGuard {
    original_settings: Termios,
}

pub fn enable_raw_mode() -> io::Result<RawModeGuard> {
    let original_settings = termios::tcgetattr(io::stdin())?;

    let mut raw_settings = original_settings.clone();
    raw_settings.make_raw();
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw_settings)?;
    Ok(RawModeGuard { original_settings })
}

impl Drop for RawModeGuard {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.original_settings);
    }
}
