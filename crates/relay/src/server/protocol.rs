//! NIP-01's messages, and the limits on a subscription.

use std::collections::BTreeSet;
use std::fmt::Display;

use nostr::event::{Event, EventId, Kind};
use nostr::filter::{Filter, SingleLetterTag};
use nostr::key::PublicKey;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use sovr_core::text::printable;

use crate::event::MAX_EVENT_BYTES;
use crate::{Refusal, Verdict};

pub const MAX_FRAME_BYTES: usize = MAX_EVENT_BYTES + 1024;
pub const MAX_FILTERS: usize = 8;
pub const MAX_SUBSCRIPTION_ID: usize = 64;
const MAX_AUTHORS: usize = 100;
/// Ids, kinds and tag values, in one subscription.
const MAX_VALUES: usize = 500;

pub enum Request {
    Publish(Event),
    Login(Event),
    Subscribe(String, Vec<Filter>),
    Close(String),
}

/// What a refusal answers, which decides its form.
#[derive(Debug, PartialEq)]
pub enum Subject {
    Event(EventId),
    Subscription(String),
    Frame,
}

impl Request {
    pub fn parse(frame: &str) -> Result<Self, (Subject, Refusal)> {
        let unknown = || {
            let reason = "a message is a JSON array that starts with EVENT, REQ, CLOSE or AUTH";
            (Subject::Frame, Refusal::Invalid(reason.into()))
        };
        let text =
            |raw: &RawValue| serde_json::from_str::<String>(raw.get()).map_err(|_| unknown());
        let parts: Vec<&RawValue> = serde_json::from_str(frame).map_err(|_| unknown())?;
        let (verb, rest) = parts.split_first().ok_or_else(unknown)?;
        match (text(verb)?.as_str(), rest) {
            ("EVENT", [event]) => parse_event(event).map(Self::Publish),
            ("AUTH", [event]) => parse_event(event).map(Self::Login),
            ("CLOSE", [id]) => text(id).map(Self::Close),
            ("REQ", [id, filters @ ..]) => {
                let id = text(id)?;
                if !(1..=MAX_SUBSCRIPTION_ID).contains(&id.chars().count()) {
                    let reason =
                        format!("a subscription id has 1 to {MAX_SUBSCRIPTION_ID} characters");
                    return Err((Subject::Frame, Refusal::Invalid(reason)));
                }
                match parse_filters(filters) {
                    Ok(filters) => Ok(Self::Subscribe(id, filters)),
                    Err(reason) => Err((Subject::Subscription(id), Refusal::Invalid(reason))),
                }
            }
            _ => Err(unknown()),
        }
    }

    pub fn subject(&self) -> Subject {
        match self {
            Self::Publish(event) | Self::Login(event) => Subject::Event(event.id),
            Self::Subscribe(id, _) | Self::Close(id) => Subject::Subscription(id.clone()),
        }
    }
}

pub fn ok(id: EventId, verdict: &Verdict) -> String {
    json!(["OK", id, verdict.is_ok(), verdict.to_string()]).to_string()
}

pub fn refusal(subject: Subject, refusal: Refusal) -> String {
    match subject {
        Subject::Event(id) => ok(id, &Verdict::Refused(refusal)),
        Subject::Subscription(id) => json!(["CLOSED", id, refusal.to_string()]).to_string(),
        Subject::Frame => json!(["NOTICE", refusal.to_string()]).to_string(),
    }
}

pub fn event(subscription: &str, event_json: impl Display) -> String {
    format!(r#"["EVENT",{},{event_json}]"#, json!(subscription))
}

/// Tells a client why it would get no wraps. Hiding them is the job of the store and the hub.
pub fn check_access(filter: &Filter, keys: &[PublicKey]) -> Result<(), Refusal> {
    let recipients = filter.generic_tags.get(&SingleLetterTag::LOWERCASE_P);
    let asks_for_wraps = match &filter.kinds {
        Some(kinds) if !kinds.is_empty() => kinds.contains(&Kind::GiftWrap),
        _ => recipients.is_some(),
    };
    let logged_in = |hex: &String| keys.iter().any(|key| key.to_hex() == *hex);
    let reason = "a mailbox is served only to its owner";
    if asks_for_wraps && keys.is_empty() {
        Err(Refusal::AuthRequired(reason.into()))
    } else if asks_for_wraps && !recipients.into_iter().flatten().all(logged_in) {
        Err(Refusal::Restricted(reason.into()))
    } else {
        Ok(())
    }
}

pub fn wants_only_wraps(filter: &Filter) -> bool {
    filter.kinds.as_ref().is_some_and(|kinds| kinds.iter().eq([&Kind::GiftWrap]))
}

fn parse_event(raw: &RawValue) -> Result<Event, (Subject, Refusal)> {
    #[derive(Deserialize)]
    struct Named {
        id: EventId,
    }
    serde_json::from_str(raw.get()).map_err(|cause| {
        let named = serde_json::from_str::<Named>(raw.get());
        let subject = named.map_or(Subject::Frame, |named| Subject::Event(named.id));
        (subject, Refusal::Invalid(malformed("event", &cause)))
    })
}

fn parse_filters(raw: &[&RawValue]) -> Result<Vec<Filter>, String> {
    fn count<T>(values: &Option<BTreeSet<T>>) -> usize {
        values.as_ref().map_or(0, BTreeSet::len)
    }
    if !(1..=MAX_FILTERS).contains(&raw.len()) {
        return Err(format!("a REQ has 1 to {MAX_FILTERS} filters, not {}", raw.len()));
    }
    let filters = raw.iter().map(|raw| serde_json::from_str(raw.get()));
    let filters: Vec<Filter> =
        filters.collect::<Result<_, _>>().map_err(|cause| malformed("filter", &cause))?;
    let (mut authors, mut values) = (0, 0);
    for filter in &filters {
        if filter.search.is_some() {
            return Err("this relay has no search".into());
        }
        authors += count(&filter.authors);
        values += count(&filter.ids) + count(&filter.kinds);
        values += filter.generic_tags.values().map(BTreeSet::len).sum::<usize>();
    }
    if authors > MAX_AUTHORS || values > MAX_VALUES {
        return Err(format!(
            "a REQ lists up to {MAX_AUTHORS} authors and {MAX_VALUES} other values, not {authors} \
             and {values}"
        ));
    }
    Ok(filters)
}

fn malformed(what: &str, cause: &serde_json::Error) -> String {
    format!("malformed {what}: {}", printable(&cause.to_string(), 120))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_frame_is_a_request_or_gets_a_short_refusal(
            frame in r##"\["(EVENT|REQ|AUTH|CLOSE|é)"(,("[a-zé]{0,70}"|-?[0-9]{1,25}|null|\{("(id|ids|kinds|limit|since|#p|#é|#|)":(\[\]|\[""\]|\[70000\]|-1|1e99|"é"))?\})){0,3}\]?"##
        ) {
            if let Err((subject, reason)) = Request::parse(&frame) {
                let reply = refusal(subject, reason);
                prop_assert!(reply.contains("\"invalid: ") && reply.len() < 500, "{reply}");
            }
        }
    }
}
