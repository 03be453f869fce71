//! Decides when to make a new CA or serving certificate.
//!
//! A new CA is published beside the old one, and signs only once every API server has had time to trust it.

use std::collections::BTreeMap;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};
use x509_parser::extensions::GeneralName;
use x509_parser::pem::parse_x509_pem;

use crate::ServingCertificate;

const CA_LIFE: Duration = Duration::days(3650);
const LEAF_LIFE: Duration = Duration::days(365);
/// Certificates start this much early, for API servers whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::minutes(5);
const TRUST_DELAY: Duration = Duration::minutes(10);

const CA: [&str; 2] = ["ca.crt", "ca.key"];
const LEAF: [&str; 2] = ["tls.crt", "tls.key"];
const PREVIOUS_CA: &str = "previous-ca.crt";

/// The data of the Secret, as PEM by key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bundle(pub BTreeMap<String, String>);

struct Facts {
    issued: OffsetDateTime,
    expires: OffsetDateTime,
    subject: String,
    issuer: String,
    names: Vec<String>,
}

impl Facts {
    fn of(certificate: &str) -> Option<Self> {
        let (_, pem) = parse_x509_pem(certificate.as_bytes()).ok()?;
        let parsed = pem.parse_x509().ok()?;
        let alternatives = parsed.subject_alternative_name().ok()?;
        let names =
            alternatives.iter().flat_map(|all| &all.value.general_names).filter_map(|name| match name {
                GeneralName::DNSName(name) => Some((*name).to_owned()),
                _ => None,
            });
        Some(Self {
            issued: parsed.validity().not_before.to_datetime() + CLOCK_SKEW,
            expires: parsed.validity().not_after.to_datetime(),
            subject: parsed.subject().to_string(),
            issuer: parsed.issuer().to_string(),
            names: names.collect(),
        })
    }

    fn is_fresh(&self, now: OffsetDateTime) -> bool {
        now < self.expires - (self.expires - self.issued) / 3
    }
}

impl Bundle {
    fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    /// The facts of a certificate, if it is there with its own key.
    fn pair(&self, keys: [&str; 2]) -> Option<Facts> {
        let [certificate, key] = keys.map(|key| self.get(key));
        ServingCertificate::default().load(certificate.as_bytes(), key.as_bytes()).ok()?;
        Facts::of(certificate)
    }

    fn set(&mut self, keys: [&str; 2], certificate: String, key: &KeyPair) {
        self.0.extend(keys.map(str::to_owned).into_iter().zip([certificate, key.serialize_pem()]));
    }

    /// The serving certificate and its key.
    pub fn leaf(&self) -> [&str; 2] {
        LEAF.map(|key| self.get(key))
    }

    /// What the API server must trust.
    pub fn ca_bundle(&self) -> String {
        [self.get(CA[0]), self.get(PREVIOUS_CA)].concat()
    }

    /// The bundle as it should be now. `published` is what the API server trusts at present.
    pub fn rotated(&self, name: &str, published: &str, now: OffsetDateTime) -> Result<Self, rcgen::Error> {
        let mut next = self.clone();
        let leaf = self.pair(LEAF).filter(|leaf| leaf.names == [name] && now < leaf.expires);
        let signed_leaf = |key: &str| {
            let ca = Facts::of(self.get(key)).filter(|ca| now < ca.expires);
            ca.zip(leaf.as_ref()).is_some_and(|(ca, leaf)| ca.subject == leaf.issuer)
        };
        let is_serving = signed_leaf(CA[0]) || signed_leaf(PREVIOUS_CA);

        let Some(ca) = self.pair(CA).filter(|ca| ca.is_fresh(now)) else {
            if !signed_leaf(PREVIOUS_CA) && Facts::of(self.get(CA[0])).is_some() {
                next.0.insert(PREVIOUS_CA.to_owned(), self.get(CA[0]).to_owned());
            }
            next.make_ca(now)?;
            if !is_serving {
                next.make_leaf(name, now)?;
            }
            return Ok(next);
        };
        let is_trusted = published.contains(self.get(CA[0])) && now >= ca.issued + TRUST_DELAY;
        let is_current = signed_leaf(CA[0]) && leaf.as_ref().is_some_and(|leaf| leaf.is_fresh(now));
        if !is_serving || (is_trusted && !is_current) {
            next.make_leaf(name, now)?;
        } else if is_current && leaf.is_some_and(|leaf| now >= leaf.issued + TRUST_DELAY) {
            next.0.remove(PREVIOUS_CA);
        }
        Ok(next)
    }

    fn make_ca(&mut self, now: OffsetDateTime) -> Result<(), rcgen::Error> {
        let (key, mut params) = (KeyPair::generate()?, valid_for(CA_LIFE, now, Vec::new())?);
        // The name tells which CA signed a leaf, so no two may share one.
        params
            .distinguished_name
            .push(DnType::CommonName, format!("cliquet-ca-{}", now.unix_timestamp_nanos()));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        self.set(CA, params.self_signed(&key)?.pem(), &key);
        Ok(())
    }

    fn make_leaf(&mut self, name: &str, now: OffsetDateTime) -> Result<(), rcgen::Error> {
        let issuer = Issuer::from_ca_cert_pem(self.get(CA[0]), KeyPair::from_pem(self.get(CA[1]))?)?;
        let (key, mut params) = (KeyPair::generate()?, valid_for(LEAF_LIFE, now, vec![name.to_owned()])?);
        params.distinguished_name.push(DnType::CommonName, "cliquet-webhook");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        self.set(LEAF, params.signed_by(&key, &issuer)?.pem(), &key);
        Ok(())
    }
}

pub(crate) fn valid_for(
    life: Duration,
    now: OffsetDateTime,
    names: Vec<String>,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    (params.not_before, params.not_after) = (now - CLOCK_SKEW, now + life);
    Ok(params)
}

#[cfg(test)]
mod tests {
    use rustls::RootCertStore;
    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, UnixTime};

    use super::*;

    const NAME: &str = "cliquet-webhook.cliquet-system.svc";

    fn start() -> (Bundle, OffsetDateTime) {
        let now = OffsetDateTime::from_unix_timestamp(1_800_000_000).unwrap();
        (Bundle::default().rotated(NAME, "", now).unwrap(), now)
    }

    fn is_trusted(served: &Bundle, published: &Bundle, now: OffsetDateTime) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(published.ca_bundle().as_bytes()).flatten(),
        );
        let provider = cliquet_service::cluster::crypto_provider().into();
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
        let leaf = CertificateDer::from_pem_slice(served.leaf()[0].as_bytes()).unwrap();
        let now = UnixTime::since_unix_epoch((now - OffsetDateTime::UNIX_EPOCH).unsigned_abs());
        verifier.verify_server_cert(&leaf, &[], &NAME.try_into().unwrap(), &[], now).is_ok()
    }

    #[test]
    fn over_twenty_years_neither_a_lagging_server_nor_a_lagging_replica_breaks_trust() {
        let (mut bundle, mut now) = start();
        let first = bundle.clone();
        for _ in 0..240 {
            now += Duration::days(30);
            let next = bundle.rotated(NAME, &bundle.ca_bundle(), now).unwrap();
            assert!(is_trusted(&next, &bundle, now) && is_trusted(&bundle, &next, now), "{now}");
            assert_eq!(next.rotated(NAME, &next.ca_bundle(), now).unwrap(), next, "{now}");
            bundle = next;
        }
        assert!(!bundle.ca_bundle().contains(&first.ca_bundle()));
    }

    #[test]
    fn a_new_ca_signs_nothing_until_it_is_published() {
        let (mut old, now) = start();
        old.0.remove("ca.key");
        let (new, later) =
            (old.rotated(NAME, &old.ca_bundle(), now + Duration::SECOND).unwrap(), now + Duration::DAY);
        assert_eq!(new.rotated(NAME, &old.ca_bundle(), later).unwrap().leaf(), old.leaf());
        assert_ne!(new.rotated(NAME, &new.ca_bundle(), later).unwrap().leaf(), old.leaf());
    }

    #[test]
    fn any_damaged_entry_is_repaired() {
        for key in CA.into_iter().chain(LEAF) {
            let (mut bundle, now) = start();
            bundle.0.insert(key.to_owned(), "damaged".to_owned());
            let repaired = bundle.rotated(NAME, "", now + Duration::SECOND).unwrap();
            assert!(is_trusted(&repaired, &repaired, now) && repaired.pair(LEAF).is_some(), "{key}");
        }
    }
}
