//! The two servers that a client can have: the holder, or a locked one in this process.

use std::sync::Arc;

use serde_json::json;
use sovr_agent::secrets::Secrets;
use sovr_agent::{Agent, MemoryService, Unlocking};
use sovr_core::{Code, Error, Result};
use sovr_gate::Freeze;
use sovr_home::{Home, IdentityDir};
use sovr_secrets::RemoteSettings;
use sovr_server::LocalServer;
use sovr_server::streams::{Input, Output};
use tokio::task::JoinSet;

use crate::protocol::{Client, Connection, Request, ask, held};
use crate::settings::Claim;

const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Servers {
    home: Home,
    /// Once a holder has served it, a client keeps that identity, and so cannot escape its freeze.
    identity: Option<IdentityDir>,
    claim: Claim,
    client: Client,
    unlocking: Unlocking,
    /// The server in this process, while that is the client's.
    local: Option<Arc<Agent>>,
    /// Why a holder that is there, or was, does not serve.
    pub refusal: Option<Error>,
    serving: JoinSet<()>,
}

impl Servers {
    pub fn new(
        home: &Home,
        identity: Option<IdentityDir>,
        claim: Claim,
        client: Client,
        unlocking: Unlocking,
    ) -> Self {
        let (home, local, refusal, serving) = (home.clone(), None, None, JoinSet::new());
        Self { home, identity, claim, client, unlocking, local, refusal, serving }
    }

    pub fn is_local(&self) -> bool {
        self.local.is_some()
    }

    pub async fn holder(&mut self) -> Option<(Input, Output)> {
        match self.dial().await {
            Ok(Some((dir, connection))) => {
                (self.identity, self.local, self.refusal) = (Some(dir), None, None);
                let (input, output) = tokio::io::split(connection);
                return Some((Box::new(input), Box::new(output)));
            }
            Ok(None) => {}
            Err(refusal) => {
                self.local.iter().for_each(|agent| agent.explain_lock(refusal.clone()));
                self.refusal = Some(refusal);
            }
        }
        None
    }

    pub fn local(&mut self) -> Result<(Input, Output)> {
        let (home, pin) = (&self.home, self.identity.as_ref().map(|dir| dir.address().as_str()));
        let agent = Agent::start(home.clone(), pin, self.unlocking)?;
        self.refusal.iter().for_each(|refusal| agent.explain_lock(refusal.clone()));
        let secrets = Secrets::start(&agent, home, RemoteSettings::load()?);
        let (secrets, groups) =
            (secrets.for_client(self.client.place.clone()), self.client.tools.clone());
        self.local = Some(agent.clone());
        let server = LocalServer { agent, memory: MemoryService::open(home), secrets, groups };
        let ((ours_in, output), (input, ours_out)) =
            (tokio::io::duplex(BUFFER_BYTES), tokio::io::duplex(BUFFER_BYTES));
        while self.serving.try_join_next().is_some() {}
        self.serving.spawn(async move {
            if let Err(error) = server.serve(Box::new(input), Box::new(output)).await {
                tracing::warn!("{error}");
            }
            server.shutdown().await;
        });
        Ok((Box::new(ours_in), Box::new(ours_out)))
    }

    /// Waits for those in this process, whose purchases may still be arriving.
    pub async fn finish(mut self) {
        while self.serving.join_next().await.is_some() {}
    }

    async fn dial(&self) -> Result<Option<(IdentityDir, Connection)>> {
        let taken = self.local.as_ref().and_then(|agent| agent.address());
        let dir = match self.identity.clone().or(taken.map(|address| self.home.identity(&address)))
        {
            None => self.only_one_held().await?,
            known => known,
        };
        let Some(dir) = dir else { return Ok(None) };
        let request = Request::Serve(self.claim.clone(), json!(self.client));
        Ok(ask::<()>(&dir, &request).await?.map(|((), connection)| (dir, connection)))
    }

    /// For a client that names no identity. As for any such server, a freeze of any one stops it.
    async fn only_one_held(&self) -> Result<Option<IdentityDir>> {
        let mut all = self.home.identities()?;
        if all.len() < 2 {
            return Ok(all.pop());
        }
        let mut unlocked = Vec::new();
        for dir in all {
            if Freeze::read(&dir).is_some() {
                return Ok(None);
            }
            unlocked.extend(held(&dir).await.map(|_| dir));
        }
        if unlocked.len() > 1 {
            let message = "Several identities are unlocked, and this client names none.";
            return Err(Error::new(Code::Locked, message, "Ask the owner to run `sovr setup`."));
        }
        Ok(unlocked.pop())
    }
}
