//! A secret that a command or a mounted file holds, and the grant that must last while it does.

use std::sync::Arc;

use serde_json::Value;
use sovr_core::Result;
use sovr_core::text::printable;
use sovr_gate::audit::Event;
use sovr_gate::{Gate, Unconditional};
use sovr_home::{blocking, files};

use crate::{Access, Content, Delivered, Want};

const MAX_NAME_CHARS: usize = 256;
const MAX_ACTION_CHARS: usize = 16 << 10;

pub(crate) enum SecretLease {
    Granted(Box<Access>),
    /// A broker elsewhere judged it, under a grant for any command.
    Delivered {
        delivered: Box<Delivered>,
        field: Option<String>,
        /// This home's. The broker never hears what is done with the value, so that is logged here.
        gate: Gate,
        action: String,
    },
}

impl SecretLease {
    /// Logs the use first, so that a log which cannot be written stops it.
    pub async fn delivered(
        gate: &Gate,
        delivered: Delivered,
        field: Option<String>,
        want: &Want,
    ) -> Result<Self> {
        let name =
            if matches!(want, Want::Mount) { "access.mount_file" } else { "access.mount_env" };
        let (gate, action) = (gate.clone(), want.outline(None));
        blocking(move || {
            // An agent that has only a keypair may have no home yet.
            files::create_dir(gate.dir().home().root())?;
            let event = event(name, &delivered, &action).with("field", field.clone());
            let usage =
                Unconditional { permitted: delivered, event: Some(event), is_cancellable: true };
            let permit = gate.commit(|commit| commit.admit(&gate.principal(), usage)?.permit())?;
            let delivered = permit.into_inner();
            Ok(Self::Delivered { delivered: delivered.into(), field, gate, action })
        })
        .await
    }

    pub fn access(&self) -> Option<&Access> {
        match self {
            Self::Granted(access) => Some(access),
            Self::Delivered { .. } => None,
        }
    }

    pub fn is_plain(&self) -> bool {
        self.access().is_some_and(Access::is_plain)
    }

    pub fn label(&self) -> &str {
        match self {
            Self::Granted(access) => &access.item.label,
            Self::Delivered { delivered, .. } => &delivered.label,
        }
    }

    pub fn content(&self) -> &Content {
        match self {
            Self::Granted(access) => access.content(),
            Self::Delivered { delivered, .. } => &delivered.content,
        }
    }

    pub fn value(&self) -> Result<&str> {
        match self {
            Self::Granted(access) => access.value(),
            Self::Delivered { delivered, field, .. } => {
                delivered.content.payload()?.value(field.as_deref())
            }
        }
    }

    /// Fails once there is a freeze, or one of the grants has gone.
    pub async fn ensure_all_allowed(all: &[Arc<Self>]) -> Result<()> {
        let all = all.to_vec();
        blocking(move || {
            all.iter().try_for_each(|lease| match lease.as_ref() {
                Self::Granted(access) => access.ensure_still_allowed(),
                Self::Delivered { gate, .. } => gate.ensure_not_frozen(),
            })
        })
        .await
    }

    /// Logs how each use went.
    pub async fn finish_all(all: Vec<Arc<Self>>, outcome: Value) {
        let log = move || {
            for lease in &all {
                match lease.as_ref() {
                    Self::Granted(access) => access.log_outcome(outcome.clone()),
                    Self::Delivered { delivered, gate, action, .. } => {
                        let event = event("access.outcome", delivered, action).unsynced();
                        gate.commit(|commit| commit.audit(event.with("outcome", outcome.clone())))?;
                    }
                }
            }
            Ok(())
        };
        if let Err(error) = blocking(log).await {
            tracing::warn!("{error}");
        }
    }
}

fn event(name: &'static str, delivered: &Delivered, action: &str) -> Event {
    Event::new(name)
        .with("itemId", printable(&delivered.item_id, MAX_NAME_CHARS))
        .with("label", printable(&delivered.label, MAX_NAME_CHARS))
        .with("use", printable(action, MAX_ACTION_CHARS))
}
