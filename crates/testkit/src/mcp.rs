//! An MCP client that writes raw JSON-RPC, so that it shares no code and no mistake with the server.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::Ran;

/// The newest revision with a handshake, in which the server sends a form during the call.
pub const LEGACY: &str = "2025-11-25";
/// The revision without one, in which the client repeats the call with the form's answer.
pub const MODERN: &str = "2026-07-28";

/// Only a hung server takes this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// A server about to start. By default its client speaks [`LEGACY`] and shows no forms.
pub struct Launch {
    command: Command,
    revision: &'static str,
    capabilities: Value,
}

/// A running server, which is killed when this is dropped.
pub struct Client {
    /// The result of `initialize` or `server/discover`.
    pub greeting: Value,
    child: Child,
    stderr: NamedTempFile,
    lines: Receiver<String>,
    unclaimed: Vec<Value>,
    transcript: String,
    /// What a modern client sends with each request.
    meta: Option<Value>,
    last_id: u64,
}

/// A request that has been sent. Any number may be open at once.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Ticket(pub u64);

/// A tool's result or refusal.
#[derive(Debug, Clone)]
pub struct Outcome {
    pub is_error: bool,
    pub body: Value,
}

/// A form that waits for its answer.
#[derive(Debug, Clone)]
pub struct Form {
    pub message: String,
    pub schema: Value,
    /// Where the client is to send the owner, in place of showing fields.
    pub url: Option<String>,
    pub route: Route,
}

#[derive(Debug, Clone)]
pub enum Route {
    InCall { call: Ticket, form_id: Value },
    Retry { params: Value, key: String },
}

impl Launch {
    pub fn new(command: Command) -> Self {
        Self { command, revision: LEGACY, capabilities: json!({}) }
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn revision(self, revision: &'static str) -> Self {
        Self { revision, ..self }
    }

    pub fn capabilities(self, capabilities: Value) -> Self {
        Self { capabilities, ..self }
    }

    /// Declares that the client shows forms.
    pub fn forms(self) -> Self {
        self.capabilities(json!({ "elicitation": { "form": {} } }))
    }

    /// Declares that the client shows forms, and opens links.
    pub fn links(self) -> Self {
        self.capabilities(json!({ "elicitation": { "form": {}, "url": {} } }))
    }

    #[track_caller]
    pub fn start(self) -> Client {
        let hello = json!({
            "protocolVersion": self.revision,
            "capabilities": self.capabilities,
            "clientInfo": client_info(),
        });
        let mut client = self.spawn();
        if client.meta.is_some() {
            client.greeting = client.request("server/discover", json!({}))["result"].take();
        } else {
            client.greeting = client.request("initialize", hello)["result"].take();
            client.notify("notifications/initialized", json!({}));
        }
        client
    }

    /// Starts it without a greeting, which [`MODERN`] can do without.
    pub fn spawn(mut self) -> Client {
        let stderr = NamedTempFile::new().unwrap();
        let mut child = self.command.stderr(stderr.reopen().unwrap()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": MODERN,
            "io.modelcontextprotocol/clientCapabilities": self.capabilities,
            "io.modelcontextprotocol/clientInfo": client_info(),
        });
        Client {
            greeting: Value::Null,
            child,
            stderr,
            lines,
            unclaimed: Vec::new(),
            transcript: String::new(),
            meta: (self.revision == MODERN).then_some(meta),
            last_id: 0,
        }
    }
}

fn client_info() -> Value {
    json!({ "name": "sovr-testkit", "version": "1" })
}

impl Client {
    #[track_caller]
    pub fn tools(&mut self) -> Vec<Value> {
        serde_json::from_value(self.request("tools/list", json!({}))["result"]["tools"].take())
            .unwrap()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Outcome {
        let ticket = self.begin(tool, arguments);
        self.finish(ticket)
    }

    /// Calls a tool without waiting for it.
    pub fn begin(&mut self, tool: &str, arguments: Value) -> Ticket {
        self.send("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    #[track_caller]
    pub fn finish(&mut self, ticket: Ticket) -> Outcome {
        Outcome::of(&self.response(ticket))
    }

    /// Like [`Self::finish`], but `None` if the server dies first.
    #[track_caller]
    pub fn try_finish(&mut self, ticket: Ticket) -> Option<Outcome> {
        self.try_receive(|message| ticket.is_answered_by(message)).as_ref().map(Outcome::of)
    }

    /// Cancels a call, and waits until the server has read that or has died.
    pub fn cancel(&mut self, ticket: Ticket) {
        self.notify("notifications/cancelled", json!({ "requestId": ticket.0 }));
        let next = self.send("ping", json!({}));
        self.try_receive(|message| next.is_answered_by(message));
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Calls a tool that must bring up a form, by whichever route the revision has.
    #[track_caller]
    pub fn ask(&mut self, tool: &str, arguments: Value) -> Form {
        let mut params = json!({ "name": tool, "arguments": arguments });
        let call = self.send("tools/call", params.clone());
        let got = self.receive(|m| call.is_answered_by(m) || m["method"] == "elicitation/create");
        let inputs = got["result"]["inputRequests"].as_object();
        let (request, route) = match inputs.and_then(|inputs| inputs.iter().next()) {
            Some((key, request)) => {
                params["requestState"] = got["result"]["requestState"].clone();
                (request, Route::Retry { params, key: key.clone() })
            }
            None => (&got, Route::InCall { call, form_id: got["id"].clone() }),
        };
        assert_eq!(request["method"], "elicitation/create", "expected a form: {got}");
        let message = request["params"]["message"].as_str().unwrap().to_owned();
        let url = request["params"]["url"].as_str().map(str::to_owned);
        Form { message, schema: request["params"]["requestedSchema"].clone(), url, route }
    }

    /// Answers a form, with [`Form::accept`] for instance, and waits for the call's outcome.
    #[track_caller]
    pub fn answer(&mut self, form: &Form, answer: Value) -> Outcome {
        let ticket = self.begin_answer(form, answer);
        self.finish(ticket)
    }

    /// Answers a form without waiting for the call.
    pub fn begin_answer(&mut self, form: &Form, answer: Value) -> Ticket {
        match form.route.clone() {
            Route::InCall { call, form_id } => {
                self.write(&json!({ "jsonrpc": "2.0", "id": form_id, "result": answer }));
                call
            }
            Route::Retry { mut params, key } => {
                params["inputResponses"] = json!({ key: answer });
                self.send("tools/call", params)
            }
        }
    }

    /// Any method; gives the whole response.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let ticket = self.send(method, params);
        self.response(ticket)
    }

    pub fn send(&mut self, method: &str, mut params: Value) -> Ticket {
        if let Some(meta) = &self.meta {
            params["_meta"] = meta.clone();
        }
        self.last_id += 1;
        let id = self.last_id;
        self.write(&json!({ "method": method, "params": params, "jsonrpc": "2.0", "id": id }));
        Ticket(id)
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write(&json!({ "jsonrpc": "2.0", "method": method, "params": params }));
    }

    /// Writes one line, which need not be JSON. If the server is dead, the next read says so.
    pub fn write(&mut self, line: &impl ToString) {
        let line = line.to_string() + "\n";
        self.child.stdin.as_mut().unwrap().write_all(line.as_bytes()).ok();
    }

    /// The first message that matches. The others are kept for later.
    #[track_caller]
    pub fn receive(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        let Some(message) = self.try_receive(wanted) else {
            panic!("the server ended: {}", self.log());
        };
        message
    }

    pub fn close_input(&mut self) {
        drop(self.child.stdin.take());
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) {
        self.signal("TERM");
    }

    pub fn signal(&self, name: &str) {
        crate::signal(self.child.id(), name);
    }

    /// Closes the server's input and waits for it to end. `stdout` is all that it ever wrote.
    #[track_caller]
    pub fn close(mut self) -> Ran {
        self.close_input();
        self.try_receive(|_| false);
        let code = self.child.wait().unwrap().code();
        Ran { code, stdout: self.transcript.clone(), stderr: self.log() }
    }

    #[track_caller]
    fn response(&mut self, ticket: Ticket) -> Value {
        self.receive(|message| ticket.is_answered_by(message))
    }

    #[track_caller]
    fn try_receive(&mut self, wanted: impl Fn(&Value) -> bool) -> Option<Value> {
        loop {
            if let Some(at) = self.unclaimed.iter().position(&wanted) {
                return Some(self.unclaimed.remove(at));
            }
            let line = match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => line,
                Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => {
                    panic!("the server hangs, after {:?}: {}", self.unclaimed, self.log())
                }
            };
            let message: Value = serde_json::from_str(&line).unwrap_or_default();
            assert_eq!(message["jsonrpc"], "2.0", "stdout must carry only MCP: {line}");
            self.transcript.extend([&line, "\n"]);
            self.unclaimed.push(message);
        }
    }

    /// What it has written to stderr.
    pub fn log(&self) -> String {
        fs::read_to_string(self.stderr.path()).unwrap()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

impl Ticket {
    fn is_answered_by(self, message: &Value) -> bool {
        message["id"] == self.0 && message.get("method").is_none()
    }
}

impl Outcome {
    /// Reads a response to `tools/call`, and holds it to the shape that every tool promises.
    #[track_caller]
    pub fn of(response: &Value) -> Self {
        let result = &response["result"];
        let text = result["content"][0]["text"].as_str().unwrap_or_default();
        let body: Value = match &result["structuredContent"] {
            // Its text is a summary.
            list if list["collections"].is_array() => list.clone(),
            _ => serde_json::from_str(text).unwrap_or_default(),
        };
        assert!(body.is_object(), "not a tool's result: {response}");
        let is_error = result["isError"] == true;
        if is_error {
            let filled = |field| body[field].as_str().is_some_and(|text| !text.is_empty());
            let cause =
                if body["status"].is_u64() && filled("type") { "detail" } else { "message" };
            assert!(["code", cause, "hint"].into_iter().all(filled), "incomplete: {body}");
        } else if result.get("structuredContent").is_some()
            || result["content"][1]["type"] != "image"
        {
            assert_eq!(result["structuredContent"], body);
        }
        Self { is_error, body }
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(!self.is_error, "refused: {}", self.body);
        self.body
    }

    /// The refusal, which must have this code.
    #[track_caller]
    pub fn refused(self, code: &str) -> Value {
        assert!(self.is_error && self.body["code"] == code, "expected {code}: {}", self.body);
        self.body
    }
}

impl Form {
    /// The answer of an owner who submits the form.
    pub fn accept(approve: bool) -> Value {
        json!({ "action": "accept", "content": { "approve": approve } })
    }
}
