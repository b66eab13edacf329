//! The holder itself: it serves clients on a socket until it is locked, frozen or replaced.

pub(crate) mod console;
mod proxy;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sovr_agent::secrets::Secrets;
use sovr_agent::{Agent, MemoryService, Unlocking};
use sovr_core::{Code, Error, Moment, Result, lock};
use sovr_gate::Freeze;
use sovr_home::{Home, IdentityDir, clock, files, sockets};
use sovr_keys::Phrase;
use sovr_secrets::RemoteSettings;
use sovr_server::{LocalServer, ToolGroups, stop_signal};
use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};

use self::console::HeldConsole;
use crate::Program;
use crate::protocol::{self, Client, Connection, Held, Lifetime, Request, UNLOCK_AGAIN, answer};
use crate::settings::{Claim, Settings};
use crate::start::{Handover, Starter};

/// The hidden command of `sovr` that runs [`hold`].
pub const COMMAND: &str = "holder";
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// For the answers to calls that a freeze or the lock tool has ended.
const LAST_ANSWERS: Duration = Duration::from_secs(1);
/// For `sovr run` to take its first lease.
const FIRST_LEASE_MS: i64 = 10_000;

struct Holder {
    dir: IdentityDir,
    server: LocalServer,
    settings: Settings,
    console: HeldConsole,
    lifetime: Lifetime,
    started: Moment,
    leases: AtomicUsize,
    was_leased: AtomicBool,
    /// Those who asked for the end, and wait for it.
    enders: Mutex<Vec<Connection>>,
    changed: Notify,
}

/// Deleting or replacing the file ends the holder.
struct Socket {
    listener: UnixListener,
    path: PathBuf,
    inode: u64,
}

/// Runs in the process that `sovr unlock` or `sovr run` started.
pub fn hold(home: &Home, program: &Program) -> Result<()> {
    let (starter, handover) = Starter::meet()?;
    sovr_owner::notices::desktop::turn_on();
    sovr_home::block_on(async {
        let stop = stop_signal()?;
        let opened = Holder::open(home, program, handover).await;
        starter.report(&opened);
        let (holder, socket) = opened?;
        Arc::new(holder).serve(socket, stop).await;
        Ok(())
    })
}

impl Holder {
    async fn open(home: &Home, program: &Program, handover: Handover) -> Result<(Self, Socket)> {
        let Handover { address, words, vault_words, owner, lifetime } = handover;
        owner.into_iter().try_for_each(|owner| home.expect_owner(owner))?;
        let dir = home.identity(&address);
        let settings = Settings::read(&dir, &Claim::of_this_process(program, Some(home)))?;
        let agent = Agent::start(home.clone(), Some(address.as_str()), Unlocking::OwnerOnly)?;
        agent.unlock_with(Phrase::parse(&words)?).await?;
        let secrets = Secrets::start(&agent, home, RemoteSettings::load()?);
        if let Some(words) = vault_words {
            secrets.unlock_vault(Phrase::parse(&words)?).await?;
        }
        let (memory, groups) = (MemoryService::open(home), ToolGroups::default());
        // Otherwise it would keep the folder that it was started in from being unmounted.
        std::env::set_current_dir("/").map_err(Error::internal)?;
        let (console, socket) = (HeldConsole::new(&dir), Socket::bind(&dir)?);
        console.keep_up().await;
        let (server, started) = (LocalServer { agent, memory, secrets, groups }, clock::now());
        let (leases, was_leased, enders, changed) = Default::default();
        Ok((
            Self {
                dir,
                server,
                settings,
                console,
                lifetime,
                started,
                leases,
                was_leased,
                enders,
                changed,
            },
            socket,
        ))
    }

    async fn serve(self: Arc<Self>, socket: Socket, stop: impl Future<Output = ()>) {
        let (mut clients, mut stop, mut looks) =
            (JoinSet::new(), std::pin::pin!(stop), interval(LOOK_EVERY));
        while !self.is_over() && socket.is_ours() {
            tokio::select! {
                accepted = socket.listener.accept() => match accepted {
                    Ok((stream, _)) => _ = clients.spawn(self.clone().attend(Connection::new(stream))),
                    Err(_) => sleep(LOOK_EVERY).await,
                },
                Some(_) = clients.join_next() => {}
                _ = looks.tick() => self.console.keep_up().await,
                () = self.changed.notified() => {}
                () = &mut stop => break,
            }
        }
        drop(socket);
        let is_frozen = !self.server.agent.is_unlocked() && Freeze::read(&self.dir).is_some();
        if !is_frozen {
            self.console.stop().await;
        }
        self.server.secrets.lock_vault();
        if !self.server.agent.is_unlocked() {
            let _ =
                timeout(LAST_ANSWERS, async { while clients.join_next().await.is_some() {} }).await;
        }
        clients.shutdown().await;
        if let Err(error) = self.server.agent.close().await {
            tracing::warn!("{error}");
        }
        let enders = std::mem::take(&mut *lock(&self.enders));
        for mut ender in enders {
            answer(&mut ender, &Ok(())).await;
        }
        if self.has_lapsed() {
            let dir = self.dir.clone();
            let _ = sovr_home::blocking(move || crate::unlock::lock_servers(&dir)).await;
        }
        if is_frozen {
            tokio::select! {
                () = self.outlast_logins() => {}
                () = &mut stop => {}
            }
            self.console.stop().await;
        }
        self.server.shutdown().await;
    }

    /// With no keys left. An owner who froze from the console, or is told of a freeze, needs it still.
    async fn outlast_logins(&self) {
        let is_replaced = || protocol::socket_of(&self.dir).exists();
        while self.console.has_logins().await && !is_replaced() && !self.has_lapsed() {
            sleep(LOOK_EVERY).await;
        }
    }

    fn is_over(&self) -> bool {
        let is_unwanted = self.lifetime == Lifetime::WhileRun
            && self.leases.load(Relaxed) == 0
            && (self.was_leased.load(Relaxed)
                || self.started.surely_passed(FIRST_LEASE_MS, clock::now()));
        is_unwanted
            || self.has_lapsed()
            || !self.server.agent.is_unlocked()
            || !lock(&self.enders).is_empty()
    }

    /// On either clock, so that neither sleep nor a clock set back adds time.
    fn has_lapsed(&self) -> bool {
        let Lifetime::Until(until) = self.lifetime else { return false };
        self.started.possibly_passed(until - self.started.wall, clock::now())
    }

    async fn attend(self: Arc<Self>, mut connection: Connection) {
        let Ok(request) = protocol::receive(&mut connection).await else { return };
        match request {
            Request::Serve(claim, client) => {
                let client = self.admit(&claim).and_then(|()| read(client));
                answer(&mut connection, &client.as_ref().map(drop).map_err(Error::clone)).await;
                if let Ok(client) = client {
                    self.serve_client(client, connection).await;
                }
            }
            Request::Lease(claim) => self.lease(self.admit(&claim), connection).await,
            Request::LeaseForProxy(version) => {
                self.lease(self.settings.ensure_version(&version), connection).await
            }
            Request::Placeholders(version, wanted) => {
                let wanted = self.settings.ensure_version(&version).and_then(|()| read(wanted));
                let found = async { self.server.secrets.placeholders(wanted?).await };
                answer(&mut connection, &found.await).await;
            }
            Request::Proxy(version, client) => {
                let client = self.settings.ensure_version(&version).and_then(|()| read(client));
                answer(&mut connection, &client.as_ref().map(drop).map_err(Error::clone)).await;
                let served = async {
                    proxy::serve(self.server.secrets.clone(), connection.into_inner(), client?)
                        .await
                };
                served.await.unwrap_or_else(|error| tracing::debug!("{error}"));
            }
            Request::Status => {
                let held = Held { pid: std::process::id(), lifetime: self.lifetime };
                answer(&mut connection, &Ok(held)).await;
            }
            Request::End => {
                lock(&self.enders).push(connection);
                self.changed.notify_one();
            }
            Request::LockVault => {
                self.server.secrets.lock_vault();
                answer(&mut connection, &Ok(())).await;
            }
            Request::ConsoleLink(wanted) => {
                answer(
                    &mut connection,
                    &self.console.vouched_link(&self.server.agent, &wanted).await,
                )
                .await;
            }
            Request::YieldConsole => {
                self.console.stop().await;
                answer(&mut connection, &Ok(())).await;
            }
        }
    }

    async fn lease(&self, admitted: Result<()>, mut connection: Connection) {
        if admitted.is_err() {
            return answer(&mut connection, &admitted).await;
        }
        self.was_leased.store(true, Relaxed);
        self.leases.fetch_add(1, Relaxed);
        answer(&mut connection, &admitted).await;
        let _ = connection.read_u8().await;
        self.leases.fetch_sub(1, Relaxed);
    }

    fn admit(&self, claim: &Claim) -> Result<()> {
        if !self.server.agent.is_unlocked() {
            return Err(Error::new(Code::Locked, "The identity has been locked.", UNLOCK_AGAIN));
        }
        self.settings.ensure_same_for(&self.dir, claim)
    }

    async fn serve_client(&self, Client { tools, place }: Client, connection: Connection) {
        let secrets = self.server.secrets.for_client(place);
        let server = LocalServer { secrets, groups: tools, ..self.server.clone() };
        let (gone, (input, output)) =
            (protocol::hung_up(&connection), tokio::io::split(connection));
        // The calls of a client that was killed are cancelled, as they would have died with it.
        tokio::select! {
            served = server.serve(Box::new(input), Box::new(output)) => {
                served.unwrap_or_else(|error| tracing::debug!("{error}"));
            }
            () = gone => {}
        }
        server.secrets.shutdown().await;
    }
}

/// Only once the versions agree.
fn read<T: serde::de::DeserializeOwned>(part: serde_json::Value) -> Result<T> {
    serde_json::from_value(part).map_err(Error::internal)
}

impl Socket {
    /// Renaming leaves no moment at which a client would find no holder.
    fn bind(dir: &IdentityDir) -> Result<Self> {
        let path = protocol::socket_of(dir);
        let draft = path.with_file_name(format!("{}.new", sovr_keys::random_id()?));
        let listener = sockets::listen(&draft)?;
        let inode = draft.metadata().map_err(files::failed("read", &draft))?.ino();
        std::fs::rename(&draft, &path).map_err(files::failed("create", &path))?;
        Ok(Self { listener, path, inode })
    }

    fn is_ours(&self) -> bool {
        self.path.metadata().is_ok_and(|file| file.ino() == self.inode)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.is_ours() {
            // One that stays reads as a crash, which has the same remedy.
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
