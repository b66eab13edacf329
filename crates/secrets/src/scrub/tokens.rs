//! Withholds the tokens that a site issues in exchange for a secret. Their values are new, so they
//! are known only by the names of their fields.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};

use percent_encoding::percent_decode_str;
use sovr_keys::Zeroizing;
use url::Url;

use super::escapes::Unescaped;

const MARK: &[u8] = b"[WITHHELD]";
/// A field whose name ends so holds a credential, whatever the route.
const ENDINGS: [&str; 5] =
    ["accesstoken", "refreshtoken", "oauthtoken", "oauthtokensecret", "devicesecret"];
/// Elsewhere than at a token route, these may name a coin or a page.
const AT_TOKEN_ROUTES: &str = "access accesskey apikey authtoken bearer bearertoken clientsecret \
    clienttoken jwt mackey refresh secretaccesskey sessiontoken token tokenvalue";
const MAX_NAME_BYTES: usize = 128;
/// Nothing is passed on while a token lasts, so no limit on the body would end an endless one.
const MAX_WITHHELD_BYTES: usize = 16 << 20;
const CHUNK_BYTES: usize = 16 << 10;

/// What a request says of its reply.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    /// Tokens are withheld only from a reply that is JSON or a form.
    Other,
    Token,
}

/// Reads a body with its tokens replaced, however it is split into reads.
pub(super) struct Withholding<R> {
    from: R,
    scanner: Scanner,
}

struct Scanner {
    route: Route,
    state: State,
    is_json: bool,
    /// The last run of a name's characters, and the byte before it.
    name: Zeroizing<Vec<u8>>,
    opener: u8,
    passed: VecDeque<u8>,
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
    Ignoring,
}

impl Route {
    pub fn of(url: &Url, body: Option<&str>) -> Self {
        let path = percent_decode_str(url.path()).decode_utf8_lossy().to_lowercase();
        let last = path.rsplit('/').find(|segment| !segment.is_empty()).unwrap_or_default();
        let last = letters(last.split(['.', ';']).next().unwrap_or_default().as_bytes());
        let is_token_route = ["token", "accesstoken", "accesstokens", "tokenrefresh"]
            .iter()
            .any(|name| last.ends_with(name))
            || path.contains("/oauth")
            || path.contains("/token/refresh")
            || url.query().into_iter().chain(body).any(|text| text.contains("grant_type"));
        if is_token_route { Self::Token } else { Self::Other }
    }

    /// A header's value without its tokens, and their number. A redirect has them in its URL.
    pub fn header(self, name: &str, value: &[u8]) -> (Vec<u8>, usize) {
        if self.is_token(name.as_bytes()) {
            return (MARK.to_vec(), 1);
        }
        let mut scanner = Scanner::new(Some(self), State::Text);
        value.iter().for_each(|byte| scanner.take(*byte));
        (scanner.passed.into(), scanner.tokens)
    }

    fn is_token(self, name: &[u8]) -> bool {
        let unescaped = Unescaped::new(name, b"%\\");
        let name = unescaped.as_ref().map_or(name, |name| name.bytes.as_slice());
        // The name of a field in JSON that another field only quotes ends in a backslash.
        if name.ends_with(b"\\") {
            return false;
        }
        let name = letters(name);
        name == "idtoken"
            || ENDINGS.iter().any(|ending| name.ends_with(ending))
            || (self == Self::Token && AT_TOKEN_ROUTES.split(' ').any(|known| known == name))
    }
}

impl<R> Withholding<R> {
    /// Without a route, nothing is withheld.
    pub fn new(from: R, route: Option<Route>) -> Self {
        Self { from, scanner: Scanner::new(route, State::Start) }
    }

    pub fn tokens(&self) -> usize {
        self.scanner.tokens
    }
}

impl<R: Read> Read for Withholding<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.scanner.passed.is_empty() {
            if self.scanner.state == State::Ignoring {
                return self.from.read(buffer);
            }
            if self.scanner.withheld_bytes > MAX_WITHHELD_BYTES {
                return Err(ErrorKind::InvalidData.into());
            }
            // The caller's buffer serves as scratch space, and is wiped with it.
            let room = buffer.len().min(CHUNK_BYTES);
            match self.from.read(&mut buffer[..room])? {
                0 => return Ok(0),
                count => buffer[..count].iter().for_each(|byte| self.scanner.take(*byte)),
            }
        }
        self.scanner.passed.read(buffer)
    }
}

impl Scanner {
    fn new(route: Option<Route>, state: State) -> Self {
        Self {
            route: route.unwrap_or(Route::Other),
            state: route.map_or(State::Ignoring, |_| state),
            is_json: false,
            name: Zeroizing::new(Vec::with_capacity(MAX_NAME_BYTES)),
            opener: b' ',
            passed: VecDeque::new(),
            tokens: 0,
            withheld_bytes: 0,
        }
    }

    fn take(&mut self, byte: u8) {
        if let State::Token { ends, has_begun, is_escaped } = self.state
            && (is_escaped || !ends.contains(&byte))
        {
            if !has_begun {
                self.passed.extend(MARK);
                self.tokens += 1;
            }
            self.withheld_bytes += 1;
            let is_escaped = byte == b'\\' && !is_escaped;
            self.state = State::Token { ends, has_begun: true, is_escaped };
            return;
        }
        self.passed.push_back(byte);
        self.state = match (self.state, byte) {
            (State::Ignoring, _) => State::Ignoring,
            // Every other byte of UTF-16.
            (state, 0) => state,
            (State::Start, ..=b' ' | 0x80..) => State::Start,
            (State::Start, _) if self.route == Route::Token => self.after_text(byte),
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
            _ => self.after_text(byte),
        };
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
            (b'<', b'>') if self.route == Route::Token => State::token(b"<"),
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

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'%' | b'\\')
}

/// One spelling of `access_token`, `accessToken` and `Access-Token`.
fn letters(name: &[u8]) -> String {
    let kept = name.iter().filter(|byte| byte.is_ascii_alphanumeric());
    kept.map(|byte| char::from(byte.to_ascii_lowercase())).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn read(route: Route, first: &[u8], second: &[u8]) -> (String, usize) {
        let (mut body, mut text) = (Withholding::new(first.chain(second), Some(route)), Vec::new());
        body.read_to_end(&mut text).unwrap();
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
            let encoded = String::from_iter(url::form_urlencoded::byte_serialize(token.as_bytes()));
            for (said, shown) in [(reply(&token), (reply("[WITHHELD]"), 2)), (form(&encoded), (form("[WITHHELD]"), 1))] {
                let (first, second) = said.as_bytes().split_at(at.min(said.len()));
                prop_assert_eq!(read(Route::Other, first, second), shown);
            }
        }
    }

    #[test]
    fn a_token_route_has_more_names_and_forms() {
        for said in [
            r#"{"token":"NEW","token_type":"bearer"}"#,
            r#")]}' {"access\u005ftoken" : "NEW"}"#,
            "<OAuth><access_token>NEW</access_token></OAuth>",
            r#"<a href="/cb#id_token=NEW">"#,
        ] {
            let shown = said.replace("NEW", "[WITHHELD]");
            assert_eq!(read(Route::Token, said.as_bytes(), b""), (shown, 1));
            assert_eq!(read(Route::Other, said.as_bytes(), b""), (said.to_owned(), 0));
        }
        let route = |path: &str, body| {
            Route::of(&Url::parse("https://a.example").unwrap().join(path).unwrap(), body)
        };
        for path in ["/oauth2/v4/x", "/v1/%54oken/", "/token.json", "/i/7/access_tokens"] {
            assert!(route(path, None) == Route::Token, "{path}");
        }
        assert!(route("/login", Some("grant_type=password")) == Route::Token);
        assert!(route("/v1/tokens", Some("{}")) == Route::Other);
    }

    #[test]
    fn a_token_that_breaks_off_or_never_ends_shows_nothing() {
        let start = br#"{"access_token":"NE"#;
        assert_eq!(read(Route::Other, start, b"").0, r#"{"access_token":"[WITHHELD]"#);
        let mut endless = Withholding::new(start.chain(io::repeat(b'W')), Some(Route::Other));
        endless.scanner.withheld_bytes = MAX_WITHHELD_BYTES - 100_000;
        assert!(endless.read_to_end(&mut Vec::new()).is_err());
    }
}
