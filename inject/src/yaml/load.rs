//! From the parser's events to JSON, within limits.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cliquet_api::intent::{excerpt, is_our_key};
use granit_parser::{Event, Parser, ScalarStyle, ScanError, Tag};
use serde_json::{Map, Value};

use super::lenient::{COMMENT, mend, restore};
use super::resolve;
use crate::{MAX_BYTES, MAX_DEPTH};

/// What a value costs beside its text.
const NODE_BYTES: usize = size_of::<Value>();

type Documents = Vec<(usize, Value)>;

#[derive(Clone)]
struct Node {
    value: Value,
    /// An unquoted scalar as it was written.
    spelling: Option<String>,
    bytes: usize,
    depth: usize,
}

enum Key {
    Merge,
    Named(String),
}

/// A mapping or a list whose end has not been read.
struct Open {
    node: Node,
    anchor: usize,
    key: Option<Key>,
}

#[derive(Default)]
struct Loader {
    is_mended: bool,
    quotes_ours: bool,
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    copied_bytes: usize,
    first_line: usize,
    documents: Documents,
}

/// Each document with its first line, or else the line of a problem. `quotes_ours` reads our annotations as text.
pub(crate) fn documents(text: &str, quotes_ours: bool) -> Result<Documents, (usize, String)> {
    let mut mended = None::<String>;
    loop {
        let text = mended.as_deref().unwrap_or(text);
        match load(text, Loader { is_mended: mended.is_some(), quotes_ours, ..Loader::default() })? {
            Ok(documents) => return Ok(documents),
            Err(error) => {
                mended =
                    Some(mend(text, error.kind()).ok_or_else(|| (error.marker().line(), explain(&error)))?)
            }
        }
    }
}

/// The inner error is one of syntax.
fn load(text: &str, mut loader: Loader) -> Result<Result<Documents, ScanError>, (usize, String)> {
    for step in Parser::new_from_str(text) {
        let (event, span) = match step {
            Ok(step) => step,
            Err(error) => return Ok(Err(error)),
        };
        let is_cut = || span.end.byte_offset().is_some_and(|end| text[end..].starts_with(COMMENT));
        if loader.is_mended && matches!(event, Event::Scalar(_, ScalarStyle::Plain, ..)) && is_cut() {
            return Err((
                span.end.line(),
                "this # cannot be told from a comment; put a space before each comment of the file"
                    .to_owned(),
            ));
        }
        if loader.open.is_empty() {
            loader.first_line = span.start.line();
        }
        loader.take(event).map_err(|problem| (span.start.line(), problem))?;
    }
    Ok(Ok(loader.documents))
}

fn explain(error: &ScanError) -> String {
    let problem: String = error.info().chars().filter(|c| !c.is_control()).take(200).collect();
    if problem.contains("recursion limit") {
        too_deep()
    } else {
        format!("this is not YAML or JSON: {problem}")
    }
}

fn too_deep() -> String {
    format!("it is nested deeper than the limit of {MAX_DEPTH} levels")
}

impl Loader {
    fn take(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::MappingStart(_, anchor, _) => self.begin(Map::new().into(), anchor),
            Event::SequenceStart(_, anchor, _) => self.begin(Value::Array(Vec::new()), anchor),
            Event::MappingEnd | Event::SequenceEnd => {
                self.open.pop().map_or(Ok(()), |Open { node, anchor, .. }| self.finish(node, anchor))
            }
            Event::Scalar(text, style, anchor, tag) => {
                let text = if self.is_mended { restore(&text).into() } else { text };
                self.finish(scalar(&text, style, tag.as_deref())?, anchor)
            }
            Event::Alias(anchor) => {
                let bytes =
                    self.anchors.get(&anchor).ok_or("this alias refers to a value that holds it")?.bytes;
                self.count_copy(bytes)?;
                self.finish(self.anchors[&anchor].clone(), 0)
            }
            _ => Ok(()),
        }
    }

    fn begin(&mut self, value: Value, anchor: usize) -> Result<(), String> {
        self.open.push(Open {
            node: Node { value, spelling: None, bytes: NODE_BYTES, depth: 1 },
            anchor,
            key: None,
        });
        if self.open.len() > MAX_DEPTH { Err(too_deep()) } else { Ok(()) }
    }

    fn count_copy(&mut self, bytes: usize) -> Result<(), String> {
        self.copied_bytes += bytes;
        match self.copied_bytes > MAX_BYTES {
            true => Err(format!("its anchors and aliases expand past the limit of {} MiB", MAX_BYTES >> 20)),
            false => Ok(()),
        }
    }

    /// The anchor 0 is none.
    fn finish(&mut self, node: Node, anchor: usize) -> Result<(), String> {
        if self.open.len() + node.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        if anchor != 0 {
            self.count_copy(node.bytes)?;
            self.anchors.insert(anchor, node.clone());
        }
        let Some(Open { node: parent, key, .. }) = self.open.last_mut() else {
            self.documents.push((self.first_line, node.value));
            return Ok(());
        };
        (parent.bytes, parent.depth) = (parent.bytes + node.bytes, parent.depth.max(node.depth + 1));
        match (&mut parent.value, key.take()) {
            (Value::Array(items), _) => items.push(node.value),
            (Value::Object(members), Some(Key::Merge)) => merge(members, node.value)?,
            (Value::Object(members), Some(Key::Named(name))) => {
                // An index is decimal, so an unquoted 010 must not become 8.
                let spelling =
                    node.spelling.filter(|_| self.quotes_ours && is_our_key(&name) && !node.value.is_null());
                members.insert(name, spelling.map_or(node.value, Value::String));
            }
            _ => *key = Some(as_key(node)?),
        }
        Ok(())
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Node, String> {
    let kind = tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default());
    let is_plain = style == ScalarStyle::Plain && kind.is_none();
    let value = match kind.as_deref() {
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
            String::from_utf8_lossy(&bytes.or(Err("this !!binary value is not base64"))?).into()
        }
        Some("int" | "float" | "bool" | "null") => typed(text)?,
        _ if is_plain => typed(text)?,
        _ => text.into(),
    };
    Ok(Node { value, spelling: is_plain.then(|| text.to_owned()), bytes: NODE_BYTES + text.len(), depth: 0 })
}

fn typed(text: &str) -> Result<Value, String> {
    resolve(text)
        .ok_or_else(|| format!("Kubernetes cannot hold the number {}; put it in quotes", excerpt(text)))
}

fn as_key(node: Node) -> Result<Key, String> {
    match node.value {
        _ if node.spelling.as_deref() == Some("<<") => Ok(Key::Merge),
        Value::String(name) => Ok(Key::Named(name)),
        Value::Bool(_) | Value::Number(_) => Ok(Key::Named(node.value.to_string())),
        _ => {
            Err("a key must be a string, a number or a boolean; if this is a Helm template, render it first"
                .to_owned())
        }
    }
}

/// As in kubectl, a merge replaces the keys above it, and the first of several sources wins.
fn merge(members: &mut Map<String, Value>, sources: Value) -> Result<(), String> {
    match sources {
        Value::Object(source) => members.extend(source),
        Value::Array(all) => all.into_iter().rev().try_for_each(|source| merge(members, source))?,
        _ => return Err("<< needs a mapping, or a list of mappings".to_owned()),
    }
    Ok(())
}
