//! A run's way to the holder: starting one, keeping it, and asking it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use sovr_core::{Code, Error, Result};
use sovr_gate::Freeze;
use sovr_home::{IdentityDir, block_on};
use sovr_owner::custody::Prompt;
use sovr_secrets::proxy::{Placeholders, ProxyClient, Stream, Wanted};
use tokio::io::AsyncReadExt;
use tokio::time::sleep;

use crate::Program;
use crate::protocol::{Connection, Crashed, Request, UNLOCK_AGAIN, ask};
use crate::settings::Claim;

pub(super) const RETRY: Duration = Duration::from_millis(500);
/// Several runs that start together each start a holder, and each ends the one before.
const TRIES: usize = 4;

/// A connection that keeps a holder running. It outlasts the runtime that it was made in.
pub(super) type Lease = std::os::unix::net::UnixStream;

#[derive(Clone)]
pub(super) struct HolderLink {
    pub dir: IdentityDir,
    pub claim: Claim,
    /// Whether it needs only the proxy.
    pub is_for_proxy: bool,
}

impl HolderLink {
    pub fn new(program: &Program, dir: IdentityDir) -> Self {
        Self { claim: Claim::of_this_process(program, Some(dir.home())), dir, is_for_proxy: false }
    }

    /// Starts a holder for this run, unless the identity has one. `before_asking` may spare the owner
    /// a passphrase that would be of no use.
    pub fn unlock(
        &self,
        program: &Program,
        prompt: &dyn Prompt,
        before_asking: fn() -> Result<()>,
    ) -> Result<Option<Lease>> {
        if let Some(lease) = block_on(self.lease())? {
            return Ok(Some(lease));
        }
        before_asking()?;
        crate::unlock::start_for_run(program, &self.dir, prompt).map_err(|error| {
            match error.code {
                Code::Locked => Error {
                    hint: format!("{} After `sovr unlock`, this asks for nothing.", error.hint),
                    ..error
                },
                _ => error,
            }
        })?;
        block_on(self.lease())
    }

    /// A holder may be replaced while the run goes on.
    pub async fn keep_leased(self, mut lease: Option<Lease>) {
        loop {
            if let Some(Ok(mut lease)) = lease.map(tokio::net::UnixStream::from_std) {
                let _ = lease.read_u8().await;
                sleep(RETRY / 10).await;
            }
            lease = self.lease().await.ok().flatten();
            if lease.is_none() {
                sleep(RETRY).await;
            }
        }
    }

    pub async fn placeholders(&self, wanted: &Wanted) -> Result<Placeholders> {
        let request = Request::Placeholders(self.claim.version.clone(), json!(wanted));
        let mut answer = self.ask(&request).await;
        for _ in 1..TRIES {
            if answer.as_ref().is_err_and(|it| it.is(Crashed)) && Freeze::read(&self.dir).is_none()
            {
                sleep(RETRY).await;
                answer = self.ask(&request).await;
            }
        }
        answer.map(|(placeholders, _)| placeholders)
    }

    pub async fn open_proxy(self, client: Arc<ProxyClient>) -> Result<Box<dyn Stream>> {
        let request = Request::Proxy(self.claim.version.clone(), json!(*client));
        // The holder says nothing more until it is asked, so the buffer is empty.
        self.ask(&request).await.map(|((), connection)| Box::new(connection.into_inner()) as _)
    }

    async fn ask<T: serde::de::DeserializeOwned>(
        &self,
        request: &Request,
    ) -> Result<(T, Connection)> {
        ask(&self.dir, request).await?.map_or_else(
            || {
                Freeze::ensure_none(&self.dir)?;
                Err(Error::new(Code::Locked, "The keys are locked.", UNLOCK_AGAIN)
                    .with_kind(Crashed))
            },
            Ok,
        )
    }

    /// `None` if there is no holder.
    async fn lease(&self) -> Result<Option<Lease>> {
        let request = match self.is_for_proxy {
            true => Request::LeaseForProxy(self.claim.version.clone()),
            false => Request::Lease(self.claim.clone()),
        };
        let granted = match ask::<()>(&self.dir, &request).await {
            Err(error) if error.is(Crashed) => None,
            Err(error) => {
                return Err(Error {
                    hint: "Run `sovr unlock` here, or `sovr lock`.".into(),
                    ..error
                });
            }
            Ok(granted) => granted,
        };
        granted.map(|((), it)| it.into_inner().into_std()).transpose().map_err(Error::internal)
    }
}
