//! What makes a program use the proxy and trust its authority.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sovr_core::Result;
use sovr_home::files;
use sovr_net::http::bare_host;
use sovr_secrets::proxy::{Exposed, GIT_USER, Placeholders};
use url::Url;

use crate::Proxy;

const BUNDLE_FILE: &str = "certificates.pem";
const GIT_FILE: &str = "gitconfig";
const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;
/// Each tool reads its own.
const BUNDLE_VARIABLES: [&str; 13] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CODEX_CA_CERTIFICATE",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Where a run's programs are.
pub struct Settings<'a> {
    pub port: u16,
    /// Takes the files that the variables name.
    pub folder: &'a Path,
    /// That folder, as the programs see it.
    pub folder_inside: &'a Path,
    /// Whether they have a loopback of their own, on which the [`loopback_ports`] lead to the proxy.
    pub has_own_loopback: bool,
}

/// The granted ports of this machine that a jail can have on its own loopback.
pub fn loopback_ports(placeholders: &Placeholders) -> BTreeSet<u16> {
    placeholders.origins().iter().filter_map(port_in_jail).collect()
}

impl Settings<'_> {
    /// In both cases, since tools differ in which they read.
    pub fn variables(&self, proxy: &Proxy) -> Result<BTreeMap<String, String>> {
        let login = proxy.login.as_ref().map(|login| format!("{login}@")).unwrap_or_default();
        let url = format!("http://{login}127.0.0.1:{}", self.port);
        let needs_proxy = |name: &str| {
            let has_port = |it: &Url| self.has_own_loopback && port_in_jail(it).is_some();
            proxy.origins().any(|it| bare_host(it) == name && !has_port(it))
        };
        let direct =
            Vec::from_iter(LOOPBACK_NAMES.into_iter().filter(|name| !needs_proxy(name))).join(",");
        let mut all = BTreeMap::from([("NODE_USE_ENV_PROXY", "1".to_owned())]);
        all.extend(
            ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"]
                .map(|name| (name, url.clone())),
        );
        all.extend(["NO_PROXY", "no_proxy"].map(|name| (name, direct.clone())));
        if proxy.origins().any(|it| bare_host(it) == "huggingface.co") {
            // Its newer way to download needs a fresh token, which would be withheld.
            all.insert("HF_HUB_DISABLE_XET", "1".to_owned());
        }
        if let Some(own) = &proxy.authority.certificate {
            let bundle = self.put(BUNDLE_FILE, &bundle(own))?;
            all.extend(BUNDLE_VARIABLES.map(|name| (name, bundle.clone())));
        }
        Ok(all.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }

    /// A file of git's settings that gives it a placeholder as its password. With `on_whole_hosts`, it
    /// does so outside the grants too, where the proxy's refusal then says what to ask for.
    pub fn git_file(
        &self,
        placeholders: &Placeholders,
        on_whole_hosts: bool,
    ) -> Result<Option<String>> {
        let granted = placeholders
            .in_reach()
            .flat_map(|it| it.git_prefixes.iter().map(move |url| (url.clone(), it)));
        let hosts = granted
            .clone()
            .filter(|_| on_whole_hosts)
            .filter_map(|(url, it)| Some((url.join("/").ok()?, it)));
        let mut all = Vec::from_iter(
            hosts
                .chain(granted)
                .filter(|(url, it)| !it.is_plain && !url.as_str().contains(['"', '\\'])),
        );
        // Each empties the list of helpers, the owner's too, so the longest prefix comes last.
        all.sort_by_key(|(url, it)| {
            (url.path().len(), it.git_prefixes.contains(url), it.profile == placeholders.profile)
        });
        let section = |(url, it): &(Url, &Exposed)| {
            let helper = format!("!echo username={GIT_USER}; echo password={}; :", it.text);
            format!("[credential \"{url}\"]\n\thelper =\n\thelper = \"{helper}\"\n")
        };
        let text = String::from_iter(all.iter().map(section));
        (!text.is_empty()).then(|| self.put(GIT_FILE, &text)).transpose()
    }

    fn put(&self, name: &str, text: &str) -> Result<String> {
        let path = self.folder.join(name);
        std::fs::write(&path, text).map_err(files::failed("write", &path))?;
        Ok(self.folder_inside.join(name).to_string_lossy().into_owned())
    }
}

fn port_in_jail(origin: &Url) -> Option<u16> {
    let is_listed = LOOPBACK_NAMES.contains(&bare_host(origin).as_str());
    origin.port().filter(|port| is_listed && *port >= FIRST_UNPRIVILEGED_PORT)
}

/// The system's roots, the owner's and the run's. Only certificates are copied, since a file may hold a key too.
fn bundle(own: &CertificateDer) -> String {
    let system = SYSTEM_BUNDLES.into_iter().map(PathBuf::from).find(|path| path.is_file());
    let files = BTreeSet::from_iter(
        BUNDLE_VARIABLES.into_iter().filter_map(std::env::var_os).map(PathBuf::from).chain(system),
    );
    let roots = files
        .iter()
        .filter_map(|it| CertificateDer::pem_file_iter(it).ok())
        .flat_map(|it| it.map_while(|it| it.ok()));
    let roots = BTreeSet::from_iter(roots.map(|it| it.to_vec()));
    let pem = |der: &[u8]| {
        let lines =
            String::from_iter(der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n"));
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    };
    roots.iter().map(Vec::as_slice).chain([own.as_ref()]).map(pem).collect()
}
