//! A client that has the proxy. It prints its environment and waits, and the test speaks for it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};

use sovr_testkit::TestHome;

use super::project::in_project;
use super::secrets::basic;
use super::site::Message;

/// For `sh -c`.
pub const WAITING_CLIENT: &str = "/usr/bin/env; echo ready; read line";

pub struct Proxied {
    pub env: BTreeMap<String, String>,
    child: Child,
}

impl Proxied {
    /// `sovr run --no-jail`.
    #[track_caller]
    pub fn start(home: &TestHome, flags: &[&str]) -> Self {
        let mut command = in_project(home, "sovr");
        command.args(["run", "--no-jail"]).args(flags).args(["--", "sh", "-c", WAITING_CLIENT]);
        Self::of(&mut command)
    }

    /// A command that starts [`WAITING_CLIENT`].
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let pair = |line: String| line.split_once('=').map(|(n, v)| (n.to_owned(), v.to_owned()));
        let env = BTreeMap::from_iter(lines.take_while(|line| line != "ready").filter_map(pair));
        let run = Self { env, child };
        assert!(!run.env.is_empty(), "{}", run.finish());
        run
    }

    /// Puts each variable's value where the text has `$NAME`.
    pub fn expand(&self, text: &str) -> String {
        // Backwards, a name comes before any that it begins with.
        let all = self.env.iter().rev();
        all.fold(text.to_owned(), |text, (name, value)| text.replace(&format!("${name}"), value))
    }

    #[track_caller]
    pub fn get(&self, url: &str, headers: &[&str]) -> Message {
        self.send("GET", url, headers, "")
    }

    #[track_caller]
    pub fn send(&self, method: &str, url: &str, headers: &[&str], body: &str) -> Message {
        Message::read(self.begin(method, url, headers, body)).unwrap()
    }

    /// Sends a request, all of which is expanded, and does not wait for the reply.
    pub fn begin(&self, method: &str, url: &str, headers: &[&str], body: &str) -> TcpStream {
        let (host, body) = (url.split('/').nth(2).unwrap_or(url), self.expand(body));
        let mut head = format!("{method} {url} HTTP/1.1\r\n");
        if !headers.iter().any(|header| header.starts_with("Host:")) {
            head += &format!("Host: {host}\r\n");
        }
        if !body.is_empty() && !headers.contains(&"Transfer-Encoding: chunked") {
            head += &format!("Content-Length: {}\r\n", body.len());
        }
        head.extend(headers.iter().map(|header| format!("{header}\r\n")));
        let ((login, address), head) = (self.login_and_address(), self.expand(&head));
        let mut stream = TcpStream::connect(address).unwrap();
        let request = format!("{head}Proxy-Authorization: {}\r\n\r\n{body}", basic(login));
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    /// Sends a request of this head through a tunnel to `address`.
    #[track_caller]
    pub fn tunnel(&self, address: &str, head: &str) -> Message {
        let mut stream = self.begin("CONNECT", address, &[], "");
        assert_eq!(Message::read(stream.try_clone().unwrap()).unwrap().status(), 200);
        stream.write_all(self.expand(&format!("{head}\r\n\r\n")).as_bytes()).unwrap();
        Message::read(stream).unwrap()
    }

    pub fn login_and_address(&self) -> (&str, &str) {
        self.env["HTTP_PROXY"].trim_start_matches("http://").split_once('@').unwrap()
    }

    /// Ends the client, and gives what the owner was told.
    pub fn finish(mut self) -> String {
        drop(self.child.stdin.take());
        let mut told = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut told).unwrap();
        told
    }
}

impl Drop for Proxied {
    /// Waiting closes the client's input, which ends it.
    fn drop(&mut self) {
        self.child.wait().ok();
    }
}

pub fn is_placeholder(text: &str) -> bool {
    let random = text.strip_prefix("sovr-placeholder-");
    random.is_some_and(|it| it.len() == 32 && it.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
