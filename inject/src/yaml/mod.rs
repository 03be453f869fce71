//! YAML as Kubernetes reads it: version 1.1 with Go's numbers, where `0644` is 420 and `no` is false.
//!
//! Serde's YAML crates resolve some scalars differently, and forget how an unquoted index was spelt.

pub(crate) mod emit;
mod lenient;
pub(crate) mod load;

use serde_json::{Number, Value};

/// The meaning of an unquoted scalar, or `None` for a number that JSON cannot hold.
fn resolve(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        ".nan" | ".NaN" | ".NAN" => return None,
        _ if matches!(unsigned, ".inf" | ".Inf" | ".INF") => return None,
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

fn number(text: &str) -> Option<Number> {
    let digits = match text.chars().next()? {
        '+' | '-' | '0'..='9' => text.replace('_', "").to_ascii_lowercase(),
        '.' => text.to_owned(),
        _ => return None,
    };
    let unsigned = digits.strip_prefix(['+', '-']).unwrap_or(&digits);
    let bases = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)];
    let (magnitude, base) = bases.into_iter().find_map(|(prefix, base)| {
        Some((unsigned.strip_prefix(prefix).filter(|it| !it.is_empty())?, base))
    })?;
    let integer =
        u64::from_str_radix(magnitude, base).ok().filter(|_| !magnitude.starts_with('+')).map(i128::from);
    let signed = integer.map(|it| if digits.starts_with('-') { -it } else { it });
    signed.and_then(Number::from_i128).or_else(|| {
        let float: f64 = digits.parse().ok()?;
        let is_whole = float.fract() == 0.0 && float.abs() < 1e15;
        if is_whole { Some((float as i64).into()) } else { Number::from_f64(float) }
    })
}
