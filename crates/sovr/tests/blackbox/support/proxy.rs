//! A connection to a server that a test can cut, and a broker that says what a test tells it to.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct TcpProxy {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    hang_ups: usize,
    open: Vec<TcpStream>,
}

impl TcpProxy {
    pub fn to(address: &str) -> Self {
        let (state, address) = (Arc::<Mutex<State>>::default(), address.to_owned());
        let shared = Arc::clone(&state);
        let url = listen(move |near| {
            let mut state = shared.lock().unwrap();
            if state.is_cut {
                state.hang_ups += 1;
                return;
            }
            let far = TcpStream::connect(&address).unwrap();
            for (from, to) in [(&near, &far), (&far, &near)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            }
            state.open.push(near);
        });
        Self { url, state }
    }

    pub fn set_cut(&self, is_cut: bool) {
        let mut state = self.state.lock().unwrap();
        state.is_cut = is_cut;
        for stream in state.open.drain(..) {
            stream.shutdown(Shutdown::Both).ok();
        }
    }

    /// How many connections were tried while it was cut.
    pub fn hang_ups(&self) -> usize {
        self.state.lock().unwrap().hang_ups
    }
}

/// Answers every request with this status, headers and body. Gives its URL and the request lines.
pub fn canned_server(head: String, body: String) -> (String, Arc<Mutex<Vec<String>>>) {
    let requests = Arc::<Mutex<Vec<String>>>::default();
    let seen = Arc::clone(&requests);
    let url = listen(move |stream| {
        let mut reader = BufReader::new(&stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = lines.iter().find_map(|l| l.strip_prefix("content-length: ")?.parse().ok());
        reader.read_exact(&mut vec![0; length.unwrap_or(0)]).ok();
        seen.lock().unwrap().extend(lines.into_iter().next());
        write!(&stream, "HTTP/1.1 {head}\r\nconnection: close\r\n\r\n{body}").ok();
    });
    (url, requests)
}

fn listen(accept: impl Fn(TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().map_while(Result::ok).for_each(accept));
    url
}
