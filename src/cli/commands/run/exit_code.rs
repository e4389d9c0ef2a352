//! The exit code that `vitrine run` uses in place of the workload's.

/// The workload never started. As with `docker run` and `env`, the code is one that workloads rarely use.
pub const EXIT_CODE_NOT_STARTED: u8 = 125;
