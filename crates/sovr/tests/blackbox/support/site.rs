//! A loopback site whose every byte a test chooses.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// Turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Site {
    pub address: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    unanswered: Receiver<Answer>,
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub target: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

/// A reply that a test writes piece by piece.
pub struct Answer(TcpStream);

/// A request or a reply, of which the head has been read.
pub struct Message {
    pub first_line: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    reader: BufReader<TcpStream>,
}

impl Site {
    /// Answers every request with `ok`.
    pub fn start() -> Self {
        Self::answering(|_| reply("200 OK", "ok"))
    }

    pub fn answering(answer: impl Fn(&Seen) -> Vec<u8> + Send + 'static) -> Self {
        Self::listen(move |seen| Some(answer(seen)))
    }

    /// Leaves every request to [`Self::await_request`].
    pub fn silent() -> Self {
        Self::listen(|_| None)
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Oldest first.
    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn last(&self) -> Seen {
        self.seen().pop().unwrap()
    }

    #[track_caller]
    pub fn await_request(&self) -> Answer {
        self.unanswered.recv_timeout(PATIENCE).unwrap()
    }

    fn listen(answer: impl Fn(&Seen) -> Option<Vec<u8>> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (seen, (sender, unanswered)) = (Arc::<Mutex<Vec<Seen>>>::default(), mpsc::channel());
        let log = Arc::clone(&seen);
        thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let Some(mut message) = Message::read(stream) else { continue };
                let body = message.text();
                let mut words = message.first_line.split(' ').map(str::to_owned);
                let (method, target) = (words.next().unwrap(), words.next().unwrap());
                let request = Seen { method, target, headers: message.headers, body };
                log.lock().unwrap().push(request.clone());
                let mut stream = message.reader.into_inner();
                match answer(&request) {
                    Some(bytes) => drop(stream.write_all(&bytes)),
                    None => drop(sender.send(Answer(stream))),
                }
            }
        });
        Self { address, seen, unanswered }
    }
}

/// `head` is a status, and perhaps lines of headers.
pub fn reply(head: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let (head, body) = (head.replace('\n', "\r\n"), body.as_ref());
    let framing = format!("content-length: {}\r\nconnection: close", body.len());
    [format!("HTTP/1.1 {head}\r\n{framing}\r\n\r\n").as_bytes(), body].concat()
}

impl Answer {
    pub fn begin(mut self, content_type: &str) -> Self {
        self.0.set_nodelay(true).unwrap();
        let framing = "transfer-encoding: chunked\r\nconnection: close";
        let head = format!("HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\n{framing}\r\n\r\n");
        self.0.write_all(head.as_bytes()).unwrap();
        self
    }

    /// An empty one ends the reply.
    pub fn chunk(&mut self, text: &str) {
        self.0.write_all(format!("{:x}\r\n{text}\r\n", text.len()).as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn await_hang_up(mut self) {
        let end = self.0.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(end, Ok(0) | Err(io::ErrorKind::ConnectionReset)), "{end:?}");
    }
}

impl Message {
    /// `None` if the connection ends first.
    pub fn read(stream: TcpStream) -> Option<Self> {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut reader = BufReader::new(stream);
        let mut lines = reader.by_ref().lines().map_while(Result::ok);
        let first_line = lines.next()?;
        let mut headers = BTreeMap::<String, String>::new();
        for line in lines.take_while(|line| !line.is_empty()) {
            let (name, value) = line.split_once(':').unwrap();
            let all = headers.entry(name.to_lowercase()).or_default();
            all.extend([if all.is_empty() { "" } else { ", " }, value.trim()]);
        }
        Some(Self { first_line, headers, reader })
    }

    pub fn status(&self) -> u16 {
        self.first_line.split(' ').nth(1).unwrap().parse().unwrap()
    }

    /// Empty at the body's end.
    pub fn chunk(&mut self) -> io::Result<Vec<u8>> {
        let mut line = String::new();
        self.reader.read_line(&mut line)?;
        let length = usize::from_str_radix(line.trim(), 16);
        let mut chunk = vec![0; length.map_err(|_| io::ErrorKind::UnexpectedEof)? + 2];
        self.reader.read_exact(&mut chunk)?;
        chunk.truncate(chunk.len() - 2);
        Ok(chunk)
    }

    /// Reads chunks until they hold as much as `expected`, which they must be.
    #[track_caller]
    pub fn expect(&mut self, expected: &str) {
        let mut read = Vec::new();
        while read.len() < expected.len() {
            let chunk = self.chunk().unwrap();
            assert!(!chunk.is_empty(), "it ended before {expected:?}");
            read.extend(chunk);
        }
        assert_eq!(String::from_utf8_lossy(&read), expected);
    }

    /// The rest of the body.
    #[track_caller]
    pub fn bytes(&mut self) -> Vec<u8> {
        if self.headers.contains_key("transfer-encoding") {
            let chunks = std::iter::repeat_with(|| self.chunk().unwrap());
            return chunks.take_while(|chunk| !chunk.is_empty()).flatten().collect();
        }
        let length = self.headers.get("content-length").map_or(0, |it| it.parse().unwrap());
        let mut body = vec![0; length];
        self.reader.read_exact(&mut body).unwrap();
        body
    }

    #[track_caller]
    pub fn text(&mut self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    /// The body of a reply that must have this status.
    #[track_caller]
    pub fn with_status(&mut self, status: u16) -> String {
        let text = self.text();
        assert_eq!(self.status(), status, "{text}");
        text
    }

    #[track_caller]
    pub fn ok(mut self) -> String {
        self.with_status(200)
    }

    /// The body of the proxy's 403, which must have this code.
    #[track_caller]
    pub fn refused(&mut self, code: &str) -> String {
        let text = self.with_status(403);
        assert_eq!(self.headers["x-sovr-code"], code, "{text}");
        text
    }
}
