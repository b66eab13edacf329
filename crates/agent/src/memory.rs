//! Opening the home's collections, or an identity's private one, for a caller that is not frozen.

use std::sync::Arc;

use sovr_core::{Code, Result};
use sovr_gate::GasCaller;
use sovr_gate::audit::Event;
use sovr_home::Home;
use sovr_memory::{ArkivSettings, embed};
pub use sovr_memory::{Definition, Fault, Idempotency, Memory, PRIVATE_COLLECTION};
pub use sovr_memory::{api, kernel, notes, pointer_step};

use crate::{Agent, Session};

/// A server's access to memory. Clones share the collections and the one loaded model.
#[derive(Clone)]
pub struct MemoryService {
    home: Memory,
}

/// What the audit log says of a use of the private collection. It never has ids or text.
#[derive(Clone, Copy)]
pub enum Purpose {
    Read,
    Write { entities: usize },
    Delete { entities: usize },
}

impl MemoryService {
    /// Reads nothing yet.
    pub fn open(home: &Home) -> Self {
        Self { home: Memory::of_home(home, embed::configured(home), None) }
    }

    /// With these settings in place of the home's own.
    pub fn with_arkiv(home: &Home, settings: ArkivSettings) -> Self {
        Self { home: Memory::of_home(home, embed::configured(home), Some(settings)) }
    }

    /// The collections that belong to no identity.
    pub fn home(&self) -> &Memory {
        &self.home
    }

    /// The same, for a caller with this API key and identity, if it has them. A frozen identity is
    /// refused here, and again before each commit and before any gas is signed.
    pub async fn home_for(&self, key: Option<&str>, agent: Option<&Agent>) -> Result<Memory> {
        if let Some(agent) = agent {
            agent.session_if_unlocked().await?;
        }
        let identity = agent.and_then(Agent::held).map(|dir| dir.address().clone());
        Ok(self.home.clone().for_caller(GasCaller { identity, key: key.map(str::to_owned) }))
    }

    /// The private collection, once the freeze is checked and the use is logged. Hold it for one
    /// call only, so that what is decrypted goes when the session does.
    pub async fn private(&self, session: &Session, purpose: Purpose) -> Result<Memory> {
        admit(session, purpose).await.map(|()| self.opened(session))
    }

    /// Reads the private collection while the log reaches the disk. The answer waits for both.
    pub async fn read_private<T, F: Future<Output = Result<T>>>(
        &self,
        session: &Session,
        read: impl FnOnce(Memory) -> F,
    ) -> Result<T> {
        let (admitted, answer) =
            tokio::join!(admit(session, Purpose::Read), read(self.opened(session)));
        admitted.and(answer)
    }

    fn opened(&self, session: &Session) -> Memory {
        session.memory.get_or_init(|| self.home.private(session.dir(), &session.keys)).clone()
    }
}

async fn admit(session: &Session, purpose: Purpose) -> Result<()> {
    let event = match purpose {
        Purpose::Read => Event::routine("memory.read"),
        Purpose::Write { entities } => Event::routine("memory.write").with("count", entities),
        Purpose::Delete { entities } => Event::routine("memory.delete").with("count", entities),
    };
    let admit = session.gate.commit_async(|commit| {
        commit.ensure_not_frozen()?;
        commit.audit(event)
    });
    admit.await.map(drop)
}

impl Agent {
    /// For work that needs no identity, but that a freeze stops all the same.
    pub async fn session_if_unlocked(&self) -> Result<Option<Arc<Session>>> {
        match self.session().await {
            Err(error) if error.code == Code::Locked => Ok(None),
            session => session.map(Some),
        }
    }
}
