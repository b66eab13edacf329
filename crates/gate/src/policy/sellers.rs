//! `spending.sellers`: where an agent may buy.

use serde::Serialize;
use sovr_core::text::quoted;
use sovr_core::url_prefix::{self, Url};

const ANY_PUBLIC_HOST: &str = "*";

/// By default no seller is allowed.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(into = "Vec<String>")]
pub struct Sellers {
    any_public_host: bool,
    prefixes: Vec<Url>,
}

impl Sellers {
    pub(super) fn parse(entries: &[String]) -> Result<Self, String> {
        let mut sellers = Self::default();
        for entry in entries {
            if entry.trim() == ANY_PUBLIC_HOST {
                sellers.any_public_host = true;
            } else {
                let wrong = |why| format!("spending.sellers: {} {why}", quoted(entry));
                sellers.prefixes.push(url_prefix::parse(entry).map_err(wrong)?);
            }
        }
        Ok(sellers)
    }

    pub fn include(&self, url: &str) -> bool {
        url_prefix::normalise(url).is_ok_and(|url| {
            (self.any_public_host && !url_prefix::names_private_host(&url))
                || self.prefixes.iter().any(|listed| url_prefix::covers(listed, &url).is_ok())
        })
    }
}

impl From<Sellers> for Vec<String> {
    fn from(sellers: Sellers) -> Self {
        let any = sellers.any_public_host.then(|| ANY_PUBLIC_HOST.to_owned());
        any.into_iter().chain(sellers.prefixes.into_iter().map(String::from)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_star_means_public_hosts_and_a_prefix_may_be_private() {
        let sellers = Sellers::parse(&["*".into(), "http://10.0.0.1/shop".into()]).unwrap();
        for url in ["https://api.example/a", "http://10.0.0.1/shop/a?b"] {
            assert!(sellers.include(url), "{url}");
            assert!(!Sellers::default().include(url));
        }
        for url in [
            "http://10.0.0.1/shopping",
            "http://10.0.0.1/shop/../admin",
            "http://LOCALHOST:1/",
            "http://0x7f.1/",
            "http://[::ffff:192.168.0.1]/",
            "file:///a",
        ] {
            assert!(!sellers.include(url), "{url}");
        }
    }
}
