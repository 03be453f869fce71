use std::sync::{Arc, Mutex};

use cliquet_service::cluster::crypto_provider;
use cliquet_service::process::lock;
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use time::OffsetDateTime;

/// Why a certificate and key cannot be served.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum BadPair {
    #[error("the certificate is not PEM: {0}")]
    Certificate(pem::Error),
    #[error("the key is not PEM: {0}")]
    Key(pem::Error),
    #[error("the key and the certificate do not form a pair: {0}")]
    Mismatch(#[from] rustls::Error),
}

/// The certificate that new connections get. It can be replaced while the server runs.
#[derive(Debug, Default)]
pub struct ServingCertificate(Mutex<Option<Arc<CertifiedKey>>>);

impl ServingCertificate {
    /// Serves this pair from now on, and says whether it is a new one. A bad pair changes nothing.
    pub fn load(&self, certificate: &[u8], key: &[u8]) -> Result<bool, BadPair> {
        let chain = CertificateDer::pem_slice_iter(without_bom(certificate)).collect::<Result<Vec<_>, _>>();
        let chain =
            chain.and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) });
        let chain = chain.map_err(BadPair::Certificate)?;
        let key = PrivateKeyDer::from_pem_slice(without_bom(key)).map_err(BadPair::Key)?;
        let pair = Arc::new(CertifiedKey::from_der(chain, key, &crypto_provider())?);
        Ok(lock(&self.0).replace(pair.clone()).is_none_or(|old| old.cert != pair.cert))
    }

    /// Whether there is a certificate to serve.
    pub fn is_loaded(&self) -> bool {
        lock(&self.0).is_some()
    }

    /// When the one that is served expires.
    pub fn expiry(&self) -> Option<OffsetDateTime> {
        expiry_of(lock(&self.0).as_ref()?.cert.first()?)
    }

    /// A TLS configuration that always serves the current certificate.
    pub fn server_config(self: Arc<Self>) -> Result<ServerConfig, rustls::Error> {
        let builder = ServerConfig::builder_with_provider(crypto_provider().into());
        let mut config =
            builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }
}

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        lock(&self.0).clone()
    }
}

/// When the last of the certificates in a PEM bundle expires.
pub fn bundle_expiry(bundle: &[u8]) -> Option<OffsetDateTime> {
    CertificateDer::pem_slice_iter(without_bom(bundle)).filter_map(|it| expiry_of(&it.ok()?)).max()
}

fn expiry_of(certificate: &[u8]) -> Option<OffsetDateTime> {
    Some(x509_parser::parse_x509_certificate(certificate).ok()?.1.validity().not_after.to_datetime())
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (String, String) {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        (made.cert.pem(), made.signing_key.serialize_pem())
    }

    #[test]
    fn a_half_written_pair_leaves_the_old_one_in_service() {
        let (serving, (old, old_key), (new, new_key)) = (ServingCertificate::default(), pair(), pair());
        assert!(serving.load(old.as_bytes(), old_key.as_bytes()).unwrap());
        for (certificate, key) in [(&*new, &*old_key), (&new[..200], &new_key), ("", &new_key), (&new, "")] {
            assert!(serving.load(certificate.as_bytes(), key.as_bytes()).is_err());
        }
        assert!(!serving.load(old.as_bytes(), old_key.as_bytes()).unwrap());
        assert!(serving.load(new.as_bytes(), new_key.as_bytes()).unwrap());
    }

    #[test]
    fn files_saved_on_windows_are_the_same_pair() {
        let (serving, (certificate, key)) = (ServingCertificate::default(), pair());
        let saved =
            |text: &str| format!("\u{feff}{}\r\n# a comment", text.replace('\n', "\r\n")).into_bytes();
        serving.load(certificate.as_bytes(), key.as_bytes()).unwrap();
        assert!(!serving.load(&saved(&certificate), &saved(&key)).unwrap());
    }
}
