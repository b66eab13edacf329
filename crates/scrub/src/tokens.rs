//! Withholds the tokens that a site issues in exchange for a secret. Their values are new, so they
//! are known only by the names of their fields.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use percent_encoding::percent_decode_str;
use serde::de::IgnoredAny;
use url::{Url, form_urlencoded};

use crate::anchors::{BLOCK, block_of, with_wide_vectors};
use crate::escapes::Unescaped;

const MARK: &[u8] = b"[WITHHELD]";
/// A field whose name ends so holds a credential, whatever the route.
const ENDINGS: [&str; 5] =
    ["accesstoken", "refreshtoken", "oauthtoken", "oauthtokensecret", "devicesecret"];
/// Elsewhere than at a token route, these may name a coin or a page.
const AT_TOKEN_ROUTES: &str = "access accesskey apikey authtoken bearer bearertoken clientsecret \
    clienttoken jwt mackey refresh secretaccesskey sessiontoken token tokenvalue";
/// What the path of a token route ends in.
const TOKEN_SEGMENTS: &str = "accesstoken accesstokens apitoken authtoken generateidtoken gettoken \
    idtoken refreshtoken registrationtoken requesttoken sessiontoken token tokenrefresh";
const MAX_NAME_BYTES: usize = 128;
/// Nothing is passed on while a token lasts, so no limit on the body would end an endless one.
const MAX_WITHHELD_BYTES: usize = 16 << 20;

/// Whether a request asks for a token, which decides how much of its reply is withheld.
#[derive(Clone, Copy, PartialEq)]
pub enum RouteKind {
    /// Tokens are withheld only from a reply that is JSON or a form.
    Other,
    Token,
}

/// Replaces the tokens of a body, however it is split.
pub(crate) struct Withholding {
    route: RouteKind,
    state: State,
    is_json: bool,
    /// The last run of a name's characters, and the byte before it.
    name: Vec<u8>,
    opener: u8,
    passed: Vec<u8>,
    tokens: usize,
    withheld_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Start,
    /// In a body that does not start as JSON: it is a form if `=` ends this name.
    FirstName,
    Text,
    BeforeColon,
    BeforeQuote,
    Token {
        ends: &'static [u8],
        has_begun: bool,
        is_escaped: bool,
    },
    /// After the backslash that opens a value of JSON which is itself in a string.
    BeforeInnerQuote,
    InnerToken {
        has_begun: bool,
    },
    Ignoring,
}

impl RouteKind {
    /// `None` for a purchase that no OAuth request asked for: what was paid for may itself be a token.
    pub fn of(method: &str, url: &Url, body: Option<&str>, is_purchase: bool) -> Option<Self> {
        let path = percent_decode_str(url.path()).decode_utf8_lossy();
        let segments = path.split(['/', ':']).filter(|segment| !segment.is_empty());
        let segments = Vec::from_iter(segments.map(|segment| {
            letters(segment.split(['.', ';']).next().unwrap_or_default().as_bytes())
        }));
        let only_reads = matches!(method, "GET" | "HEAD");
        let is_oauth = url.query().into_iter().chain(body).any(has_grant_type)
            || (!only_reads && segments.iter().any(|it| is_among("oauth oauth1 oauth2", it)));
        let ends_in_token = match &segments[..] {
            [.., token, last] if token == "token" && last == "refresh" => true,
            [.., last] => is_among(TOKEN_SEGMENTS, last),
            [] => false,
        };
        // Container registries issue theirs to a GET, which names a service or a scope.
        let asks_for_access =
            url.query_pairs().any(|(name, _)| name == "service" || name == "scope");
        let is_token_path = ends_in_token || segments.last().is_some_and(|last| last == "auth");
        match (is_oauth, is_purchase) {
            (true, _) => Some(Self::Token),
            (false, true) => None,
            (false, false) if ends_in_token && !only_reads => Some(Self::Token),
            (false, false) if is_token_path && asks_for_access => Some(Self::Token),
            (false, false) => Some(Self::Other),
        }
    }

    /// A header's value without its tokens, and their number. A redirect has them in its URL.
    pub fn header(self, name: &str, value: &[u8]) -> (Vec<u8>, usize) {
        if self.is_token(name.as_bytes()) {
            return (MARK.to_vec(), 1);
        }
        let mut scanner = Withholding { state: State::Text, ..Withholding::new(Some(self)) };
        value.iter().for_each(|byte| scanner.take(*byte));
        (scanner.passed, scanner.tokens)
    }

    fn is_token(self, name: &[u8]) -> bool {
        let unescaped = Unescaped::new(name, *b"%%\\");
        let name = unescaped.as_ref().map_or(name, |name| name.bytes.as_slice());
        // The name of a field in JSON that another field only quotes ends in a backslash.
        if name.ends_with(b"\\") && self == Self::Other {
            return false;
        }
        let name = letters(name);
        name == "idtoken"
            || ENDINGS.iter().any(|ending| name.ends_with(ending))
            || (self == Self::Token && is_among(AT_TOKEN_ROUTES, &name))
    }
}

impl Withholding {
    /// Without a route, nothing is withheld.
    pub fn new(route: Option<RouteKind>) -> Self {
        Self {
            route: route.unwrap_or(RouteKind::Other),
            state: route.map_or(State::Ignoring, |_| State::Start),
            is_json: false,
            name: Vec::new(),
            opener: b' ',
            passed: Vec::new(),
            tokens: 0,
            withheld_bytes: 0,
        }
    }

    pub fn tokens(&self) -> usize {
        self.tokens
    }

    pub fn feed(&mut self, mut bytes: &[u8], to: &mut Vec<u8>) -> io::Result<()> {
        self.passed = std::mem::take(to);
        self.passed.reserve(bytes.len());
        loop {
            let (harmless, rest) = bytes.split_at(self.harmless_start(bytes));
            self.passed.extend_from_slice(harmless);
            let Some((byte, rest)) = rest.split_first() else { break };
            self.take(*byte);
            bytes = rest;
        }
        *to = std::mem::take(&mut self.passed);
        if self.withheld_bytes > MAX_WITHHELD_BYTES {
            Err(ErrorKind::InvalidData.into())
        } else {
            Ok(())
        }
    }

    /// How many bytes can pass unread: up to the last break between names before any that could be a
    /// token's.
    fn harmless_start(&mut self, bytes: &[u8]) -> usize {
        if self.state == State::Ignoring {
            return bytes.len();
        }
        if self.state != State::Text || self.route == RouteKind::Token || !self.name.is_empty() {
            return 0;
        }
        let suspect = with_wide_vectors(
            #[inline(always)]
            || first_suspect(bytes),
        );
        let before = &bytes[..suspect.unwrap_or(bytes.len()).min(bytes.len())];
        let Some(last) = before.iter().rposition(|byte| !is_in_name(*byte)) else { return 0 };
        self.opener = bytes[last];
        last + 1
    }

    fn take(&mut self, byte: u8) {
        if let State::Token { ends, has_begun, is_escaped } = self.state
            && (is_escaped || !ends.contains(&byte))
        {
            self.withhold(!has_begun);
            let is_escaped = byte == b'\\' && !is_escaped;
            self.state = State::Token { ends, has_begun: true, is_escaped };
            return;
        }
        if let State::InnerToken { has_begun } = self.state {
            if byte != b'"' {
                let begins = !has_begun && byte != b'\\';
                self.withhold(begins);
                self.state = State::InnerToken { has_begun: has_begun || begins };
                return;
            }
            // The closing quote's backslash was withheld with the token.
            self.passed.push(b'\\');
        }
        self.passed.push(byte);
        self.state = match (self.state, byte) {
            (State::Ignoring, _) => State::Ignoring,
            // Every other byte of UTF-16.
            (state, 0) => state,
            (State::Start, ..=b' ' | 0x80..) => State::Start,
            (State::Start, _) if self.route == RouteKind::Token => self.after_text(byte),
            (State::Start, b'{' | b'[') => {
                self.is_json = true;
                State::Text
            }
            (State::Start | State::FirstName, _) if is_in_name(byte) => {
                self.after_text(byte);
                State::FirstName
            }
            (State::Start | State::FirstName, _) if byte != b'=' => State::Ignoring,
            (state @ (State::BeforeColon | State::BeforeQuote), ..=b' ') => state,
            (State::BeforeColon, b':') | (State::BeforeQuote, b'[') => State::BeforeQuote,
            (State::BeforeQuote, b'"') => State::token(b"\""),
            (State::BeforeQuote, b'\\') => State::BeforeInnerQuote,
            (State::BeforeInnerQuote, b'"') => State::InnerToken { has_begun: false },
            _ => self.after_text(byte),
        };
    }

    fn withhold(&mut self, is_first_byte: bool) {
        if is_first_byte {
            self.passed.extend(MARK);
            self.tokens += 1;
        }
        self.withheld_bytes += 1;
    }

    fn after_text(&mut self, byte: u8) -> State {
        if is_in_name(byte) {
            if self.name.len() < MAX_NAME_BYTES {
                self.name.push(byte);
            }
            return State::Text;
        }
        let next = match (self.opener, byte) {
            (b'"', b'"') => State::BeforeColon,
            (_, b'=') if !self.is_json => State::token(b"&\"<> \r\n"),
            (b'<', b'>') if self.route == RouteKind::Token => State::token(b"<"),
            _ => State::Text,
        };
        let is_token = next != State::Text && self.route.is_token(&self.name);
        self.name.clear();
        self.opener = byte;
        if is_token { next } else { State::Text }
    }
}

impl State {
    fn token(ends: &'static [u8]) -> Self {
        Self::Token { ends, has_begun: false, is_escaped: false }
    }
}

/// Where a name may end as those in [`ENDINGS`] do, have an escaped letter, or be in UTF-16.
#[inline(always)]
fn first_suspect(bytes: &[u8]) -> Option<usize> {
    for start in (0..bytes.len()).step_by(BLOCK) {
        if let Some(at) = suspect_in(&block_of(&bytes[start..])) {
            return Some(start + at);
        }
    }
    None
}

#[inline(always)]
fn suspect_in(block: &[u8; BLOCK + 3]) -> Option<usize> {
    let mut suspects = [0; BLOCK];
    for at in 0..BLOCK {
        let is = |offset: usize, letter| block[at + offset] | 0x20 == letter;
        let ends = is(1, b'e') & ((is(0, b'k') & is(2, b'n')) | (is(0, b'r') & is(2, b't')));
        let is_last = (block[at + 3] != b' ') & ((block[at + 3] | 0x20).wrapping_sub(b'a') >= 26);
        let percent = (block[at] == b'%') & (block[at + 1].wrapping_sub(b'4') < 4);
        let json = (block[at] == b'\\') & is(1, b'u');
        suspects[at] = u8::from((ends & is_last) | percent | json | (block[at] == 0));
    }
    (suspects.iter().fold(0, |any, it| any | it) != 0).then(|| memchr::memchr(1, &suspects))?
}

/// As a parameter of a query or a form, a key of JSON, or a part of a multipart body.
fn has_grant_type(text: &str) -> bool {
    let is_it = |name: &str| letters(name.as_bytes()) == "granttype";
    match serde_json::from_str::<BTreeMap<String, IgnoredAny>>(text) {
        Ok(object) => object.keys().any(|key| is_it(key)),
        Err(_) => {
            form_urlencoded::parse(text.as_bytes()).any(|(name, _)| is_it(&name))
                || (text.starts_with("--") && text.contains(r#"name="grant_type""#))
        }
    }
}

pub(crate) fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'%' | b'\\')
}

/// One spelling of `access_token`, `accessToken` and `Access-Token`.
pub(crate) fn letters(name: &[u8]) -> String {
    let kept = name.iter().filter(|byte| byte.is_ascii_alphanumeric());
    kept.map(|byte| char::from(byte.to_ascii_lowercase())).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn read(route: RouteKind, first: &[u8], second: &[u8]) -> (String, usize) {
        let (mut body, mut text) = (Withholding::new(Some(route)), Vec::new());
        [first, second].into_iter().for_each(|piece| body.feed(piece, &mut text).unwrap());
        (String::from_utf8_lossy(&text).into_owned(), body.tokens())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn only_the_tokens_go_wherever_a_read_ends(
            token in "[ -~é\n]{1,30}", other in r#"(["\\:,{ =&]|access_token|é){0,12}"#, at in 0..200_usize,
        ) {
            let reply = |token: &str| {
                let user = json!({ "idToken": token, "next_page_token": other });
                format!("{:#}", json!({ "note": other, "access_token": token, "users": [user] }))
            };
            let form = |token: &str| format!("scope=a&refresh_token={token}&page_token=b");
            let encoded = String::from_iter(form_urlencoded::byte_serialize(token.as_bytes()));
            for (said, shown) in [(reply(&token), (reply("[WITHHELD]"), 2)), (form(&encoded), (form("[WITHHELD]"), 1))] {
                let (first, second) = said.as_bytes().split_at(at.min(said.len()));
                prop_assert_eq!(read(RouteKind::Other, first, second), shown);
            }
        }
    }

    #[test]
    fn a_token_route_has_more_names_and_forms() {
        for said in [
            r#"{"token":"NEW","token_type":"bearer"}"#,
            r#")]}' {"access\u005ftoken" : "NEW"}"#,
            r#"{"body":"{\"access_token\": \"NEW\",\"id_token\":\"\"}"}"#,
            "<OAuth><access_token>NEW</access_token></OAuth>",
            r#"<a href="/cb#id_token=NEW">"#,
        ] {
            let shown = said.replace("NEW", "[WITHHELD]");
            assert_eq!(read(RouteKind::Token, said.as_bytes(), b""), (shown, 1));
            assert_eq!(read(RouteKind::Other, said.as_bytes(), b""), (said.to_owned(), 0));
        }
    }

    #[test]
    fn a_token_route_is_known_by_whole_segments_and_keys() {
        let routes = |method, path: &str, body| {
            let url = Url::parse("https://a.example").unwrap().join(path).unwrap();
            [false, true].map(|is_purchase| RouteKind::of(method, &url, body, is_purchase))
        };
        let (oauth, ordinary) = ([Some(RouteKind::Token); 2], [Some(RouteKind::Other), None]);
        for path in ["/v1/%54oken/", "/token.json", "/i/7/access_tokens", "/api/token/refresh"] {
            assert!(routes("POST", path, None) == [Some(RouteKind::Token), None], "{path}");
            assert!(routes("GET", path, None) == ordinary, "{path}");
        }
        for path in ["/coins/basic-attention-token", "/acme/oauth-demo/a", "/?q=grant_type"] {
            assert!(routes("POST", path, Some(r#"{"q":"grant_type"}"#)) == ordinary, "{path}");
        }
        for body in ["a=b&grant_type=password", r#"{"grantType":"password"}"#] {
            assert!(routes("POST", "/login", Some(body)) == oauth, "{body}");
        }
        for path in ["/token?service=registry", "/jwt/auth?scope=repository:a:pull"] {
            assert!(routes("GET", path, None) == [Some(RouteKind::Token), None], "{path}");
        }
        for path in ["/v1/token?address=0x1", "/items?scope=all"] {
            assert!(routes("GET", path, None) == ordinary, "{path}");
        }
        assert!(routes("POST", "/oauth2/v4/x", None) == oauth);
        assert!(routes("GET", "/login?grant_type=password", None) == oauth);
    }

    #[test]
    fn a_token_that_breaks_off_or_never_ends_shows_nothing() {
        let start = br#"{"access_token":"NE"#;
        assert_eq!(read(RouteKind::Other, start, b"").0, r#"{"access_token":"[WITHHELD]"#);
        let mut endless = Withholding::new(Some(RouteKind::Other));
        endless.withheld_bytes = MAX_WITHHELD_BYTES - 100;
        assert!(endless.feed(&[&start[..], &[b'W'; 200]].concat(), &mut Vec::new()).is_err());
    }
}
