//! One client's connection. It goes on reading while its events wait for their commit.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::pin::pin;
use std::time::{Duration, Instant};

use axum::extract::ws::{Message, WebSocket};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, SinkExt, StreamExt};
use nostr::event::{Event, EventId};
use nostr::filter::{Filter, MatchEventOptions};
use nostr::key::PublicKey;
use serde_json::json;
use tokio::time::timeout;

use super::hub::{Feed, Topic};
use super::protocol::{self, Request, Subject};
use super::sources::SourceSlot;
use super::{Shared, auth, now};
use crate::{MAX_LIMIT, Refusal, Verdict, Verified};

pub const MAX_SUBSCRIPTIONS: usize = 32;
const MAX_KEYS: usize = 8;
const MAX_UNANSWERED: usize = 512;
const SEND_TIMEOUT: Duration = Duration::from_secs(20);
/// Under the minute after which many proxies close a quiet connection.
const PING_EVERY: Duration = Duration::from_secs(50);
const MAX_SILENCE: Duration = Duration::from_secs(180);

struct Connection<'a> {
    socket: WebSocket,
    shared: &'a Shared,
    slot: SourceSlot<'a>,
    feed: Feed<'a>,
    challenge: String,
    keys: Vec<PublicKey>,
    subscriptions: BTreeMap<String, Vec<Filter>>,
    unanswered: FuturesOrdered<BoxFuture<'static, (EventId, Verdict)>>,
}

enum End {
    Gone,
    TooSlow,
}

pub async fn serve(mut socket: WebSocket, shared: &Shared, source: IpAddr) {
    let Ok(challenge) = auth::new_challenge() else { return };
    let slot = match shared.sources.connect(source) {
        Ok(slot) => slot,
        Err(refusal) => {
            shared.connections.turned_away.add(1);
            let notice = Message::text(protocol::refusal(Subject::Frame, refusal));
            return sent(socket.send(notice)).await.unwrap_or(());
        }
    };
    let mut connection = Connection {
        socket,
        shared,
        slot,
        feed: shared.hub.feed(),
        challenge,
        keys: Vec::new(),
        subscriptions: BTreeMap::new(),
        unanswered: FuturesOrdered::new(),
    };
    if let Err(End::TooSlow) = connection.run().await {
        shared.metrics.slow_readers.add(1);
    }
}

impl Connection<'_> {
    async fn run(&mut self) -> Result<(), End> {
        let mut stopping = pin!(self.shared.connections.stopping());
        let mut pings = tokio::time::interval_at((Instant::now() + PING_EVERY).into(), PING_EVERY);
        let mut heard_at = Instant::now();
        self.send(json!(["AUTH", self.challenge]).to_string()).await?;
        loop {
            while let Some(Some(answer)) = self.unanswered.next().now_or_never() {
                self.answer(answer).await?;
            }
            self.forward_waiting().await?;
            sent(self.socket.flush()).await?;
            tokio::select! {
                frame = self.socket.next(), if self.unanswered.len() < MAX_UNANSWERED => {
                    heard_at = Instant::now();
                    match frame.ok_or(End::Gone)? {
                        Ok(Message::Text(text)) => self.handle(&text).await?,
                        Ok(Message::Binary(_)) => {
                            let refusal = Refusal::Invalid("messages are text frames".into());
                            self.refuse(Subject::Frame, refusal).await?;
                        }
                        Ok(Message::Ping(_) | Message::Pong(_) | Message::Close(_)) => {}
                        Err(cause) => {
                            let notice = Refusal::Invalid(cause.to_string());
                            self.send(protocol::refusal(Subject::Frame, notice)).await?;
                            break;
                        }
                    }
                }
                Some(answer) = self.unanswered.next() => self.answer(answer).await?,
                Some(event) = self.feed.next() => self.forward(&event).await?,
                _ = pings.tick() => {
                    if heard_at.elapsed() > MAX_SILENCE {
                        return Err(End::Gone);
                    }
                    sent(self.socket.feed(Message::Ping(Default::default()))).await?;
                }
                () = &mut stopping => break,
            }
        }
        self.answer_all().await?;
        sent(self.socket.send(Message::Close(None))).await
    }

    async fn handle(&mut self, frame: &str) -> Result<(), End> {
        let charged = self.slot.charge(Instant::now());
        match (Request::parse(frame), charged) {
            (Err((subject, refusal)), _) => self.refuse(subject, refusal).await,
            (Ok(Request::Close(id)), _) => {
                self.subscriptions.remove(&id);
                Ok(())
            }
            (Ok(request), Err(refusal)) => self.refuse(request.subject(), refusal).await,
            (Ok(Request::Publish(event)), _) => self.publish(event).await,
            (Ok(Request::Login(login)), _) => match self.log_in(&login) {
                Ok(()) => self.send(protocol::ok(login.id, &Verdict::Accepted)).await,
                Err(refusal) => self.refuse(Subject::Event(login.id), refusal).await,
            },
            // Boxed, so that an idle connection does not carry room for a query.
            (Ok(Request::Subscribe(id, filters)), _) => Box::pin(self.subscribe(id, filters)).await,
        }
    }

    async fn publish(&mut self, event: Event) -> Result<(), End> {
        let id = event.id;
        match Verified::check(event) {
            Ok(event) if self.shared.allows(&event.owner()) => {
                let verdict = self.shared.writer.submit(event).await;
                self.unanswered.push_back(verdict.map(move |verdict| (id, verdict)).boxed());
                Ok(())
            }
            Ok(_) => self.refuse(Subject::Event(id), not_listed()).await,
            Err(refusal) => self.refuse(Subject::Event(id), refusal).await,
        }
    }

    fn log_in(&mut self, login: &Event) -> Result<(), Refusal> {
        auth::check(login, &self.challenge, &self.shared.config.urls, now())?;
        if !self.shared.allows(&login.pubkey) {
            return Err(not_listed());
        }
        if !self.keys.contains(&login.pubkey) {
            if self.keys.len() >= MAX_KEYS {
                return Err(Refusal::Restricted(format!("a connection may hold {MAX_KEYS} keys")));
            }
            self.keys.push(login.pubkey);
            self.feed.join(Topic::Mailbox(login.pubkey));
        }
        Ok(())
    }

    /// Listens before it reads the store, so an event committed meanwhile may repeat, but cannot
    /// be missed.
    async fn subscribe(&mut self, id: String, filters: Vec<Filter>) -> Result<(), End> {
        if let Err(refusal) = self.check_subscription(&id, &filters) {
            return self.refuse(Subject::Subscription(id), refusal).await;
        }
        self.answer_all().await?;
        self.forward_waiting().await?;
        if !filters.iter().all(protocol::wants_only_wraps) {
            self.feed.join(Topic::Public);
        }
        let mut served = HashSet::new();
        for filter in &filters {
            let events = match stored(self.shared, filter.clone(), self.keys.clone()).await {
                Ok(events) => events,
                Err(refusal) => return self.refuse(Subject::Subscription(id), refusal).await,
            };
            for event in events.into_iter().filter(|event| served.insert(event.id)) {
                self.shared.metrics.served.add(1);
                self.send(protocol::event(&id, json!(event))).await?;
            }
        }
        self.send(json!(["EOSE", id]).to_string()).await?;
        self.subscriptions.insert(id, filters);
        Ok(())
    }

    fn check_subscription(&self, id: &str, filters: &[Filter]) -> Result<(), Refusal> {
        if self.subscriptions.len() >= MAX_SUBSCRIPTIONS && !self.subscriptions.contains_key(id) {
            let reason = format!("a connection may hold {MAX_SUBSCRIPTIONS} subscriptions");
            return Err(Refusal::RateLimited(reason));
        }
        filters.iter().try_for_each(|filter| protocol::check_access(filter, &self.keys))
    }

    async fn forward_waiting(&mut self) -> Result<(), End> {
        for _ in 0..self.feed.waiting() {
            let Some(event) = self.feed.try_next() else { break };
            self.forward(&event).await?;
        }
        Ok(())
    }

    async fn forward(&mut self, event: &Verified) -> Result<(), End> {
        if self.feed.missed_events() {
            return Err(End::TooSlow);
        }
        let matches = |filter: &Filter| filter.match_event(event.event(), MatchEventOptions::new());
        for (id, filters) in &self.subscriptions {
            if filters.iter().any(matches) {
                self.shared.metrics.served.add(1);
                sent(self.socket.feed(Message::text(protocol::event(id, event.json())))).await?;
            }
        }
        Ok(())
    }

    async fn answer_all(&mut self) -> Result<(), End> {
        while let Some(answer) = self.unanswered.next().await {
            self.answer(answer).await?;
        }
        Ok(())
    }

    async fn answer(&mut self, (id, verdict): (EventId, Verdict)) -> Result<(), End> {
        match verdict {
            Verdict::Accepted => self.shared.metrics.accepted.add(1),
            Verdict::Duplicate => self.shared.metrics.duplicates.add(1),
            Verdict::Refused(refusal) => return self.refuse(Subject::Event(id), refusal).await,
        }
        self.send(protocol::ok(id, &verdict)).await
    }

    async fn refuse(&mut self, subject: Subject, refusal: Refusal) -> Result<(), End> {
        tracing::debug!("refused a message: {refusal}");
        self.shared.metrics.refusals.add(1);
        if let Subject::Subscription(id) = &subject {
            self.subscriptions.remove(id);
        }
        self.send(protocol::refusal(subject, refusal)).await
    }

    /// Buffers a frame. The loop flushes before it waits.
    async fn send(&mut self, frame: String) -> Result<(), End> {
        sent(self.socket.feed(Message::text(frame))).await
    }
}

async fn sent(sending: impl Future<Output = Result<(), axum::Error>>) -> Result<(), End> {
    timeout(SEND_TIMEOUT, sending).await.map_err(|_| End::TooSlow)?.map_err(|_| End::Gone)
}

/// What the holder of `keys` may see, newest first.
async fn stored(
    shared: &Shared,
    filter: Filter,
    keys: Vec<PublicKey>,
) -> Result<Vec<Event>, Refusal> {
    let found = shared.read(move |store| {
        let mut events = store.query(&filter, keys.first(), now())?;
        for key in keys.iter().skip(1) {
            events.extend(store.query(&filter, Some(key), now())?);
        }
        events.sort_by_key(|event| (Reverse(event.created_at), event.id));
        events.dedup_by_key(|event| event.id);
        events.truncate(filter.limit.unwrap_or(MAX_LIMIT).min(MAX_LIMIT));
        Ok(events)
    });
    found.await.map_err(|error| {
        tracing::error!("cannot read events: {error}");
        Refusal::Error("the store could not be read".into())
    })
}

fn not_listed() -> Refusal {
    Refusal::Restricted("this relay serves only the keys that its operator listed".into())
}
