//! A relay with no server: a store of events in a folder, which every user of it opens.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nostr::prelude::{Event, Filter, Timestamp};
use sovr_core::{Error, Result, lock};
use sovr_home::blocking;
use sovr_keys::Keys;
use sovr_relay::{EventStore, Quotas, Refusal, Verdict, Verified};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::RelayStatus;
use super::back_off::BackOff;
use super::deletions::{self, Deletions};
use super::inbound::Inbound;
use crate::messaging_key::nostr_keys;

/// Polls are this far apart during a conversation, and slow down as it falls silent.
const QUICKEST_POLL: Duration = Duration::from_millis(10);
const SLOWEST_POLL: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Folder {
    pub name: String,
    file: PathBuf,
    keys: Keys,
    store: Arc<Mutex<Option<EventStore>>>,
    pub deletions: Deletions,
    /// Speeds polling up, since an answer is likely to follow.
    published: Notify,
    /// How the latest poll went.
    health: watch::Sender<Option<Result<()>>>,
}

impl Folder {
    pub fn new(name: String, path: PathBuf, keys: Keys) -> Self {
        let (store, deletions, published, health) = Default::default();
        Self { name, file: path.join("events.db"), keys, store, deletions, published, health }
    }

    /// Never returns.
    pub async fn run(&self, announcements: &[Event], inbound: &Inbound) {
        let reading = async {
            let mut pauses = BackOff::up_to(LONGEST_PAUSE);
            while let Err(error) = self.poll(announcements, inbound).await {
                let failed = Some(Err(error.clone()));
                if self.health.send_replace(failed.clone()) != failed {
                    tracing::warn!("Cannot use the relay {}. {error}", self.name);
                }
                sleep(pauses.next()).await;
            }
        };
        let deleting = async {
            loop {
                self.deletions.gathered().await;
                let wraps = self.deletions.take_batch();
                let deleted = async {
                    self.publish(&deletions::request(&wraps, &nostr_keys(&self.keys)?)?).await
                };
                if let Err(error) = deleted.await {
                    tracing::debug!("{error}");
                }
            }
        };
        tokio::join!(reading, deleting);
    }

    pub async fn publish(&self, event: &Event) -> Result<()> {
        let event = Verified::check(event.clone()).map_err(|refusal| self.refused(&refusal))?;
        let verdicts = self.with(|store| store.insert(&[event], Timestamp::now())).await?;
        self.published.notify_one();
        match verdicts.first() {
            Some(Verdict::Refused(refusal)) => Err(self.refused(refusal)),
            _ => Ok(()),
        }
    }

    pub async fn fetch(&self, filter: &Filter) -> Result<Vec<Event>> {
        let filter = filter.clone();
        self.with(move |store| store.query(&filter, None, Timestamp::now())).await
    }

    pub fn status(&self) -> RelayStatus {
        let health = self.health.borrow().clone();
        RelayStatus {
            url: self.name.clone(),
            connected: health == Some(Ok(())),
            error: health.and_then(Result::err).map(|error| error.message),
        }
    }

    /// Returns only with an error.
    async fn poll(&self, announcements: &[Event], inbound: &Inbound) -> Result<()> {
        for event in announcements {
            if let Err(error) = self.publish(event).await {
                tracing::warn!("Cannot publish this identity's card. {}", error.message);
            }
        }
        let (owner, mut row, mut pause) = (inbound.owner, 0, QUICKEST_POLL);
        loop {
            let wraps = self.with(move |store| store.wraps_after(&owner, row, Timestamp::now()));
            let wraps = wraps.await?;
            self.health.send_replace(Some(Ok(())));
            let is_active =
                !wraps.is_empty() || timeout(pause, self.published.notified()).await.is_ok();
            pause = if is_active { QUICKEST_POLL } else { (pause * 5 / 4).min(SLOWEST_POLL) };
            for (place, wrap) in wraps {
                inbound.take(wrap, &self.name).await;
                row = place;
            }
        }
    }

    /// Opens the store at its first use, and again after a failure.
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut EventStore) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (slot, file) = (self.store.clone(), self.file.clone());
        blocking(move || {
            let mut slot = lock(&slot);
            let open = || EventStore::open(&file, Quotas::default());
            let mut store = slot.take().map_or_else(open, Ok)?;
            work(&mut store).inspect(|_| *slot = Some(store))
        })
        .await
    }

    fn refused(&self, refusal: &Refusal) -> Error {
        Error::unavailable(
            format!("The relay {} refused an event, saying {refusal}.", self.name),
            "Try again later.",
        )
    }
}
