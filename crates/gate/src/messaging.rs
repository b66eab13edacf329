//! The rules for messages: who may be written to, and how often.

use sovr_core::{Address, Code, Error, Result};

use crate::Commit;
use crate::policy::{Messaging, RateLimit, ReplyRule, Verdict};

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

impl Commit<'_> {
    pub fn judge_message(&self, to: &Address, standing: Standing) -> Result<Verdict> {
        let rules = &self.policy()?.messaging;
        Ok(match rules.denial(to, standing) {
            Some(denial) => Verdict::deny(denial),
            None if self.send_times().is_full(rules.rate_limit, self.now)? => {
                Verdict::deny(too_fast(rules.rate_limit))
            }
            None => Verdict::Allow,
        })
    }

    /// Counts one message against the rate limit.
    pub fn count_message(&mut self) -> Result<()> {
        self.send_times().add(self.now)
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

fn too_fast(limit: RateLimit) -> Error {
    Error::new(
        Code::RateLimited,
        format!("messaging.rate_limit is {limit}, and that is used up."),
        "Nothing was sent. Wait before sending again; sovr_policy_status shows what is used.",
    )
    .with("rateLimit", limit.to_string())
    .with_kind(limit)
}
