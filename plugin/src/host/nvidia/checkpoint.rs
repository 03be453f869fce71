//! The `checkpoint.json` of NVIDIA's plugin. It stays the only record of its claims, so that it can take them back.

use std::collections::BTreeMap;

use cliquet_api::claims::is_uid;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::state::record::Inherited;

/// Entries are kept byte for byte, since its checksums are over what it would write itself.
type Entries = BTreeMap<String, Box<RawValue>>;

/// The file. Members of later versions are not kept, because they would contradict an edit.
#[derive(Deserialize, Serialize)]
pub struct Checkpoint {
    checksum: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    v1: Option<Section>,
    #[serde(skip_serializing_if = "Option::is_none")]
    v2: Option<Section>,
}

#[derive(Deserialize, Serialize)]
struct Section {
    #[serde(skip_serializing_if = "Option::is_none")]
    checksum: Option<u64>,
    #[serde(rename = "preparedClaims", default, skip_serializing_if = "Entries::is_empty")]
    claims: Entries,
    #[serde(rename = "nodeBootID", skip_serializing_if = "Option::is_none")]
    boot_id: Option<String>,
}

impl Checkpoint {
    /// Reads it. A wrong checksum is no reason to take a running job's node away, so none is checked.
    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(bytes)
    }

    /// The claims that were fully prepared in this boot, by uid.
    pub fn completed(&self, boot_id: &str) -> BTreeMap<String, Inherited> {
        let newest = self.v2.as_ref().or(self.v1.as_ref());
        let current = newest.filter(|section| section.boot_id.as_ref().is_none_or(|id| id == boot_id));
        let entries = current.into_iter().flat_map(|section| &section.claims).filter(|(uid, _)| is_uid(uid));
        entries
            .filter_map(|(uid, raw)| Some((uid.clone(), inherited(&serde_json::from_str(raw.get()).ok()?)?)))
            .collect()
    }

    /// Takes a claim out, and says whether it was there.
    pub fn remove(&mut self, uid: &str) -> bool {
        self.v1.iter_mut().chain(&mut self.v2).filter_map(|section| section.claims.remove(uid)).count() > 0
    }

    /// The file, with checksums that NVIDIA's plugin accepts.
    pub fn into_bytes(mut self) -> serde_json::Result<Vec<u8>> {
        let mut v2 = self.v2.take();
        self.checksum = 0;
        self.checksum = checksum(&self)?;
        if let Some(section) = &mut v2 {
            section.checksum = Some(0);
            section.checksum = Some(checksum(section)?);
        }
        serde_json::to_vec(&Self { v2, ..self })
    }
}

fn inherited(entry: &Value) -> Option<Inherited> {
    // Entries of the first version have no state, and are all complete.
    if entry["checkpointState"].as_str().is_some_and(|state| state != "PrepareCompleted") {
        return None;
    }
    let group = &entry["preparedDevices"][0];
    let is_daemon = group["devices"][0]["daemon"].is_object();
    let device = &group["devices"][0][if is_daemon { "daemon" } else { "channel" }]["device"];
    let texts = |list: &Value| Vec::deserialize(list).unwrap_or_default();
    Some(Inherited {
        domain: group["configState"]["ComputeDomain"].as_str().filter(|uid| is_uid(uid))?.to_owned(),
        is_daemon,
        requests: texts(&device["Requests"]),
        device: device["DeviceName"].as_str()?.to_owned(),
        cdi_ids: texts(&device["CDIDeviceIDs"]),
    })
}

/// Kubelet's: 32-bit FNV-1a of the JSON's bytes as Go's debug printer shows them.
fn checksum(part: &impl Serialize) -> serde_json::Result<u64> {
    let numbers: Vec<_> = serde_json::to_vec(part)?.iter().map(u8::to_string).collect();
    let text = format!("([]uint8)[{}]", numbers.join(" "));
    Ok(text
        .bytes()
        .fold(2_166_136_261_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619))
        .into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLAIM: &str = "aaaaaaaa-0000-4000-8000-000000000001";
    const DOMAIN: &str = "dddddddd-0000-4000-8000-000000000001";
    const BOOT: &str = "00000000-0000-0000-0000-000000000001";

    fn claims(state: &str) -> String {
        format!(
            r#""preparedClaims":{{"{CLAIM}":{{{state}"status":{{"z":"\u003c","a":1}},"preparedDevices":[{{"devices":[{{"channel":{{"device":{{"Requests":["r"],"DeviceName":"channel-0","CDIDeviceIDs":["id"]}}}},"daemon":null}}],"configState":{{"ComputeDomain":"{DOMAIN}"}}}}]}}}}"#
        )
    }

    fn both(state: &str) -> Checkpoint {
        let v2 = claims(&format!(r#""checkpointState":"{state}","#));
        let text = format!(
            r#"{{"checksum":1,"v1":{{{}}},"v2":{{"checksum":1,{v2},"nodeBootID":"{BOOT}"}},"v3":{{}}}}"#,
            claims("")
        );
        Checkpoint::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn only_completed_claims_of_this_boot_count_and_the_first_version_has_no_others() {
        let found = &both("PrepareCompleted").completed(BOOT)[CLAIM];
        assert_eq!(
            (found.domain.as_str(), found.is_daemon, &found.cdi_ids[..]),
            (DOMAIN, false, &["id".to_owned()][..])
        );
        assert!(both("PrepareCompleted").completed("another").is_empty());
        assert!(
            both("PrepareStarted").completed(BOOT).is_empty()
                && both("PrepareAborted").completed(BOOT).is_empty()
        );
        let first =
            Checkpoint::parse(format!(r#"{{"checksum":1,"v1":{{{}}}}}"#, claims("")).as_bytes()).unwrap();
        assert_eq!(&first.completed("any")[CLAIM], found);
    }

    #[test]
    fn an_edit_keeps_other_entries_as_they_were_and_gives_nvidias_checksums() {
        let mut checkpoint = both("PrepareCompleted");
        assert!(!checkpoint.remove(DOMAIN));
        assert!(String::from_utf8(checkpoint.into_bytes().unwrap()).unwrap().contains(&claims("")));
        let mut checkpoint = both("PrepareCompleted");
        assert!(checkpoint.remove(CLAIM));
        let expected = format!(
            r#"{{"checksum":1083090442,"v1":{{}},"v2":{{"checksum":2239309010,"nodeBootID":"{BOOT}"}}}}"#
        );
        assert_eq!(String::from_utf8(checkpoint.into_bytes().unwrap()).unwrap(), expected);
    }
}
