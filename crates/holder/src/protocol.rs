//! What is said on a holder's socket: one line of JSON each way and then, for a client, MCP or HTTP.
//!
//! Any process of this user can dial the socket, or listen in its place. So no request loosens
//! anything, and none holds a passphrase or a key.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sovr_agent::secrets::Place;
use sovr_core::text::printable;
use sovr_core::{Code, Error, Result};
use sovr_home::{IdentityDir, sockets};
use sovr_server::ToolGroups;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::settings::Claim;

const MAX_LINE_BYTES: u64 = 8 << 20;
/// Longer than a holder takes to let its sends finish.
const TIME_LIMIT: Duration = Duration::from_secs(15);
const HANG_UP_POLL: Duration = Duration::from_millis(100);
pub(crate) const UNLOCK_AGAIN: &str =
    "Ask the owner to run `sovr unlock` again in a terminal. Do not ask for the passphrase.";

pub(crate) type Connection = BufReader<UnixStream>;

/// Keep [`Claim`], `Status` and `End` as they are, so that any version can end any holder.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// MCP follows.
    Serve(Claim, Value),
    /// Keeps a holder of [`Lifetime::WhileRun`] for as long as this connection lasts.
    Lease(Claim),
    Status,
    /// It is answered once the keys are wiped.
    End,
    LockVault,
    ConsoleLink(LinkRequest),
    YieldConsole,
    /// As `Lease`, with only the asker's version, since the proxy depends on no other setting.
    LeaseForProxy(String),
    /// With the asker's version, and what it wants.
    Placeholders(String, Value),
    /// With the asker's version, and its run. HTTP follows.
    Proxy(String, Value),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LinkRequest {
    pub nonce: String,
    pub public: Option<String>,
}

/// The second part of [`Request::Serve`], which is read only once the versions agree.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Client {
    pub tools: ToolGroups,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Lifetime {
    UntilLocked,
    /// In milliseconds since 1970.
    Until(i64),
    WhileRun,
}

/// A holder that runs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Held {
    pub pid: u32,
    pub lifetime: Lifetime,
}

/// The kind of the error for a socket that nothing listens on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Crashed;

#[derive(Deserialize)]
pub(crate) struct Refusal {
    code: Code,
    message: String,
    hint: String,
}

pub async fn held(dir: &IdentityDir) -> Option<Held> {
    ask(dir, &Request::Status).await.ok().flatten().map(|(held, _)| held)
}

pub(crate) fn socket_of(dir: &IdentityDir) -> PathBuf {
    dir.home().run_folder().join(format!("{}.holder", dir.address()))
}

/// `None` if this identity has no holder.
pub(crate) async fn ask<T: DeserializeOwned>(
    dir: &IdentityDir,
    request: &Request,
) -> Result<Option<(T, Connection)>> {
    let Some(mut connection) = dial(&socket_of(dir))? else { return Ok(None) };
    Ok(exchange(&mut connection, request).await?.map(|answer| (answer, connection)))
}

pub(crate) fn dial(socket: &Path) -> Result<Option<Connection>> {
    let stream = sockets::connect(socket).and_then(|stream| {
        stream.set_nonblocking(true)?;
        UnixStream::from_std(stream)
    });
    match stream {
        Ok(stream) => Ok(Some(BufReader::new(stream))),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => {
            let message = "The process that held the keys has gone, as after a crash or a reboot.";
            Err(Error::new(Code::Locked, message, UNLOCK_AGAIN).with_kind(Crashed))
        }
        Err(cause) => Err(silent(cause)),
    }
}

/// `None` if the other side ends meanwhile.
pub(crate) async fn exchange<T: DeserializeOwned>(
    connection: &mut Connection,
    request: &impl Serialize,
) -> Result<Option<T>> {
    let exchange = async {
        send(connection, request).await?;
        receive::<Result<T, Refusal>>(connection).await
    };
    match tokio::time::timeout(TIME_LIMIT, exchange).await.map_err(silent)? {
        Ok(answer) => answer.map(Some).map_err(Error::from),
        Err(cause) if cause.kind() == ErrorKind::InvalidData => Err(silent(cause)),
        Err(_) => Ok(None),
    }
}

pub(crate) async fn receive<T: DeserializeOwned>(connection: &mut Connection) -> io::Result<T> {
    let mut line = Vec::new();
    connection.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}

pub(crate) async fn answer<T: Serialize>(connection: &mut Connection, answer: &Result<T>) {
    // Whoever asked may have gone.
    let _ = send(connection, answer).await;
}

/// Ends once the other side has closed both directions. One that has only ended its input still
/// waits for answers.
pub(crate) fn hung_up(connection: &Connection) -> impl Future<Output = ()> + use<> {
    let socket = connection.get_ref().as_fd().try_clone_to_owned();
    async move {
        let Ok(socket) = socket else { return std::future::pending().await };
        while poll(&mut [PollFd::new(&socket, PollFlags::empty())], Some(&Timespec::default()))
            != Ok(1)
        {
            tokio::time::sleep(HANG_UP_POLL).await;
        }
    }
}

async fn send(connection: &mut Connection, message: &impl Serialize) -> io::Result<()> {
    connection.write_all(format!("{}\n", json!(message)).as_bytes()).await
}

fn silent(cause: impl std::fmt::Display) -> Error {
    Error::unavailable(
        format!("The process that holds the keys does not answer: {cause}."),
        UNLOCK_AGAIN,
    )
}

impl From<Refusal> for Error {
    fn from(Refusal { code, message, hint }: Refusal) -> Self {
        Self::new(code, printable(&message, 1000), printable(&hint, 1000))
    }
}
