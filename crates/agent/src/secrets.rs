//! The secrets that one caller can use, whether the vault is in this home or behind a broker.

mod brokered;
mod local;
mod pages;
mod reader;

use std::sync::Arc;

use serde_json::Value;
use sovr_core::{Error, Result};
use sovr_gate::Gate;
use sovr_gate::approval::{Answer, Answered, Form, Gated, Pending};
use sovr_home::Home;
use sovr_secrets::{Download, FetchResponse, Refusal, Remote, RemoteSettings, Runner};
pub use sovr_secrets::{FetchRequest, MountRequest, OutputPortion, RunRequest};

use self::brokered::Brokered;
pub use self::local::Asker;
use self::local::Local;
use crate::{Agent, Keeper};

const MAX_AUDIT_ENTRIES: u32 = 100;

/// No method gives a secret's value.
#[derive(Clone)]
pub struct Secrets(Source);

#[derive(Clone)]
enum Source {
    Local(Local),
    Brokered(Brokered),
}

impl Secrets {
    /// For a server that its client started. With a broker's settings, the first exchange begins.
    pub fn start(agent: &Arc<Agent>, home: &Home, broker: Option<RemoteSettings>) -> Self {
        let (agent, runner) = (agent.clone(), Runner::start(home));
        match broker.map(Remote::start) {
            Some(remote) => {
                Self(Source::Brokered(Brokered { remote, runner, agent, home: home.clone() }))
            }
            None => Self::local(Keeper::new(home.clone()), runner, Asker::OnStdio(agent)),
        }
    }

    pub(crate) fn local(keeper: Keeper, runner: Runner, asker: Asker) -> Self {
        Self(Source::Local(Local { keeper, runner, asker }))
    }

    pub async fn list(&self, cursor: Option<String>, limit: Option<usize>) -> Result<Value> {
        let all = match &self.0 {
            Source::Local(local) => local.list().await,
            Source::Brokered(brokered) => brokered.remote().await?.list_items().await,
        };
        pages::items(all?, cursor.as_deref(), limit.filter(|limit| *limit > 0))
    }

    pub async fn audit(
        &self,
        item: Option<String>,
        limit: Option<u64>,
        cursor: Option<String>,
    ) -> Result<Value> {
        let cursor =
            cursor.map(|text| text.parse().map_err(|_| pages::bad_cursor())).transpose()?;
        let within =
            |limit| u32::try_from(limit).ok().filter(|n| (1..=MAX_AUDIT_ENTRIES).contains(n));
        let refusal = || {
            let message = format!("The limit must be from 1 to {MAX_AUDIT_ENTRIES}.");
            Refusal::ValidationError.error(message, "Leave it out for 50.")
        };
        let limit = limit.map(|limit| within(limit).ok_or_else(refusal)).transpose()?;
        let page = match &self.0 {
            Source::Local(local) => local.audit(item, limit, cursor).await,
            Source::Brokered(brokered) => {
                brokered.remote().await?.audit(item.as_deref(), limit, cursor).await
            }
        };
        Ok(pages::entries(page?, limit.map(|limit| limit as usize)))
    }

    pub async fn fetch(&self, request: FetchRequest) -> Result<Gated<FetchResponse>> {
        self.fetch_into(request, None).await
    }

    pub(crate) async fn fetch_into(
        &self,
        request: FetchRequest,
        download: Option<Download>,
    ) -> Result<Gated<FetchResponse>> {
        let remote = match &self.0 {
            Source::Local(local) => return local.fetch(request, download).await,
            Source::Brokered(brokered) => brokered.remote().await?,
        };
        Ok(Gated::Done(match download {
            Some(download) => remote.download(request, download).await?,
            None => remote.fetch(&request).await?,
        }))
    }

    /// Whether [`Self::fetch`] is the way for it. To go with a purchase, a broker's must be named.
    pub(crate) async fn has_one_for(
        &self,
        request: &FetchRequest,
        is_buying: bool,
    ) -> Result<bool> {
        match &self.0 {
            Source::Local(local) if request.secret.is_none() && local.keeper.exists().await? => {
                let ((vault, caller), request) = (local.open().await?, request.clone());
                sovr_home::blocking(move || vault.has_secret_for(&caller.who, &request)).await
            }
            Source::Brokered(_) if !is_buying => Ok(true),
            _ => Ok(request.secret.is_some()),
        }
    }

    pub async fn run(&self, request: RunRequest) -> Result<Gated<Value>> {
        match &self.0 {
            Source::Local(local) => local.run(request).await,
            Source::Brokered(brokered) => brokered.run(request).await.map(Gated::Done),
        }
    }

    /// As [`Self::run`], with only a portion of the output. [`Self::read_output`] gives the rest.
    pub async fn run_paged(
        &self,
        request: RunRequest,
        portion: OutputPortion,
    ) -> Result<Gated<Value>> {
        let (runner, who) = self.runner_and_caller().await?;
        let shared = self.reader(false).await?.shared;
        let request = RunRequest { max_bytes: Some(OutputPortion::MAX_BYTES), ..request };
        match self.run(request).await? {
            Gated::Done(ran) => runner.first_page(who, shared, ran, portion).await.map(Gated::Done),
            waiting => Ok(waiting),
        }
    }

    pub async fn read_output(&self, cursor: &str, portion: OutputPortion) -> Result<Value> {
        let (runner, who) = self.runner_and_caller().await?;
        runner.read_on(who, self.reader(false).await?.shared, cursor, portion).await
    }

    /// Fails while the caller is locked or frozen. A broker's client has only one caller.
    async fn runner_and_caller(&self) -> Result<(&Runner, String)> {
        match &self.0 {
            Source::Local(local) => Ok((&local.runner, local.open().await?.1.who)),
            Source::Brokered(brokered) => {
                brokered.remote().await.map(|_| (&brokered.runner, String::new()))
            }
        }
    }

    pub async fn mount(&self, request: MountRequest) -> Result<Gated<Value>> {
        match &self.0 {
            Source::Local(local) => local.mount(request).await,
            Source::Brokered(brokered) => brokered.mount(request).await.map(Gated::Done),
        }
    }

    pub async fn release(&self, mount_id: &str) -> Result<Value> {
        match &self.0 {
            Source::Local(local) => local.release(mount_id).await,
            Source::Brokered(brokered) => brokered.release(mount_id).await,
        }
    }

    pub async fn open_form(&self, pending: Pending) -> Result<Option<Form>> {
        self.gate().await?.commit_async(move |commit| commit.open_form(&pending)).await
    }

    pub async fn answer_form(&self, state: &str, answer: Answer) -> Result<Answered> {
        let state = state.to_owned();
        self.gate().await?.commit_async(move |commit| commit.answer_form(&state, answer)).await
    }

    /// Removes the files that this server mounted.
    pub async fn shutdown(&self) {
        let (Source::Local(Local { runner, .. }) | Source::Brokered(Brokered { runner, .. })) =
            &self.0;
        runner.shutdown().await;
    }

    async fn gate(&self) -> Result<Gate> {
        match &self.0 {
            Source::Local(local) => Ok(local.open().await?.1.gate),
            Source::Brokered(_) => Err(Error::invalid(
                "A form cannot approve what a broker holds.",
                "The broker's owner runs `sovr approve`.",
            )),
        }
    }
}

fn to_value(result: impl serde::Serialize) -> Result<Value> {
    serde_json::to_value(result).map_err(Error::internal)
}
