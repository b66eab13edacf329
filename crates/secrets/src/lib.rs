//! Secrets that an agent can use but not read.
//!
//! A [`Vault`] holds items and grants. A value leaves it in one of two ways: in an [`Access`], which
//! needs a grant and the gate's permit, or through [`OwnerVault::reveal`].

mod access;
mod admin;
mod agents;
mod audit;
mod command_rule;
#[cfg(doctest)]
mod compile_fail;
mod content;
mod credential;
mod evaluate;
mod fetch;
mod grant;
mod grants;
mod handover;
mod item;
mod items;
mod jwk;
mod outline;
mod plain;
mod profiles;
pub mod proxy;
mod refusal;
mod rejections;
mod remote;
mod run;
mod sessions;
mod sources;
mod tables;
mod tickets;
mod url_rule;
mod variable;
mod vault;

pub use access::{Access, Caller, Claim, Once, Request};
pub use admin::{OwnerVault, VaultAdmin};
pub use agents::{AgentKind, KeypairAgent};
pub use audit::{AuditPage, AuditQuery, page_size};
pub use command_rule::CommandRule;
pub use evaluate::{Explanation, Granted, Want};
pub use fetch::{
    AnswerName, Download, DownloadEvent, DownloadRequest, FetchRequest, FetchResponse,
    MAX_BODY_BYTES, MAX_KEPT_ANSWERS_EACH, PlainFetcher, remove_shared_answers,
};
pub use grant::{Grant, Target, Use};
pub use handover::HandedOver;
pub use item::{Content, Item, ItemKind, Payload, Profile, Stored};
pub use jwk::{AgentKey, AgentPublicKey};
pub use profiles::{DEFAULT_PROFILE, SERVER_PROFILES};
pub use refusal::Refusal;
use refusal::{denied, invalid};
pub use remote::{Delivered, Remote, RemoteReply, RemoteSettings, Source};
pub use run::{
    MountRequest, Mounted, OutputPage, OutputPortion, Outputs, Place, Ran, Released, RunRequest,
    Runner,
};
pub use sessions::{Challenge, Proof, SESSION_PREFIX};
pub use sovr_scrub::Cut;
use sovr_scrub::Scrubber;
pub use tables::Tables;
pub use tickets::Token;
pub use url_rule::{UrlRule, UrlSpec, normalise_url};
pub use variable::{DEFAULT_VARIABLE, check_variable, variable_of};
pub use vault::Vault;
