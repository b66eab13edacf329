use derive_more::Display;
use serde::{Deserialize, Serialize};
use sovr_core::Moment;

use crate::{CommandRule, UrlRule};

/// Permission for one agent to use an item, or every item of a profile, in one way.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Grant {
    pub id: String,
    /// An identity's address, or a keypair agent's id.
    pub who: String,
    pub target: Target,
    pub usage: Use,
    /// With one, no other field of the item can be used.
    pub field: Option<String>,
    /// Whether each use needs the owner's approval.
    pub ask: bool,
    /// The id of the operator's key, unless the owner made it.
    pub granted_by: Option<String>,
    pub created: Moment,
    pub expires_at: Option<i64>,
    /// Set once it has been seen expired, so that no change of the clock revives it.
    #[serde(default)]
    pub lapsed: bool,
}

/// By id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    Item(String),
    Profile(String),
}

/// No kind of use implies another. It prints in words that an agent can act on, and that hold no
/// part of a secret.
#[derive(Debug, Display, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Use {
    #[display("fetch {_0}")]
    Url(UrlRule),
    #[display("run {_0}")]
    Run(CommandRule),
    /// A shell as the server's user.
    #[display("run any command, with its output withheld")]
    AnyCommand,
    #[display("read through the broker")]
    Read,
}

impl Grant {
    pub fn grantor(&self) -> &str {
        self.granted_by.as_deref().unwrap_or("owner")
    }

    pub fn url_rule(&self) -> Option<&UrlRule> {
        if let Use::Url(rule) = &self.usage { Some(rule) } else { None }
    }

    pub fn is_live(&self, now: Moment) -> bool {
        let is_over =
            |end: i64| self.created.possibly_passed(end.saturating_sub(self.created.wall), now);
        !self.lapsed && !self.expires_at.is_some_and(is_over)
    }
}

impl Use {
    /// Whether a grant of this use takes the place of one of the other.
    pub(crate) fn replaces(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Run(rule), Self::Run(other)) => rule.is_same_command(other),
            (Self::Url(rule), Self::Url(other)) => rule.is_same_use(other),
            _ => self == other,
        }
    }
}

impl Target {
    pub fn id(&self) -> &str {
        let (Self::Item(id) | Self::Profile(id)) = self;
        id
    }
}
