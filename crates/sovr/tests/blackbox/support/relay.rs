//! A running `sovr relay`, and a client that sends exactly what a test says.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use nostr::event::{Event, EventBuilder, FinalizeEvent, Kind, Tag};
use nostr::key::Keys;
use nostr::types::Timestamp;
use serde_json::{Value, json};
use sovr_testkit::TestHome;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

/// Killed with SIGKILL when dropped.
pub struct Relay {
    pub process: Child,
    pub url: String,
}

pub struct Client {
    pub socket: WebSocket<TcpStream>,
    pub challenge: String,
}

impl Relay {
    pub fn start(home: &TestHome, flags: &[&str]) -> Self {
        let mut command = home.command("sovr");
        command.args(["relay", "--listen", "127.0.0.1:0"]).args(flags).stderr(Stdio::inherit());
        let mut relay = Self { process: command.spawn().unwrap(), url: String::new() };
        let mut line = String::new();
        BufReader::new(relay.process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        relay.url = line.trim().strip_prefix("Listening on ").unwrap().to_owned();
        relay
    }

    pub fn connect(&self) -> Client {
        let mut client = self.dial();
        let greeting = client.next();
        assert_eq!(greeting[0], "AUTH");
        client.challenge = greeting[1].as_str().unwrap().to_owned();
        client
    }

    pub fn dial(&self) -> Client {
        let (socket, _) = tungstenite::client(&self.url, self.tcp()).unwrap();
        Client { socket, challenge: String::new() }
    }

    pub fn connect_as(&self, keys: &Keys) -> Client {
        let mut client = self.connect();
        assert_eq!(client.log_in(keys, &self.url), "");
        client
    }

    pub fn get(&self, path: &str) -> String {
        let (mut stream, mut response) = (self.tcp(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    pub fn metric(&self, name: &str) -> u64 {
        let (text, prefix) = (self.get("/metrics"), format!("sovr_relay_{name} "));
        text.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse().unwrap()
    }

    fn tcp(&self) -> TcpStream {
        let stream = TcpStream::connect(self.url.trim_start_matches("ws://")).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.set_nodelay(true).unwrap();
        stream
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

impl Client {
    pub fn send(&mut self, message: Value) {
        self.socket.send(Message::text(message.to_string())).unwrap();
    }

    pub fn next(&mut self) -> Value {
        loop {
            if let Message::Text(text) = self.socket.read().unwrap() {
                return serde_json::from_str(&text).unwrap();
            }
        }
    }

    /// The reason in the relay's `OK`, which is empty when it took the event.
    pub fn offer(&mut self, verb: &str, event: &Event) -> String {
        self.send(json!([verb, event]));
        self.verdict(event)
    }

    pub fn verdict(&mut self, event: &Event) -> String {
        let reply = self.next();
        let reason = reply[3].as_str().unwrap();
        let taken = reason.is_empty() || reason.starts_with("duplicate:");
        assert_eq!(reply, json!(["OK", event.id, taken, reason]));
        reason.to_owned()
    }

    pub fn log_in(&mut self, keys: &Keys, url: &str) -> String {
        self.offer("AUTH", &login(keys, url, &self.challenge, Timestamp::now()))
    }

    /// Every event up to `EOSE`, or the reason in `CLOSED`. The subscription stays open.
    pub fn subscribe(&mut self, id: &str, filter: &Value) -> Result<Vec<Event>, String> {
        self.send(json!(["REQ", id, filter]));
        let mut events = Vec::new();
        loop {
            let reply = self.next();
            match reply[0].as_str().unwrap() {
                "EVENT" => events.push(serde_json::from_value(reply[2].clone()).unwrap()),
                "EOSE" => return Ok(events),
                _ => return Err(reply[2].as_str().unwrap().to_owned()),
            }
        }
    }
}

pub fn sign(keys: &Keys, kind: u16, at: Timestamp, tags: &[[&str; 2]], content: &str) -> Event {
    EventBuilder::new(Kind::from(kind), content)
        .tags(tags.iter().map(|&tag| Tag::parse(tag).unwrap()))
        .custom_created_at(at)
        .finalize(keys)
        .unwrap()
}

pub fn login(keys: &Keys, url: &str, challenge: &str, at: Timestamp) -> Event {
    sign(keys, 22242, at, &[["relay", url], ["challenge", challenge]], "")
}

pub fn wrap(to: &Keys, content: &str) -> Event {
    sign(&Keys::generate(), 1059, Timestamp::now(), &[["p", &to.public_key().to_hex()]], content)
}

pub fn deletion(keys: &Keys, event: &Event) -> Event {
    sign(keys, 5, Timestamp::now(), &[["e", &event.id.to_hex()]], "")
}

pub fn mailbox(owner: &Keys) -> Value {
    json!({"kinds": [1059], "#p": [owner.public_key()]})
}
