//! Who may read on in a long answer, and for how long.

use sovr_core::{Code, Result};
use sovr_gate::Freeze;

use super::{Asker, Secrets, Source};
use crate::buying::Reader;

impl Secrets {
    /// It fails for a caller that is locked or frozen. With `got_secret`, the vault had a part in
    /// the answer, which therefore ends with a freeze of the home too.
    pub(crate) async fn reader(&self, got_secret: bool) -> Result<Reader> {
        let mut reader = Reader::default();
        let (session, home) = match &self.0 {
            Source::Brokered(brokered) => {
                brokered.remote().await?;
                (brokered.agent.session().await.ok(), &brokered.home)
            }
            Source::Local(local) => match &local.asker {
                Asker::OnStdio(agent) | Asker::ByKey(agent) => {
                    (Some(agent.session().await?), local.keeper.home())
                }
                Asker::Keypair { session, .. } => {
                    let ((vault, caller), home) = (local.open().await?, local.keeper.home());
                    reader.who = caller.who;
                    reader.folders.extend(session.grant()?.identity.map(|it| home.identity(&it)));
                    reader.folders.iter().try_for_each(Freeze::ensure_none)?;
                    // One that acts as an identity is always sent to that identity's machine.
                    let is_balanced = home.database().is_some() && reader.folders.is_empty();
                    reader.shared = is_balanced.then_some(vault);
                    (None, home)
                }
            },
        };
        if let Some(session) = session {
            reader.who = session.dir().address().to_string();
            reader.keys.push(session.keys.clone());
        }
        reader.folders.extend(got_secret.then(|| home.commons()));
        Ok(reader)
    }

    /// Fails if a broker has frozen or removed this agent. One that is down has said no such thing.
    pub(crate) async fn ensure_broker_agrees(&self) -> Result<()> {
        let Source::Brokered(brokered) = &self.0 else { return Ok(()) };
        match brokered.remote.check_standing().await {
            Err(error) if matches!(error.code, Code::Frozen | Code::PolicyDenied) => Err(error),
            _ => Ok(()),
        }
    }
}
