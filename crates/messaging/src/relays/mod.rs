//! The relays that an identity uses, as one.

mod address;
mod back_off;
mod deletions;
mod dial;
mod folder;
mod intake;
mod line;
mod link;
mod listen;
mod pace;
mod pool;
mod probe;
mod rate;
mod rates;
mod reason;
#[cfg(test)]
mod scripted;
mod session;
mod settings;
#[cfg(test)]
mod tests;
mod unanswered;
mod wire;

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
use self::folder::Folder;
use self::intake::{Intake, is_genuine};
use self::link::Link;
use self::pace::Pace;
pub(crate) use self::pace::{Turn, Unsent};
use self::pool::Pool;
pub use self::probe::Probe;
pub(crate) use self::rate::Rank;
use self::rates::Rates;
pub use self::settings::RelaySettings;
use self::settings::{LOCAL, Place};
use crate::envelope::nostr_keys;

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
    Server(Link),
}

enum Route<'a> {
    Own(&'a Own),
    Foreign(RelayUrl),
}

impl Relays {
    /// Makes no connection and opens no file.
    pub fn new(settings: RelaySettings, keys: Keys) -> Self {
        let rates = Rates::of(&settings.home);
        let own = settings.places.into_iter().map(|place| match place {
            Place::Folder { name, path } => Own::Folder(Folder::new(name, path, keys.clone())),
            Place::Server(url) => {
                Own::Server(Link::new(Arc::new(Pace::new(url, rates.clone())), keys.clone()))
            }
        });
        Self { own: own.collect(), pool: Pool::new(keys.clone(), rates), keys }
    }

    /// Never returns. Keeps our own relays connected, publishes `announcements` on each at every
    /// connection, and passes on every gift wrap for our key, old and new. Every connection,
    /// to a peer's relay too, lives only while this future does.
    pub async fn run(&self, announcements: Vec<Event>, arrived: mpsc::Sender<Event>) {
        let intake = match nostr_keys(&self.keys).map(|keys| keys.public_key()) {
            Ok(owner) => Intake::new(owner, arrived),
            Err(error) => {
                tracing::warn!("Messaging cannot start. {error}");
                return std::future::pending().await;
            }
        };
        let own = self.own.iter().map(|own| async {
            match own {
                Own::Folder(folder) => folder.stay(&announcements, &intake).await,
                Own::Server(link) => link.stay(&announcements, &intake).await,
            }
        });
        tokio::join!(join_all(own), self.pool.run());
    }

    /// Fails if [`Relays::publish`] would have to wait for every relay. It saves making the event.
    pub fn check_turn(&self, to: Destination, turn: Turn) -> Result<(), Unsent> {
        let mut failures = Vec::new();
        for route in self.routes_or_own(to) {
            match route {
                Route::Own(Own::Folder(_)) => return Ok(()),
                Route::Own(Own::Server(link)) => failures.push(link.pace.check(turn).err()),
                Route::Foreign(url) => failures.push(self.pool.pace(&url).check(turn).err()),
            }
        }
        failures.into_iter().collect::<Option<_>>().map_or(Ok(()), |all| Err(unsent_by_all(all)))
    }

    /// Offers an event to those of a peer's relays that we may dial, or to our own if there are
    /// none, and returns at the first acceptance. The caller sets the time limit.
    pub async fn publish(
        &self,
        event: &Event,
        to: Destination<'_>,
        turn: Turn,
    ) -> Result<(), Unsent> {
        let routes = self.routes_or_own(to);
        let mut offers: FuturesUnordered<_> =
            routes.iter().map(|route| self.offer(route, event, turn)).collect();
        let mut failures = Vec::new();
        while let Some(outcome) = offers.next().await {
            match outcome {
                Ok(()) => return Ok(()),
                Err(unsent) => failures.push(unsent),
            }
        }
        Err(unsent_by_all(failures))
    }

    /// Whether all that keeps us from a peer's relays is that we may not dial them.
    pub fn is_withheld(&self, to: Destination) -> bool {
        self.routes(to).is_empty() && !self.routes(Destination { may_dial: true, ..to }).is_empty()
    }

    /// Why events wait, for each relay in use that has a limit.
    pub fn limits(&self) -> Vec<String> {
        let own = self.own.iter().filter_map(|own| match own {
            Own::Folder(_) => None,
            Own::Server(link) => Some(link.pace.clone()),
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
                Own::Folder(folder) => folder.delete(&wraps),
                Own::Server(link) => link.delete(&wraps),
            }
        }
    }

    /// Whether a card that names these relays is within reach. Cards name no folders, so one with
    /// no relays may share ours, and one whose relays we may not dial may know ours by other names.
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
            Own::Server(link) => link.status(),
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
            let own = self
                .own
                .iter()
                .find(|own| matches!(own, Own::Server(link) if link.pace.url == url));
            let may_dial = to.may_dial && url.looks_public();
            own.map(Route::Own).or_else(|| may_dial.then_some(Route::Foreign(url)))
        };
        let mut routes: Vec<_> = urls.into_iter().filter_map(route).collect();
        routes.sort_by_key(|route| match route {
            Route::Own(Own::Server(link)) => !link.status().connected,
            _ => true,
        });
        routes.truncate(MAX_ROUTES);
        routes
    }

    async fn offer(&self, route: &Route<'_>, event: &Event, turn: Turn) -> Result<(), Unsent> {
        match route {
            Route::Own(Own::Folder(folder)) => Ok(folder.publish(event).await?),
            Route::Own(Own::Server(link)) => link.publish(event, turn).await,
            Route::Foreign(url) => self.pool.publish(url, event, turn).await,
        }
    }
}

impl Own {
    async fn fetch(&self, filter: &Filter) -> Result<Vec<Event>> {
        match self {
            Self::Folder(folder) => folder.fetch(filter).await,
            Self::Server(link) => link.fetch(filter).await,
        }
    }
}

/// It is tried again as soon as any relay's turn may have come.
fn unsent_by_all(failures: Vec<Unsent>) -> Unsent {
    let retry_ms = failures.iter().filter_map(|unsent| unsent.retry_ms).min();
    Unsent { retry_ms, error: all_of(failures.into_iter().map(|it| it.error).collect()) }
}

fn all_of(failures: Vec<Error>) -> Error {
    let joined = failures.into_iter().reduce(|mut all, next| {
        all.message = format!("{} {}", all.message, next.message);
        all
    });
    joined.unwrap_or_else(|| {
        Error::unavailable("No relay answered in time.", "See relay in sovr_identity_status.")
    })
}
