//! The relays that an identity uses, as one.

use nostr::event::{Event, EventId};
use nostr::filter::Filter;
use serde::Serialize;
use sovr_core::{Error, Result};
use sovr_home::Home;
use sovr_keys::Keys;
use tokio::sync::mpsc;

/// `SOVR_RELAY_URL`.
#[derive(Debug, Clone)]
pub struct RelaySettings;

#[derive(Debug, Clone, Serialize)]
pub struct RelayStatus {
    pub url: String,
    pub connected: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

pub(crate) struct Relays;

impl RelaySettings {
    pub fn load(_home: &Home) -> Result<Self> {
        Ok(Self)
    }

    /// The `ws` and `wss` URLs that our card names.
    pub(crate) fn advertised(&self) -> Vec<String> {
        Vec::new()
    }

    pub fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

impl Relays {
    /// Makes no connection and opens no file.
    pub fn new(_settings: RelaySettings, _keys: Keys) -> Self {
        Self
    }

    /// Never returns. Keeps our own relays connected, publishes `announcements` on each at every
    /// connection, and passes on every gift wrap for our key, old and new. Every connection,
    /// to a peer's relay too, lives only while this future does.
    pub async fn run(&self, _announcements: Vec<Event>, _arrived: mpsc::Sender<Event>) {
        std::future::pending().await
    }

    /// Offers an event to those of a peer's relays that we may dial, or to our own if there are
    /// none, and returns at the first acceptance. The caller sets the time limit.
    pub async fn publish(&self, _event: &Event, _theirs: &[String]) -> Result<()> {
        Err(Error::internal("no relay"))
    }

    /// Asks our own relays for stored events. An error means that none answered.
    pub async fn fetch(&self, _filter: Filter) -> Result<Vec<Event>> {
        Err(Error::internal("no relay"))
    }

    /// Asks our own relays, soon and in batches, to delete wraps that we have dealt with.
    pub fn delete(&self, _wraps: Vec<EventId>) {}

    /// Whether a card that names these relays is within reach.
    pub fn can_reach(&self, _theirs: &[String]) -> bool {
        false
    }

    pub fn status(&self) -> Vec<RelayStatus> {
        Vec::new()
    }
}
