//! The home's collections, and the way through the gate to an identity's own.

use std::sync::Arc;

use sovr_core::{Code, Result};
use sovr_gate::GasCaller;
use sovr_gate::audit::Event;
use sovr_home::Home;
use sovr_memory::embed::{self, Embedder};
pub use sovr_memory::{Definition, Fault, Idempotency, Memory, PRIVATE_COLLECTION, Problem};
pub use sovr_memory::{
    Prepare, Prepared, ServerSettings, Settings, Submit, Submitted, api, kernel,
};

use crate::{Agent, Session};

/// What a server remembers with. Clones share the collections and the one loaded model.
#[derive(Clone)]
pub struct Library {
    home: Memory,
    embedder: Arc<dyn Embedder>,
}

/// What the audit log says of a use of the private collection. It never has ids or text.
#[derive(Clone, Copy)]
pub enum Purpose {
    Read,
    Write { entities: usize },
    Delete { entities: usize },
}

impl Library {
    /// Reads nothing yet.
    pub fn open(home: &Home) -> Self {
        let embedder = embed::configured(home);
        Self { home: Memory::of_home(home, embedder.clone()), embedder }
    }

    /// The collections that belong to no identity.
    pub fn home(&self) -> &Memory {
        &self.home
    }

    /// The same, for a caller with this key and identity. It needs neither, but a freeze refuses
    /// here, and again before any gas is signed.
    pub async fn home_for(&self, key: Option<&str>, agent: Option<&Agent>) -> Result<Memory> {
        if let Some(agent) = agent {
            agent.session_if_unlocked().await?;
        }
        let identity = agent.and_then(Agent::held).map(|dir| dir.address().clone());
        Ok(self.home.for_caller(GasCaller { identity, key: key.map(str::to_owned) }))
    }

    /// The private collection, once the freeze is checked and the use is logged. Hold it for one
    /// call only, so that what is decrypted goes when the session does.
    pub async fn private(&self, session: &Session, purpose: Purpose) -> Result<Memory> {
        let event = match purpose {
            Purpose::Read => Event::routine("memory.read"),
            Purpose::Write { entities } => Event::routine("memory.write").with("count", entities),
            Purpose::Delete { entities } => Event::routine("memory.delete").with("count", entities),
        };
        let admit = session.gate.commit_async(|commit| {
            commit.ensure_not_frozen()?;
            commit.audit(event)
        });
        admit.await?;
        let open = || Memory::of_identity(session.dir(), &session.keys, self.embedder.clone());
        Ok(session.memory.get_or_init(open).clone())
    }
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
