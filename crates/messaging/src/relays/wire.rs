//! One connection's frames: requests go out in order, and each reply finds whoever waits for it.
//!
//! Reading never waits for a consumer, so a slow one cannot hold up anyone else's replies.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use nostr::prelude::{Event, RelayMessage};
use serde_json::{Value, json};
use sovr_core::{Error, Result};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_tungstenite::tungstenite::{self, Message};

use super::address::RelayUrl;
use super::dial::Socket;
use super::pace::Pace;
use super::unanswered::Unanswered;
use crate::complaints::Complaints;

/// How many replies may wait for one consumer.
pub(super) const MAX_UNREAD: usize = 256;
const MAX_UNSENT: usize = 512;
/// Twice the size of our largest wrap.
const MAX_EVENT_BYTES: usize = 128 << 10;
const PING_EVERY: Duration = Duration::from_secs(25);
const SILENCE_LIMIT: Duration = Duration::from_secs(40);
const FRAMES_PER_TURN: usize = 32;

pub(super) struct Wire {
    pub url: RelayUrl,
    /// The relay's latest NIP-42 challenge.
    pub challenge: watch::Sender<Option<String>>,
    pub unanswered: Unanswered,
    outgoing: mpsc::Sender<Frame>,
    /// By event id or subscription id. `None` once the connection has ended.
    waiting: Mutex<Option<HashMap<String, mpsc::Sender<Reply>>>>,
}

pub(super) enum Reply {
    Event(Box<Event>),
    /// The event was accepted, or all stored events have been sent.
    Done,
    Refused(String),
    /// The consumer fell behind, and gets nothing more.
    Overflow,
}

/// Dropping it withdraws the request if that is still unsent, and closes its subscription.
pub(super) struct Exchange<'a> {
    wire: &'a Wire,
    key: String,
    subscribes: bool,
    replies: mpsc::Receiver<Reply>,
}

pub(super) struct Frame {
    text: String,
    /// The exchange that must still be open when this frame's turn comes.
    needs: Option<String>,
}

impl Wire {
    pub fn new(pace: Arc<Pace>) -> (Self, mpsc::Receiver<Frame>) {
        let (outgoing, unsent) = mpsc::channel(MAX_UNSENT);
        let waiting = Mutex::new(Some(HashMap::new()));
        let (url, unanswered) = (pace.url.clone(), Unanswered::new(pace));
        (Self { url, challenge: watch::Sender::new(None), unanswered, outgoing, waiting }, unsent)
    }

    /// Moves frames until the connection fails, and says how it did.
    pub async fn pump(&self, socket: Socket, unsent: mpsc::Receiver<Frame>) -> Error {
        let (sink, stream) = socket.split();
        tokio::select! {
            error = self.read(stream) => error,
            error = self.write(sink, unsent) => error,
        }
    }

    /// Fails every exchange, now and from now on.
    pub fn end(&self) {
        self.waiting().take();
    }

    /// Sends a request, whose replies will name `key`.
    pub async fn ask(&self, key: String, request: Value) -> Result<Exchange<'_>> {
        let (sender, replies) = mpsc::channel(MAX_UNREAD + 1);
        self.waiting().as_mut().ok_or_else(|| self.lost())?.insert(key.clone(), sender);
        let frame = Frame { text: request.to_string(), needs: Some(key.clone()) };
        let exchange = Exchange { wire: self, key, subscribes: request[0] == "REQ", replies };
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
                        Some(withdrawn) => _ = self.unanswered.remove(&withdrawn),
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
        let mut complaints = Complaints::default();
        loop {
            for _ in 0..FRAMES_PER_TURN {
                match timeout(SILENCE_LIMIT, stream.next()).await {
                    Ok(Some(Ok(Message::Text(text)))) => self.route(&text, &mut complaints),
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

    fn route(&self, text: &str, complaints: &mut Complaints) {
        let url = &self.url;
        let (key, reply) = match serde_json::from_str(text) {
            Ok(RelayMessage::Event { subscription_id, event }) => {
                let mut event = event.into_owned();
                if text.len() > MAX_EVENT_BYTES {
                    // It no longer verifies, but its date still moves paging on.
                    (event.content, event.tags) = Default::default();
                }
                (subscription_id.to_string(), Reply::Event(Box::new(event)))
            }
            Ok(RelayMessage::Ok { event_id, status, message }) => {
                let id = event_id.to_hex();
                if status || message.starts_with("duplicate:") {
                    self.unanswered.note_accepted(&id);
                    (id, Reply::Done)
                } else {
                    (id, Reply::Refused(message.into()))
                }
            }
            Ok(RelayMessage::EndOfStoredEvents(id)) => (id.to_string(), Reply::Done),
            Ok(RelayMessage::Closed { subscription_id, message }) => {
                (subscription_id.to_string(), Reply::Refused(message.into()))
            }
            Ok(RelayMessage::Auth { challenge }) => {
                let new = Some(challenge.into_owned());
                self.challenge.send_if_modified(|old| std::mem::replace(old, new) != *old);
                return;
            }
            Ok(RelayMessage::Notice(notice)) => {
                for id in self.unanswered.note_remark(&notice).unwrap_or_default() {
                    self.hand_over(&id, Reply::Refused(notice.to_string()));
                }
                return complaints.add(format_args!("{url} says {}.", url.quote(&notice)));
            }
            Ok(_) | Err(_) => {
                let text = url.quote(text);
                return complaints.add(format_args!("Dropped a frame from {url}: {text}."));
            }
        };
        if let Reply::Refused(said) = &reply {
            self.unanswered.note_refused(&key, said);
        }
        self.hand_over(&key, reply);
    }

    fn hand_over(&self, key: &str, reply: Reply) {
        let mut waiting = self.waiting();
        let Some(waiting) = waiting.as_mut() else { return };
        let Some(consumer) = waiting.get(key) else { return };
        if consumer.capacity() > 1 {
            consumer.try_send(reply).ok();
        } else {
            consumer.try_send(Reply::Overflow).ok();
            waiting.remove(key);
        }
    }

    fn is_awaited(&self, key: &str) -> bool {
        self.waiting().as_ref().is_some_and(|waiting| waiting.contains_key(key))
    }

    fn waiting(&self) -> MutexGuard<'_, Option<HashMap<String, mpsc::Sender<Reply>>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn closed(&self, said: &str) -> Error {
        if self.unanswered.note_remark(said).is_none() {
            return self.lost();
        }
        self.unanswered.pace.note_hung_up(0);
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
    pub async fn next(&mut self) -> Result<Reply> {
        self.replies.recv().await.ok_or_else(|| self.wire.lost())
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        if let Some(waiting) = self.wire.waiting().as_mut() {
            waiting.remove(&self.key);
        }
        if self.subscribes {
            let text = json!(["CLOSE", self.key]).to_string();
            self.wire.outgoing.try_send(Frame { text, needs: None }).ok();
        }
    }
}
