//! Who may read the rest of a long answer, and for how long.

use sovr_core::{Code, Result};
use sovr_gate::Freeze;

use super::{Asker, Reader, Secrets, Source};

impl Secrets {
    /// It fails for a caller that is locked or frozen. With `got_secret`, the vault had a part in
    /// the answer, which therefore ends with a freeze of the home too.
    pub(crate) async fn reader(&self, got_secret: bool) -> Result<Reader> {
        let mut reader = Reader::default();
        let session = match &self.source {
            Source::Broker(_, agent) => {
                self.open().await?;
                agent.session().await.ok()
            }
            Source::Vault(_, Asker::OnStdio(agent) | Asker::ByKey(agent)) => {
                Some(agent.session().await?)
            }
            Source::Vault(handle, Asker::Keypair { session, .. }) => {
                session.ensure_live().await?;
                let agent = session.agent();
                reader.who = agent.id.clone();
                reader
                    .folders
                    .extend(agent.identity.iter().map(|it| self.home.identity(it).into()));
                reader.folders.iter().try_for_each(Freeze::ensure_none)?;
                // An agent that acts as an identity is always sent to that identity's machine.
                if self.home.database().is_some() && agent.identity.is_none() {
                    reader.shared = Some(handle.open().await?.vault());
                }
                None
            }
        };
        if let Some(session) = session {
            reader.who = session.dir().address().to_string();
            reader.keys.push(session.keys.clone());
        }
        reader.folders.extend(got_secret.then(|| self.home.dir()));
        Ok(reader)
    }

    /// Fails if a broker has frozen or removed this agent. A broker that is down is no failure.
    pub(crate) async fn ensure_broker_agrees(&self) -> Result<()> {
        let Source::Broker(remote, _) = &self.source else { return Ok(()) };
        match remote.check_standing().await {
            Err(error) if matches!(error.code, Code::Frozen | Code::PolicyDenied) => Err(error),
            _ => Ok(()),
        }
    }
}
