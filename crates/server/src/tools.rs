//! Every tool that a model can call. Each group keeps its rows in a file of its own.

mod contacts;
mod fetch;
mod identity;
mod invoices;
#[cfg_attr(not(feature = "memory"), path = "tools/memory/absent.rs")]
mod memory;
mod messaging;
mod names;
#[cfg_attr(not(feature = "memory"), path = "tools/notes/absent.rs")]
mod notes;
mod secrets;
mod shorten;
mod wallet;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rmcp::model::{self, ToolAnnotations};
use sovr_agent::arguments::{Arguments, Object, Param};

use crate::api_keys::ApiScope;
use crate::approval::Client;
use crate::args::{self, QuotedJson};
use crate::connection::Connection;
use crate::groups::Group;
use crate::reply::{Reply, reply};

const TABLE: &[(Group, Dialect, &[Tool])] = &[
    (Group::IDENTITY, Dialect::Sovr, identity::TOOLS),
    (Group::CONTACTS, Dialect::Sovr, contacts::TOOLS),
    (Group::MESSAGING, Dialect::Sovr, messaging::TOOLS),
    (Group::WALLET, Dialect::Sovr, wallet::TOOLS),
    (Group::WALLET, Dialect::Sovr, invoices::TOOLS),
    (Group::WALLET, Dialect::Sovr, names::TOOLS),
    (Group::SECRETS, Dialect::Sovr, fetch::TOOLS),
    (Group::SECRETS, Dialect::Abadge, secrets::TOOLS),
    (Group::MEMORY, Dialect::Sovr, notes::TOOLS),
    (Group::MEMORY, Dialect::Arkivector, memory::TOOLS),
];

/// A tool, with its place in the table.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) group: Group,
    pub(crate) dialect: Dialect,
    pub(crate) tool: &'static Tool,
}

/// Tools that replace those of another product keep its form of errors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sovr,
    Abadge,
    /// It also passes over unknown arguments, which the others refuse.
    Arkivector,
}

pub(crate) struct Tool {
    pub(crate) name: &'static str,
    description: &'static str,
    effect: Effect,
    pub(crate) handler: &'static dyn Handler,
}

/// Hides the type of a tool's arguments, so that all tools fit one table.
pub(crate) trait Handler: Sync {
    fn params(&self) -> &'static [Param];
    fn run(&self, call: Call, checked: Object) -> BoxFuture<'_, Reply>;
}

/// A tool's function. The type of its second parameter declares the tool's arguments.
struct Run<A, F>(fn(Call, A) -> F);

/// What a tool's function is given. The caller's scope and `--read-only` have been checked.
pub(crate) struct Call {
    pub(crate) connection: Arc<Connection>,
    pub(crate) client: Client,
    /// For a tool that finds more JSON in strings inside its arguments.
    pub(crate) json: QuotedJson,
    /// The names of the arguments that the tool does not have, if its dialect lets them pass.
    pub(crate) ignored: Vec<String>,
}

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
    TABLE.iter().flat_map(|&(group, dialect, tools)| {
        tools.iter().map(move |tool| Entry { group, dialect, tool })
    })
}

impl<A: Arguments, F: Future<Output = Reply> + Send> Handler for Run<A, F> {
    fn params(&self) -> &'static [Param] {
        A::PARAMS
    }

    fn run(&self, call: Call, checked: Object) -> BoxFuture<'_, Reply> {
        let running = A::read(checked).map(|arguments| self.0(call, arguments));
        Box::pin(async { running?.await })
    }
}

impl Entry {
    /// What a caller over HTTP must hold.
    pub(crate) fn scope(self) -> ApiScope {
        if self.writes_memory() { ApiScope::Write } else { self.group.scope }
    }

    /// No tool has an `outputSchema`: with them, the list would not fit its limit of 24 KB.
    pub(crate) fn listing(self, has_chain: bool) -> model::Tool {
        let Tool { name, description, effect, handler } = *self.tool;
        let schema = args::schema(handler.params());
        if has_chain && self.writes_memory() && self.dialect == Dialect::Arkivector {
            return model::Tool::new(name, [description, memory::PUBLIC_WARNING].concat(), schema)
                .with_annotations(effect.annotations().open_world(true));
        }
        model::Tool::new(name, description, schema).with_annotations(effect.annotations())
    }

    fn writes_memory(self) -> bool {
        self.group == Group::MEMORY
            && !matches!(self.tool.effect, Effect::Reads | Effect::ReadsNetwork)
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

/// Models that must fill in every field leave the ones they do not mean blank.
fn non_blank(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}
