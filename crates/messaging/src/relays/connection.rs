//! One connection's frames: requests go out in order, and each reply finds whoever waits for it.
//!
//! Reading never waits for a consumer, so a slow one cannot hold up anyone else's replies.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use nostr::prelude::{Event, RelayMessage};
use serde_json::{Value, json};
use sovr_core::{Error, Result, lock};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_tungstenite::tungstenite::{self, Message};

use super::address::RelayUrl;
use super::dial::Socket;
use super::in_flight::InFlight;
use super::pace::Pace;
use super::reason::{Reason, Refusal};
use crate::log::ThrottledLog;

/// How many replies may wait for one consumer.
pub(super) const MAX_UNREAD: usize = 256;
const MAX_UNSENT: usize = 512;
/// Twice the size of our largest wrap.
const MAX_EVENT_BYTES: usize = 128 << 10;
const PING_EVERY: Duration = Duration::from_secs(25);
const SILENCE_LIMIT: Duration = Duration::from_secs(40);
const FRAMES_PER_TURN: usize = 32;

pub(super) struct Connection {
    pub url: RelayUrl,
    /// The relay's latest NIP-42 challenge.
    pub challenge: watch::Sender<Option<String>>,
    pub in_flight: InFlight,
    outgoing: mpsc::Sender<Frame>,
    /// By event id or subscription id. `None` once the connection has ended.
    waiting: Mutex<Option<HashMap<String, mpsc::Sender<Answer>>>>,
}

type Answer = Result<Reply, Refusal>;

pub(super) enum Reply {
    Event(Box<Event>),
    /// The event was accepted, or all stored events have been sent.
    Done,
    /// The consumer fell behind, and gets nothing more.
    Overflow,
}

/// Dropping it withdraws the request if that is still unsent, and closes its subscription.
pub(super) struct Exchange<'a> {
    connection: &'a Connection,
    key: String,
    what: &'static str,
    subscribes: bool,
    replies: mpsc::Receiver<Answer>,
}

pub(super) struct Frame {
    text: String,
    /// The exchange that must still be open when this frame's turn comes.
    needs: Option<String>,
}

impl Connection {
    pub fn new(pace: Arc<Pace>) -> (Self, mpsc::Receiver<Frame>) {
        let (outgoing, unsent) = mpsc::channel(MAX_UNSENT);
        let waiting = Mutex::new(Some(HashMap::new()));
        let (url, in_flight) = (pace.url.clone(), InFlight::new(pace));
        (Self { url, challenge: watch::Sender::new(None), in_flight, outgoing, waiting }, unsent)
    }

    /// Moves frames until the connection fails, and says how it did.
    pub async fn run(&self, socket: Socket, unsent: mpsc::Receiver<Frame>) -> Error {
        let (sink, stream) = socket.split();
        tokio::select! {
            error = self.read(stream) => error,
            error = self.write(sink, unsent) => error,
        }
    }

    /// Fails every exchange, now and from now on.
    pub fn end(&self) {
        lock(&self.waiting).take();
    }

    /// Sends a request, whose replies will name `key`. An error calls it `what`.
    pub async fn ask(&self, what: &'static str, key: String, frame: Value) -> Result<Exchange<'_>> {
        let (sender, replies) = mpsc::channel(MAX_UNREAD + 1);
        lock(&self.waiting).as_mut().ok_or_else(|| self.lost())?.insert(key.clone(), sender);
        let subscribes = frame[0] == "REQ";
        let frame = Frame { text: frame.to_string(), needs: Some(key.clone()) };
        let exchange = Exchange { connection: self, key, what, subscribes, replies };
        self.outgoing.send(frame).await.map_err(|_| self.lost())?;
        Ok(exchange)
    }

    async fn write(
        &self,
        mut sink: SplitSink<Socket, Message>,
        mut unsent: mpsc::Receiver<Frame>,
    ) -> Error {
        let (mut frames, mut ping_at) = (Vec::new(), Instant::now() + PING_EVERY);
        loop {
            let _frames_or_not =
                timeout_at(ping_at, unsent.recv_many(&mut frames, FRAMES_PER_TURN)).await;
            let writing = async {
                if Instant::now() >= ping_at {
                    ping_at = Instant::now() + PING_EVERY;
                    sink.feed(Message::Ping(Vec::new().into())).await?;
                }
                for Frame { text, needs } in frames.drain(..) {
                    match needs.filter(|key| !self.is_awaited(key)) {
                        Some(withdrawn) => _ = self.in_flight.remove(&withdrawn),
                        None => sink.feed(Message::text(text)).await?,
                    }
                }
                sink.flush().await
            };
            match timeout(SILENCE_LIMIT, writing).await {
                Ok(Ok(())) => {}
                Ok(Err(cause)) => return self.broken(&cause),
                Err(_) => return self.url.blame("has stopped reading"),
            }
        }
    }

    async fn read(&self, mut stream: SplitStream<Socket>) -> Error {
        let mut log = ThrottledLog::default();
        loop {
            for _ in 0..FRAMES_PER_TURN {
                match timeout(SILENCE_LIMIT, stream.next()).await {
                    Ok(Some(Ok(Message::Text(text)))) => self.route(&text, &mut log),
                    Ok(Some(Ok(Message::Close(Some(close))))) => return self.closed(&close.reason),
                    Ok(Some(Ok(Message::Close(None))) | None) => return self.lost(),
                    Ok(Some(Ok(_))) => {}
                    Ok(Some(Err(cause))) => return self.broken(&cause),
                    Err(_) => return self.url.blame("has stopped answering pings"),
                }
            }
            // Consumers share this task.
            tokio::task::yield_now().await;
        }
    }

    fn route(&self, text: &str, log: &mut ThrottledLog) {
        let url = &self.url;
        let (key, reply) = match serde_json::from_str(text) {
            Ok(RelayMessage::Event { subscription_id, event }) => {
                let mut event = event.into_owned();
                if text.len() > MAX_EVENT_BYTES {
                    // It no longer verifies, but its date still moves paging on.
                    (event.content, event.tags) = Default::default();
                }
                (subscription_id.to_string(), Ok(Reply::Event(Box::new(event))))
            }
            Ok(RelayMessage::Ok { event_id, status, message }) => {
                let (id, refusal) = (event_id.to_hex(), Refusal::parse(&message));
                if status || refusal.reason == Reason::Duplicate {
                    self.in_flight.note_accepted(&id);
                    (id, Ok(Reply::Done))
                } else {
                    (id, Err(refusal))
                }
            }
            Ok(RelayMessage::EndOfStoredEvents(id)) => (id.to_string(), Ok(Reply::Done)),
            Ok(RelayMessage::Closed { subscription_id, message }) => {
                (subscription_id.to_string(), Err(Refusal::parse(&message)))
            }
            Ok(RelayMessage::Auth { challenge }) => {
                let new = Some(challenge.into_owned());
                self.challenge.send_if_modified(|old| std::mem::replace(old, new) != *old);
                return;
            }
            Ok(RelayMessage::Notice(notice)) => {
                let refusal = Refusal::parse(&notice);
                for id in self.in_flight.note_notice(refusal.reason).unwrap_or_default() {
                    self.deliver(&id, Err(refusal.clone()));
                }
                return log.add(format_args!("{url} says {}.", url.quote(&notice)));
            }
            Ok(_) | Err(_) => {
                let text = url.quote(text);
                return log.add(format_args!("Dropped a frame from {url}: {text}."));
            }
        };
        if let Err(refusal) = &reply {
            self.in_flight.note_refused(&key, refusal.reason);
        }
        self.deliver(&key, reply);
    }

    fn deliver(&self, key: &str, reply: Answer) {
        let mut waiting = lock(&self.waiting);
        let Some(waiting) = waiting.as_mut() else { return };
        let Some(consumer) = waiting.get(key) else { return };
        if consumer.capacity() > 1 {
            consumer.try_send(reply).ok();
        } else {
            consumer.try_send(Ok(Reply::Overflow)).ok();
            waiting.remove(key);
        }
    }

    fn is_awaited(&self, key: &str) -> bool {
        lock(&self.waiting).as_ref().is_some_and(|waiting| waiting.contains_key(key))
    }

    fn closed(&self, said: &str) -> Error {
        if self.in_flight.note_notice(Refusal::parse(said).reason).is_none() {
            return self.lost();
        }
        self.in_flight.pace.note_hung_up(0);
        self.url.blame(format!("closed the connection, saying {}", self.url.quote(said)))
    }

    fn lost(&self) -> Error {
        self.url.blame("closed the connection")
    }

    fn broken(&self, cause: &tungstenite::Error) -> Error {
        self.url.blame(format!("broke the connection: {}", self.url.quote(&cause.to_string())))
    }
}

impl Exchange<'_> {
    /// A refusal is an error whose kind is its [`Reason`].
    pub async fn next(&mut self) -> Result<Reply> {
        let (answer, url) = (self.replies.recv().await, &self.connection.url);
        answer.ok_or_else(|| self.connection.lost())?.map_err(|Refusal { reason, text }| {
            let error = url.blame(format!("refused {}, saying {}", self.what, url.quote(&text)));
            let error = error.with_kind(reason);
            if reason == Reason::Restricted { error.with("restricted", true) } else { error }
        })
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        if let Some(waiting) = lock(&self.connection.waiting).as_mut() {
            waiting.remove(&self.key);
        }
        if self.subscribes {
            let text = json!(["CLOSE", self.key]).to_string();
            self.connection.outgoing.try_send(Frame { text, needs: None }).ok();
        }
    }
}
