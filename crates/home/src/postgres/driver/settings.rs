//! Reads a database URL. No error quotes it, since a mistyped one can have its password anywhere.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::tls::{Roots, Trust};
use super::{CONNECT_TIMEOUT, STATEMENT_TIMEOUT};

pub(super) struct Settings {
    pub config: Config,
    pub trust: Trust,
    pub label: String,
}

/// Whether a well-formed URL holds a password.
pub fn has_password(url: &str) -> bool {
    Settings::parse(url, None).is_ok_and(|settings| settings.config.get_password().is_some())
}

pub(super) fn without_password(url: &str) -> Option<String> {
    let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
    let (scheme, rest) = base.split_once("://")?;
    let rest = match rest.split_once('@') {
        Some((credentials, place)) => format!("{}@{place}", credentials.split(':').next()?),
        None => rest.to_owned(),
    };
    let kept = Vec::from_iter(query.split('&').filter(|pair| !pair.starts_with("password=")));
    Some(format!("{scheme}://{rest}?{}", kept.join("&"))).filter(|url| !has_password(url))
}

impl Settings {
    /// `password` is for a URL that has none.
    pub fn parse(url: &str, password: Option<String>) -> Result<Self> {
        let url = url.trim();
        let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
        let rest = rest.ok_or_else(|| malformed("does not start with postgres://"))?;
        if rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(['@', '/', '?'])) {
            return Err(malformed("has an @, / or ? that needs percent-encoding"));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        // The driver knows neither the verifying modes nor `sslrootcert`.
        let (mut mode, mut roots, mut others) = (None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", "system")) => roots = Some(Roots::System),
                Some(("sslrootcert", path)) => {
                    let path = percent_decode_str(path).decode_utf8_lossy();
                    roots = Some(Roots::File(PathBuf::from(&*path)));
                }
                _ => others.push(pair),
            }
        }
        let mut config: Config = format!("{base}?{}", others.join("&"))
            .parse()
            .map_err(|_| malformed("has a bad port, or a parameter that is unknown or invalid"))?;
        let label = label(&config).ok_or_else(|| malformed("names no host"))?;
        let is_local = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let default = if is_local && roots.is_none() { "prefer" } else { "verify-full" };
        let (ssl_mode, trust) = security(mode.unwrap_or(default), roots)?;
        config.ssl_mode(ssl_mode);
        if let Some(password) = password.filter(|_| config.get_password().is_none()) {
            config.password(password);
        }
        add_defaults(&mut config);
        Ok(Self { config, trust, label })
    }
}

/// As libpq reads these.
fn security(mode: &str, roots: Option<Roots>) -> Result<(SslMode, Trust)> {
    Ok(match (mode, roots) {
        ("disable", _) => (SslMode::Disable, Trust::Anyone),
        ("prefer", None) => (SslMode::Prefer, Trust::Anyone),
        ("require", None) => (SslMode::Require, Trust::Anyone),
        ("prefer", Some(Roots::File(file))) => (SslMode::Prefer, Trust::SignedBy(file)),
        ("require" | "verify-ca", Some(Roots::File(file))) => {
            (SslMode::Require, Trust::SignedBy(file))
        }
        ("verify-full", roots) => (SslMode::Require, Trust::Named(roots.unwrap_or(Roots::System))),
        ("prefer" | "require" | "verify-ca", _) => {
            return Err(malformed("needs sslmode=verify-full, or a file for sslrootcert"));
        }
        _ => {
            return Err(malformed(
                "has an sslmode other than disable, prefer, require, verify-ca or verify-full",
            ));
        }
    })
}

fn add_defaults(config: &mut Config) {
    config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(30)));
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(STATEMENT_TIMEOUT);
    }
    if config.get_application_name().is_none() {
        config.application_name("sovr");
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

fn label(config: &Config) -> Option<String> {
    let host = match config.get_hosts().first()? {
        Host::Tcp(name) if name.is_empty() => return None,
        Host::Tcp(name) => name.clone(),
        Host::Unix(folder) => folder.display().to_string(),
    };
    let port = config.get_ports().first().unwrap_or(&5432);
    let name = config.get_dbname().unwrap_or_default();
    Some(printable(&format!("postgres://{host}:{port}/{name}"), 200))
}

fn malformed(why: &str) -> Error {
    Error::invalid(
        format!("The database URL {why}."),
        "Write it as postgres://USER@HOST:PORT/DATABASE?sslmode=verify-full&sslrootcert=FILE.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_database_is_verified_unless_the_url_says_otherwise() {
        let read = |url| {
            let Settings { config, trust, .. } = Settings::parse(url, None).unwrap();
            (config.get_ssl_mode(), trust)
        };
        let verified = (SslMode::Require, Trust::Named(Roots::System));
        assert_eq!(read("postgres://u@db.example/d"), verified);
        assert_eq!(read("postgres://u@localhost/d?hostaddr=192.0.2.1"), verified);
        assert_eq!(read("postgres://u@127.0.0.1/d"), (SslMode::Prefer, Trust::Anyone));
        assert_eq!(read("postgres://db.example?sslmode=disable").0, SslMode::Disable);
        assert_eq!(
            read("postgresql://db.example/d?sslmode=require&sslrootcert=%2Fca.pem"),
            (SslMode::Require, Trust::SignedBy("/ca.pem".into()))
        );
    }

    #[test]
    fn neither_the_label_nor_an_error_shows_a_password() {
        for url in ["postgres://u:hunter2@h/d", "postgres://u@h/d?password=hunter2"] {
            assert!(has_password(url));
            assert_eq!(Settings::parse(url, None).unwrap().label, "postgres://h:5432/d");
        }
        assert!(!has_password("postgres://u@h/d"));
        for url in [
            "postgres://u:a@hunter2@h/d",
            "postgres://u:1/hunter2@h/d",
            "postgres://u:hunter2/d",
            "postgres://u:hunter2@/d",
            "postgres://h/d?hunter2=1",
            "postgres://h/d?sslmode=hunter2",
            "host=h password=hunter2",
        ] {
            let error = Settings::parse(url, None).err().unwrap();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
