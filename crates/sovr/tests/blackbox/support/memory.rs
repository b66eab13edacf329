//! What the tests of memory share: a server, a plain client for it, and two pets.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::{Deserializer, Value, json};
use sovr_testkit::{MockEmbeddings, TestHome};

use crate::support::{empty_home, text};

/// `sovr serve`, which is killed when this is dropped.
pub struct Rest {
    pub key: Option<String>,
    address: String,
    server: Child,
}

#[derive(Debug)]
pub struct Answer {
    pub body: Value,
    status: u16,
    head: String,
}

pub fn with_embedder() -> (TestHome, MockEmbeddings) {
    let (mut home, embedder) = (empty_home(), MockEmbeddings::start());
    home.use_embeddings(&embedder);
    (home, embedder)
}

/// A server whose collection `pets` holds a cat and a dog.
pub fn pets(home: &TestHome) -> Rest {
    let rest = Rest::start(home, &[]);
    rest.post("", definition("pets")).expect(201);
    let entities = json!([
        { "id": "cat", "vector": [1, 0, 0, 0], "attributes": { "age": 3 } },
        { "id": "dog", "vector": [0.9, 0.1, 0, 0], "attributes": { "age": 7 } },
    ]);
    rest.post("pets/entities", json!({ "entities": entities })).ok();
    rest
}

pub fn definition(name: &str) -> Value {
    json!({
        "name": name,
        "column": { "type": "halfvec", "dimensions": 4 },
        "index": { "method": "hnsw", "opclass": "halfvec_cosine_ops" },
    })
}

pub fn ids(entities: &Value) -> Vec<&str> {
    entities.as_array().unwrap().iter().map(|entity| text(&entity["id"])).collect()
}

impl Rest {
    pub fn start(home: &TestHome, flags: &[&str]) -> Self {
        let mut command = home.command("sovr");
        command.args(["--json", "serve", "--listen", "127.0.0.1:0"]).args(flags);
        let mut server = command.stderr(Stdio::inherit()).spawn().unwrap();
        let output = Deserializer::from_reader(BufReader::new(server.stdout.as_mut().unwrap()));
        let announced: Value = output.into_iter().next().unwrap().unwrap();
        Self { key: None, address: text(&announced["url"]).replace("http://", ""), server }
    }

    /// `path` is below `/v1/collections/`.
    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", &format!("/v1/collections/{path}"), &[], "")
    }

    pub fn post(&self, path: &str, body: Value) -> Answer {
        self.send("POST", &format!("/v1/collections/{path}"), &[], body.to_string())
    }

    pub fn count(&self, collection: &str) -> u64 {
        self.post(&format!("{collection}/count"), json!({})).ok()["count"].as_u64().unwrap()
    }

    pub fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<str>,
    ) -> Answer {
        self.try_send(method, path, headers, body.as_ref()).unwrap()
    }

    /// `None` if the server hangs up without an answer.
    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Option<Answer> {
        let (length, bearer) =
            (body.len().to_string(), self.key.as_ref().map(|key| format!("Bearer {key}")));
        let usual = [
            ("host", self.address.as_str()),
            ("connection", "close"),
            ("content-type", "application/json"),
            ("content-length", &length),
        ];
        let usual =
            usual.into_iter().filter(|(name, _)| headers.iter().all(|given| given.0 != *name));
        let all = usual
            .chain(headers.iter().copied())
            .chain(bearer.as_deref().map(|value| ("authorization", value)));
        let head: String = all.map(|(name, value)| format!("{name}: {value}\r\n")).collect();

        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
            .write_all(format!("{method} {path} HTTP/1.1\r\n{head}\r\n{body}").as_bytes())
            .ok()?;
        let mut response = String::new();
        stream.read_to_string(&mut response).ok()?;
        let (head, body) = response.split_once("\r\n\r\n")?;
        let status = head.split(' ').nth(1)?.parse().unwrap();
        Some(Answer {
            status,
            head: head.to_owned(),
            body: serde_json::from_str(body).unwrap_or_default(),
        })
    }
}

impl Drop for Rest {
    fn drop(&mut self) {
        self.server.kill().ok();
        self.server.wait().ok();
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> String {
        let value = self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        self.expect(200)
    }

    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> Value {
        assert_eq!(self.header("content-type"), "application/problem+json", "{self:?}");
        assert_eq!(self.body["type"], format!("urn:arkivector:error:{code}"), "{}", self.body);
        assert_eq!(self.body["request_id"], self.header("x-request-id"));
        self.expect(status)
    }
}
