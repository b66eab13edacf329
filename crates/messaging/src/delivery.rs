//! What a messenger does between calls: receiving, acknowledging and sending again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nostr::event::Event;
use sovr_core::{Error, Result};
use sovr_home::hooks;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::envelope::{Body, Incoming, Outgoing};
use crate::log::ThrottledLog;
use crate::messaging_key::nostr_keys;
use crate::receiving::Outcome;
use crate::relays::{Destination, Rank, SEE_STATUS, Turn, retry_ms};
use crate::sending::{Dispatch, LEASE_MS};
use crate::{Messenger, State};

/// How soon timers, and the writes of other processes, are noticed.
const TICK: Duration = Duration::from_millis(200);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// Within the lease, so that no two processes publish one letter.
const PUBLISH_LIMIT: Duration = Duration::from_millis(LEASE_MS as u64 * 2 / 3);
/// Bounds the memory that a flood can take, and the length of one commit.
const BATCH: usize = 128;
const MAX_PUBLISHING: usize = 256;
/// A new receipt never waits for a relay: it goes now, or is stored with those that are owed.
const NEW_RECEIPT: Turn = Turn { patience_ms: 0, ..Turn::new(Rank::Receipt, i64::MAX) };

impl Messenger {
    /// Never returns. Dropping it closes every connection and ends all sending.
    pub async fn run(self: Arc<Self>) {
        let mut log = ThrottledLog::default();
        let announcements = loop {
            match self.card().await.and_then(|card| card.announcements(&self.mailbox.keys)) {
                Ok(events) => break events,
                Err(error) => log.add(format_args!("Messaging cannot start. {error}")),
            }
            sleep(15 * PAUSE_AFTER_FAILURE).await;
        };
        let (arrived, wraps) = mpsc::channel(BATCH);
        tokio::join!(self.relays.run(announcements, arrived), self.receive(wraps), self.resend());
    }

    /// Hands a letter to a relay, records how that went, and gives its message's state.
    pub(crate) async fn dispatch(
        self: &Arc<Self>,
        dispatch: Dispatch,
        limit: Duration,
    ) -> Result<State> {
        let Dispatch { seq, number, outgoing, turn } = dispatch;
        let published = self.publish(outgoing, turn, limit).await;
        hooks::point("message.published")?;
        self.failure.send_modify(|last| match &published {
            Err(error) if retry_ms(error).is_none() => {
                *last = Some((seq, Instant::now(), error.message.clone()));
            }
            _ => _ = last.take_if(|(failed, ..)| *failed == seq),
        });
        let outcome = published.clone();
        published.and(self.with(move |mailbox| mailbox.note_published(seq, number, &outcome)).await)
    }

    /// Hands a receipt to a relay, or leaves it among those that are owed.
    async fn acknowledge(self: Arc<Self>, outgoing: Outgoing, owed: Option<Turn>) -> Result<()> {
        let Body::Receipt(receipt) = outgoing.body.clone() else { return Ok(()) };
        let to = outgoing.to.address.clone();
        match self.publish(outgoing, owed.unwrap_or(NEW_RECEIPT), PUBLISH_LIMIT).await {
            Ok(()) if owed.is_none() => Ok(()),
            Ok(()) => self.with(move |mailbox| mailbox.settle_receipt(&to, &receipt)).await,
            Err(error) => {
                self.with(move |mailbox| mailbox.keep_receipt(&to, receipt, retry_ms(&error))).await
            }
        }
    }

    async fn publish(
        self: &Arc<Self>,
        outgoing: Outgoing,
        turn: Turn,
        limit: Duration,
    ) -> Result<()> {
        let (from, relays) = (self.card().await?.clone(), outgoing.to.relays().to_vec());
        let to = Destination { relays: &relays, may_dial: outgoing.may_dial };
        self.relays.check_turn(to, turn)?;
        let wrap = self.with(move |mailbox| {
            mailbox.gate.ensure_not_frozen()?;
            outgoing.wrap(&nostr_keys(&mailbox.keys)?, &from)
        });
        let wrap = wrap.await?;
        timeout(limit, self.relays.publish(&wrap, to, turn))
            .await
            .map_err(|_| Error::unavailable("No relay has taken the message yet.", SEE_STATUS))?
    }

    async fn receive(self: &Arc<Self>, mut wraps: mpsc::Receiver<Event>) {
        let (mut log, mut acknowledging) = (ThrottledLog::default(), JoinSet::new());
        let mut batch = Vec::new();
        while wraps.recv_many(&mut batch, BATCH).await > 0 {
            let events = Arc::new(std::mem::take(&mut batch));
            // Relays offer an event once, so a batch is kept until the store takes it.
            let Outcome { receipts, dropped } = loop {
                match self.store(events.clone()).await {
                    Ok(outcome) => break outcome,
                    Err(error) => log.add(format_args!("Cannot store messages. {error}")),
                }
                sleep(PAUSE_AFTER_FAILURE).await;
            };
            for reason in dropped {
                log.add(format_args!("Dropped an envelope from {reason}."));
            }
            self.relays.delete(events.iter().map(|event| event.id).collect());
            while acknowledging.try_join_next().is_some() {}
            // A receipt that is skipped or lost here is asked for again by a resend.
            for receipt in receipts.into_iter().take(MAX_PUBLISHING - acknowledging.len()) {
                acknowledging.spawn(self.clone().acknowledge(receipt, None));
            }
            self.due.notify_one();
        }
    }

    async fn store(self: &Arc<Self>, wraps: Arc<Vec<Event>>) -> Result<Outcome> {
        let messenger = self.clone();
        self.with(move |mailbox| {
            let signer = nostr_keys(&mailbox.keys)?;
            let (mut arrivals, mut dropped) = (Vec::new(), Vec::new());
            for wrap in wraps.iter() {
                match Incoming::unwrap(wrap, &signer, mailbox.keys.address()) {
                    Ok(arrival) => arrivals.push(arrival),
                    Err(reason) => dropped.push(format!("a relay: {reason}")),
                }
            }
            let mut outcome = mailbox.receive(arrivals)?;
            outcome.dropped.append(&mut dropped);
            hooks::point("message.stored")?;
            messenger.refresh_newest()?;
            Ok(outcome)
        })
        .await
    }

    async fn resend(self: &Arc<Self>) {
        let (mut log, mut publishing) = (ThrottledLog::default(), JoinSet::new());
        loop {
            while let Some(ended) = publishing.try_join_next() {
                if let Ok(Err(error)) = ended {
                    tracing::debug!("A message stays in the outbox. {error}");
                }
            }
            let (messenger, room) = (self.clone(), MAX_PUBLISHING - publishing.len());
            let due = self.with(move |mailbox| {
                messenger.refresh_newest()?;
                let letters = mailbox.take_due(room)?;
                Ok((mailbox.take_due_receipts(room - letters.len())?, letters))
            });
            match due.await {
                Ok((receipts, letters)) => {
                    for (receipt, turn) in receipts {
                        publishing.spawn(self.clone().acknowledge(receipt, Some(turn)));
                    }
                    for dispatch in letters {
                        let messenger = self.clone();
                        publishing.spawn(async move {
                            messenger.dispatch(dispatch, PUBLISH_LIMIT).await.map(drop)
                        });
                    }
                }
                Err(error) => {
                    log.add(format_args!("Cannot work the outbox. {error}"));
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
            let _woken_or_not = timeout(TICK, self.due.notified()).await;
        }
    }

    fn refresh_newest(&self) -> Result<()> {
        let newest = self.mailbox.read(|tx| tx.last_seq())?;
        self.newest.send_if_modified(|known| std::mem::replace(known, newest) != newest);
        Ok(())
    }
}
