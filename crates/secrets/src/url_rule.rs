//! Where a secret may be sent, and how it is attached.

use std::fmt;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use sovr_core::text::quoted;
use sovr_core::{Result, url_prefix};
use sovr_keys::Zeroizing;
use url::Url;

use crate::invalid;

const WHOLE_URL: &str = "Give a whole URL, such as https://api.example.com/v1/items.";
const DEFAULT_HEADER: &str = "Authorization: Bearer {}";
/// `TRACE` echoes the request, and `CONNECT` opens a tunnel.
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UrlRule {
    prefix: Url,
    methods: Vec<String>,
    header_name: String,
    /// With `{}` where the secret goes.
    header_value: String,
}

pub fn normalise_url(text: &str) -> Result<Url> {
    url_prefix::normalise(text).map_err(|why| invalid(format!("The URL {why}."), WHOLE_URL))
}

/// A path's segments as the most forgiving server reads them. `None` if it could lead anywhere.
fn loose_segments(path: &str) -> Option<Vec<String>> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let decoded = decode(&decode(path));
    // Where a `;parameter` ends depends on whether the server decodes first.
    if decode(&decoded) != decoded || (decoded.contains(';') && decoded != path) {
        return None;
    }
    let segments: Vec<_> = (decoded.split(['/', '\\']))
        .filter_map(|segment| segment.split([';', '\0', '?', '#']).next().map(str::trim))
        .filter(|segment| !matches!(*segment, "" | "."))
        .map(str::to_lowercase)
        .collect();
    (!segments.iter().any(|segment| segment.starts_with(".."))).then_some(segments)
}

/// Several web frameworks let `_method` in the query replace the request's method.
fn overrides_method(url: &Url) -> bool {
    url.query_pairs().any(|(name, _)| name.eq_ignore_ascii_case("_method"))
}

impl UrlRule {
    /// An empty `methods` grants all of [`METHODS`].
    pub fn new(prefix: &str, methods: &[String], header: Option<&str>) -> Result<Self> {
        let prefix = url_prefix::parse(prefix)
            .map_err(|why| invalid(format!("The URL {why}."), WHOLE_URL))?;
        let named: Vec<_> = methods
            .iter()
            .flat_map(|list| list.split(','))
            .map(|method| method.trim().to_ascii_uppercase())
            .collect();
        if let Some(unknown) = named.iter().find(|method| !METHODS.contains(&method.as_str())) {
            return Err(invalid(
                format!("{} cannot be granted.", quoted(unknown)),
                format!("Use any of: {}.", METHODS.join(", ")),
            ));
        }
        let methods = METHODS
            .map(str::to_owned)
            .into_iter()
            .filter(|method| named.is_empty() || named.contains(method))
            .collect();
        // Not repeated in the error: an owner may have pasted the secret itself.
        let malformed = || {
            invalid(
                "The header needs a name, a colon, and {} once where the secret goes.",
                "Write it like 'X-Api-Key: {}'.",
            )
        };
        let (name, value) =
            header.unwrap_or(DEFAULT_HEADER).split_once(':').ok_or_else(malformed)?;
        let (name, value) = (name.trim(), value.trim());
        let is_token = !name.is_empty()
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !is_token
            || name.eq_ignore_ascii_case("host")
            || value.matches("{}").count() != 1
            || value.contains(char::is_control)
        {
            return Err(malformed());
        }
        Ok(Self { prefix, methods, header_name: name.to_owned(), header_value: value.to_owned() })
    }

    pub fn prefix(&self) -> &Url {
        &self.prefix
    }

    pub fn is_exposed(&self) -> bool {
        sovr_net::http::is_exposed(&self.prefix)
    }

    /// The header that carries this secret.
    pub fn header(&self, secret: &str) -> Result<(&str, Zeroizing<String>)> {
        if secret.contains(char::is_control) {
            return Err(invalid(
                "The secret has a line break or a control character, which no header can carry.",
                "The owner can store it again without.",
            ));
        }
        Ok((&self.header_name, Zeroizing::new(self.header_value.replacen("{}", secret, 1))))
    }

    pub(crate) fn admits(&self, method: &str, url: &Url) -> Result<(), String> {
        url_prefix::covers(&self.prefix, url)?;
        if !self.has_method(method) {
            return Err("does not cover that method".to_owned());
        }
        if overrides_method(url) && self.methods.len() < METHODS.len() {
            return Err("does not cover a method that is set in the query".to_owned());
        }
        Ok(())
    }

    /// Whether some server could read the request as one that this rule covers. It errs towards
    /// yes, so use it only to require an approval, never to allow a request.
    pub(crate) fn loosely_matches(&self, method: &str, url: &Url) -> bool {
        let by_method = self.has_method(method)
            || (method == "HEAD" && self.has_method("GET"))
            || overrides_method(url);
        let by_path = match (loose_segments(self.prefix.path()), loose_segments(url.path())) {
            (Some(base), Some(path)) => {
                // `/users.json` is often `/users` in another format.
                let is_same = |(base, segment): (&String, &String)| {
                    let suffix = segment.strip_prefix(base.as_str());
                    suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('.'))
                };
                base.len() <= path.len() && base.iter().zip(&path).all(is_same)
            }
            _ => true,
        };
        url.origin() == self.prefix.origin() && by_method && by_path
    }

    fn has_method(&self, method: &str) -> bool {
        self.methods.iter().any(|granted| granted == method)
    }
}

impl fmt::Display for UrlRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.methods.len() == METHODS.len() {
            true => write!(f, "{} with any method", self.prefix),
            false => write!(f, "{} with {}", self.prefix, self.methods.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_really_below_the_prefix_is_admitted() {
        let rule = UrlRule::new("https://api.example.com/v1/", &["get".to_owned()], None).unwrap();
        let admits = |url| normalise_url(url).is_ok_and(|url| rule.admits("GET", &url).is_ok());
        for url in
            ["https://API.example.com:443/v1", "https://api.example.com/v2/../v1/a?to=/../b#c"]
        {
            assert!(admits(url), "{url}");
        }
        for url in [
            "http://api.example.com/v1/a",
            "https://api.example.com:8443/v1/a",
            "https://api.example.com.evil.example/v1/a",
            "https://api.example.com@evil.example/v1/a",
            "https://evil.example\\@api.example.com/v1/a",
            "https://api.example.com/v1x",
            "https://api.example.com/v1/a?%5Fmethod=DELETE",
            "https://api.example.com/v1/../admin",
            "https://api.example.com/v1/%2E%2e/admin",
            "https://api.example.com/v1/a/..%2F..%2Fadmin",
            "https://api.example.com/v1/..;/admin",
            "https://api.example.com/v1/%252e%252e/admin",
            "https://api.example.com/v1\\..\\admin",
        ] {
            assert!(!admits(url), "{url}");
        }
        assert!(rule.admits("POST", rule.prefix()).is_err());
    }

    #[test]
    fn only_needless_escapes_in_the_path_are_decoded() {
        let url = normalise_url("https://a.example//%61%7E%2f%25%zz%?q=%61").unwrap();
        assert_eq!(url.as_str(), "https://a.example//a~%2f%25%zz%?q=%61");
    }

    #[test]
    fn every_respelling_resembles_its_rule() {
        let rule = UrlRule::new("https://a.example/v1/admin", &["GET".to_owned()], None).unwrap();
        let loosely_matches = |method, path| {
            rule.loosely_matches(
                method,
                &normalise_url(&format!("https://a.example{path}")).unwrap(),
            )
        };
        for path in [
            "//v1//ADMIN/x",
            "/v1%2fadmin",
            "/v1%5Cadmin",
            "/v1/%2561dmin",
            "/v1/%25252561dmin",
            "/v1/%%36%31dmin",
            "/v1;a/.;/admin;b/x",
            "/v1;a%2fb/admin",
            "/v1/open/..;/admin",
            "/v1/admin.json",
            "/v1/admin%20",
        ] {
            assert!(loosely_matches("GET", path), "{path}");
        }
        assert!(
            loosely_matches("HEAD", "/v1/admin")
                && loosely_matches("POST", "/v1/admin?_method=GET")
        );
        for path in ["/v1", "/v1/administer", "/v1/open/admin", "/v1/open/a%2fb"] {
            assert!(!loosely_matches("GET", path), "{path}");
        }
        assert!(!loosely_matches("POST", "/v1/admin"));
        assert!(
            !rule.loosely_matches("GET", &normalise_url("https://b.example/v1/admin").unwrap())
        );
    }
}
