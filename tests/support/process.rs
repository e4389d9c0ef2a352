//! A child process that a test interacts with while it runs, through pipes or a pseudoterminal.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::{command::build_wrapper_command, wait::wait_until_ok};

/// A child process. If it is still running on drop, it receives SIGTERM.
pub struct Process {
    child: Child,
    /// Stdout and stderr, interleaved in the order in which they were read.
    output: Arc<Mutex<Vec<u8>>>,
    reader_threads: Vec<JoinHandle<()>>,
}

pub struct ProcessExit {
    /// `None` if a signal terminated the process.
    pub exit_code: Option<i32>,
    pub output: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        // A shell's background job ignores SIGINT and SIGQUIT. `env` keeps the child from inheriting that setting.
        let mut wrapper = build_wrapper_command(command, "env");
        wrapper.arg("--default-signal=INT,QUIT").arg(command.get_program()).args(command.get_args());
        wrapper.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = wrapper.spawn().unwrap();

        let output = Arc::new(Mutex::new(Vec::new()));
        let reader_threads = vec![
            spawn_reader_thread(child.stdout.take().unwrap(), output.clone()),
            spawn_reader_thread(child.stderr.take().unwrap(), output.clone()),
        ];
        Self { child, output, reader_threads }
    }

    /// Starts `command` on a pseudoterminal of 40 rows and 160 columns, using `script` from util-linux.
    pub fn start_on_terminal(command: &Command) -> Self {
        let mut quoted_args = vec![quote_for_shell(command.get_program())];
        quoted_args.extend(command.get_args().map(quote_for_shell));
        let shell_command = format!("stty rows 40 cols 160; exec {}", quoted_args.join(" "));

        let mut wrapper = build_wrapper_command(command, "script");
        wrapper.args(["-qec", &shell_command, "/dev/null"]);
        wrapper.env("SHELL", "/bin/sh").env("TERM", "xterm");
        Self::start(&mut wrapper)
    }

    /// Returns what the process has written to stdout and stderr so far.
    pub fn get_output(&self) -> String {
        String::from_utf8_lossy(&self.output.lock()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_output(&self, expected_text: &str) {
        wait_until_ok(&format!("the output to contain {expected_text:?}"), || {
            let output = self.get_output();
            if output.contains(expected_text) { Ok(()) } else { Err(output) }
        });
    }

    pub fn write_stdin(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns the exit code and the complete output.
    #[track_caller]
    pub fn wait_for_exit(mut self) -> ProcessExit {
        let status = wait_until_ok("the process to exit", || {
            let status = self.child.try_wait().unwrap();
            status.ok_or_else(|| self.get_output())
        });

        for reader_thread in self.reader_threads.drain(..) {
            reader_thread.join().unwrap();
        }
        ProcessExit { exit_code: status.code(), output: self.get_output() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let is_running = matches!(self.child.try_wait(), Ok(None));
        if is_running {
            self.send_signal(Signal::TERM);
            _ = self.child.wait();
        }
    }
}

/// Spawns a thread that appends the data from `pipe` to `output`, until EOF or a read error.
fn spawn_reader_thread(mut pipe: impl Read + Send + 'static, output: Arc<Mutex<Vec<u8>>>) -> JoinHandle<()> {
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(byte_count @ 1..) = pipe.read(&mut buffer) {
            output.lock().extend(&buffer[..byte_count]);
        }
    })
}

fn quote_for_shell(argument: &OsStr) -> String {
    gix::quote::single(argument.to_str().unwrap().into()).to_string()
}
