//! From the bytes of a file to its objects.

use cliquet_api::workloads::templates::describe;
use serde_json::{Deserializer, Value};

use crate::{Error, MAX_BYTES, MAX_DEPTH, Manifest, yaml};

/// Reads YAML or JSON as kubectl does, in UTF-8 or in UTF-16 with a BOM. A `List` gives its items.
pub fn read(file: &str, bytes: &[u8]) -> Result<Vec<Manifest>, Error> {
    read_with(file, bytes, true)
}

/// The same, except that an unquoted index is a number, as it is to kubectl.
pub fn read_unchanged(file: &str, bytes: &[u8]) -> Result<Vec<Manifest>, Error> {
    read_with(file, bytes, false)
}

fn read_with(file: &str, bytes: &[u8], quotes_ours: bool) -> Result<Vec<Manifest>, Error> {
    let file: String =
        file.chars().map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect();
    if bytes.len() > MAX_BYTES {
        return Err(Error::new(&file, format!("the input is over the limit of {} MiB", MAX_BYTES >> 20)));
    }
    let at = |line| format!("{file}:{line}");
    let documents = decode(bytes).and_then(|text| {
        // Files that were joined keep their BOMs.
        let text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
        json_documents(&text).map_or_else(|| yaml::load::documents(&text, quotes_ours), Ok)
    });
    let mut manifests = Vec::new();
    for (line, document) in documents.map_err(|(line, problem)| Error::new(&at(line), problem))? {
        unpack(&at(line), document, &mut manifests)?;
    }
    Ok(manifests)
}

fn decode(bytes: &[u8]) -> Result<String, (usize, String)> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok();
        text.filter(|_| odd.is_empty())
            .ok_or_else(|| (1, "it has the BOM of UTF-16, but is not UTF-16".to_owned()))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => {
            let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            // A parser would take a NUL for the end of the file.
            match valid.find('\0').or((valid.len() < bytes.len()).then_some(valid.len())) {
                None => Ok(valid.to_owned()),
                Some(end) => Err((
                    1 + valid[..end].matches('\n').count(),
                    format!("the byte {:#04x} is not UTF-8 text; save the file as UTF-8", bytes[end]),
                )),
            }
        }
    }
}

/// `None` leaves it to the YAML parser, which also reads JSON with comments, and explains errors.
fn json_documents(text: &str) -> Option<Vec<(usize, Value)>> {
    let (mut stream, mut documents) = (Deserializer::from_str(text).into_iter::<Value>(), Vec::new());
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let Some(document) = stream.next() else { return Some(documents) };
        documents.push((line, document.ok().filter(|it| depth(it) <= MAX_DEPTH)?));
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn unpack(origin: &str, mut document: Value, manifests: &mut Vec<Manifest>) -> Result<(), Error> {
    let item_kind = document["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    let is_list = item_kind
        .as_ref()
        .is_some_and(|kind| document["items"].is_array() || (kind.is_empty() && document["items"].is_null()));
    if is_list {
        let mut items = document["items"].take();
        // The API server leaves the kind out of the items of a typed list.
        let untyped =
            items.as_array_mut().into_iter().flatten().filter(|it| it.is_object() && it["kind"].is_null());
        for item in untyped.filter(|_| item_kind.as_deref() != Some("")) {
            (item["kind"], item["apiVersion"]) = (item_kind.clone().into(), document["apiVersion"].clone());
        }
        document = items;
    }
    match document {
        Value::Null => Ok(()),
        Value::Array(items) => items.into_iter().try_for_each(|item| unpack(origin, item, manifests)),
        Value::Object(members) if members.is_empty() => Ok(()),
        Value::Object(_) => {
            if let Some(missing) =
                ["kind", "apiVersion"].into_iter().find(|field| !document[field].is_string())
            {
                return Err(Error::new(
                    origin,
                    format!("{} has no {missing}, so it is not a Kubernetes object", describe(&document)),
                ));
            }
            manifests.push(Manifest { origin: origin.to_owned(), object: document });
            Ok(())
        }
        _ => Err(Error::new(origin, "this is a single value, not a Kubernetes object")),
    }
}
