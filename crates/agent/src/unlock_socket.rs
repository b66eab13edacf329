//! How `sovr unlock` and `sovr lock` reach servers that hold keys themselves, such as `sovr serve`.
//!
//! Each server listens on a socket in the home's private `run/` folder for its identity, and on
//! another for the vault. A request is a JSON object, ended by closing the stream, and so is the
//! reply. Any process of this user can listen there too, so the owner's passphrase never goes this way.

use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sovr_core::{Address, Error, Result, Scope};
use sovr_home::{Home, files, sockets};
use sovr_keys::{Passphrase, Zeroizing};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

pub(crate) const AGENT_SUFFIX: &str = "sock";
pub(crate) const VAULT_SUFFIX: &str = "vault";
const MAX_MESSAGE_BYTES: usize = 16 << 10;
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// What one server did with a request.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    #[serde(rename = "unlocked")]
    Done,
    /// It holds another identity, and keeps it.
    OtherIdentity,
    Failed(String),
}

/// Unlocks what a socket is for or, without a passphrase, locks it. It gives `false` if that holds another identity.
type Unlock<T, F> = fn(Arc<T>, Address, Option<Passphrase>) -> F;

#[derive(Serialize, Deserialize)]
struct Request<P> {
    address: Address,
    passphrase: Option<P>,
}

/// Offers the passphrase to every server that runs on this home. `None` locks them. This blocks.
pub fn tell_running(
    home: &Home,
    scope: &Scope,
    passphrase: Option<&Passphrase>,
) -> Result<Vec<Reply>> {
    let passphrase = passphrase.map(Passphrase::expose);
    let mut request = Zeroizing::new(Vec::with_capacity(MAX_MESSAGE_BYTES));
    let fields = Request { address: scope.clone().into(), passphrase };
    serde_json::to_writer(&mut *request, &fields).map_err(Error::internal)?;

    let mut replies = Vec::new();
    for socket in sockets_for(home, scope)? {
        match ask(&socket, &request) {
            Ok(reply) => replies.push(reply),
            // Left by a server that was killed.
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                files::remove(&socket)?;
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => replies.push(Reply::Failed(format!("A server did not answer: {error}."))),
        }
    }
    Ok(replies)
}

/// Those that were killed count too.
pub fn count_running(home: &Home, scope: &Scope) -> Result<usize> {
    sockets_for(home, scope).map(|all| all.len())
}

/// Serves until it is dropped. A server that cannot listen still works in every other way.
pub(crate) fn listen<T, F: Future<Output = Result<bool>>>(
    home: &Home,
    suffix: &str,
    target: Weak<T>,
    unlock: Unlock<T, F>,
) -> impl Future<Output = ()> + use<T, F> {
    // Bound at once, so that a server which says it is ready can be unlocked.
    let bound = bind(home, suffix);
    async move {
        let (listener, _socket) = match bound {
            Ok(bound) => bound,
            Err(error) => return tracing::warn!("`sovr unlock` cannot reach this server. {error}"),
        };
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(Err(error)) = timeout(TIME_LIMIT, answer(stream, &target, unlock)).await {
                tracing::debug!("An unlock request broke off: {}", error.kind());
            }
        }
    }
}

/// Removes the socket's file when dropped.
struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        // If this fails, the next `sovr unlock` removes it.
        let _ = std::fs::remove_file(&self.0);
    }
}

fn sockets_for(home: &Home, scope: &Scope) -> Result<Vec<PathBuf>> {
    let suffix = if *scope == Scope::Home { VAULT_SUFFIX } else { AGENT_SUFFIX };
    let mut all = files::list(&home.run_folder())?;
    all.retain(|path| path.extension().is_some_and(|extension| extension == suffix));
    Ok(all)
}

fn bind(home: &Home, suffix: &str) -> Result<(UnixListener, SocketFile)> {
    let folder = home.run_folder();
    files::create_dir(&folder)?;
    let path = folder.join(format!("{}.{suffix}", sovr_keys::random_id()?));
    Ok((sockets::listen(&path)?, SocketFile(path)))
}

async fn answer<T, F: Future<Output = Result<bool>>>(
    mut stream: UnixStream,
    target: &Weak<T>,
    unlock: Unlock<T, F>,
) -> io::Result<()> {
    let mut request = Zeroizing::new(Vec::with_capacity(MAX_MESSAGE_BYTES + 1));
    (&mut stream).take(MAX_MESSAGE_BYTES as u64).read_to_end(&mut request).await?;
    let Request::<Passphrase> { address, passphrase } = serde_json::from_slice(&request)?;
    let target = target.upgrade().ok_or(ErrorKind::NotConnected)?;
    let reply = match unlock(target, address, passphrase).await {
        Ok(true) => Reply::Done,
        Ok(false) => Reply::OtherIdentity,
        Err(error) => Reply::Failed(error.to_string()),
    };
    stream.write_all(&serde_json::to_vec(&reply)?).await
}

fn ask(socket: &Path, request: &[u8]) -> io::Result<Reply> {
    let mut stream = sockets::connect(socket)?;
    stream.set_read_timeout(Some(TIME_LIMIT))?;
    stream.write_all(request)?;
    stream.shutdown(std::net::Shutdown::Write)?;
    Ok(serde_json::from_reader(stream.take(MAX_MESSAGE_BYTES as u64))?)
}
