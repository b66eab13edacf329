//! Takes what may be a credential out of a client's or a package manager's settings.

use std::collections::BTreeSet;

use serde_json::{Map, Value};
use sovr_core::text::printable;
use sovr_jail::{is_listed_variable, is_own_variable};

use super::variables::has_credential;

const WORDS: [&str; 6] = ["token", "password", "secret", "auth", "key", "credential"];
/// These count only as whole words of a name.
const SHORT_WORDS: [&str; 8] = ["cookie", "dsn", "jwt", "pass", "passwd", "pat", "pw", "pwd"];
/// A variable that ends so says how or where, whatever else its name has.
const SETTINGS: [&str; 8] =
    ["_FILE", "_HOST", "_METHOD", "_MODE", "_PATH", "_TIMEOUT", "_TYPE", "_URL"];
/// No word or version has this many letters and digits in a row.
const RANDOM_BYTES: usize = 12;
/// These only name a variable.
const HARMLESS: [&str; 2] = ["env_key", "bearer_token_env_var"];
const VARIABLE_TABLES: [&str; 3] = ["env", "environment", "set"];
const LOGIN_TABLES: [&str; 4] = ["headers", "http_headers", "query_params", "oauth"];

/// The names of what was taken out, less sovr's own variables.
#[derive(Default)]
pub(super) struct LeftOut(pub BTreeSet<String>);

impl LeftOut {
    pub fn clean(&mut self, settings: &mut Map<String, Value>) {
        settings.retain(|name, value| {
            if let Some(table) =
                value.as_object_mut().filter(|_| VARIABLE_TABLES.contains(&&**name))
            {
                table.retain(|name, _| self.keeps(name, is_listed_variable(name)));
            }
            let is_clean = match value {
                Value::Object(table) if LOGIN_TABLES.contains(&&**name) => table.is_empty(),
                Value::String(text) => !is_credential(name, text),
                Value::Object(table) => {
                    self.clean(table);
                    true
                }
                Value::Array(items) => {
                    items.retain(|it| self.keeps(name, !it.as_str().is_some_and(holds_login)));
                    items.iter_mut().filter_map(Value::as_object_mut).for_each(|it| self.clean(it));
                    true
                }
                _ => true,
            };
            self.keeps(name, is_clean)
        });
    }

    /// For files of `NAME=VALUE` lines.
    pub fn clean_lines(&mut self, text: &str) -> String {
        let keeps = |line: &&str| {
            let (name, value) = line.split_once('=').unwrap_or(("", line));
            let name = name.rsplit(':').next().unwrap_or_default().trim();
            self.keeps(name, !is_credential(name, value.trim()))
        };
        text.split_inclusive(['\n', '\r']).filter(keeps).collect()
    }

    /// A server goes whole, since it would not work without its token.
    pub fn keeps_server(&mut self, name: &str, server: &Value, words: &[String]) -> bool {
        let mut fields =
            VARIABLE_TABLES.iter().chain(&LOGIN_TABLES).filter_map(|it| server.get(it));
        let has_table = fields.any(|table| table.as_object().is_none_or(|it| !it.is_empty()));
        self.keeps(name, !has_table && !has_key_in_words(words))
    }

    fn keeps(&mut self, name: &str, is_clean: bool) -> bool {
        if !is_clean && !name.is_empty() && !is_own_variable(name.as_ref()) {
            self.0.insert(printable(name, 64));
        }
        is_clean
    }
}

/// For a server's variable or header. It errs towards yes.
pub(super) fn may_be_key(name: &str, value: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    let is_id = (upper.ends_with("_ID") || upper.ends_with("_SID"))
        && !upper.contains("SESSION")
        && !upper.contains("KEY");
    let is_named =
        !is_id && !is_setting(name, value) && (names_key(name) || is_own_variable(name.as_ref()));
    let is_hook = upper.contains("HOOK") && value.contains("://");
    is_named || is_hook || has_login(value) || (!is_id && looks_random(value))
}

/// Of a variable or a flag.
fn is_setting(name: &str, value: &str) -> bool {
    let upper = name.to_ascii_uppercase().replace('-', "_");
    SETTINGS.iter().any(|end| upper.ends_with(end)) || is_count(&upper, value)
}

fn is_count(name: &str, value: &str) -> bool {
    name.ends_with("_TOKENS") && value.parse::<u32>().is_ok()
}

/// In a command line or a URL.
pub(super) fn has_key_in_words(words: &[String]) -> bool {
    let is_key_flag = |word: &str, next: &str| {
        (word.starts_with('-') || word.contains(':') || WORDS.contains(&word))
            && !word.contains('/')
            && names_key(word)
            && !(word.starts_with("--") && is_setting(word, next))
    };
    let nexts = words.iter().skip(1).map(String::as_str).chain([""]);
    (words.iter().zip(nexts))
        .any(|(word, next)| has_login(word) || is_key_flag(word, next) || looks_random(word))
}

/// As [`holds_login`], also in a connection string or a variable's default.
fn has_login(text: &str) -> bool {
    let is_assigned = |part: &str| part.split_once('=').is_some_and(|(name, _)| names_key(name));
    let has_password = text.split_once('@').is_some_and(|(before, _)| {
        before
            .rsplit('/')
            .next()
            .is_some_and(|it| it.split_once(':').is_some_and(|(_, it)| !it.is_empty()))
    });
    holds_login(text) || text.split([';', ',']).any(is_assigned) || has_password
}

fn names_key(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    is_so_named(name)
        || lower.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| SHORT_WORDS.contains(&word))
}

/// A path may have a digest in it.
fn looks_random(text: &str) -> bool {
    let has =
        |run: &str, kind: fn(&u8) -> bool| run.as_bytes().iter().filter(|it| kind(it)).count();
    let is_mixed = |run: &str| {
        (has(run, u8::is_ascii_digit) > 0 || has(run, u8::is_ascii_uppercase) > 3)
            && has(run, u8::is_ascii_lowercase) + has(run, u8::is_ascii_uppercase) > 0
    };
    let is_path = text.starts_with(['/', '~', '.']);
    !is_path
        && text
            .split(|c: char| !c.is_ascii_alphanumeric())
            .any(|run| run.len() >= RANDOM_BYTES && is_mixed(run))
}

fn is_credential(name: &str, value: &str) -> bool {
    let is_named = is_so_named(name) && !HARMLESS.contains(&name) && !is_count(name, value);
    is_named || is_own_variable(name.as_ref()) || (holds_login(value) && name != "$schema")
}

/// Anywhere in a text, such as a command line.
fn holds_login(text: &str) -> bool {
    let is_scheme =
        |word: &str| ["bearer", "authorization:"].iter().any(|it| word.eq_ignore_ascii_case(it));
    let is_assigned = |word: &str| word.split_once('=').is_some_and(|(name, _)| is_so_named(name));
    let mut words = text.split([' ', '"', '\'', '(', ')']);
    let urls = |word: &str| has_credential(word) || word.split('=').any(has_credential);
    words.any(|word| is_assigned(word) || urls(word) || (is_scheme(word) && word != text))
}

fn is_so_named(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    WORDS.iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_count_or_a_timeout_is_no_key_but_a_list_of_tokens_or_a_hook_is() {
        assert!(may_be_key("API_TOKENS", "one,two") && !may_be_key("MAX_TOKENS", "4096"));
        assert!(may_be_key("HOOK_URL", "https://chat.example/a/b"));
        let has_key =
            |line: &str| has_key_in_words(&Vec::from_iter(line.split(' ').map(Into::into)));
        assert!(!has_key("--auth-timeout 30 --max-tokens 100") && has_key("--api-tokens a,b"));
    }

    #[test]
    fn credentials_go_at_any_depth_and_the_rest_stays() {
        let mut settings = json!({
            "env": { "GH_PAT": "x", "ANTHROPIC_API_KEY": "x", "ANTHROPIC_MODEL": "m", "SOVR_PASSPHRASE": "x" },
            "provider": { "a": { "options": { "apiKey": "x" }, "env_key": "K", "headers": { "h": "x" } } },
            "registries": { "monkey": { "index": "https://r.example/", "token": "x" } },
            "allow": ["Bash(ls)", "Bash(curl -H 'Authorization: Bearer x')", "Bash(TOKEN=x make)"],
            "index": [{ "url": "https://user:x@r.example/" }],
        });
        let mut left_out = LeftOut::default();
        left_out.clean(settings.as_object_mut().unwrap());
        let kept = json!({
            "env": { "ANTHROPIC_MODEL": "m" },
            "provider": { "a": { "options": {}, "env_key": "K" } },
            "registries": { "monkey": { "index": "https://r.example/" } },
            "allow": ["Bash(ls)"],
            "index": [{}],
        });
        assert_eq!(settings, kept);
        assert_eq!(
            Vec::from_iter(left_out.0).join(" "),
            "ANTHROPIC_API_KEY GH_PAT allow apiKey headers token url"
        );

        let keeps = |word: &str| LeftOut::default().keeps_server("s", &json!({}), &[word.into()]);
        let logins =
            ["--dsn=postgres://u:x@db/a", "--token=a/b", "Authorization: Bearer a/b==", "--key"];
        assert!(!logins.into_iter().any(keeps) && keeps("/opt/monkey/server.js"));

        let lines = "[monkey]\nregistry=https://r.example/\n//r.example/:_authToken=x\n  https://u:x@r.example\n";
        assert_eq!(
            LeftOut::default().clean_lines(lines),
            "[monkey]\nregistry=https://r.example/\n"
        );
    }
}
