//! Parses the text with which a relay refuses something. NIP-01 gives prefixes, which real relays
//! keep to only roughly.

/// The text of an `OK`, a `CLOSED`, a `NOTICE` or a closing frame.
#[derive(Clone)]
pub(super) struct Refusal {
    pub reason: Reason,
    /// Untrusted, and only for showing.
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Reason {
    /// It has the event already.
    Duplicate,
    TooFast,
    Banned,
    LoginWanted,
    /// It serves only keys that it knows.
    Restricted,
    Other,
}

impl Refusal {
    pub fn parse(text: &str) -> Self {
        Self { reason: Reason::of(text), text: text.to_owned() }
    }
}

impl Reason {
    fn of(said: &str) -> Self {
        if said.starts_with("duplicate:") {
            return Self::Duplicate;
        }
        let said = said.to_lowercase();
        // strfry puts this before the real prefix.
        let said = said.trim_start_matches("error:").trim_start();
        let has = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
        let names = |words: &[&str]| {
            said.split(|c: char| !c.is_alphabetic()).any(|word| words.contains(&word))
        };
        if said.starts_with("auth-required") {
            Self::LoginWanted
        } else if said.starts_with("banned") || has(&["banned"]) && names(&["ip"]) {
            Self::Banned
        } else if names(&["full", "mailbox", "inbox", "recipient"]) {
            // One recipient's full mailbox must not slow what goes to the others.
            Self::Other
        } else if has(&["rate-limit", "rate limit", "too fast", "slow down", "too much"]) {
            Self::TooFast
        } else if said.starts_with("restricted") {
            Self::Restricted
        } else {
            Self::Other
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Reason::{self, *};

    #[test]
    fn the_words_of_real_relays_are_understood() {
        for (said, meant) in [
            ("rate-limited: you are noting too much", TooFast),
            ("rate-limited", TooFast),
            ("duplicate: the mailbox has this", Duplicate),
            ("error: too fast, slow down please", TooFast),
            ("Rate limit exceeded.", TooFast),
            ("banned: too many rate-limit violations, try again later", Banned),
            ("blocked: your IP is banned", Banned),
            ("blocked: this description has a banned word", Other),
            ("ERROR: auth-required: requested filter requires authentication", LoginWanted),
            ("error: relay needs serviceUrl to be configured before AUTH can work", Other),
            ("rate-limited: that mailbox is full, with 9 of 10 bytes used", Other),
            ("rate-limited: mailbox full", Other),
            ("rate-limited: too many events for this recipient", Other),
            ("restricted: not on the list", Restricted),
        ] {
            assert_eq!(Reason::of(said), meant, "{said}");
        }
    }
}
