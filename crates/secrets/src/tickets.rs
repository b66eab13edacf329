//! Short-lived tokens. The vault keeps only their digests, so a copy of it lets nobody in.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sovr_core::{Code, DAY_MS, Error, MINUTE_MS, Moment};
use sovr_home::clock;
use sovr_home::store::StoreResult;
use sovr_keys::Zeroizing;

use crate::vault::{StoreTx, new_id};

/// The limit for one kind and one agent.
const MAX_LIVE_TICKETS: i64 = 1024;
/// How long an expired token is kept. It can then be told from an unknown one, and setting the clock
/// back does not revive a spent challenge.
const KEPT_MS: i64 = DAY_MS;

/// It is shown once.
pub struct Token {
    pub text: Zeroizing<String>,
    pub expires_at: i64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Bootstrap,
    /// Stored only once it is spent.
    Challenge,
    Session,
    Mount,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ticket<T> {
    kind: Kind,
    issued: Moment,
    pub agent_id: String,
    pub detail: T,
}

impl Kind {
    pub const fn prefix(self) -> &'static str {
        match self {
            Self::Bootstrap => "abe_",
            Self::Challenge => "abc_",
            Self::Session => "abs_",
            Self::Mount => "mnt_",
        }
    }

    pub const fn lifetime_ms(self) -> i64 {
        match self {
            Self::Bootstrap => 10 * MINUTE_MS,
            Self::Challenge => MINUTE_MS,
            Self::Session => 15 * MINUTE_MS,
            Self::Mount => 5 * MINUTE_MS,
        }
    }
}

impl<T> Ticket<T> {
    pub fn has_expired(&self) -> bool {
        self.issued.possibly_passed(self.kind.lifetime_ms(), clock::now())
    }
}

impl StoreTx<'_> {
    pub(crate) fn issue_ticket(
        &self,
        kind: Kind,
        agent_id: &str,
        detail: impl Serialize,
    ) -> StoreResult<Token> {
        let random = Zeroizing::new(match kind {
            Kind::Mount => new_id()?,
            _ => URL_SAFE_NO_PAD.encode(sovr_keys::random::<32>()?),
        });
        let text = Zeroizing::new([kind.prefix(), &random].concat());
        self.save_ticket(kind, &text, agent_id, detail)?;
        Ok(Token { text, expires_at: self.now + kind.lifetime_ms() })
    }

    pub(crate) fn save_ticket(
        &self,
        kind: Kind,
        token: &str,
        agent_id: &str,
        detail: impl Serialize,
    ) -> StoreResult<()> {
        self.tx.run("DELETE FROM tickets WHERE expires < $1", [self.now - KEPT_MS])?;
        let count = "SELECT count(*) FROM tickets WHERE agent = $1 AND kind = $2 AND expires > $3";
        if self.tx.count(count, (agent_id, kind.prefix(), self.now))? >= MAX_LIVE_TICKETS {
            let message = format!(
                "This agent has {MAX_LIVE_TICKETS} live {} tokens, which is the limit.",
                kind.prefix()
            );
            return Err(Error::new(
                Code::RateLimited,
                message,
                "Use one of them, or wait until some expire.",
            )
            .into());
        }
        let id = self.digest(kind.prefix(), token)?;
        let ticket = Ticket { kind, issued: clock::now(), agent_id: agent_id.to_owned(), detail };
        let row = (
            &id,
            agent_id,
            kind.prefix(),
            self.now + kind.lifetime_ms(),
            self.seal("tickets", &id, &ticket)?,
        );
        self.tx.run("INSERT INTO tickets VALUES ($1, $2, $3, $4, $5)", row)
    }

    /// Expired ones too.
    pub(crate) fn ticket<T: DeserializeOwned>(
        &self,
        kind: Kind,
        token: &str,
    ) -> StoreResult<Option<Ticket<T>>> {
        self.get("tickets", &self.digest(kind.prefix(), token)?)
    }

    /// It is spent only if the transaction commits.
    pub(crate) fn take_ticket<T: DeserializeOwned>(
        &self,
        kind: Kind,
        token: &str,
    ) -> StoreResult<Option<Ticket<T>>> {
        let ticket = self.ticket(kind, token)?;
        self.tx.run("DELETE FROM tickets WHERE id = $1", [self.digest(kind.prefix(), token)?])?;
        Ok(ticket)
    }
}
