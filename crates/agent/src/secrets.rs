//! The secrets that one caller can use, whether the vault is in this home or behind a broker.

mod brokered;
mod kept;
mod reader;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;
use sovr_core::{Code, Error, Id, Result};
use sovr_gate::approval::Gated;
use sovr_home::{Home, blocking};
use sovr_keys::Phrase;
use sovr_secrets::proxy::{self, Opened, Placeholders, ProxyClient, Stream, Wanted};
use sovr_secrets::{
    AuditPage, AuditQuery, Caller, Download, FetchResponse, Granted, Mounted, OutputPage, Ran,
    Released, Remote, RemoteSettings, Runner, Vault,
};
pub use sovr_secrets::{FetchRequest, MountRequest, OutputPortion, Place, RunRequest};
use tokio::sync::mpsc::Receiver;

pub use self::brokered::RemoteMcp;
pub(crate) use self::kept::Reader;
use crate::agent_session::AgentSession;
use crate::approval::{retry_once_answered, try_gated};
use crate::delivery_guard::DeliveryGuard;
use crate::{Agent, ApprovalForms, VaultHandle};

/// No method gives a secret's value.
#[derive(Clone)]
pub struct Secrets {
    source: Source,
    runner: Runner,
    home: Home,
}

/// A list, from wherever the secrets are.
pub enum Listed<T> {
    NoVault,
    Local(T),
    /// Another program's JSON, whose rows are passed on with whatever fields they have.
    Relayed(Value),
}

/// Whose grants count.
#[derive(Clone)]
pub(crate) enum Asker {
    /// The server's identity, for the client that started it.
    OnStdio(Arc<Agent>),
    /// The identity that an API key names.
    ByKey(Arc<Agent>),
    Keypair {
        session: AgentSession,
        surface: &'static str,
    },
}

#[derive(Clone)]
enum Source {
    Vault(VaultHandle, Asker),
    Broker(Remote, Arc<Agent>),
}

/// The source, once its caller has been checked for this one use.
enum Open {
    Vault(Arc<Vault>, Caller),
    Broker(Remote),
}

impl Secrets {
    /// For a server that its client started. With a broker's settings, the login there begins.
    pub fn start(agent: &Arc<Agent>, home: &Home, broker: Option<RemoteSettings>) -> Self {
        let source = match broker {
            Some(settings) => Source::Broker(Remote::start(settings), agent.clone()),
            None => {
                let vault = VaultHandle::start(home.clone(), agent.unlocking);
                Source::Vault(vault, Asker::OnStdio(agent.clone()))
            }
        };
        Self { source, runner: Runner::start(home, Place::of_this_process()), home: home.clone() }
    }

    /// For one of several clients, with commands and mounted files of its own.
    pub fn for_client(&self, place: Place) -> Self {
        Self { runner: Runner::start(&self.home, place), ..self.clone() }
    }

    pub fn is_jailed(&self) -> bool {
        self.runner.is_jailed()
    }

    /// Opens the vault with what the owner's command read from its keystore.
    pub async fn unlock_vault(&self, phrase: Phrase) -> Result<()> {
        match &self.source {
            Source::Vault(handle, _) => handle.unlock_with(phrase).await,
            Source::Broker(..) => Ok(()),
        }
    }

    pub fn lock_vault(&self) {
        if let Source::Vault(handle, _) = &self.source {
            handle.lock();
        }
    }

    pub(crate) fn in_vault(vault: VaultHandle, runner: Runner, asker: Asker) -> Self {
        Self { home: vault.home().clone(), source: Source::Vault(vault, asker), runner }
    }

    pub async fn list(&self) -> Result<Listed<Vec<Granted>>> {
        if self.lacks_vault().await? {
            return Ok(Listed::NoVault);
        }
        match self.open().await? {
            Open::Vault(vault, caller) => {
                blocking(move || vault.granted_to(&caller.who)).await.map(Listed::Local)
            }
            Open::Broker(remote) => remote.list_items().await.map(Listed::Relayed),
        }
    }

    /// Only the caller's own entries, whichever agent the query names.
    pub async fn audit(&self, query: AuditQuery) -> Result<Listed<AuditPage>> {
        if self.lacks_vault().await? {
            return Ok(Listed::NoVault);
        }
        match self.open().await? {
            Open::Vault(vault, caller) => {
                let own = AuditQuery { agent_id: Some(caller.who), ..query };
                blocking(move || vault.search_audit(&own)).await.map(Listed::Local)
            }
            Open::Broker(remote) => {
                let AuditQuery { item_id, limit, cursor, .. } = query;
                remote.audit(item_id.as_deref(), limit, cursor).await.map(Listed::Relayed)
            }
        }
    }

    pub async fn fetch(
        &self,
        request: FetchRequest,
        download: Option<Download>,
    ) -> Result<Gated<FetchResponse>> {
        let (request, download) = (&request, &download);
        self.attempt(request.approval_id, |open| async move {
            match (open, download.clone()) {
                (Open::Vault(vault, caller), to) => vault.fetch(&caller, request.clone(), to).await,
                (Open::Broker(remote), None) => remote.fetch(request).await.map(Gated::Done),
                (Open::Broker(remote), Some(to)) => {
                    remote.download(request.clone(), to).await.map(Gated::Done)
                }
            }
        })
        .await
    }

    /// A fetch for another machine's purchase. It gives the body's pieces as they are scrubbed, and
    /// then the rest of the answer. The process does not stop before that has been taken.
    pub fn download(
        self,
        request: FetchRequest,
        wait: Duration,
    ) -> (Receiver<Vec<u8>>, impl Future<Output = Result<Gated<FetchResponse>>>) {
        let (download, pieces) = Download::channel(wait);
        let fetching = tokio::spawn(async move {
            let guard = DeliveryGuard::begin().await;
            (self.fetch(request, Some(download)).await, guard)
        });
        (pieces, async { fetching.await.map_err(Error::internal)?.0 })
    }

    /// Whether [`Self::fetch`] is the way to send it. A purchase uses a broker's secret only if it
    /// names one.
    pub(crate) async fn has_one_for(
        &self,
        request: &FetchRequest,
        is_buying: bool,
    ) -> Result<bool> {
        if let Source::Broker(..) = self.source {
            return Ok(!is_buying || request.secret.is_some());
        }
        if request.secret.is_none()
            && !self.lacks_vault().await?
            && let Open::Vault(vault, caller) = self.open().await?
        {
            let request = request.clone();
            return blocking(move || vault.has_secret_for(&caller.who, &request)).await;
        }
        Ok(request.secret.is_some())
    }

    pub async fn run(&self, request: RunRequest) -> Result<Gated<Ran>> {
        let request = &request;
        self.attempt(own_id(&request.approval_id), |open| async move {
            match open {
                Open::Vault(vault, caller) => {
                    self.runner.run(&vault, &caller, request.clone()).await
                }
                Open::Broker(remote) => self.run_by(remote, request.clone()).await.map(Gated::Done),
            }
        })
        .await
    }

    /// As [`Self::run`], with only a portion of the output. [`Self::read_output`] gives the rest.
    pub async fn run_paged(
        &self,
        request: RunRequest,
        portion: OutputPortion,
    ) -> Result<Gated<OutputPage>> {
        let (who, shared) = self.output_place().await?;
        let request = RunRequest { max_bytes: Some(OutputPortion::MAX_BYTES), ..request };
        let ran = try_gated!(self.run(request).await?);
        let outputs = self.runner.outputs.clone();
        blocking(move || outputs.first_page(&who, shared.as_deref(), ran, portion).map(Gated::Done))
            .await
    }

    pub async fn read_output(&self, cursor: &str, portion: OutputPortion) -> Result<OutputPage> {
        let (who, shared) = self.output_place().await?;
        let (outputs, cursor) = (self.runner.outputs.clone(), cursor.to_owned());
        blocking(move || outputs.read_on(&who, shared.as_deref(), &cursor, portion)).await
    }

    pub async fn mount(&self, request: MountRequest) -> Result<Gated<Mounted>> {
        let request = &request;
        self.attempt(own_id(&request.approval_id), |open| async move {
            match open {
                Open::Vault(vault, caller) => {
                    self.runner.mount(&vault, &caller, request.clone()).await
                }
                Open::Broker(remote) => {
                    self.mount_by(remote, request.clone()).await.map(Gated::Done)
                }
            }
        })
        .await
    }

    pub async fn release(&self, mount_id: &str) -> Result<Released> {
        let who = match &self.source {
            Source::Vault(_, Asker::OnStdio(agent) | Asker::ByKey(agent)) => {
                agent.session().await?.dir().address().to_string()
            }
            Source::Vault(_, Asker::Keypair { session, .. }) => session.agent().id.clone(),
            Source::Broker(remote, _) => return self.release_by(remote, mount_id).await,
        };
        Ok(self.runner.release(&who, mount_id).await)
    }

    /// For a run that is about to start. There are none without a vault here.
    pub async fn placeholders(&self, wanted: Wanted) -> Result<Placeholders> {
        if wanted.profile.is_none() && self.lacks_vault().await? {
            return Ok(Placeholders::default());
        }
        let (vault, caller) = self.open_for_proxy().await?;
        blocking(move || vault.placeholders(&caller.who, &wanted)).await
    }

    /// Answers the requests of one connection to a run's proxy.
    pub fn serve_proxy(&self, io: Box<dyn Stream>, client: ProxyClient) -> BoxFuture<'static, ()> {
        let secrets = Arc::new(self.clone());
        let open = move || -> BoxFuture<'static, Opened> {
            let secrets = secrets.clone();
            Box::pin(async move { secrets.open_for_proxy().await })
        };
        proxy::serve(io, client, Arc::new(open))
    }

    pub async fn forms(&self) -> Result<ApprovalForms> {
        match self.open().await? {
            Open::Vault(_, caller) => Ok(ApprovalForms(caller.gate)),
            Open::Broker(_) => Err(Error::invalid(
                "A form cannot approve what a broker holds.",
                "The broker's owner runs `sovr approve`.",
            )),
        }
    }

    /// Removes the files that this server mounted.
    pub async fn shutdown(&self) {
        self.runner.shutdown().await;
    }

    /// An identity must be unlocked, since that is its proof of who it is. A keypair agent's session
    /// is checked again, since it can end while a call waits for the owner.
    async fn open(&self) -> Result<Open> {
        let (handle, agent, surface, may_run_any_command) = match &self.source {
            Source::Vault(handle, Asker::OnStdio(agent)) => {
                (handle, agent, "stdio", !self.is_jailed())
            }
            Source::Vault(handle, Asker::ByKey(agent)) => (handle, agent, "mcp", false),
            Source::Vault(handle, Asker::Keypair { session, surface }) => {
                session.ensure_live().await?;
                let vault = handle.open().await?.vault();
                return Ok(Open::Vault(vault.clone(), session.caller(&vault, surface)));
            }
            // The keypair is the proof, so no identity need be unlocked. A freeze here still counts.
            Source::Broker(remote, agent) => {
                self.runner.ensure_not_frozen()?;
                return match agent.session().await {
                    Err(error) if error.code == Code::Frozen => Err(error),
                    _ => Ok(Open::Broker(remote.clone())),
                };
            }
        };
        let session = agent.session().await?;
        let (who, gate) = (session.dir().address().to_string(), session.gate.clone());
        let caller = Caller { who, gate, may_run_any_command, surface };
        Ok(Open::Vault(handle.open().await?.vault(), caller))
    }

    async fn open_for_proxy(&self) -> Opened {
        match self.open().await? {
            Open::Vault(vault, caller) => Ok((vault, caller)),
            Open::Broker(_) => Err(Error::not_configured(
                "The secrets are at a broker, which the proxy does not use.",
                "Use sovr_fetch.",
            )),
        }
    }

    async fn attempt<T, F: Future<Output = Result<Gated<T>>>>(
        &self,
        named: Option<Id>,
        act: impl Fn(Open) -> F,
    ) -> Result<Gated<T>> {
        let open = self.open().await?;
        // A broker does its own waiting.
        let Open::Vault(_, caller) = &open else { return act(open).await };
        let (gate, retry) = (caller.gate.clone(), async { act(self.open().await?).await });
        retry_once_answered(act(open).await?, &gate, named, retry).await
    }

    async fn lacks_vault(&self) -> Result<bool> {
        Ok(matches!(&self.source, Source::Vault(handle, _) if !handle.exists().await?))
    }

    /// Whose output it is, and the vault in which replicas share it. Fails while the caller is
    /// locked or frozen.
    async fn output_place(&self) -> Result<(String, Option<Arc<Vault>>)> {
        let who = match self.open().await? {
            Open::Vault(_, caller) => caller.who,
            // A broker's client has only one caller.
            Open::Broker(_) => String::new(),
        };
        Ok((who, self.reader(false).await?.shared))
    }
}

/// A broker's ids may have another form. The vault refuses a malformed one itself.
fn own_id(approval_id: &Option<String>) -> Option<Id> {
    approval_id.as_ref()?.parse().ok()
}
