//! Writes YAML that versions 1.1 and 1.2 read alike, by quoting all but the plainest strings.

use serde_json::Value;

use super::resolve;

/// A longer key must be introduced by a question mark.
const SIMPLE_KEY_BYTES: usize = 1000;

/// One document for each object, with keys in order.
pub fn to_yaml(objects: &[Value]) -> String {
    let documents = objects.iter().map(|object| {
        let mut text = String::new();
        write(object, "", &mut text);
        text
    });
    documents.collect::<Vec<_>>().join("---\n")
}

fn is_block(value: &Value) -> bool {
    value.as_object().is_some_and(|it| !it.is_empty()) || value.as_array().is_some_and(|it| !it.is_empty())
}

/// Starts where `out` ends, and puts `indent` before every further line.
fn write(value: &Value, indent: &str, out: &mut String) {
    let deeper = format!("{indent}  ");
    let margin = |position| if position == 0 { "" } else { indent };
    match value {
        Value::Object(members) if is_block(value) => {
            for (position, (key, member)) in members.iter().enumerate() {
                let key = one_line(key);
                *out += margin(position);
                *out += &if key.len() > SIMPLE_KEY_BYTES { format!("? {key}\n{indent}:") } else { key + ":" };
                *out += &if is_block(member) { format!("\n{deeper}") } else { " ".to_owned() };
                write(member, &deeper, out);
            }
        }
        Value::Array(items) if is_block(value) => {
            for (position, item) in items.iter().enumerate() {
                *out += margin(position);
                *out += "- ";
                write(item, &deeper, out);
            }
        }
        Value::String(text) if is_tidy_paragraph(text) => {
            *out += if text.ends_with('\n') { "|\n" } else { "|-\n" };
            for line in text.lines() {
                out.extend([if line.is_empty() { "" } else { indent }, line, "\n"]);
            }
        }
        Value::String(text) => out.extend([&one_line(text), "\n"]),
        other => out.extend([&other.to_string(), "\n"]),
    }
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn is_tidy_paragraph(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\n'])
        && !text.ends_with("\n\n")
        && !text.contains(|c| c != '\n' && needs_escape(c))
        && !text.lines().any(|line| line.ends_with(' '))
}

fn one_line(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@=".contains(c))
        && !text.ends_with(':')
        && resolve(text).is_some_and(|value| value.is_string());
    if is_plain {
        return text.to_owned();
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' | '\n' | '\t' | '\r' => c.escape_default().to_string(),
        _ if needs_escape(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
