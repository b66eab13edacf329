//! Which relays the owner has named.

use std::path::PathBuf;

use sovr_core::{Error, Result};
use sovr_home::{Home, IdentityDir};
use url::Url;

use super::address::RelayUrl;

const VARIABLE: &str = "SOVR_RELAY_URL";
pub(super) const LOCAL: &str = "local";
/// As many as a card can name.
const MAX_RELAYS: usize = 8;

/// `SOVR_RELAY_URL`.
#[derive(Debug, Clone)]
pub struct RelaySettings {
    pub(super) locations: Vec<Location>,
    pub(super) home: PathBuf,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Location {
    Folder { name: String, path: PathBuf },
    Server(RelayUrl),
}

impl RelaySettings {
    pub fn load(home: &Home) -> Result<Self> {
        Self::parse(&std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy(), home)
    }

    /// As the owner signed it for this identity, if there is an owner key.
    pub fn of(dir: &IdentityDir) -> Result<Self> {
        Self::parse(&dir.verified_settings()?.variable(VARIABLE).unwrap_or_default(), dir.home())
    }

    /// Reads a value of the variable. An empty one means `local`.
    pub fn parse(text: &str, home: &Home) -> Result<Self> {
        let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let mut locations = Vec::new();
        for (number, entry) in (1..).zip(entries) {
            // By number, since an entry that cannot be parsed may hold a credential anywhere.
            let location = Location::parse(entry, home)
                .map_err(|fault| malformed(format!("Entry {number} of {VARIABLE} {fault}.")))?;
            if !locations.contains(&location) {
                locations.push(location);
            }
            if locations.len() > MAX_RELAYS {
                return Err(malformed(format!("{VARIABLE} names more than {MAX_RELAYS} relays.")));
            }
        }
        if locations.is_empty() {
            return Self::parse(LOCAL, home);
        }
        Ok(Self { locations, home: home.root().to_owned() })
    }

    /// Adds the relays of `other` that are not here yet.
    pub fn include(&mut self, mut other: Self) {
        other.locations.retain(|location| !self.locations.contains(location));
        self.locations.append(&mut other.locations);
    }

    pub fn warnings(&self) -> Vec<String> {
        self.servers().filter_map(RelayUrl::warning).collect()
    }

    /// The `ws` and `wss` URLs that our card names.
    pub(crate) fn advertised(&self) -> Vec<String> {
        self.servers().map(RelayUrl::to_string).collect()
    }

    fn servers(&self) -> impl Iterator<Item = &RelayUrl> {
        self.locations.iter().filter_map(|location| match location {
            Location::Server(url) => Some(url),
            Location::Folder { .. } => None,
        })
    }
}

impl Location {
    fn parse(entry: &str, home: &Home) -> Result<Self, String> {
        if entry == LOCAL {
            return Ok(Self::Folder { name: LOCAL.to_owned(), path: home.root().join("relay") });
        }
        if !entry.starts_with("file:") {
            return RelayUrl::parse(entry).map(Self::Server);
        }
        let folder = Url::parse(entry).ok().filter(|url| {
            entry.starts_with("file:///") && url.query().is_none() && url.fragment().is_none()
        });
        folder
            .and_then(|url| Some(Self::Folder { path: url.to_file_path().ok()?, name: url.into() }))
            .ok_or_else(|| "is not file:// followed by an absolute path".to_owned())
    }
}

fn malformed(message: String) -> Error {
    Error::invalid(message, "Give local, file:///FOLDER or wss://HOST, with commas between them.")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<RelaySettings> {
        RelaySettings::parse(text, &Home::at("/home"))
    }

    #[test]
    fn kinds_mix_and_only_servers_are_advertised() {
        let mixed = "local, file:///a%20b,wss://u:p@a.example/?k=v,wss://a.example,ws://b.example,\
            ws://[::1]:7";
        let settings = parse(mixed).unwrap();
        assert_eq!(settings.advertised(), ["wss://a.example", "ws://b.example", "ws://[::1]:7"]);
        assert!(matches!(&settings.warnings()[..], [only] if only.contains("ws://b.example")));
        assert!(matches!(&settings.locations[1], Location::Folder { path, .. } if path == "/a b"));
        assert_eq!(parse(" ").unwrap().locations, settings.locations[..1]);
    }

    #[test]
    fn a_bad_entry_is_named_by_its_number_alone() {
        for entry in ["hunter2", "https://hunter2@a", "wss://hunter2@", "file://hunter2/a"] {
            let message = parse(&format!("local,{entry}")).unwrap_err().message;
            assert!(message.starts_with("Entry 2 ") && !message.contains("hunter2"), "{message}");
        }
        let many: Vec<_> = (0..9).map(|n| format!("wss://{n}.example")).collect();
        assert!(parse(&many.join(",")).unwrap_err().message.contains("more than 8"));
    }
}
