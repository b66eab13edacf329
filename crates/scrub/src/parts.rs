//! The secrets inside a value, which a program prints once it has parsed that value.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use zeroize::Zeroizing;

use crate::tokens::{is_among, letters};

/// Formats within formats, such as a URL in JSON in base64.
const MAX_DEPTH: usize = 4;
/// Text of this length is taken for a key, even where no name says that it is one.
const KEY_BYTES: usize = 16;
const MIN_STRING_BYTES: usize = 4;
const MIN_PIECE_BYTES: usize = 3;
const PEM_LINE_BYTES: usize = 64;
/// A name that holds one of these has a secret.
const SECRET_STEMS: [&str; 12] = [
    "auth", "code", "cookie", "cred", "key", "pass", "pin", "private", "pw", "secret", "sig",
    "token",
];
/// Names whose values say what or where a service is.
const PUBLIC_NAMES: &str = "alg applicationname authmechanism authproviderx509certurl authsource \
    authuri charset crv database datasource db dbname driver encoding endpointsuffix engine host \
    hostname initialcatalog kind kty port project projectid protocol region scheme scope scopes \
    server sslmode sslrootcert tokentype tokenuri type universedomain use version";
const USER_NAMES: [&str; 5] = ["login", "uid", "user", "userid", "username"];
/// What stands between a name and its value, and what ends that value: in libpq's strings, ADO.NET's,
/// queries, Redis's, YAML or headers, and JSON that does not parse.
const PAIR_SYNTAXES: [(&str, &[char]); 6] = [
    ("=", &[' ', '\t', '\r', '\n']),
    ("=", &[';', '\r', '\n']),
    ("=", &['&', '#', '\r', '\n']),
    ("=", &[',', '\r', '\n']),
    (": ", &['\r', '\n']),
    ("\":", &[',', '}', '\r', '\n']),
];

#[derive(Default)]
pub(crate) struct Parts {
    found: BTreeSet<String>,
    searched: BTreeSet<String>,
}

impl Parts {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.found.iter().map(String::as_str)
    }

    /// Adds what is inside a value.
    pub fn search(&mut self, value: &str) {
        self.inside(value, 0);
    }

    /// Adds a field of an item, and what is inside it.
    pub fn add_field(&mut self, name: &str, value: &Value) {
        self.add(value.as_str().unwrap_or_default(), 1);
        self.json(name, value, 0);
    }

    fn add(&mut self, part: &str, least_bytes: usize) {
        // The padding of base64 reads as the value of a pair.
        let is_punctuation = part.len() < MIN_STRING_BYTES && !part.contains(char::is_alphanumeric);
        let is_switch = ["true", "false", "null"].iter().any(|it| it.eq_ignore_ascii_case(part));
        if part.len() >= least_bytes && !is_punctuation && !is_switch && !self.found.contains(part)
        {
            self.found.insert(part.to_owned());
        }
    }

    /// As it is written, and as a URL's parser reads it.
    fn add_decoded(&mut self, part: &str, least_bytes: usize) {
        self.add(part, least_bytes);
        for form in [part, Zeroizing::new(part.replace('+', " ")).as_str()] {
            self.add(&percent_decode_str(form).decode_utf8_lossy(), least_bytes);
        }
    }

    /// A parser splits a password at any delimiter that is not escaped, and then quotes a piece.
    fn add_password(&mut self, password: &str) {
        self.add_decoded(password, 1);
        for piece in password.split([':', '/', '?', '#', '@', '&', '=', ',', ';', '[', ']', ' ']) {
            self.add_decoded(piece, MIN_PIECE_BYTES);
        }
    }

    fn inside(&mut self, text: &str, depth: usize) {
        let text = text.trim_start_matches('\u{feff}').trim();
        if depth == MAX_DEPTH || self.searched.contains(text) {
            return;
        }
        self.searched.insert(text.to_owned());
        if text.starts_with(['{', '[', '"'])
            && let Ok(value) = serde_json::from_str(text)
        {
            return self.json("", &value, depth + 1);
        }
        self.pem(text);
        self.pairs(text, depth);
        for line in text.lines().map(str::trim) {
            if line.contains("://") { self.urls(line) } else { self.words(line, depth) }
        }
    }

    fn json(&mut self, name: &str, value: &Value, depth: usize) {
        match value {
            Value::Object(members) => {
                for (name, member) in members {
                    self.add(name, 2 * KEY_BYTES);
                    self.json(name, member, depth);
                }
            }
            Value::Array(all) => all.iter().for_each(|one| self.json(name, one, depth)),
            Value::String(text) => {
                let least = least_secret(name, MIN_STRING_BYTES);
                self.add(text, least.unwrap_or(usize::MAX));
                // A `server` or a `db` may come with its credentials.
                if least.is_some() || text.contains(['@', '=']) {
                    self.inside(text, depth);
                }
            }
            Value::Number(number) if least_secret(name, KEY_BYTES) == Some(1) => {
                self.add(&number.to_string(), MIN_STRING_BYTES);
            }
            _ => {}
        }
    }

    /// The body and its lines, also where the line ends have become `\n` or spaces, or are gone.
    fn pem(&mut self, text: &str) {
        for block in text.split("-----BEGIN").skip(1) {
            let Some(body) = block.split("-----").nth(1) else { continue };
            let body = Zeroizing::new(body.replace("\\n", " ").replace("\\r", " "));
            let lines = || body.split_whitespace().filter(|line| !line.contains([':', ',']));
            lines().for_each(|line| self.add(line, MIN_STRING_BYTES));
            let whole = Zeroizing::new(lines().collect::<String>());
            self.add(&whole, MIN_STRING_BYTES);
            for line in whole.as_bytes().chunks(PEM_LINE_BYTES).flat_map(str::from_utf8) {
                self.add(line, MIN_STRING_BYTES);
            }
        }
    }

    fn pairs(&mut self, text: &str, depth: usize) {
        for (equals, ends) in PAIR_SYNTAXES {
            let mut rest = text;
            while let Some((before, after)) = rest.split_once(equals) {
                let before = before.trim_end_matches([' ', '"', '\'']);
                let name = before.rsplit(['\n', '\t', ';', '&', '?', ',', '/', '{']).next();
                let name = name.unwrap_or_default();
                let name = if ends.contains(&' ') { name.rsplit(' ').next() } else { Some(name) };
                let least = least_secret(name.unwrap_or_default(), KEY_BYTES);
                let after = after.trim_start_matches(' ');
                let (value, is_quoted);
                (value, is_quoted, rest) = leading_value(after, ends);
                let Some(least) = least else { continue };
                self.add_decoded(value, least);
                self.add(&Zeroizing::new(unescaped(value)), least);
                if is_quoted {
                    self.inside(value, depth + 1);
                } else if least == 1 && ends.contains(&' ') {
                    self.add_unquoted_words(after);
                }
            }
        }
    }

    /// A password with spaces that lacks its quotes runs up to the next name.
    fn add_unquoted_words(&mut self, text: &str) {
        let end = text.find(['=', '\n']).unwrap_or(text.len());
        let mut words = text[..end].split_whitespace();
        if text[end..].starts_with('=') {
            words.next_back();
        }
        words.for_each(|word| self.add(word, MIN_PIECE_BYTES));
    }

    /// No URL parser is asked: the passwords that leak are those which such a parser rejects.
    fn urls(&mut self, line: &str) {
        for (before, rest) in line.split("://").zip(line.split("://").skip(1)) {
            let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
            let at = authority.rfind('@');
            if let Some(at) = at {
                self.user_info(&rest[..at]);
            }
            // The password may hold a slash, unless what follows the colon is a port.
            let is_web = ["http", "https", "ws", "wss"].iter().any(|it| before.ends_with(it));
            if authority.contains(':')
                && (at.is_some() || !is_web || !is_host_and_port(authority))
                && let Some((user_info, _)) = rest.rsplit_once('@')
            {
                self.user_info(user_info);
            }
            // Webhooks and RPC services put their key in the path.
            let path = rest[authority.len()..].split(['?', '#', ' ']).next().filter(|_| is_web);
            for segment in path.unwrap_or_default().split(['/', ':']) {
                self.add_decoded(segment, KEY_BYTES);
            }
        }
    }

    fn user_info(&mut self, text: &str) {
        let (user, password) = text.split_once(':').unwrap_or((text, ""));
        // A key may stand in the user's place.
        let is_key = text.ends_with(':') || password == "x-oauth-basic";
        self.add_decoded(user, if is_key { 1 } else { KEY_BYTES });
        if !password.is_empty() {
            self.add_password(password);
            self.add_decoded(text, 1);
        }
    }

    /// `user:password`, `Bearer KEY`, a list of keys, a `.netrc` line, and text in base64.
    fn words(&mut self, line: &str, depth: usize) {
        if let Some((user, password)) = line.split_once(':')
            && !user.contains([' ', '=', '"'])
            && !password.starts_with(' ')
            && !is_host_and_port(line)
        {
            // Go's MySQL driver reads `user:password@tcp(host)/name`, and `.pgpass` has five fields.
            self.user_info(line.rsplit_once("@tcp(").map_or(line, |(user_info, _)| user_info));
        }
        let mut previous = "";
        for word in line.split([' ', '\t', ',']).filter(|word| !word.is_empty()) {
            let is_named = ["basic", "bearer", "password", "--password", "token"]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(previous));
            let unpadded = word.trim_end_matches('=');
            for form in [word, unpadded] {
                self.add(form, if is_named { MIN_PIECE_BYTES } else { KEY_BYTES });
            }
            let bytes = STANDARD_NO_PAD.decode(unpadded).map(Zeroizing::new);
            if let Some(text) = bytes.as_ref().ok().and_then(|bytes| str::from_utf8(bytes).ok())
                && text.len() >= KEY_BYTES / 2
            {
                self.add(text, 1);
                self.inside(text, depth + 1);
            }
            previous = word;
        }
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        for all in [&mut self.found, &mut self.searched] {
            std::mem::take(all).into_iter().map(Zeroizing::new).for_each(drop);
        }
    }
}

/// From what length a value of this name is secret. `None` if it never is.
fn least_secret(name: &str, otherwise: usize) -> Option<usize> {
    let name = letters(name.as_bytes());
    if is_among(PUBLIC_NAMES, &name) {
        None
    } else if USER_NAMES.contains(&name.as_str()) {
        Some(KEY_BYTES)
    } else if SECRET_STEMS.iter().any(|stem| name.contains(stem)) {
        Some(1)
    } else {
        Some(otherwise)
    }
}

/// The value that `text` starts with, whether it was in quotes or braces, and what follows it.
fn leading_value<'a>(text: &'a str, ends: &[char]) -> (&'a str, bool, &'a str) {
    let close = match text.as_bytes() {
        [quote @ (b'\'' | b'"'), ..] => *quote,
        [b'{', ..] => b'}',
        _ => {
            let (value, rest) = text.split_once(ends).unwrap_or((text, ""));
            return (value.trim_end(), false, rest);
        }
    };
    let (inner, mut at) = (&text[1..], 0);
    while let Some(byte) = inner.as_bytes().get(at) {
        let is_doubled = *byte == close && inner.as_bytes().get(at + 1) == Some(&close);
        if *byte == close && !is_doubled {
            return (&inner[..at], true, &inner[at + 1..]);
        }
        at += if is_doubled || *byte == b'\\' { 2 } else { 1 };
    }
    (inner, true, "")
}

/// Without the backslashes and doubled quotes by which connection strings escape.
fn unescaped(value: &str) -> String {
    let (mut text, mut chars) = (String::with_capacity(value.len()), value.chars().peekable());
    while let Some(c) = chars.next() {
        let escaped = chars.next_if(|next| c == '\\' || (*next == c && "'\"}".contains(c)));
        text.push(escaped.unwrap_or(c));
    }
    text
}

fn is_host_and_port(text: &str) -> bool {
    text.split_once(':').is_some_and(|(host, port)| {
        (host == "localhost" || host.contains('.'))
            && !host.contains('@')
            && port.parse::<u16>().is_ok()
    })
}
