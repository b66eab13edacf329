//! A running `sovr serve`, and a client that sends it exactly the headers that a test names.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::{MODERN, Outcome, TestHome, signal};

/// Killed when dropped.
pub struct Served {
    child: Child,
    pub address: String,
}

#[derive(Clone)]
pub struct HttpClient {
    address: String,
    headers: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct HttpReply {
    pub status: u16,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub text: String,
}

impl TestHome {
    /// Starts `sovr serve` on a free loopback port.
    pub fn serve(&self, args: &[&str]) -> Served {
        let mut command = self.command("sovr");
        command.args(["serve", "--listen", "127.0.0.1:0"]).args(args);
        Served::start(command)
    }

    /// Starts `sovr console` on a free loopback port, and gives the secret of its link.
    pub fn console(&self, args: &[&str]) -> (Served, String) {
        let address =
            std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut command = self.command("sovr");
        command.args(["console", "--listen", &address]).args(args).stdin(Stdio::piped());
        let mut console = Served { child: command.spawn().unwrap(), address };
        let link = console.read_link();
        (console, link)
    }

    /// Runs `sovr key add` and gives the secret.
    pub fn key(&self, name: &str, scopes: &str, more: &[&str]) -> String {
        let added = self.json(&[&["key", "add", name, "--scopes", scopes], more].concat());
        added["key"].as_str().unwrap().to_owned()
    }
}

impl Served {
    /// Runs a `sovr serve` that has all its arguments.
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::inherit()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let address = line.trim().strip_prefix("Listening on http://").unwrap().to_owned();
        Self { child, address }
    }

    /// Presses Enter in a console.
    pub fn new_link(&mut self) -> String {
        writeln!(self.child.stdin.as_mut().unwrap()).unwrap();
        self.read_link()
    }

    fn read_link(&mut self) -> String {
        let lines = BufReader::new(self.child.stdout.as_mut().unwrap()).lines();
        let mut lines = lines.map(Result::unwrap);
        lines.find_map(|line| Some(line.split_once("link=")?.1.to_owned())).unwrap()
    }

    pub fn client(&self) -> HttpClient {
        HttpClient::to(&self.address)
    }

    pub fn with_key(&self, key: &str) -> HttpClient {
        self.client().header("authorization", &format!("Bearer {key}"))
    }

    /// In bytes, on Linux.
    pub fn peak_memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        kib.parse::<u64>().unwrap() << 10
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) {
        signal(self.child.id(), "TERM");
    }

    pub fn exit_code(mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl HttpClient {
    pub fn to(address: &str) -> Self {
        Self { address: address.to_owned(), headers: BTreeMap::new() }
            .header("host", address)
            .header("content-type", "application/json")
            .header("connection", "close")
    }

    pub fn header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name.to_ascii_lowercase(), value.to_owned());
        client
    }

    pub fn get(&self, path: &str) -> HttpReply {
        self.send("GET", path, "")
    }

    pub fn post(&self, path: &str, body: impl ToString) -> HttpReply {
        self.send("POST", path, &body.to_string())
    }

    pub fn rpc(&self, method: &str, params: Value) -> HttpReply {
        self.post("/mcp", json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }))
    }

    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Outcome {
        Outcome::of(&self.rpc("tools/call", json!({ "name": tool, "arguments": arguments })).json())
    }

    /// `tools/call` as a client of the newest revision that shows forms. Gives the whole response.
    pub fn call_with_forms(&self, mut params: Value) -> Value {
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": MODERN,
            "io.modelcontextprotocol/clientCapabilities": { "elicitation": { "form": {} } },
            "io.modelcontextprotocol/clientInfo": { "name": "sovr-testkit", "version": "1" },
        });
        let client = self.header("mcp-protocol-version", MODERN).header("mcp-method", "tools/call");
        client.header("mcp-name", params["name"].as_str().unwrap()).rpc("tools/call", params).json()
    }

    pub fn send(&self, method: &str, path: &str, body: &str) -> HttpReply {
        let mut headers = self.headers.clone();
        headers.entry("content-length".into()).or_insert(body.len().to_string());
        let headers: Vec<_> =
            headers.iter().map(|(name, text)| format!("{name}: {text}")).collect();
        let request = format!("{method} {path} HTTP/1.1\r\n{}\r\n\r\n{body}", headers.join("\r\n"));
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();

        let (head, text) = response.split_once("\r\n\r\n").unwrap();
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        HttpReply {
            status: head.split(' ').nth(1).unwrap().parse().unwrap(),
            headers: headers.map(|(name, text)| (name.to_lowercase(), text.to_owned())).collect(),
            text: text.to_owned(),
        }
    }
}

impl HttpReply {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The problem, which must have this status and code.
    #[track_caller]
    pub fn problem(&self, status: u16, code: &str) -> Value {
        let problem = self.json();
        assert!(self.status == status && problem["code"] == code, "expected {code}: {self:?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(problem["request_id"], self.headers["x-request-id"]);
        problem
    }
}
