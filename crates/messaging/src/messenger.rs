//! A mailbox joined to its relays. This is what an agent's calls use.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sovr_core::{Address, Error, Result, lock};
use sovr_gate::audit::Event;
use sovr_home::store::StoreResult;
use sovr_home::{blocking, hooks};
use tokio::sync::{Notify, OnceCell, watch};

use crate::contacts::key_changed;
use crate::messaging_key::parse_pubkey;
use crate::relays::Relays;
use crate::store::StoreTx;
use crate::unread::Unread;
use crate::{Card, Draft, Kind, Mailbox, Message, Page, Posted, Query, RelaySettings, RelayStatus};

/// How long a call waits for a relay, before it leaves its message to the outbox.
const PUBLISH_WAIT: Duration = Duration::from_secs(5);

/// A peer that has only just started may still be publishing its card.
const CARD_WAIT: Duration = Duration::from_millis(750);

/// A letter that fails is tried again within a minute, so an older failure no longer applies.
const FAILURE_MEMORY: Duration = Duration::from_secs(90);

const NOT_DIALLED: &str = "The recipient is not a contact, so its relay was not dialled, and it \
    will probably not see this yet. Add it with sovr_contact_add; do not resend the message.";

pub struct Messenger {
    pub(crate) mailbox: Mailbox,
    pub(crate) relays: Relays,
    /// The position of the newest message, which any process may have stored.
    pub(crate) newest: watch::Sender<i64>,
    /// Tells the outbox that something may be due before its next look.
    pub(crate) due: Notify,
    /// The message that last failed to reach a relay, when, and why.
    pub(crate) failure: watch::Sender<Option<(i64, Instant, String)>>,
    advertised: Vec<String>,
    card: OnceCell<Card>,
    unread: Mutex<Option<Unread>>,
}

/// The ways to name someone.
pub enum Introduction {
    Card(String),
    /// An address or a contact's name. An unknown address needs its messaging key.
    Peer {
        selector: String,
        pubkey: Option<String>,
    },
}

impl Messenger {
    /// Nothing is sent or received until [`Messenger::run`].
    pub fn new(mailbox: Mailbox, settings: RelaySettings) -> Arc<Self> {
        Arc::new(Self {
            advertised: settings.advertised(),
            relays: Relays::new(settings, mailbox.keys.clone()),
            mailbox,
            newest: watch::Sender::new(0),
            due: Notify::new(),
            failure: watch::Sender::new(None),
            card: OnceCell::new(),
            unread: Mutex::default(),
        })
    }

    pub fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    /// Runs blocking work on the mailbox.
    pub async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Mailbox) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let messenger = self.clone();
        blocking(move || work(&messenger.mailbox)).await
    }

    pub fn relay_status(&self) -> Vec<RelayStatus> {
        self.relays.status()
    }

    /// Why messages wait, if any may.
    pub fn delays(&self) -> Vec<String> {
        let failure = self.failure.borrow().clone();
        let recent = failure.filter(|(_, at, _)| at.elapsed() < FAILURE_MEMORY);
        self.relays.limits().into_iter().chain(recent.map(|(.., why)| why)).collect()
    }

    /// Whether the holder of this card listens on a relay that we may use.
    pub fn can_reach(&self, card: &Card) -> bool {
        self.relays.can_reach(card.relays())
    }

    /// Changes whenever a message has been stored.
    pub fn changes(&self) -> watch::Receiver<i64> {
        self.newest.subscribe()
    }

    pub async fn card(self: &Arc<Self>) -> Result<&Card> {
        let sign = || {
            let relays = self.advertised.clone();
            self.with(|mailbox| mailbox.card(relays))
        };
        self.card.get_or_try_init(sign).await
    }

    pub async fn resolve(self: &Arc<Self>, who: Introduction) -> Result<Card> {
        let card = match who {
            Introduction::Card(text) => Card::parse(&text)?,
            Introduction::Peer { selector, pubkey } => self.look_up(selector, pubkey).await?,
        };
        if card.address == *self.mailbox.keys.address() {
            return Err(Error::invalid("That is this identity itself.", "Name another agent."));
        }
        Ok(card)
    }

    /// Passes the gate and commits the message. What this gives then offers it to a relay, and
    /// cannot fail: the outbox takes over.
    pub async fn post(
        self: &Arc<Self>,
        to: Card,
        draft: Draft,
    ) -> Result<impl Future<Output = Posted> + use<>> {
        self.card().await?;
        let (mut posted, dispatch) = self.with(move |mailbox| mailbox.post(&to, &draft)).await?;
        let messenger = self.clone();
        Ok(async move {
            let Some(dispatch) = dispatch else { return posted };
            posted.not_dialled = messenger.relays.is_withheld(dispatch.outgoing.destination());
            posted.note = posted.not_dialled.then(|| NOT_DIALLED.to_owned());
            let published = async {
                hooks::point("message.queued")?;
                messenger.dispatch(dispatch, PUBLISH_WAIT).await
            };
            match published.await {
                Ok(state) => posted.state = state,
                Err(Error { message, .. }) => {
                    posted.note = Some(match posted.not_dialled {
                        true => format!("{NOT_DIALLED} {message}"),
                        false => format!("{message} sovr keeps trying; do not resend it."),
                    });
                }
            }
            posted
        })
    }

    /// `shown` is given the most wanted messages first, and says how many the agent will see. Only
    /// those count as read.
    pub async fn read(
        self: &Arc<Self>,
        query: Query,
        shown: impl Fn(&[Message]) -> usize + Send + 'static,
    ) -> Result<Page> {
        self.hand_out(shown, move |tx, _| tx.page(&query)).await
    }

    /// What arrived after the cursor or, without one, what this server has not handed out. It is
    /// empty if nothing has by the time that `give_up` ends.
    pub async fn wait(
        self: &Arc<Self>,
        kinds: Vec<Kind>,
        after: Option<i64>,
        limit: usize,
        shown: impl Fn(&[Message]) -> usize + Copy + Send + 'static,
        give_up: impl Future<Output = ()>,
    ) -> Result<Page> {
        let (mut changes, mut give_up) = (self.changes(), std::pin::pin!(give_up));
        loop {
            let query = Query { after, ..Query::newest(&kinds, limit) };
            let look = self.hand_out(shown, move |tx, unread| match after {
                Some(_) => tx.page(&query),
                None => unread.page(tx, &query.kinds, limit),
            });
            let page = look.await?;
            if !page.messages.is_empty() {
                return Ok(page);
            }
            tokio::select! {
                biased;
                () = &mut give_up => return Ok(page),
                _ = changes.changed() => {}
            }
        }
    }

    async fn hand_out(
        self: &Arc<Self>,
        shown: impl Fn(&[Message]) -> usize + Send + 'static,
        find: impl FnOnce(&StoreTx, &Unread) -> StoreResult<Page> + Send + 'static,
    ) -> Result<Page> {
        let messenger = self.clone();
        blocking(move || {
            let mailbox = &messenger.mailbox;
            let mut unread = lock(&messenger.unread);
            let unread = match &mut *unread {
                Some(unread) => unread,
                unloaded => unloaded.insert(mailbox.read(Unread::load)?),
            };
            let page = mailbox.read(|tx| find(tx, unread))?.keep(shown);
            if !page.messages.is_empty() {
                mailbox.gate.commit(|commit| {
                    commit.ensure_not_frozen()?;
                    commit.audit(Event::routine("message.read").with("count", page.messages.len()))
                })?;
                // The messages are returned whatever becomes of the mark.
                if let Err(error) = mailbox.write_unsynced(|tx| unread.hand_out(tx, &page)) {
                    tracing::warn!("{error}");
                }
            }
            Ok(page)
        })
        .await
    }

    async fn look_up(self: &Arc<Self>, selector: String, pubkey: Option<String>) -> Result<Card> {
        let pubkey = pubkey.as_deref().map(parse_pubkey).transpose()?;
        let wanted = selector.clone();
        match (self.with(move |mailbox| mailbox.card_of(&wanted)).await?, pubkey) {
            (Some(card), Some(given)) if given != card.claims.pubkey => {
                Err(key_changed(&card.address))
            }
            (Some(card), _) => Ok(card),
            (None, Some(pubkey)) => self.fetch_card(&selector.parse()?, pubkey).await,
            (None, None) => Err(Error::not_found(
                format!("No messaging key is known for {}.", selector.parse::<Address>()?),
                "Add its card with sovr_contact_add, or pass its pubkey too.",
            )),
        }
    }

    /// Whatever a relay returns, only a card that this address signed for this key counts.
    async fn fetch_card(&self, address: &Address, pubkey: nostr::key::PublicKey) -> Result<Card> {
        let fetch = || async {
            let events = self.relays.fetch(Card::published_by(pubkey)).await?;
            let cards = events.iter().filter_map(|event| Card::parse(&event.content).ok());
            let genuine =
                cards.filter(|card| card.address == *address && card.claims.pubkey == pubkey);
            Ok::<_, Error>(genuine.max_by_key(|card| card.claims.serial))
        };
        if let Some(card) = fetch().await? {
            return Ok(card);
        }
        tokio::time::sleep(CARD_WAIT).await;
        fetch().await?.ok_or_else(|| {
            Error::not_found(
                format!("Our relays have no card in which {address} vouches for that pubkey."),
                "Check both, and that you share a relay in SOVR_RELAY_URL. Or ask the peer for the card from its sovr_contact_card.",
            )
        })
    }
}
