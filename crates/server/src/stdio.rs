//! MCP on standard input and output, or streams like them: one message per line.

pub mod streams;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{future, io, mem};

use futures_util::future::BoxFuture;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use sovr_agent::secrets::Secrets;
use sovr_agent::{Agent, MemoryService};
use sovr_core::{Error, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::streams::{Input, Output};
use crate::ToolGroups;
use crate::connection::Connection;
use crate::groups::Group;
use crate::handler::Server;
use crate::wire::{Decoded, Frame};

/// How long a client that has closed our input may take to read the last answers.
pub(crate) const LAST_WRITES: Duration = Duration::from_secs(5);

/// What serves a client on this machine.
#[derive(Clone)]
pub struct LocalServer {
    pub agent: Arc<Agent>,
    pub memory: MemoryService,
    pub secrets: Secrets,
    pub groups: ToolGroups,
}

/// Writes the queued lines, until it is dropped.
pub(crate) struct Writer(JoinSet<io::Result<()>>);

/// Cancels a client's calls when dropped.
struct Calls(Arc<AtomicBool>);

impl LocalServer {
    /// Serves one client until it closes standard input or sends a signal, then shuts down.
    pub async fn serve_stdio(self) -> Result<()> {
        let (input, output, _modes_restored_on_return) = streams::open()?;
        let stop = stop_signal()?;
        let served = tokio::select! {
            served = self.serve(input, output) => served,
            () = stop => Ok(()),
        };
        self.shutdown().await;
        served
    }

    /// Serves one client until its input ends. Boxed, or each crate that awaits it would compile the
    /// whole server again.
    pub fn serve(&self, input: Input, output: Output) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.talk(input, output))
    }

    async fn talk(&self, input: Input, output: Output) -> Result<()> {
        let Self { agent, memory, secrets, groups } = self.clone();
        // A mistake in the Arkiv settings must not stop the wallet and the messages from working.
        if groups.contains(Group::MEMORY)
            && let Err(error) = memory.home().start_following()
        {
            tracing::warn!("{error}");
        }
        let (calls, (lines, writer)) = (Calls(Arc::default()), Lines::new(input, output));
        let connection = Connection::Local { agent, memory, secrets, groups };
        let served = match Server::new(connection, Arc::clone(&calls.0)).serve(lines).await {
            Ok(running) => running.waiting().await.map(drop).map_err(Error::internal),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(cause) => Err(broken(cause)),
        };
        writer.finish().await;
        served
    }

    /// Lets purchases arrive and sends finish, then wipes the keys.
    pub async fn shutdown(&self) {
        self.secrets.shutdown().await;
        self.agent.shutdown().await;
    }
}

/// Resolves at SIGINT or SIGTERM, which from now on no longer end the process. Clients send both on
/// quitting, and neither must cut a paid delivery short.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::internal)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::internal)?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

impl Writer {
    /// Lets the client read what is still queued.
    pub(crate) async fn finish(mut self) {
        if !matches!(
            tokio::time::timeout(LAST_WRITES, self.0.join_next()).await,
            Ok(Some(Ok(Ok(()))))
        ) {
            tracing::warn!("the client left without reading every answer");
        }
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

/// The only writer, so that a cancelled call can never leave half a line.
async fn write_lines(
    mut queued: mpsc::UnboundedReceiver<Vec<u8>>,
    mut output: Output,
) -> io::Result<()> {
    while let Some(line) = queued.recv().await {
        output.write_all(&line).await?;
        output.flush().await?;
    }
    Ok(())
}

fn broken(cause: impl std::fmt::Display) -> Error {
    Error::unavailable(
        format!("MCP on standard input and output failed: {cause}."),
        "Have an MCP client start this command.",
    )
}

/// Replaces rmcp's line transport, which rounds numbers and does not name a limit that is passed.
pub(crate) struct Lines {
    input: BufReader<Input>,
    /// Kept here because `receive` may be dropped in the middle of a line.
    frame: Frame,
    outbox: mpsc::UnboundedSender<Vec<u8>>,
    /// Whether we have sent the client a request, so that a response may come.
    has_asked: bool,
}

impl Lines {
    pub(crate) fn new(input: Input, output: Output) -> (Self, Writer) {
        let ((outbox, queued), mut writer) = (mpsc::unbounded_channel(), JoinSet::new());
        writer.spawn(write_lines(queued, output));
        let input = BufReader::new(input);
        (Self { input, frame: Frame::default(), outbox, has_asked: false }, Writer(writer))
    }

    /// The queue of whole lines for the client.
    pub(crate) fn outbox(&self) -> mpsc::UnboundedSender<Vec<u8>> {
        self.outbox.clone()
    }

    async fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        loop {
            let chunk = self.input.fill_buf().await?;
            if chunk.is_empty() {
                return Ok(Some(mem::take(&mut self.frame)).filter(|last| !last.is_empty()));
            }
            let newline = chunk.iter().position(|&byte| byte == b'\n');
            let end = newline.unwrap_or(chunk.len());
            self.frame.feed(&chunk[..end]);
            self.input.consume(end);
            if newline.is_some() {
                self.input.consume(1);
                return Ok(Some(mem::take(&mut self.frame)));
            }
        }
    }

    fn queue(&self, message: &ServerJsonRpcMessage) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.outbox.send(line).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Transport<RoleServer> for Lines {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.has_asked |= matches!(message, JsonRpcMessage::Request(_));
        future::ready(self.queue(&message))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            let frame = self.next_frame().await;
            let frame = frame.inspect_err(|cause| tracing::error!(%cause, "cannot read stdin"));
            match frame.ok()??.decode() {
                // Before the handshake, rmcp would end the session over a stray response.
                Decoded::Message(JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_))
                    if !self.has_asked => {}
                Decoded::Message(message) => return Some(message),
                Decoded::Refused(answer) => self.queue(&answer).ok()?,
                Decoded::Blank => {}
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
