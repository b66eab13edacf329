//! Reads JSON that people edit. Errors name keys and never repeat values, which may hold passwords.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess};
use serde_json::value::RawValue;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_net::NodeUrl;

/// Looks a variable up by its name.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// One object of a settings file. Its keys match in any letter case.
pub struct Section<'a> {
    file: &'a str,
    /// Empty at the top, and otherwise such as `btc.`.
    prefix: String,
    entries: Vec<(String, &'a RawValue)>,
}

/// A value that is not blank, and where it was given.
pub struct Setting {
    pub text: String,
    pub origin: String,
}

/// Keeps the repeated keys that a map would drop.
struct Entries<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Section<'a> {
    pub fn parse(text: &'a str, file: &'a str) -> Result<Self> {
        let hint = r#"Write it like {"btc": {"network": "signet"}}, or delete it."#;
        let raw: &RawValue = serde_json::from_str(text)
            .map_err(|cause| Error::invalid(format!("{file} is not valid JSON: {cause}."), hint))?;
        let Entries(entries) = serde_json::from_str(raw.get())
            .map_err(|_| Error::invalid(format!("{file} is not a JSON object."), hint))?;
        Ok(Self { file, prefix: String::new(), entries })
    }

    /// Refuses any other key, and any key that is there twice.
    pub fn allow_only(&self, known: &[&str]) -> Result<()> {
        let mut seen = Vec::new();
        for (key, _) in &self.entries {
            let (file, name) = (self.file, quoted(&format!("{}{key}", self.prefix)));
            let Some(key) = known.iter().find(|known| known.eq_ignore_ascii_case(key)) else {
                let hint = format!("The keys there are: {}.", known.join(", "));
                return Err(Error::invalid(format!("{file} has the unknown key {name}."), hint));
            };
            if seen.contains(&key) {
                return Err(Error::invalid(format!("{file} has {name} twice."), "Remove one."));
            }
            seen.push(key);
        }
        Ok(())
    }

    /// The object under a key, which is empty if the key is absent.
    pub fn section(&self, key: &str) -> Result<Self> {
        self.nested(key, self.raw(key).unwrap_or("{}"))
    }

    /// The objects in the list under a key.
    pub fn sections(&self, key: &str) -> Result<Vec<Self>> {
        let items: Vec<&RawValue> = serde_json::from_str(self.raw(key).unwrap_or("[]"))
            .map_err(|_| self.mistyped(key, "a list"))?;
        let nested =
            |(at, item): (usize, &'a RawValue)| self.nested(&format!("{key}[{at}]"), item.get());
        items.into_iter().enumerate().map(nested).collect()
    }

    /// The keys that lead here, such as `btc.`.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|(key, _)| key.as_str())
    }

    pub fn number(&self, key: &str) -> Result<Option<u64>> {
        self.value(key, "a whole number")
    }

    pub fn text(&self, key: &str) -> Result<Option<Setting>> {
        Ok(Setting::new(self.value(key, "a string")?, self.origin(key)))
    }

    /// Like [`Section::text`], for a key whose emptiness must not pass for its default.
    pub fn word(&self, key: &str) -> Result<Option<Setting>> {
        let present = self.entries.iter().any(|(name, _)| name.eq_ignore_ascii_case(key));
        match self.text(key)? {
            None if present => Err(self.mistyped(key, "filled in")),
            setting => Ok(setting),
        }
    }

    /// A string, or a list of strings joined by commas.
    pub fn list(&self, key: &str) -> Result<Option<Setting>> {
        const EXPECTED: &str = "a string or a list of strings";
        let text = match self.value::<Vec<String>>(key, EXPECTED) {
            Ok(items) => items.map(|items| items.join(",")),
            Err(_) => self.value(key, EXPECTED)?,
        };
        Ok(Setting::new(text, self.origin(key)))
    }

    pub fn value<T: DeserializeOwned>(&self, key: &str, expected: &str) -> Result<Option<T>> {
        let parsed = self.raw(key).map(serde_json::from_str).transpose();
        parsed.map_err(|_| self.mistyped(key, expected))
    }

    fn nested(&self, key: &str, text: &'a str) -> Result<Self> {
        let Entries(entries) =
            serde_json::from_str(text).map_err(|_| self.mistyped(key, "an object"))?;
        Ok(Self { file: self.file, prefix: format!("{}{key}.", self.prefix), entries })
    }

    fn raw(&self, key: &str) -> Option<&'a str> {
        let (_, value) = self.entries.iter().find(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Some(value.get()).filter(|text| *text != "null")
    }

    fn origin(&self, key: &str) -> String {
        format!("{}{key} in {}", self.prefix, self.file)
    }

    fn mistyped(&self, key: &str, expected: &str) -> Error {
        Error::invalid(format!("{} is not {expected}.", self.origin(key)), "Correct or remove it.")
    }
}

impl Setting {
    pub fn variable(name: &str, variables: Variables) -> Option<Self> {
        Self::new(variables(name), name.to_owned())
    }

    /// One or more URLs, separated by commas.
    pub fn urls(&self) -> Result<Vec<NodeUrl>> {
        let hint = "Give URLs such as https://node.example/api, separated by commas.";
        let items = self.text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let parse = |(position, item)| {
            NodeUrl::parse(item).map_err(|why| {
                Error::invalid(format!("URL {position} of {} is wrong: {why}.", self.origin), hint)
            })
        };
        let urls = (1u32..).zip(items).map(parse).collect::<Result<Vec<_>>>()?;
        if urls.is_empty() {
            return Err(Error::invalid(format!("{} holds no URL.", self.origin), hint));
        }
        Ok(urls)
    }

    /// The network that it names, out of `all`. `kind` is such as `Bitcoin`.
    pub fn network<T: Copy>(
        &self,
        kind: &str,
        all: &[T],
        name: fn(T) -> &'static str,
    ) -> Result<T> {
        let (Self { text, origin }, mut all) = (self, all.iter().copied());
        let names = Vec::from_iter(all.clone().map(name)).join(", ");
        all.find(|network| name(*network).eq_ignore_ascii_case(text)).ok_or_else(|| {
            // A URL that was put here by mistake may hold a password.
            let shown = if text.contains([':', '/']) { "a URL".to_owned() } else { quoted(text) };
            let message = format!("{origin} is {shown}, which is not a {kind} network.");
            Error::invalid(message, format!("Use one of: {names}."))
        })
    }

    fn new(text: Option<String>, origin: String) -> Option<Self> {
        let text = text?.trim().to_owned();
        (!text.is_empty()).then_some(Self { text, origin })
    }
}

impl<'de> Deserialize<'de> for Entries<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> de::Visitor<'de> for Entries<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
