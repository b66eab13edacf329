//! Carries one client's MCP to the holder. While there is none, a locked server in this process
//! answers, so a lock, an unlock or a crash needs no restart of the client.

mod calls;
mod servers;

use std::time::Duration;

use sovr_core::Result;
use sovr_server::MAX_MEBIBYTES;
use sovr_server::streams::{Input, Output};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::{self, Receiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

use self::calls::{Calls, Line};
pub(crate) use self::servers::Servers;

/// A client that only listens for mail must find a new holder too.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How long a client that has closed our input may take to read the last answers.
const LAST_WRITES: Duration = Duration::from_secs(5);

struct Forwarder {
    servers: Servers,
    server: Server,
    calls: Calls,
    to_client: UnboundedSender<Line>,
}

struct Server {
    input: Output,
    lines: Receiver<Line>,
    _reader: JoinSet<()>,
}

/// Starts with `holder`, if there is one. It ends with the client's input, or at `stop`.
pub(crate) async fn forward(
    mut servers: Servers,
    holder: Option<(Input, Output)>,
    (input, mut output): (Input, Output),
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let server = Server::new(holder.map_or_else(|| servers.local(), Ok)?);
    // Unbounded, so that a client which writes before it reads cannot block the server.
    let ((to_client, mut queued), mut writer) = (mpsc::unbounded_channel::<Line>(), JoinSet::new());
    writer.spawn(async move {
        while let Some(line) = queued.recv().await {
            output.write_all(&line).await.ok()?;
            output.flush().await.ok()?;
        }
        Some(())
    });
    let mut forwarder = Forwarder { servers, server, calls: Calls::default(), to_client };
    let carried = tokio::select! {
        carried = forwarder.carry(input) => carried,
        () = stop => Ok(()),
    };
    let Forwarder { servers, server, to_client, .. } = forwarder;
    drop((server, to_client));
    let _ = timeout(LAST_WRITES, writer.join_next()).await;
    servers.finish().await;
    carried
}

impl Forwarder {
    async fn carry(&mut self, input: Input) -> Result<()> {
        // The server refuses a longer line, and says why.
        let (mut requests, _reader) = read_lines(input, (MAX_MEBIBYTES as u64 + 1) << 20);
        let (mut looks, mut is_mid_line) =
            (interval_at(Instant::now() + LOOK_EVERY, LOOK_EVERY), false);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                line = self.server.lines.recv() => match line {
                    Some(line) => self.pass_to_client(line),
                    // Only a failed handshake ends a server in this process.
                    None if self.servers.is_local() => return Ok(()),
                    None => self.replace_holder().await?,
                },
                line = requests.recv() => {
                    let Some(line) = line else { break };
                    if std::mem::replace(&mut is_mid_line, !line.ends_with(b"\n")) {
                        let _ = self.server.input.write_all(&line).await;
                    } else {
                        self.look_for_holder().await;
                        self.pass_to_server(line).await?;
                    }
                }
                _ = looks.tick(), if self.servers.is_local() && !is_mid_line => self.look_for_holder().await,
            }
        }
        let _ = self.server.input.shutdown().await;
        while let Some(line) = self.server.lines.recv().await {
            self.pass_to_client(line);
        }
        Ok(())
    }

    fn pass_to_client(&mut self, line: Line) {
        // A holder that dies may leave half a line.
        let whole = Some(line).filter(|line| line.ends_with(b"\n"));
        whole.and_then(|line| self.calls.for_client(line)).map(|line| self.to_client.send(line));
    }

    async fn pass_to_server(&mut self, line: Line) -> Result<()> {
        let Some(line) = self.calls.for_server(line) else { return Ok(()) };
        if self.server.input.write_all(&line).await.is_ok() || self.servers.is_local() {
            return Ok(());
        }
        // The holder had gone before this came, so it is safe to give to the next server.
        let is_request = self.calls.take_back(&line);
        while let Some(line) = self.server.lines.recv().await {
            self.pass_to_client(line);
        }
        self.replace_holder().await?;
        if is_request && let Some(line) = self.calls.for_server(line) {
            let _ = self.server.input.write_all(&line).await;
        }
        Ok(())
    }

    async fn look_for_holder(&mut self) {
        if self.servers.is_local()
            && self.calls.is_idle()
            && let Some(holder) = self.servers.holder().await
        {
            self.change_to(holder).await;
        }
    }

    async fn replace_holder(&mut self) -> Result<()> {
        let next = self.servers.holder().await.map_or_else(|| self.servers.local(), Ok)?;
        self.change_to(next).await;
        Ok(())
    }

    async fn change_to(&mut self, streams: (Input, Output)) {
        self.server = Server::new(streams);
        let (for_client, for_server) = self.calls.change_server();
        for_client.into_iter().for_each(|line| drop(self.to_client.send(line)));
        // If this one has gone too, the end of its output says so.
        let _ = self.server.input.write_all(&for_server.concat()).await;
    }
}

impl Server {
    fn new((output, input): (Input, Output)) -> Self {
        let (lines, _reader) = read_lines(output, u64::MAX);
        Self { input, lines, _reader }
    }
}

/// A line that is longer than `limit` comes in pieces. Dropping the set ends the reading.
fn read_lines(input: Input, limit: u64) -> (Receiver<Line>, JoinSet<()>) {
    let ((sender, lines), mut reader, mut input) =
        (mpsc::channel(1), JoinSet::new(), BufReader::new(input));
    reader.spawn(async move {
        loop {
            let mut line = Vec::new();
            let length = (&mut input).take(limit).read_until(b'\n', &mut line).await.unwrap_or(0);
            if length == 0 || sender.send(line).await.is_err() {
                return;
            }
        }
    });
    (lines, reader)
}
