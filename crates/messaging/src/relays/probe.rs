//! Whether the owner's relays would carry a message: a gift wrap is written, read back on another
//! connection as its recipient would read it, and deleted.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use nostr::prelude::{Event, EventBuilder, FinalizeEvent, Kind, PublicKey, Tag, Timestamp};
use sovr_core::{Error, Result};
use sovr_home::files;
use sovr_keys::{Keys, Phrase};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::client::RelayClient;
use super::deletions;
use super::dial::NamedBy;
use super::inbound::Inbound;
use super::listen::listen;
use super::pace::{Pace, retry_ms};
use super::queue::Turn;
use super::rate::Rank;
use super::rate_store::RateStore;
use super::reason::Reason;
use super::session::Session;
use super::settings::{Location, RelaySettings};
use crate::messaging_key::nostr_keys;

/// How long a relay has to show the wrap, once it has accepted the subscription.
const READ_LIMIT: Duration = Duration::from_secs(3);
/// Outlasts the wait for an answer to a login, which some relays never give.
const SUBSCRIPTION_LIMIT: Duration = Duration::from_secs(20);
const STEP_LIMIT: Duration = Duration::from_secs(40);
const TURN: Turn = Turn { patience_ms: 20_000, ..Turn::new(Rank::Message, 0) };
/// Real wraps are dated up to two days back.
const AGE: Duration = Duration::from_secs(47 * 3600);
/// Where it cannot be deleted.
const LIFETIME: Duration = Duration::from_secs(600);
const CONTENT_BYTES: usize = 1500;

/// What came of trying one relay.
#[derive(Debug)]
pub enum Probe {
    Works(String),
    /// It could not be tried in full, which shows no fault.
    Unproven(Error),
    Broken(Error),
}

impl RelaySettings {
    /// Tries each relay, side by side, as a recipient that is made up for it. A relay that serves
    /// only listed keys is then tried as each of `identities`.
    pub async fn probe<I: Iterator<Item = Keys>>(&self, identities: impl Fn() -> I) -> Vec<Probe> {
        let identities = &identities;
        let probes = self.locations.iter().map(|location| async move {
            match location {
                Location::Folder { name, path } => match is_usable(path) {
                    Ok(()) => Probe::Works(format!("{name} is a folder that can be written.")),
                    Err(error) => Probe::Broken(error),
                },
                Location::Server(url) => {
                    let pace = Arc::new(Pace::new(url.clone(), RateStore::of(&self.home)));
                    probe_server(pace, identities()).await
                }
            }
        });
        join_all(probes).await
    }
}

async fn probe_server(pace: Arc<Pace>, mut identities: impl Iterator<Item = Keys>) -> Probe {
    let is_restricted =
        |outcome: &Result<()>| outcome.as_ref().is_err_and(|it| it.is(Reason::Restricted));
    let made_up = async { round_trip(&pace, Keys::derive(&Phrase::generate()?)?).await };
    let (mut outcome, mut as_identity) = (made_up.await, false);
    while is_restricted(&outcome)
        && let Some(keys) = identities.next()
    {
        (outcome, as_identity) = (round_trip(&pace, keys).await, true);
    }
    let restricted = is_restricted(&outcome);
    let Err(error) = outcome else {
        let limit = pace.limit().map(|limit| format!(" {limit}")).unwrap_or_default();
        return Probe::Works(format!("A test message to {} was read back.{limit}", pace.url));
    };
    if pace.is_banned() {
        Probe::Broken(with_hint(error, "Wait until then, or name another relay in SOVR_RELAY_URL."))
    } else if retry_ms(&error).is_some() || pace.check_dial().is_err() {
        Probe::Unproven(with_hint(
            error,
            "Its limit allowed no full test yet. Run this again later.",
        ))
    } else if restricted && as_identity {
        Probe::Broken(with_hint(
            error,
            "Have its operator list your messaging key, or name another.",
        ))
    } else if restricted {
        let hint = "Run this again with SOVR_PASSPHRASE set, to try it with an identity's key.";
        Probe::Unproven(with_hint(error, hint))
    } else {
        Probe::Broken(error)
    }
}

async fn round_trip(pace: &Arc<Pace>, keys: Keys) -> Result<()> {
    pace.check(TURN)?;
    let (author, recipient) = (nostr::key::Keys::generate(), nostr_keys(&keys)?);
    let wrap = test_wrap(&author, recipient.public_key())?;
    let client = RelayClient::new(pace.clone(), keys);
    let write = async |session: &Session| session.publish(&wrap, TURN).await;
    let hint = "Check SOVR_RELAY_URL, and that the relay runs and takes gift wraps (kind 1059).";
    connected(&client, write).await.map_err(|error| with_hint(error, hint))?;

    let read = async |session: &Session| read_back(session, &recipient).await;
    let outcome = connected(&client, read).await;
    // Relays differ in whom they let delete.
    let delete = async |session: &Session| {
        let by =
            async |signer| session.publish(&deletions::request(&[wrap.id], signer)?, TURN).await;
        match by(&author).await {
            Err(error) if retry_ms(&error).is_none() => by(&recipient).await,
            outcome => outcome,
        }
    };
    if let Err(error) = connected(&client, delete).await {
        tracing::debug!("The test message is left to expire. {}", error.message);
    }
    outcome
}

async fn connected(
    client: &RelayClient,
    work: impl AsyncFnOnce(&Session) -> Result<()>,
) -> Result<()> {
    let attempt = client.connect(NamedBy::Owner, |session| async move { work(&session).await });
    let late = |_| client.pace.url.blame(format!("took more than {} s", STEP_LIMIT.as_secs()));
    timeout(STEP_LIMIT, attempt).await.map_err(late)??
}

async fn read_back(session: &Session, recipient: &nostr::key::Keys) -> Result<()> {
    let ((arrived, mut wraps), on_subscribed) = (mpsc::channel(1), tokio::sync::Notify::new());
    let (inbound, url) = (Inbound::new(recipient.public_key(), arrived), &session.connection.url);
    let listening = async {
        loop {
            if let Err(error) = listen(session, &inbound, || on_subscribed.notify_one()).await {
                break error;
            }
        }
    };
    let found = async {
        if timeout(SUBSCRIPTION_LIMIT, on_subscribed.notified()).await.is_err() {
            return Err(url.blame("does not answer its recipient's subscription"));
        }
        // Any wrap proves it, since a real mailbox may hold many.
        let shown = timeout(READ_LIMIT, wraps.recv()).await;
        shown.map(drop).map_err(|_| url.blame("does not show it to its recipient"))
    };
    let outcome = tokio::select! {
        error = listening => Err(error),
        found = found => found,
    };
    let Err(mut error) = outcome else { return Ok(()) };
    error.message =
        format!("A test message was accepted, and cannot be read back. {}", error.message);
    Err(with_hint(
        error,
        "Messages there stay `sent` and never arrive. Name another relay in SOVR_RELAY_URL, or \
         have its operator let recipients read kind 1059; strfry needs relay.auth.serviceUrl.",
    ))
}

/// Looks like any other to the relay, and opens for nobody.
fn test_wrap(author: &nostr::key::Keys, to: PublicKey) -> Result<Event> {
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(CONTENT_BYTES).collect();
    EventBuilder::new(Kind::GiftWrap, BASE64_STANDARD.encode(noise))
        .tag(Tag::custom("p", [to.to_hex()]))
        .tag(Tag::expiration(Timestamp::now() + LIFETIME))
        .custom_created_at(Timestamp::now() - AGE)
        .finalize(author)
        .map_err(Error::internal)
}

/// A missing folder is made at its first use, so the nearest one that exists is judged.
fn is_usable(folder: &Path) -> Result<()> {
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(folder);
    files::ensure_writable(nearest).map_err(|error| {
        with_hint(error, "Give SOVR_RELAY_URL a folder that this user can write to.")
    })
}

fn with_hint(error: Error, hint: &str) -> Error {
    Error { hint: hint.to_owned(), ..error }
}
