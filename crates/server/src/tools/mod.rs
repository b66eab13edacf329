//! Every tool that a model can call. Each group keeps its rows in a file of its own.

mod contacts;
mod identity;
mod invoices;
mod memory;
mod messaging;
mod names;
pub(crate) mod secrets;
mod shorten;
mod wallet;

use std::pin::Pin;
use std::sync::Arc;

use rmcp::model::{self, CallToolResponse, CallToolResult, ToolAnnotations};
use serde::Serialize;
use sovr_agent::access::Scope;
use sovr_agent::secrets::Secrets;
use sovr_agent::{Agent, Library};
use sovr_core::{Error, Result};

use crate::approval::Client;
use crate::args::{self, Args, Param};
use crate::groups::Group;

const TABLE: &[(Group, &[Tool])] = &[
    (Group::Identity, identity::TOOLS),
    (Group::Contacts, contacts::TOOLS),
    (Group::Messaging, messaging::TOOLS),
    (Group::Wallet, wallet::TOOLS),
    (Group::Wallet, invoices::TOOLS),
    (Group::Wallet, names::TOOLS),
];

pub(crate) struct Tool<C = Call> {
    pub(crate) name: &'static str,
    description: &'static str,
    effect: Effect,
    pub(crate) params: &'static [Param],
    pub(crate) run: fn(C) -> Pin<Box<dyn Future<Output = Reply> + Send>>,
}

/// A tool of any kind.
#[derive(Clone, Copy)]
pub(crate) enum Entry {
    AsIdentity(Group, &'static Tool),
    Secrets(&'static Tool<SecretsCall>),
    Memory(&'static Tool<MemoryCall>),
}

/// What a handler that acts as an identity is given.
pub(crate) struct Call {
    pub(crate) agent: Arc<Agent>,
    pub(crate) args: Args,
    pub(crate) client: Client,
}

/// What a tool that uses secrets is given. Its caller need not be an identity.
pub(crate) struct SecretsCall {
    pub(crate) secrets: Secrets,
    /// Only for a caller that has the wallet tools as well.
    pub(crate) buyer: Option<Arc<Agent>>,
    pub(crate) args: Args,
    pub(crate) client: Client,
}

/// What a memory tool is given. The scope and `--read-only` have been checked.
pub(crate) struct MemoryCall {
    pub(crate) library: Library,
    /// The name of the API key, over HTTP.
    pub(crate) key: Option<String>,
    /// Over HTTP there is none, unless the key names an identity.
    pub(crate) agent: Option<Arc<Agent>>,
    pub(crate) args: Args,
}

pub(crate) type Reply = Result<CallToolResponse>;

/// What a call does, which clients use to decide when to ask their user.
#[derive(Clone, Copy)]
enum Effect {
    Reads,
    ReadsNetwork,
    /// Adds something on this machine each time.
    Creates,
    /// Changes something on this machine that can be changed back. Repeating it does no more.
    Switches,
    /// Takes something away on this machine.
    Removes,
    /// Acts on the outside world, beyond recall.
    Sends,
}

pub(crate) fn all() -> impl Iterator<Item = Entry> {
    let as_identity = TABLE
        .iter()
        .flat_map(|(group, tools)| tools.iter().map(|tool| Entry::AsIdentity(*group, tool)));
    as_identity
        .chain(secrets::TOOLS.iter().map(Entry::Secrets))
        .chain(memory::TOOLS.iter().map(Entry::Memory))
}

/// One JSON object, both as structured content and as text.
pub(crate) fn reply(result: impl Serialize) -> Reply {
    Ok(CallToolResult::structured(serde_json::to_value(result).map_err(Error::internal)?).into())
}

impl Entry {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::AsIdentity(_, tool) => tool.name,
            Self::Secrets(tool) => tool.name,
            Self::Memory(tool) => tool.name,
        }
    }

    pub(crate) fn group(self) -> Group {
        match self {
            Self::AsIdentity(group, _) => group,
            Self::Secrets(_) => Group::Secrets,
            Self::Memory(_) => Group::Memory,
        }
    }

    /// What a caller over HTTP must hold.
    pub(crate) fn scope(self) -> Scope {
        match self {
            Self::Memory(tool) if !matches!(tool.effect, Effect::Reads | Effect::ReadsNetwork) => {
                Scope::Write
            }
            _ => self.group().scope(),
        }
    }

    pub(crate) fn listing(self, has_chain: bool) -> model::Tool {
        match self {
            Self::Memory(tool) if has_chain && self.scope() == Scope::Write => {
                let description = [tool.description, memory::PUBLIC_WARNING].concat();
                model::Tool::new(tool.name, description, args::schema(tool.params))
                    .with_annotations(tool.effect.annotations().open_world(true))
            }
            Self::AsIdentity(_, tool) => tool.listing(),
            Self::Secrets(tool) => tool.listing(),
            Self::Memory(tool) => tool.listing(),
        }
    }
}

impl<C> Tool<C> {
    fn listing(&self) -> model::Tool {
        model::Tool::new(self.name, self.description, args::schema(self.params))
            .with_annotations(self.effect.annotations())
    }
}

impl Effect {
    fn annotations(self) -> ToolAnnotations {
        let reads = ToolAnnotations::new().read_only(true);
        let writes = ToolAnnotations::new().read_only(false);
        match self {
            Self::Reads => reads.open_world(false),
            Self::ReadsNetwork => reads.open_world(true),
            Self::Creates => writes.destructive(false).open_world(false),
            Self::Switches => writes.destructive(false).idempotent(true).open_world(false),
            Self::Removes => writes.destructive(true).idempotent(true).open_world(false),
            Self::Sends => writes.destructive(true).open_world(true),
        }
    }
}
