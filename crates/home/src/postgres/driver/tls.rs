//! How the database's TLS certificate is verified, for each `sslmode`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use rustls_platform_verifier::BuilderVerifierExt;
use sovr_core::{Error, Result};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::files;

#[derive(Debug, PartialEq)]
pub(super) enum Trust {
    /// Encryption alone.
    Anyone,
    /// Any certificate from the authorities in this file.
    SignedBy(PathBuf),
    /// A certificate for the host's name.
    Named(Roots),
}

#[derive(Debug, PartialEq)]
pub(super) enum Roots {
    System,
    File(PathBuf),
}

/// For the modes that do not check the host's name.
#[derive(Debug)]
struct AnyHostName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

pub(super) fn connector(trust: &Trust) -> Result<MakeRustlsConnect> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds simply")]
    let provider = crypto::ring::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let any_host = |roots| Arc::new(AnyHostName { roots, algorithms });
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(Error::internal)?;
    let builder = match trust {
        Trust::Anyone => builder.dangerous().with_custom_certificate_verifier(any_host(None)),
        Trust::SignedBy(file) => {
            builder.dangerous().with_custom_certificate_verifier(any_host(Some(read_roots(file)?)))
        }
        Trust::Named(Roots::File(file)) => builder.with_root_certificates(read_roots(file)?),
        Trust::Named(Roots::System) => builder.with_platform_verifier().map_err(Error::internal)?,
    };
    Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
}

fn read_roots(file: &Path) -> Result<RootCertStore> {
    let pem = files::read_text(file)?.unwrap_or_default();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    if roots.is_empty() {
        return Err(Error::invalid(
            format!("{} is missing or holds no certificate.", file.display()),
            "Give sslrootcert the PEM file of the authority that signed the database's certificate.",
        ));
    }
    Ok(roots)
}

impl ServerCertVerifier for AnyHostName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let all = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
