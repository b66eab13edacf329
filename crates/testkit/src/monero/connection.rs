//! HTTP with Digest login. The nonce belongs to the connection, and `nc` must rise by one.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::{Fault, PASSWORD, Shared, USER, methods};

const REALM: &str = "monero-rpc";

struct Request {
    path: String,
    authorization: String,
    body: Vec<u8>,
}

pub fn serve(mut stream: TcpStream, shared: &Shared) -> Option<()> {
    let mut reader = BufReader::new(stream.try_clone().ok()?);
    let id = {
        let mut state = shared.lock();
        state.connections += 1;
        state.connections
    };
    let (mut challenges, mut count) = (0, 0);
    loop {
        let request = read(&mut reader)?;
        let mut state = shared.lock();
        count += 1;
        let logged_in = challenges > 0 && request.answers(&format!("n{id}x{challenges}"), count);
        let reply = if state.has(Fault::Down) {
            response("503 Service Unavailable", "", "")
        } else if !logged_in && !state.has(Fault::NoLogin) {
            (challenges, count) = (challenges + 1, 0);
            let offers = ["MD5", "MD5-sess"].map(|algorithm| {
                format!(
                    "WWW-authenticate:Digest qop=\"auth\",algorithm={algorithm},realm=\"{REALM}\",\
                     nonce=\"n{id}x{challenges}\",stale=false\r\n"
                )
            });
            response("401 Unauthorized", &offers.concat(), "<html>401 Unauthorized</html>")
        } else if request.path != "/json_rpc" {
            response("404 Not found", "", "")
        } else {
            let call: Value = serde_json::from_slice(&request.body).ok()?;
            let method = call["method"].as_str()?;
            state.calls.push(method.to_owned());
            let body = match methods::answer(&mut state, method, &call["params"]) {
                Ok(_) if method == "relay_tx" && state.has(Fault::DropBroadcastReply) => {
                    return None;
                }
                Ok(result) => json!({"id": call["id"], "result": result}),
                Err((code, message)) => {
                    json!({"id": call["id"], "error": {"code": code, "message": message}})
                }
            };
            response("200 Ok", "", &body.to_string())
        };
        drop(state);
        stream.write_all(reply.as_bytes()).ok()?;
    }
}

impl Request {
    fn answers(&self, nonce: &str, count: u32) -> bool {
        let fields = self.authorization.strip_prefix("Digest ").unwrap_or("").split(',');
        let fields: HashMap<_, _> = fields.filter_map(|it| it.trim().split_once('=')).collect();
        let field = |name| fields.get(name).map_or("", |value| value.trim_matches('"'));
        let md5 = |text: String| hex::encode(Md5::digest(text));
        let who = md5(format!("{USER}:{REALM}:{PASSWORD}"));
        let what = md5(format!("POST:{}", self.path));
        field("response")
            == md5(format!("{who}:{nonce}:{count:08x}:{}:auth:{what}", field("cnonce")))
    }
}

fn read(reader: &mut BufReader<TcpStream>) -> Option<Request> {
    let head: Vec<_> = reader.lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    };
    let mut body = vec![0; header("content-length")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    let path = head.first()?.split(' ').nth(1)?.to_owned();
    Some(Request { path, authorization: header("authorization").unwrap_or("").to_owned(), body })
}

fn response(status: &str, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n{headers}\r\n{body}", body.len())
}
