//! A Nostr relay for tests, with the quirks of real ones.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::{SinkExt, StreamExt};
use nostr::nips::nip42::is_valid_auth_event;
use nostr::prelude::{Event, Filter, Kind, MatchEventOptions, RelayUrl};
use serde_json::{Value, from_value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;
use tokio::task::{JoinHandle, JoinSet};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;

pub(super) struct Scripted {
    pub url: String,
    address: SocketAddr,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

#[derive(Default)]
pub(super) struct Script {
    pub events: Vec<Event>,
    pub exclusive_until: bool,
    pub login_to_read: Option<Login>,
    /// The challenge comes only with the first refusal.
    pub login_to_write: bool,
    /// Said to the next events, one each.
    pub refusals: VecDeque<&'static str>,
    /// Sent before each subscription's events. `SUB` stands for its id.
    pub garbage: Vec<String>,
    /// Every connection is closed at once, with these words.
    pub farewell: Option<&'static str>,
    pub connections: usize,
    pub logins: usize,
    pub deletions: usize,
    pub offers: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Login {
    /// Refuses a stranger's subscription, and only then sends a challenge.
    Demanded,
    /// Sends a challenge at once, and shows a stranger nothing.
    Silent,
    /// Refuses every login, and answers a subscription with a new challenge.
    Impossible,
}

struct Shared {
    url: String,
    script: Mutex<Script>,
    live: broadcast::Sender<Event>,
}

#[derive(Default)]
struct Client {
    challenge: String,
    logged_in: bool,
    filters: HashMap<String, Filter>,
}

impl Scripted {
    pub async fn start(script: Script) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (url, live) = (format!("ws://{address}"), broadcast::Sender::new(4096));
        let shared = Arc::new(Shared { url: url.clone(), script: script.into(), live });
        Self { url, address, server: tokio::spawn(shared.clone().accept(listener)), shared }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.shared.script.lock().unwrap()
    }

    pub fn put(&self, event: Event) {
        self.script().events.push(event.clone());
        self.shared.live.send(event).ok();
    }

    pub async fn stop(&mut self) {
        self.server.abort();
        (&mut self.server).await.unwrap_err();
    }

    pub async fn restart(&mut self) {
        let listener = TcpListener::bind(self.address).await.unwrap();
        self.server = tokio::spawn(self.shared.clone().accept(listener));
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut clients = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            self.script.lock().unwrap().connections += 1;
            clients.spawn(self.clone().serve(stream));
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let mut socket = tokio_tungstenite::accept_async(stream).await.ok()?;
        let farewell = self.script.lock().unwrap().farewell;
        if let Some(reason) = farewell {
            socket
                .close(Some(CloseFrame { code: 1008.into(), reason: reason.into() }))
                .await
                .ok()?;
            while socket.next().await?.is_ok() {}
        }
        let mut client = Client { challenge: fastrand::u64(..).to_string(), ..Client::default() };
        let (mut live, mut out) = (self.live.subscribe(), Vec::new());
        if self.script.lock().unwrap().login_to_read == Some(Login::Silent) {
            out.push(json!(["AUTH", client.challenge]).to_string());
        }
        loop {
            for text in out {
                socket.send(Message::text(text)).await.ok()?;
            }
            out = tokio::select! {
                frame = socket.next() => match frame?.ok()? {
                    Message::Text(text) => self.answer(&mut client, serde_json::from_str(&text).ok()?),
                    _ => Vec::new(),
                },
                Ok(event) = live.recv() => {
                    let wanted = client.filters.iter().filter(|(_, filter)| matches(filter, &event));
                    wanted.map(|(id, _)| json!(["EVENT", id, event]).to_string()).collect()
                }
            };
        }
    }

    fn answer(&self, client: &mut Client, request: Value) -> Vec<String> {
        let mut script = self.script.lock().unwrap();
        let (subject, challenge) = (&request[1], json!(["AUTH", client.challenge]));
        let ok = |accepted: bool, reason: &str| json!(["OK", subject["id"], accepted, reason]);
        let event = || from_value::<Event>(subject.clone()).unwrap();
        let replies = match request[0].as_str().unwrap() {
            "AUTH" => {
                let url = RelayUrl::parse(&self.url).unwrap();
                client.logged_in = is_valid_auth_event(&event(), &url, &client.challenge)
                    && script.login_to_read != Some(Login::Impossible);
                script.logins += 1;
                vec![ok(client.logged_in, "")]
            }
            "EVENT" if script.login_to_write && !client.logged_in => {
                vec![ok(false, "auth-required: who are you"), challenge]
            }
            "EVENT" => vec![match script.take(event()) {
                Some(refusal) => ok(false, refusal),
                None => ok(true, ""),
            }],
            "REQ" if script.login_to_read == Some(Login::Impossible) => {
                vec![json!(["AUTH", fastrand::u64(..).to_string()])]
            }
            "REQ" if script.login_to_read == Some(Login::Demanded) && !client.logged_in => {
                vec![json!(["CLOSED", subject, "auth-required: who are you"]), challenge]
            }
            "REQ" if script.login_to_read.is_some() && !client.logged_in => {
                vec![json!(["EOSE", subject])]
            }
            "REQ" => {
                let (id, filter) = (subject.as_str().unwrap(), from_value(request[2].clone()));
                return script.page(id, client.filters.entry(id.into()).or_insert(filter.unwrap()));
            }
            _ => {
                client.filters.remove(subject.as_str().unwrap());
                Vec::new()
            }
        };
        replies.iter().map(Value::to_string).collect()
    }
}

impl Script {
    fn take(&mut self, event: Event) -> Option<&'static str> {
        self.offers += 1;
        if let Some(refusal) = self.refusals.pop_front() {
            return Some(refusal);
        }
        if self.events.iter().any(|stored| stored.id == event.id) {
            return Some("duplicate: have it");
        }
        if event.kind == Kind::EventDeletion {
            let named: Vec<_> = event.tags.event_ids().collect();
            self.events.retain(|stored| !named.contains(&stored.id));
            self.deletions += 1;
        } else {
            self.events.push(event);
        }
        None
    }

    /// At most 100 events, with no sign that there are more.
    fn page(&self, id: &str, filter: &Filter) -> Vec<String> {
        let mut found: Vec<_> = self.events.iter().filter(|event| matches(filter, event)).collect();
        found.retain(|event| !self.exclusive_until || Some(event.created_at) != filter.until);
        found.sort_by_key(|event| (Reverse(event.created_at), event.id));
        found.truncate(filter.limit.unwrap_or(100).min(100));
        let events = found.iter().map(|event| json!(["EVENT", id, event]).to_string());
        let garbage = self.garbage.iter().map(|text| text.replace("SUB", id));
        garbage.chain(events).chain([json!(["EOSE", id]).to_string()]).collect()
    }
}

fn matches(filter: &Filter, event: &Event) -> bool {
    filter.match_event(event, MatchEventOptions::new())
}
