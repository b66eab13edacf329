//! Secrets that an agent can use but not read.
//!
//! A [`Vault`] holds items and grants. A value leaves it in one of two ways: in an [`Access`], which
//! needs a grant and the gate's permit, or through [`Vault::reveal`], which only the owner calls.

mod access;
mod command_rule;
mod evaluate;
mod grant;
mod grants;
mod item;
mod items;
mod refusal;
mod url_rule;
mod vault;

pub use access::{Access, Caller, Request};
pub use command_rule::{CommandRule, check_variable};
pub use evaluate::{Explanation, Granted, Want};
pub use grant::{Grant, Target, Use};
pub use item::{Content, Item, ItemKind, Payload, Profile};
pub use refusal::Refusal;
pub use url_rule::{UrlRule, normalise_url};
pub use vault::Vault;
