//! The relays that an identity uses, as one.
//!
//! This is not the relay pool of `nostr-sdk` (0.45.0-alpha.8). Its transport and authenticator can
//! be replaced, which would keep our address check, frame limit and erasable key. These cannot:
//! - It queues up to 1024 frames, keeps them across reconnections and sends them unpaced. We must
//!   withdraw an event when its publisher gives up, since the outbox may then hand it to another
//!   process, and must keep to a pace that all processes share.
//! - Its subscribers share a broadcast channel that silently skips events when one falls behind.
//!   We must learn of the gap, to page through the mailbox again.
//! - It records an event's id as verified before it checks the signature, so a forgery that is sent
//!   twice passes.

mod address;
mod back_off;
mod client;
mod connection;
mod deletions;
mod dial;
mod folder;
mod in_flight;
mod inbound;
mod listen;
mod pace;
mod pool;
mod probe;
mod queue;
mod rate;
mod rate_store;
mod reason;
#[cfg(test)]
mod scripted;
mod session;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use nostr::event::{Event, EventId};
use nostr::filter::Filter;
use serde::Serialize;
use sovr_core::{Error, Result};
use sovr_keys::Keys;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use self::address::RelayUrl;
use self::client::RelayClient;
use self::folder::Folder;
use self::inbound::{Inbound, is_genuine};
pub(crate) use self::pace::retry_ms;
use self::pace::{Pace, RetryAfter};
use self::pool::Pool;
pub use self::probe::Probe;
pub(crate) use self::queue::Turn;
pub(crate) use self::rate::Rank;
use self::rate_store::RateStore;
pub use self::settings::RelaySettings;
use self::settings::{LOCAL, Location};
use crate::messaging_key::nostr_keys;

pub(crate) const SEE_STATUS: &str = "See relay in sovr_identity_status.";
/// How many of a peer's relays are offered one event.
const MAX_ROUTES: usize = 3;
/// How many relays' limits a status names.
const MAX_LIMITS_SHOWN: usize = 10;
const FETCH_LIMIT: Duration = Duration::from_secs(10);
/// How long the other relays have, once one has found something.
const FETCH_GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Serialize)]
pub struct RelayStatus {
    pub url: String,
    pub connected: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Where a peer reads its mail.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub relays: &'a [String],
    /// Whether we may connect to those that are not ours too, which shows them our IP address.
    pub may_dial: bool,
}

pub(crate) struct Relays {
    keys: Keys,
    own: Vec<Own>,
    pool: Pool,
}

/// A relay that the owner has named.
enum Own {
    Folder(Folder),
    Server(RelayClient),
}

enum Route<'a> {
    Own(&'a Own),
    Foreign(RelayUrl),
}

impl Relays {
    /// Makes no connection and opens no file.
    pub fn new(settings: RelaySettings, keys: Keys) -> Self {
        let rates = RateStore::of(&settings.home);
        let own = settings.locations.into_iter().map(|location| match location {
            Location::Folder { name, path } => Own::Folder(Folder::new(name, path, keys.clone())),
            Location::Server(url) => {
                Own::Server(RelayClient::new(Arc::new(Pace::new(url, rates.clone())), keys.clone()))
            }
        });
        Self { own: own.collect(), pool: Pool::new(keys.clone(), rates), keys }
    }

    /// Never returns. Keeps our own relays connected, publishes `announcements` on each at every
    /// connection, and passes on every gift wrap for our key, old and new. Every connection,
    /// to a peer's relay too, lives only while this future does.
    pub async fn run(&self, announcements: Vec<Event>, arrived: mpsc::Sender<Event>) {
        let inbound = match nostr_keys(&self.keys).map(|keys| keys.public_key()) {
            Ok(owner) => Inbound::new(owner, arrived),
            Err(error) => {
                tracing::warn!("Messaging cannot start. {error}");
                return std::future::pending().await;
            }
        };
        let own = self.own.iter().map(|own| async {
            match own {
                Own::Folder(folder) => folder.run(&announcements, &inbound).await,
                Own::Server(client) => client.run(&announcements, &inbound).await,
            }
        });
        tokio::join!(join_all(own), self.pool.run());
    }

    /// Fails if [`Relays::publish`] would have to wait for every relay. It saves making the event.
    pub fn check_turn(&self, to: Destination, turn: Turn) -> Result<()> {
        let mut failures = Vec::new();
        for route in self.routes_or_own(to) {
            match route {
                Route::Own(Own::Folder(_)) => return Ok(()),
                Route::Own(Own::Server(client)) => failures.push(client.pace.check(turn).err()),
                Route::Foreign(url) => failures.push(self.pool.pace(&url).check(turn).err()),
            }
        }
        failures.into_iter().collect::<Option<_>>().map_or(Ok(()), |all| Err(all_of(all)))
    }

    /// Offers an event to those of a peer's relays that we may dial, or to our own if there are
    /// none, and returns at the first acceptance. The caller sets the time limit.
    pub async fn publish(&self, event: &Event, to: Destination<'_>, turn: Turn) -> Result<()> {
        let routes = self.routes_or_own(to);
        let mut offers: FuturesUnordered<_> =
            routes.iter().map(|route| self.offer(route, event, turn)).collect();
        let mut failures = Vec::new();
        while let Some(outcome) = offers.next().await {
            match outcome {
                Ok(()) => return Ok(()),
                Err(error) => failures.push(error),
            }
        }
        Err(all_of(failures))
    }

    /// Whether all that keeps us from a peer's relays is that we may not dial them.
    pub fn is_withheld(&self, to: Destination) -> bool {
        self.routes(to).is_empty() && !self.routes(Destination { may_dial: true, ..to }).is_empty()
    }

    /// Why events wait, for each relay in use that has a limit.
    pub fn limits(&self) -> Vec<String> {
        let own = self.own.iter().filter_map(|own| match own {
            Own::Folder(_) => None,
            Own::Server(client) => Some(client.pace.clone()),
        });
        own.chain(self.pool.paces())
            .filter_map(|pace| pace.limit())
            .take(MAX_LIMITS_SHOWN)
            .collect()
    }

    /// Asks our own relays for stored events. An error means that none answered.
    pub async fn fetch(&self, filter: Filter) -> Result<Vec<Event>> {
        let mut asked: FuturesUnordered<_> =
            self.own.iter().map(|own| own.fetch(&filter)).collect();
        let (mut found, mut failures) = (None::<Vec<Event>>, Vec::new());
        let mut deadline = Instant::now() + FETCH_LIMIT;
        while let Ok(Some(answer)) = timeout_at(deadline, asked.next()).await {
            match answer {
                Ok(events) => {
                    let found = found.get_or_insert_default();
                    found.extend(events.into_iter().filter(|event| is_genuine(event, &filter)));
                    if !found.is_empty() {
                        deadline = deadline.min(Instant::now() + FETCH_GRACE);
                    }
                }
                Err(error) => failures.push(error),
            }
        }
        found.ok_or_else(|| all_of(failures))
    }

    /// Asks our own relays, soon and in batches, to delete wraps that we have dealt with.
    pub fn delete(&self, wraps: Vec<EventId>) {
        for own in &self.own {
            match own {
                Own::Folder(folder) => folder.deletions.add(&wraps),
                Own::Server(client) => client.deletions.add(&wraps),
            }
        }
    }

    /// Whether a peer whose card names these relays may be reachable. Cards name no folders, so a
    /// peer with no relays may share our folder. A relay that we may not dial may be one of ours
    /// under another name.
    pub fn can_reach(&self, theirs: &[String]) -> bool {
        let may_be_shared = |own: &Own| match own {
            Own::Folder(folder) => theirs.is_empty() || folder.name != LOCAL,
            Own::Server(_) => !theirs.is_empty(),
        };
        let to = Destination { relays: theirs, may_dial: true };
        !self.routes(to).is_empty() || self.own.iter().any(may_be_shared)
    }

    pub fn status(&self) -> Vec<RelayStatus> {
        let status = |own: &Own| match own {
            Own::Folder(folder) => folder.status(),
            Own::Server(client) => client.status(),
        };
        self.own.iter().map(status).collect()
    }

    fn routes_or_own(&self, to: Destination) -> Vec<Route<'_>> {
        let routes = self.routes(to);
        if routes.is_empty() { self.own.iter().map(Route::Own).collect() } else { routes }
    }

    /// Those of a peer's relays that we may dial, starting with any that we are connected to.
    fn routes(&self, to: Destination) -> Vec<Route<'_>> {
        let mut urls: Vec<RelayUrl> = Vec::new();
        for url in to.relays.iter().filter_map(|text| RelayUrl::from_card(text)) {
            if !urls.contains(&url) {
                urls.push(url);
            }
        }
        let route = |url: RelayUrl| {
            let is_it = |own: &&Own| matches!(own, Own::Server(client) if client.pace.url == url);
            let own = self.own.iter().find(is_it);
            let may_dial = to.may_dial && url.looks_public();
            own.map(Route::Own).or_else(|| may_dial.then_some(Route::Foreign(url)))
        };
        let mut routes: Vec<_> = urls.into_iter().filter_map(route).collect();
        routes.sort_by_key(|route| match route {
            Route::Own(Own::Server(client)) => !client.status().connected,
            _ => true,
        });
        routes.truncate(MAX_ROUTES);
        routes
    }

    async fn offer(&self, route: &Route<'_>, event: &Event, turn: Turn) -> Result<()> {
        match route {
            Route::Own(Own::Folder(folder)) => folder.publish(event).await,
            Route::Own(Own::Server(client)) => client.publish(event, turn).await,
            Route::Foreign(url) => self.pool.publish(url, event, turn).await,
        }
    }
}

impl Own {
    async fn fetch(&self, filter: &Filter) -> Result<Vec<Event>> {
        match self {
            Self::Folder(folder) => folder.fetch(filter).await,
            Self::Server(client) => client.fetch(filter).await,
        }
    }
}

/// One error for all relays. The event is tried again as soon as its turn may have come at any.
fn all_of(failures: Vec<Error>) -> Error {
    let soonest = failures.iter().filter_map(retry_ms).min().map(RetryAfter);
    let joined = failures.into_iter().reduce(|mut all, next| {
        all.message = format!("{} {}", all.message, next.message);
        all
    });
    let late = Error::unavailable("No relay answered in time.", SEE_STATUS);
    soonest.into_iter().fold(joined.unwrap_or(late), Error::with_kind)
}
