//! The gate for messages: who may be written to, and how often.

use sovr_core::{Address, Code, DAY_MS, Error, Moment, Result};
use sovr_home::store::rusqlite::{OptionalExtension, Row, Transaction};
use sovr_home::store::{LazyDatabase, StoreResult};
use sovr_home::{Cancellation, IdentityDir};

use crate::Commit;
use crate::audit::Event;
use crate::denials::Door;
use crate::policy::{Messaging, RateLimit, ReplyRule};

const MIGRATIONS: &[&str] = &["CREATE TABLE sends (
    seq INTEGER PRIMARY KEY, wall INTEGER NOT NULL, mono INTEGER NOT NULL, boot INTEGER NOT NULL
) STRICT"];

/// What a peer is to this identity.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// A contact that the owner has put on the allowlist.
    Trusted,
    Contact,
    Stranger {
        has_written: bool,
    },
}

/// Leave to encrypt one message for one peer. Only the gate makes one, and it cannot be copied.
#[must_use]
pub struct MessagePermit {
    to: Address,
}

/// When the messages of the last day were sent, which is the longest window of a rate limit.
pub(crate) struct SendTimes(LazyDatabase);

impl Commit<'_> {
    /// A denial is logged and counted. `digest` stands for the text in the log.
    pub fn permit_message(
        &mut self,
        to: &Address,
        standing: Standing,
        kind: &str,
        digest: &str,
    ) -> Result<MessagePermit> {
        self.ensure_not_frozen()?;
        Cancellation::ensure_wanted()?;
        let (rules, now) = (self.policy()?.messaging.clone(), self.now);
        let event = |event: Event| event.with("to", to.as_str()).with("type", kind);
        let denial = match rules.denial(to, standing) {
            None if self.send_times().is_full(rules.rate_limit, now)? => {
                Some(too_fast(rules.rate_limit))
            }
            denial => denial,
        };
        if let Some(denial) = denial {
            self.audit(event(Event::new("message.denied")).because(&denial))?;
            self.count_denial(Door::Messaging)?;
            return Err(denial);
        }
        self.clear_denials(Door::Messaging)?;
        self.send_times().add(now)?;
        self.audit(event(Event::routine("message.sent")).with("textDigest", digest))?;
        Ok(MessagePermit { to: to.clone() })
    }

    /// How much of the rate limit is used.
    pub fn messages_in_window(&self) -> Result<u32> {
        self.send_times().used(self.policy()?.messaging.rate_limit, self.now)
    }
}

impl Messaging {
    /// Whether a message that was once permitted may still go out. The rule for replies judges only
    /// new ones, since a peer's answer must not strand what was sent before it.
    pub fn admits_resend(&self, standing: Standing) -> bool {
        !self.allowlist_only || standing == Standing::Trusted
    }

    fn denial(&self, to: &Address, standing: Standing) -> Option<Error> {
        let (message, hint) = if !self.admits_resend(standing) {
            (
                format!("messaging.allowlist_only is on, and the owner has not trusted {to}."),
                format!("Ask the owner to run `sovr contact trust {to}`."),
            )
        } else if standing == (Standing::Stranger { has_written: true })
            && self.auto_reply_requires == ReplyRule::Contact
        {
            (
                format!("{to} is not a contact, and messaging.auto_reply_requires is contact."),
                "If you mean to answer this stranger, add its address with sovr_contact_add first."
                    .to_owned(),
            )
        } else {
            return None;
        };
        Some(Error::new(Code::PolicyDenied, message, hint))
    }
}

impl MessagePermit {
    pub fn to(&self) -> &Address {
        &self.to
    }
}

impl SendTimes {
    pub(crate) fn new(dir: &IdentityDir) -> Self {
        Self(LazyDatabase::new(dir.file("store/rate-limit.db"), MIGRATIONS))
    }

    /// Looks only at the send that would have to leave the window first.
    fn is_full(&self, limit: RateLimit, now: Moment) -> Result<bool> {
        let select = "SELECT * FROM sends WHERE seq = (SELECT max(seq) FROM sends) + 1 - ?";
        let oldest = self.read(|tx| {
            Ok(tx.prepare_cached(select)?.query_row([limit.count], moment).optional()?)
        })?;
        Ok(limit.count == 0 || oldest.is_some_and(|at| !at.surely_passed(limit.window_ms, now)))
    }

    fn used(&self, limit: RateLimit, now: Moment) -> Result<u32> {
        self.read(|tx| {
            let mut select = tx.prepare_cached("SELECT * FROM sends ORDER BY seq DESC LIMIT ?")?;
            let mut used = 0;
            for at in select.query_map([limit.count], moment)? {
                if at?.surely_passed(limit.window_ms, now) {
                    break;
                }
                used += 1;
            }
            Ok(used)
        })
    }

    /// Unsynced: a kill loses nothing, and a power cut forgets only the last few sends.
    fn add(&self, now: Moment) -> Result<()> {
        let add = |tx: &Transaction| {
            tx.prepare_cached("INSERT INTO sends VALUES (NULL, ?, ?, ?)")?
                .execute((now.wall, now.mono, now.boot))?;
            // Two for each one added, so that the table shrinks again after a burst.
            let prune = "DELETE FROM sends WHERE seq < (SELECT min(seq) + 2 FROM sends)
                AND wall <= ?1 - ?4 AND (boot != ?3 OR mono <= ?2 - ?4)";
            tx.prepare_cached(prune)?.execute((now.wall, now.mono, now.boot, DAY_MS))?;
            Ok(())
        };
        self.0.with(|database| database.write_unsynced(add))
    }

    fn read<T>(&self, work: impl FnOnce(&Transaction) -> StoreResult<T>) -> Result<T> {
        self.0.with(|database| database.read(work))
    }
}

fn moment(row: &Row) -> sovr_home::store::rusqlite::Result<Moment> {
    Ok(Moment { wall: row.get("wall")?, mono: row.get("mono")?, boot: row.get("boot")? })
}

fn too_fast(limit: RateLimit) -> Error {
    Error::new(
        Code::RateLimited,
        format!("messaging.rate_limit is {limit}, and that is used up."),
        "Nothing was sent. Wait before sending again; sovr_policy_status shows what is used.",
    )
    .with("rateLimit", limit.to_string())
}
