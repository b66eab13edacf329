//! Which embedder the owner chose: variables first, then a file in the home.

use secrecy::SecretString;
use serde::Deserialize;
use sovr_core::net::parse_http_url;
use sovr_core::{Error, Result};
use sovr_home::Home;
use sovr_home::settings::EMBEDDING_FILE as FILE;
use url::Url;

use super::Model;

const URL_VAR: &str = "SOVR_EMBED_URL";
const MODEL_VAR: &str = "SOVR_EMBED_MODEL";
const DIMENSIONS_VAR: &str = "SOVR_EMBED_DIMENSIONS";
const KEY_VAR: &str = "SOVR_EMBED_KEY";
const MAX_DIMENSIONS: u32 = 16_384;

/// An OpenAI-compatible service.
pub struct Endpoint {
    /// Ends in `/embeddings`.
    pub url: Url,
    pub model: Model,
    pub key: Option<SecretString>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    url: Option<String>,
    model: Option<String>,
    dimensions: Option<u32>,
    key: Option<String>,
}

/// `None` stands for the built-in model.
pub fn endpoint(home: &Home, var: impl Fn(&str) -> Option<String>) -> Result<Option<Endpoint>> {
    // The file's key is meant for the file's URL, and must not follow a variable elsewhere.
    let file = if var(URL_VAR).is_some() { Written::default() } else { read(home)? };
    let model = var(MODEL_VAR).or(file.model);
    let dimensions = var(DIMENSIONS_VAR).map_or(file.dimensions, |text| text.parse().ok());
    let Some(url) = var(URL_VAR).or(file.url) else {
        return model.map_or(Ok(None), |_| Err(wrong("names a model, but no URL")));
    };
    let mut url = parse_http_url(&url).map_err(|_| wrong("needs an http or https URL"))?;
    let base = url.path().trim_end_matches('/').trim_end_matches("/embeddings");
    url.set_path(&format!("{base}/embeddings"));

    let name = model.filter(|name| !name.is_empty()).ok_or_else(|| wrong("names no model"))?;
    let dimensions = dimensions
        .filter(|count| (1..=MAX_DIMENSIONS).contains(count))
        .ok_or_else(|| wrong(&format!("needs dimensions from 1 to {MAX_DIMENSIONS}")))?;
    let key = var(KEY_VAR).or(file.key).filter(|key| !key.is_empty());
    if key.as_ref().is_some_and(|key| !key.bytes().all(|byte| byte.is_ascii_graphic())) {
        return Err(wrong("has a key with a space or a character outside ASCII"));
    }
    Ok(Some(Endpoint { url, model: Model { name, dimensions }, key: key.map(Into::into) }))
}

/// A variable of this process. A blank one counts as unset.
#[cfg(feature = "local-embedding")]
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

fn read(home: &Home) -> Result<Written> {
    let Some((path, text)) = home.dir().verified_settings()?.file(FILE)? else {
        return Ok(Written::default());
    };
    // The parser's own message may quote the key.
    serde_json::from_str(&text).map_err(|cause| {
        let (line, column) = (cause.line(), cause.column());
        Error::corrupt(
            format!("{} has a mistake at line {line}, column {column}.", path.display()),
            "Write a JSON object with url, model, dimensions (a number) and, if need be, key.",
        )
    })
}

fn wrong(fault: &str) -> Error {
    Error::not_configured(
        format!("The setting for the embedding endpoint {fault}."),
        format!(
            "The owner can set url, model, dimensions and key in {FILE}, or {URL_VAR}, \
             {MODEL_VAR}, {DIMENSIONS_VAR} and {KEY_VAR}."
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str =
        r#"{"url": "http://127.0.0.1:1/v1/", "model": "m", "dimensions": 3, "key": "hunter2"}"#;

    fn chosen(file: &str, vars: &[(&str, &str)]) -> Result<Option<Endpoint>> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(FILE), file).unwrap();
        let var = |name: &str| vars.iter().find(|var| var.0 == name).map(|var| var.1.to_owned());
        endpoint(&Home::at(dir.path()), var)
    }

    #[test]
    fn the_files_key_goes_only_to_the_files_url() {
        assert!(chosen("{}", &[]).unwrap().is_none());
        let from_file = chosen(WHOLE, &[]).unwrap().unwrap();
        assert_eq!(from_file.url.as_str(), "http://127.0.0.1:1/v1/embeddings");
        assert!(from_file.key.is_some());

        let url = "http://127.0.0.1:2/embeddings";
        let vars = [(URL_VAR, url), (MODEL_VAR, "n"), (DIMENSIONS_VAR, "4")];
        let from_vars = chosen(WHOLE, &vars).unwrap().unwrap();
        assert_eq!(from_vars.url.as_str(), url);
        assert!(from_vars.key.is_none());
    }

    #[test]
    fn a_mistake_is_named_without_the_key() {
        for (right, mistake, named) in [
            ("3", "\"hunter2\"", "line 1"),
            ("3", "0", "dimensions"),
            ("\"key\"", "\"hunter2\"", "line 1"),
            ("http:", "hunter2:", "URL"),
            ("\"m\"", "null", "no model"),
            ("hunter2", "hunter2\\n", "key"),
        ] {
            let error = chosen(&WHOLE.replace(right, mistake), &[]).err().unwrap();
            assert!(error.message.contains(named), "{error}");
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
