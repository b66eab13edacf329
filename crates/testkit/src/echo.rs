//! A careless loopback API, which says the credential back in every way it can.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, State};
use axum::http::response::Builder;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use tokio::sync::oneshot;

/// Serves from a thread of its own until it is dropped. The last part of the path picks the answer:
///
/// - `echo`: each of the credential's [`encodings`] on a line, and in a header
/// - `gzip`, `deflate`, `bare-deflate`: those lines, compressed; `br`: only said to be
/// - `after?N`: N dots, the credential, and a mebibyte of dots; `gzip-after?N`: that, compressed
/// - `broken`: half of the credential, in a gzip stream that stops short
/// - `mirror`: the request's body; `gzip-mirror`: that, compressed; `token`: that, as a `location` too
/// - `redirect`: a redirect to `echo`, and a cookie
/// - `report?N`: [`report`]; `latin?N`: N letters that are not UTF-8
/// - `headers?N`: N headers of 1,000 bytes, and a `location` of as many
/// - `hang-up`: nothing
pub struct EchoServer {
    url: String,
    seen: Shared,
    _stop: oneshot::Sender<()>,
}

#[derive(Clone)]
pub struct Seen {
    pub from: SocketAddr,
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: String,
}

type Shared = Arc<Mutex<Vec<Seen>>>;

impl EchoServer {
    pub fn start() -> Self {
        let seen = Shared::default();
        let (url, stop) =
            crate::loopback::serve(Router::new().fallback(answer).with_state(seen.clone()));
        Self { url, seen, _stop: stop }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    /// Oldest first.
    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

/// Plain, base64 at each alignment in both alphabets, hex, percent, JSON and mixed escapes.
pub fn encodings(secret: &str) -> Vec<String> {
    let escaped = |percent_every: usize, json_every: usize| {
        let escape = |(at, byte): (usize, u8)| match byte {
            _ if (at + 1).is_multiple_of(percent_every) => format!("%{byte:02X}"),
            _ if (at + 1).is_multiple_of(json_every) => format!("\\u{byte:04x}"),
            _ => char::from(byte).to_string(),
        };
        secret.bytes().enumerate().map(escape).collect()
    };
    let mut all = vec![secret.to_owned(), secret.replace('/', "\\/")];
    all.extend([
        hex::encode(secret),
        hex::encode_upper(secret),
        escaped(1, 0),
        escaped(0, 1),
        escaped(3, 2),
    ]);
    for shifted in ["", ":", "u:"].map(|lead| format!("{lead}{secret}")) {
        all.extend([STANDARD.encode(&shifted), URL_SAFE_NO_PAD.encode(&shifted)]);
    }
    all
}

/// Numbered lines, some of whose characters JSON escapes, and the credential at the end.
pub fn report(lines: usize, secret: &str) -> String {
    (0..lines).map(|line| format!("{line}: Zoë said \"日本\"\n")).collect::<String>() + secret
}

async fn answer(
    seen: State<Shared>,
    ConnectInfo(from): ConnectInfo<SocketAddr>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let offered = headers.get("x-api-key").or(headers.get("authorization"));
    let secret = offered
        .map_or("", |value| value.to_str().unwrap())
        .trim_start_matches("Bearer ")
        .to_owned();
    let mirrored = body.clone().into_bytes();
    seen.lock().unwrap().push(Seen { from, method, uri: uri.clone(), headers, body });

    let lines = encodings(&secret).join("\n").into_bytes();
    let count = || -> usize { uri.query().unwrap().parse().unwrap() };
    let after = || {
        let dots = ".".repeat(count());
        (dots + &secret + &".".repeat(1 << 20)).into_bytes()
    };
    let reply = Response::builder();
    let coded = |coding| Response::builder().header("content-encoding", coding);
    let (reply, body) = match uri.path().rsplit('/').next().unwrap() {
        "echo" => (
            encodings(&secret).iter().fold(reply, |reply, form| reply.header("x-echo", form)),
            lines,
        ),
        "gzip" => (coded("gzip"), gzip(&lines)),
        "deflate" => (
            coded("deflate"),
            fed(ZlibEncoder::new(Vec::new(), Compression::fast()), &lines).finish().unwrap(),
        ),
        "bare-deflate" => (
            coded("deflate"),
            fed(DeflateEncoder::new(Vec::new(), Compression::fast()), &lines).finish().unwrap(),
        ),
        "br" => (coded("br"), lines),
        "after" => (reply, after()),
        "gzip-after" => (coded("gzip"), gzip(&after())),
        "report" => (reply, report(count(), &secret).into_bytes()),
        "latin" => (reply, vec![0xe9; count()]),
        "headers" => {
            let reply = reply.header("location", "l".repeat(1000 * count()));
            let add = |reply: Builder, at| reply.header(format!("x-{at}"), "h".repeat(1000));
            ((0..count()).fold(reply, add), b"short".to_vec())
        }
        "broken" => {
            let whole = gzip(&secret.as_bytes()[..secret.len() / 2]);
            (coded("gzip"), whole[..whole.len() - 4].to_vec())
        }
        "mirror" => (reply, mirrored),
        "gzip-mirror" => (coded("gzip"), gzip(&mirrored)),
        "token" => (reply.header("location", &mirrored[..]), mirrored),
        "redirect" => (
            reply.status(307).header("location", "echo").header("set-cookie", "session=1"),
            Vec::new(),
        ),
        // Ends the connection's task, without the noise of a panic.
        "hang-up" => std::panic::resume_unwind(Box::new(())),
        _ => (reply.status(404), Vec::new()),
    };
    reply.body(Body::from(body)).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    fed(GzEncoder::new(Vec::new(), Compression::fast()), bytes).finish().unwrap()
}

fn fed<W: Write>(mut encoder: W, bytes: &[u8]) -> W {
    encoder.write_all(bytes).unwrap();
    encoder
}
