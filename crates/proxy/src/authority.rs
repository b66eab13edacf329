//! One run's certificate authority. It can vouch only for the granted hosts, and its key is gone
//! once it has.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use sovr_core::{Error, Result};
use sovr_net::http::{bare_host, crypto, is_loopback};
use url::Url;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LIFETIME_DAYS: u32 = 365;

#[derive(Default)]
pub(crate) struct Authority {
    /// `None` if no granted site has TLS.
    pub(crate) certificate: Option<CertificateDer<'static>>,
    hosts: BTreeMap<String, Arc<ServerConfig>>,
}

impl Authority {
    pub fn new(origins: &BTreeSet<Url>) -> Result<Self> {
        let hosts =
            BTreeSet::from_iter(origins.iter().filter(|it| it.scheme() == "https").map(bare_host));
        if hosts.is_empty() {
            return Ok(Self::default());
        }
        let mut params = params("sovr run authority", &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints = Some(constraints(&hosts));
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key));
        let issuer = issuer.map_err(Error::internal)?;
        // A port of this machine does not show by which of its names it was dialled.
        let own = BTreeSet::from_iter(origins.iter().filter(|it| is_loopback(it)).map(bare_host));
        let own = Vec::from_iter(own.intersection(&hosts).map(String::as_str));
        let mut servers = BTreeMap::new();
        for host in hosts.iter().map(String::as_str) {
            let names = if own.contains(&host) { own.clone() } else { vec![host] };
            servers.insert(host.to_owned(), server(&names, &issuer)?.into());
        }
        Ok(Self { hosts: servers, certificate: Some(issuer.der().clone()) })
    }

    pub(crate) fn server_for(&self, origin: &Url) -> Option<Arc<ServerConfig>> {
        self.hosts.get(&bare_host(origin)).cloned()
    }
}

fn server(hosts: &[&str], issuer: &CertifiedIssuer<KeyPair>) -> Result<ServerConfig> {
    let (mut params, key) =
        (params("sovr run", hosts)?, KeyPair::generate().map_err(Error::internal)?);
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Python's strict checks ask for it.
    params.use_authority_key_identifier_extension = true;
    let chain = vec![params.signed_by(&key, issuer).map_err(Error::internal)?.der().clone()];
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    let builder =
        ServerConfig::builder_with_provider(crypto().into()).with_safe_default_protocol_versions();
    let config = builder.and_then(|it| it.with_no_client_auth().with_single_cert(chain, key));
    let mut config = config.map_err(Error::internal)?;
    // A client that knows only HTTP/2 is let in, to be told why it gets no further.
    config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into(), b"h2".into()];
    Ok(config)
}

fn params(name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let hosts = Vec::from_iter(hosts.iter().map(|host| host.to_string()));
    let mut params = CertificateParams::new(hosts).map_err(Error::internal)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let now = SystemTime::now();
    (params.not_before, params.not_after) =
        ((now - DAY).into(), (now + DAY * LIFETIME_DAYS).into());
    Ok(params)
}

/// A kind of name that is not mentioned would be free, so both are.
fn constraints(hosts: &BTreeSet<String>) -> NameConstraints {
    let subtree = |host: &String| match host.parse::<IpAddr>() {
        Ok(ip) => GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(
            ip,
            if ip.is_ipv4() { 32 } else { 128 },
        )),
        Err(_) => GeneralSubtree::DnsName(host.clone()),
    };
    let mut permitted = Vec::from_iter(hosts.iter().map(subtree));
    for unusable in ["invalid", "0.0.0.0"].map(|it| subtree(&it.to_owned())) {
        if !permitted
            .iter()
            .any(|it| std::mem::discriminant(it) == std::mem::discriminant(&unusable))
        {
            permitted.push(unusable);
        }
    }
    NameConstraints { permitted_subtrees: permitted, excluded_subtrees: Vec::new() }
}
