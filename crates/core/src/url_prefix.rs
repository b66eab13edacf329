//! URL prefixes, by which an owner says where an agent's requests may go. An error here ends a
//! sentence about the URL or the prefix.

pub use url::Url;

const MAX_URL_BYTES: usize = 8192;
/// A path that is still escaped after this many decodings could mean anything.
const MAX_DECODINGS: usize = 4;

/// The one spelling in which a URL is judged, logged and requested.
pub fn normalise(text: &str) -> Result<Url, String> {
    if text.len() > MAX_URL_BYTES {
        return Err(format!("has more than {MAX_URL_BYTES} bytes"));
    }
    let mut url = Url::parse(text).map_err(|cause| format!("is malformed: {cause}"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("is not http or https".to_owned());
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("has a user name or password before its host".to_owned());
    }
    url.set_fragment(None);
    url.set_path(&decode_unreserved(url.path()));
    Ok(url)
}

pub fn parse(text: &str) -> Result<Url, String> {
    let prefix = normalise(text.trim())?;
    if prefix.query().is_some() || prefix.as_str().contains('*') {
        return Err("has a query or a wildcard; a prefix covers every path below it".to_owned());
    }
    Ok(prefix)
}

pub fn covers(prefix: &Url, url: &Url) -> Result<(), &'static str> {
    if url.origin() != prefix.origin() {
        return Err("is for another scheme, host or port");
    }
    let base = prefix.path().trim_end_matches('/');
    let rest =
        url.path().strip_prefix(base).filter(|rest| rest.is_empty() || rest.starts_with('/'));
    let rest = rest.ok_or("does not cover that path")?;
    if !base.is_empty() && could_climb(rest) {
        return Err("does not cover a path with a disguised \"..\"");
    }
    Ok(())
}

/// Servers differ in how often they decode a path, and in whether an encoded slash ends a segment.
fn could_climb(path: &str) -> bool {
    let mut path = path.as_bytes().to_vec();
    for _ in 0..=MAX_DECODINGS {
        let mut segments = path.split(|byte| b"/\\".contains(byte));
        if path.contains(&0) || segments.any(|it| it.trim_ascii_start().starts_with(b"..")) {
            return true;
        }
        let decoded = Vec::from_iter(percent_encoding::percent_decode(&path));
        if decoded == path {
            return false;
        }
        path = decoded;
    }
    true
}

/// Whether the host is an address that is not public, or `localhost`. Where any other name leads
/// is known only when it is looked up.
pub fn names_private_host(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(ip)) => !crate::net::is_public(ip.into()),
        Some(url::Host::Ipv6(ip)) => !crate::net::is_public(ip.into()),
        Some(url::Host::Domain(name)) => name == "localhost",
        None => true,
    }
}

/// By RFC 3986, these characters mean the same escaped or plain.
fn decode_unreserved(path: &str) -> String {
    let mut pieces = path.split('%');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let escaped = piece.split_at_checked(2).and_then(|(code, rest)| {
            u8::from_str_radix(code, 16).ok().map(|byte| (char::from(byte), rest))
        });
        match escaped {
            Some((c, rest)) if c.is_ascii_alphanumeric() || "-._~".contains(c) => {
                plain.push(c);
                plain.push_str(rest);
            }
            _ => plain.extend(["%", piece]),
        }
    }
    plain
}
