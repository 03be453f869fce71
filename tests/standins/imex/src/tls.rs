//! Mutual TLS between peers. The files are read for each connection.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

/// The config's values.
pub struct Tls(pub HashMap<String, String>);

type Identity = (Arc<RootCertStore>, Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

#[expect(deprecated, reason = "ring builds with only a C compiler")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

impl Tls {
    fn get(&self, key: &str) -> Result<&str> {
        self.0.get(key).map(String::as_str).with_context(|| format!("{key} is not set"))
    }

    fn read(&self, side: &str) -> Result<Identity> {
        let mode = [self.get("IMEX_AUTH_ENCRYPTION_MODE")?, self.get("IMEX_AUTH_SOURCE")?];
        ensure!(mode == ["SSL_TLS", "FILE"], "the stand-in knows only SSL_TLS from FILE");
        let (path, mut roots) = (|part| self.get(&format!("IMEX_{side}_{part}")), RootCertStore::empty());
        roots.add(CertificateDer::from_pem_file(path("CERT_AUTH")?)?)?;
        Ok((
            roots.into(),
            vec![CertificateDer::from_pem_file(path("CERT")?)?],
            PrivateKeyDer::from_pem_file(path("KEY")?)?,
        ))
    }

    /// Secures a connection from a peer.
    pub async fn accept(&self, stream: TcpStream) -> Result<TlsStream<TcpStream>> {
        let (roots, chain, key) = self.read("SERVER")?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider()).build()?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)?;
        Ok(TlsAcceptor::from(Arc::new(config)).accept(stream).await?.into())
    }

    /// Secures a connection to a peer.
    pub async fn connect(&self, stream: TcpStream) -> Result<TlsStream<TcpStream>> {
        let (roots, chain, key) = self.read("CLIENT")?;
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        let name = self.get("IMEX_SECURITY_TARGET_OVERRIDE")?.to_owned().try_into()?;
        Ok(TlsConnector::from(Arc::new(config)).connect(name, stream).await?.into())
    }
}
