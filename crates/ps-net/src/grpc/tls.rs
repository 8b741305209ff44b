//! Configures the server's side of TLS. tonic's own acceptor offers only HTTP/2, which many HTTP clients do not speak.

use std::error::Error;
use std::sync::Arc;

use ps_core::{Result, WorkerId};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};

use crate::transport::{Identity, unusable_tls};

/// A client certificate names a site by a URI among its alternative names, which starts with this.
const SITE_SCHEME: &str = "paramserve-site:";

/// The sites that a client's verified `chain` of certificates names, or `None` if it cannot be read.
pub(super) fn sites(chain: Option<&[CertificateDer<'_>]>) -> Option<Vec<WorkerId>> {
    let Some([own, ..]) = chain else { return Some(Vec::new()) };
    let own = webpki::EndEntityCert::try_from(own).ok()?;
    Some(
        own.valid_uri_names()
            .filter_map(|uri| uri.strip_prefix(SITE_SCHEME))
            .map(Into::into)
            .collect(),
    )
}

/// Builds the TLS acceptor. With `client_ca`, in PEM, the acceptor requires a client certificate from that authority.
pub(crate) fn acceptor(identity: &Identity, client_ca: Option<&[u8]>) -> Result<TlsAcceptor> {
    let configure = || -> Result<_, Box<dyn Error>> {
        #[allow(
            deprecated,
            reason = "tonic's client has the same provider, and the other one needs CMake"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let mut verifier = WebPkiClientVerifier::no_client_auth();
        if let Some(pem) = client_ca {
            let mut roots = RootCertStore::empty();
            CertificateDer::pem_slice_iter(pem)
                .try_for_each(|root| Ok::<_, Box<dyn Error>>(roots.add(root?)?))?;
            verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()?;
        }
        let chain =
            CertificateDer::pem_slice_iter(&identity.certificate).collect::<Result<_, _>>()?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(&identity.key)?)?;
        config.alpn_protocols = ["h2", "http/1.1"].map(Vec::from).into();
        Ok(config)
    };
    Ok(Arc::new(configure().map_err(|error| unusable_tls(&*error))?).into())
}
