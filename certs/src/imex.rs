//! A CA for each IMEX domain.
//!
//! It lives in the ledger with its key encrypted, so it is made, shared and removed in the ledger's own writes.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cliquet_api::resources::{DomainAuthority, LedgerDomain};
use rcgen::{
    BasicConstraints, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    SubjectPublicKeyInfo,
};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SystemRandom, generate};
use time::{Duration, OffsetDateTime};

use crate::rotation::valid_for;

/// Longer than any job, because the end of a certificate must never be the end of one.
const LIFE: Duration = Duration::days(3650);

/// The key that encrypts the keys of all domains' CAs.
pub struct MasterKey([u8; 32]);

impl MasterKey {
    /// A new one.
    pub fn generate() -> Result<Self> {
        Ok(Self(random()?))
    }

    /// A stored one, unless it is damaged.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    /// What to store.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Signs the members' keys. A CA that is missing or cannot be opened is made anew, and signs them all.
    pub fn sign(&self, domain: &mut LedgerDomain) -> Result<()> {
        let (name, now) = (format!("nvl-{}", domain.uid), OffsetDateTime::now_utc());
        let authority = domain.authority.get_or_insert_default();
        let (key, is_new) = match self.open(&authority.sealed_key, &name) {
            Some(key) => (key, false),
            None => (self.make_authority(authority, &name, now)?, true),
        };
        let issuer = Issuer::from_ca_cert_pem(&authority.certificate, key)?;
        let mut params = valid_for(LIFE, now, vec![name.clone()])?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let mut outcome = Ok(());
        for member in &mut domain.members {
            let Some(identity) = member.identity.as_mut().filter(|it| is_new || it.certificate.is_empty())
            else {
                continue;
            };
            params.distinguished_name.push(DnType::CommonName, format!("slot {}", member.slot));
            match SubjectPublicKeyInfo::from_pem(&identity.public_key)
                .and_then(|key| params.signed_by(&key, &issuer))
            {
                Ok(certificate) => identity.certificate = certificate.pem(),
                Err(error) => {
                    outcome = Err(error).with_context(|| format!("node {} has a bad public key", member.node))
                }
            }
        }
        outcome
    }

    fn make_authority(
        &self,
        authority: &mut DomainAuthority,
        name: &str,
        now: OffsetDateTime,
    ) -> Result<KeyPair> {
        let (key, mut params) = (KeyPair::generate()?, valid_for(LIFE, now, Vec::new())?);
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let (nonce, mut sealed) = (random::<NONCE_LEN>()?, key.serialize_der());
        let cipher = self.cipher().context("the master key is unusable")?;
        let result = cipher.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(name),
            &mut sealed,
        );
        result.ok().context("cannot encrypt the CA's key")?;
        let sealed_key = BASE64_STANDARD.encode([&nonce[..], &sealed].concat());
        *authority = DomainAuthority { certificate: params.self_signed(&key)?.pem(), sealed_key };
        Ok(key)
    }

    fn open(&self, sealed_key: &str, name: &str) -> Option<KeyPair> {
        let mut bytes = BASE64_STANDARD.decode(sealed_key).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let key = self
            .cipher()?
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), sealed)
            .ok()?;
        KeyPair::try_from(&*key).ok()
    }

    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&CHACHA20_POLY1305, &self.0).ok().map(LessSafeKey::new)
    }
}

fn random<const N: usize>() -> Result<[u8; N]>
where
    [u8; N]: ring::rand::RandomlyConstructable,
{
    Ok(generate(&SystemRandom::new()).ok().context("the system has no randomness")?.expose())
}

#[cfg(test)]
mod tests {
    use cliquet_api::resources::{LedgerMember, MemberIdentity};
    use rustls::RootCertStore;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, UnixTime};
    use rustls::server::WebPkiClientVerifier;

    use super::*;

    fn join(domain: &mut LedgerDomain, key: &MasterKey) {
        let public_key = KeyPair::generate().unwrap().public_key_pem();
        let identity = Some(MemberIdentity { public_key, certificate: String::new() });
        domain.members.push(LedgerMember { identity, ..LedgerMember::default() });
        key.sign(domain).unwrap();
    }

    fn trusted_members(of: &LedgerDomain, by: &LedgerDomain) -> usize {
        let (der, mut roots) =
            (|pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap(), RootCertStore::empty());
        roots.add(der(&by.authority.as_ref().unwrap().certificate)).unwrap();
        let provider = cliquet_service::cluster::crypto_provider().into();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
        let certificates =
            of.members.iter().map(|member| der(&member.identity.as_ref().unwrap().certificate));
        certificates.filter(|it| verifier.verify_client_cert(it, &[], UnixTime::now()).is_ok()).count()
    }

    #[test]
    fn a_domain_trusts_its_later_members_and_none_of_another_even_with_a_copied_ca() {
        let key = MasterKey::generate().unwrap();
        let mut first = LedgerDomain { uid: "a".into(), ..LedgerDomain::default() };
        join(&mut first, &key);
        let before = first.clone();
        join(&mut first, &MasterKey::from_bytes(key.as_bytes()).unwrap());
        let mut second = LedgerDomain { uid: "b".into(), members: Vec::new(), ..first.clone() };
        join(&mut second, &key);
        assert_eq!((trusted_members(&first, &before), trusted_members(&second, &first)), (2, 0));
    }

    #[test]
    fn after_the_loss_of_the_master_key_all_members_get_a_new_ca() {
        let mut domain = LedgerDomain { uid: "a".into(), ..LedgerDomain::default() };
        (0..2).for_each(|_| join(&mut domain, &MasterKey::generate().unwrap()));
        assert_eq!(trusted_members(&domain, &domain), 2);
    }
}
