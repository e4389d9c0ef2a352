//! Exec and attach sessions, which multiplex stdin, stdout, stderr and the terminal size over one WebSocket.
//! kube's own helper is not used, because it sends stdin in 4 KiB messages, which is too slow for a large asset.

use std::{
    cell::Cell,
    io::{self, Read},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::{Sink, SinkExt, Stream, StreamExt, TryStreamExt};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Status};
use kube::{Resource, api::AttachParams, core::Request};
use rustix::termios;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::{Instant, interval_at, timeout},
};
use tungstenite::Message;

use super::{container::Container, terminal::enable_raw_mode};
use crate::{cli::output, util::text::to_single_line};

// The first byte of each WebSocket message is its channel.
const STDIN_CHANNEL: u8 = 0;
const STDOUT_CHANNEL: u8 = 1;
const STDERR_CHANNEL: u8 = 2;
const STATUS_CHANNEL: u8 = 3;
const RESIZE_CHANNEL: u8 = 4;
const CLOSE_CHANNEL: u8 = 255;

const CLOSE_STDIN_MESSAGE: [u8; 2] = [CLOSE_CHANNEL, STDIN_CHANNEL];
const MAX_STDIN_CHUNK_BYTES: usize = 256 << 10;
const SEND_QUEUE_LENGTH: usize = 4;

/// The container runtime never reports the exit of a command that died with unread input, so a send could hang.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

/// Load balancers close idle connections, often after a minute. kubectl uses the same interval.
const PING_INTERVAL: Duration = Duration::from_secs(5);

pub type InputStream = Box<dyn Read + Send>;

/// A message to send, or the error from reading the input.
type QueuedMessage = io::Result<Vec<u8>>;

/// The input that an interactive command receives.
#[derive(Clone, Copy, PartialEq)]
pub enum InputMode {
    None,
    Stdin,
    Terminal,
}

pub struct ExecOutput {
    pub exit_code: u8,
    pub stdout: Vec<u8>,
}

#[derive(Clone, Copy)]
enum SessionKind<'a> {
    /// Runs one of Vitrine's own commands, which writes to stderr only when it has failed.
    ExecInternal {
        command: &'a [&'a str],
    },
    ExecInteractive {
        command: &'a [&'a str],
        input_mode: InputMode,
    },
    AttachStdin,
    AttachTerminal,
}

impl SessionKind<'_> {
    fn is_internal(self) -> bool {
        matches!(self, Self::ExecInternal { .. })
    }

    fn has_tty(self) -> bool {
        matches!(self, Self::AttachTerminal | Self::ExecInteractive { input_mode: InputMode::Terminal, .. })
    }

    fn has_stdout(self) -> bool {
        !matches!(self, Self::AttachStdin)
    }

    /// A TTY merges stderr into stdout.
    fn has_stderr(self) -> bool {
        self.has_stdout() && !self.has_tty()
    }
}

impl Container<'_> {
    /// Runs one of Vitrine's own commands and captures its stdout.
    /// Output on the command's stderr is forwarded to this process's stderr, and closes the command's stdin.
    pub async fn exec(&self, command: &[&str], input: Option<InputStream>) -> Result<ExecOutput> {
        let mut stdout = Vec::new();
        let capture_stdout = |bytes: &[u8]| {
            stdout.extend(bytes);
            Ok(())
        };

        let exit_code = self.run_session(SessionKind::ExecInternal { command }, input, capture_stdout).await?;
        Ok(ExecOutput { exit_code, stdout })
    }

    /// Runs `command` with this process's stdout and stderr, and returns its exit code.
    pub async fn exec_interactive(&self, command: &[&str], input_mode: InputMode) -> Result<u8> {
        let _raw_mode_guard = if input_mode == InputMode::Terminal { Some(enable_raw_mode()?) } else { None };
        let input: Option<InputStream> = match input_mode {
            InputMode::None => None,
            InputMode::Stdin | InputMode::Terminal => Some(Box::new(io::stdin())),
        };

        self.run_session(SessionKind::ExecInteractive { command, input_mode }, input, forward_stdout).await
    }

    /// Copies this process's stdin to the container, and returns when the session ends.
    pub async fn attach_stdin(&self) -> Result<()> {
        self.run_session(SessionKind::AttachStdin, Some(Box::new(io::stdin())), |_| Ok(())).await?;
        Ok(())
    }

    /// Attaches the terminal to the container until the container exits. Ctrl-C goes to the container.
    pub async fn attach_terminal(&self) -> Result<()> {
        let _raw_mode_guard = enable_raw_mode()?;
        self.run_session(SessionKind::AttachTerminal, Some(Box::new(io::stdin())), forward_stdout).await?;
        Ok(())
    }

    /// Returns the exit code of the remote process.
    async fn run_session(
        &self,
        kind: SessionKind<'_>,
        input: Option<InputStream>,
        handle_stdout: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<u8> {
        let params = AttachParams::default()
            .container(&self.name)
            .stdin(input.is_some())
            .stdout(kind.has_stdout())
            .stderr(kind.has_stderr())
            .tty(kind.has_tty());
        let request_builder = Request::new(Pod::url_path(&(), Some(&self.cluster.namespace)));
        let request = match kind {
            SessionKind::ExecInternal { command } | SessionKind::ExecInteractive { command, .. } => {
                request_builder.exec(&self.pod_name, command.iter().copied(), &params)?
            }
            SessionKind::AttachStdin | SessionKind::AttachTerminal => {
                request_builder.attach(&self.pod_name, &params)?
            }
        };
        let (mut sink, mut stream) = self.cluster.client.connect(request).await?.into_stream().split();

        let (queue_sender, mut queue_receiver) = mpsc::channel(SEND_QUEUE_LENGTH);
        if kind.has_tty() {
            tokio::spawn(queue_terminal_sizes(queue_sender.clone()));
        }
        if let Some(input) = input {
            // Not `spawn_blocking`: at shutdown, the runtime would wait for a pending read of the terminal.
            std::thread::spawn(move || queue_input(input, &queue_sender));
        }

        let session = Session { kind, pod_name: &self.pod_name, should_close_stdin: Cell::new(false) };
        tokio::select! {
            Err(error) = session.send_messages(&mut sink, &mut queue_receiver) => Err(error),
            result = session.receive_messages(&mut stream, handle_stdout) => result,
        }
    }
}

/// The state that the sending and receiving halves of a session share.
struct Session<'a> {
    kind: SessionKind<'a>,
    pod_name: &'a str,
    should_close_stdin: Cell<bool>,
}

impl Session<'_> {
    /// Sends queued messages and pings. Returns `Ok` when a send fails, because the remote process has then exited,
    /// and `receive_messages` reports its status.
    async fn send_messages(
        &self,
        sink: &mut (impl Sink<Message> + Unpin),
        queue: &mut mpsc::Receiver<QueuedMessage>,
    ) -> Result<()> {
        let send_timeout = if self.kind.is_internal() { SEND_TIMEOUT } else { Duration::MAX };
        let mut ping_timer = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
        let mut is_stdin_open = true;

        loop {
            let queued_message = tokio::select! {
                Some(message) = queue.recv(), if is_stdin_open => message,
                _ = ping_timer.tick() => match sink.send(Message::Ping(Default::default())).await {
                    Ok(()) => continue,
                    Err(_) => return Ok(()),
                },
            };

            is_stdin_open = !self.should_close_stdin.get();
            let message = if is_stdin_open { queued_message? } else { CLOSE_STDIN_MESSAGE.to_vec() };

            let send_result = timeout(send_timeout, sink.send(message.into()))
                .await
                .with_context(|| format!("pod {} has stopped reading its input", self.pod_name))?;
            if send_result.is_err() {
                return Ok(());
            }
        }
    }

    /// Handles the remote process's output until its status arrives, and returns its exit code.
    async fn receive_messages(
        &self,
        stream: &mut (impl Stream<Item = tungstenite::Result<Message>> + Unpin),
        mut handle_stdout: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<u8> {
        while let Some(message) = stream.try_next().await.context("the connection to the pod failed")? {
            if !message.is_binary() {
                continue;
            }
            match &message.into_data()[..] {
                [STDOUT_CHANNEL, bytes @ ..] => handle_stdout(bytes)?,
                [STDERR_CHANNEL, bytes @ ..] if !bytes.is_empty() => {
                    self.should_close_stdin.set(self.kind.is_internal());
                    output::write_stderr(bytes);
                }
                [STATUS_CHANNEL, status @ ..] if !status.is_empty() => {
                    return parse_exit_code(serde_json::from_slice(status)?);
                }
                _ => {}
            }
        }
        bail!("the connection to pod {} closed before the command exited", self.pod_name)
    }
}

fn forward_stdout(bytes: &[u8]) -> Result<()> {
    output::write_stdout(bytes)
}

/// Fails with the message of `status` if `status` has no exit code, as when the command could not be started.
fn parse_exit_code(status: Status) -> Result<u8> {
    if status.status.as_deref() == Some("Success") {
        return Ok(0);
    }

    let causes = status.details.and_then(|details| details.causes).unwrap_or_default();
    let exit_cause = causes.into_iter().find(|cause| cause.reason.as_deref() == Some("ExitCode"));
    let exit_code = exit_cause.and_then(|cause| cause.message?.parse().ok());
    exit_code.with_context(|| to_single_line(&status.message.unwrap_or_default()))
}

/// Queues the content of `input` as stdin messages, followed by a message that closes stdin. Blocks the thread.
fn queue_input(mut input: InputStream, queue: &mpsc::Sender<QueuedMessage>) {
    // The first byte stays the channel number, and each read fills the rest.
    let mut buffer = vec![STDIN_CHANNEL; 1 + MAX_STDIN_CHUNK_BYTES];

    let last_message = loop {
        match input.read(&mut buffer[1..]) {
            Ok(0) => break Ok(CLOSE_STDIN_MESSAGE.to_vec()),
            Ok(byte_count) => {
                if queue.blocking_send(Ok(buffer[..=byte_count].to_vec())).is_err() {
                    return;
                }
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => break Err(error),
        }
    };
    let _ = queue.blocking_send(last_message);
}

/// Queues the terminal's size now, and again after each SIGWINCH.
async fn queue_terminal_sizes(queue: mpsc::Sender<QueuedMessage>) -> Result<()> {
    let mut resize_signal = signal(SignalKind::window_change())?;
    loop {
        let size = termios::tcgetwinsize(io::stdin())?;
        let size_json = serde_json::json!({"Width": size.ws_col, "Height": size.ws_row}).to_string();
        queue.send(Ok([&[RESIZE_CHANNEL], size_json.as_bytes()].concat())).await?;

        resize_signal.recv().await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn parse_exit_code_returns_zero_for_success() {
        assert_eq!(parse_exit_code(from_value(json!({"status": "Success"})).unwrap()).unwrap(), 0);
    }

    #[test]
    fn parse_exit_code_reads_exit_code_cause() {
        let status = json!({"status": "Failure", "details": {"causes": [{"reason": "ExitCode", "message": "7"}]}});
        assert_eq!(parse_exit_code(from_value(status).unwrap()).unwrap(), 7);
    }

    #[test]
    fn parse_exit_code_without_cause_fails_with_status_message() {
        let status = json!({"status": "Failure", "message": "executable not found"});
        assert_eq!(parse_exit_code(from_value(status).unwrap()).unwrap_err().to_string(), "executable not found");
    }

    #[test]
    fn queue_input_prefixes_channel_and_closes_stdin() {
        let (sender, mut receiver) = mpsc::channel(SEND_QUEUE_LENGTH);
        queue_input(Box::new(&b"ab"[..]), &sender);

        assert_eq!(receiver.try_recv().unwrap().unwrap(), [STDIN_CHANNEL, b'a', b'b']);
        assert_eq!(receiver.try_recv().unwrap().unwrap(), CLOSE_STDIN_MESSAGE);
    }
}
