//! Kubernetes quantities as integers.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// The amount as the scheduler counts it: CPU in thousandths, all else in units, rounded up.
///
/// It is `None` for text that is not a quantity, and saturates at the limits of `i64`.
pub fn amount(resource: &str, quantity: &Quantity) -> Option<i64> {
    scaled(quantity.0.trim(), if resource == "cpu" { 3 } else { 0 })
}

fn scaled(text: &str, scale: i32) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let signed = |magnitude: i64| if text.starts_with('-') { -magnitude } else { magnitude };
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let (shift, exponent) = multiplier(suffix)?;
    let digits = format!("{whole}{fraction}").parse::<u128>();
    let Some(value) = digits.ok().and_then(|digits| digits.checked_mul(1 << shift)) else {
        // Too many digits to be exact, and far more than the API server keeps.
        let number: f64 = format!("{number}e{}", exponent.saturating_add(scale)).parse().ok()?;
        return Some(signed((number * f64::from(shift).exp2()).ceil() as i64));
    };
    let exponent = exponent.saturating_add(scale).saturating_sub(i32::try_from(fraction.len()).ok()?);
    let power = 10u128.saturating_pow(exponent.unsigned_abs());
    let magnitude = if exponent < 0 { value.div_ceil(power) } else { value.saturating_mul(power) };
    Some(signed(i64::try_from(magnitude).unwrap_or(i64::MAX)))
}

/// A suffix as a power of two and a power of ten.
fn multiplier(suffix: &str) -> Option<(u32, i32)> {
    let binary =
        ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).map(|(name, n)| (name, (10 * n, 0)));
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
    let mut named = binary.chain(decimal.map(|(name, n)| (name, (0, 3 * n))));
    match named.find(|(name, _)| *name == suffix) {
        Some((_, powers)) => Some(powers),
        None => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_gives_the_schedulers_amount() {
        for (resource, text, expected) in [
            ("nvidia.com/gpu", "1", 1),
            ("nvidia.com/gpu", "1000m", 1),
            ("nvidia.com/gpu", "1e0", 1),
            ("nvidia.com/gpu", " 4", 4),
            ("nvidia.com/gpu", "0m", 0),
            ("memory", "1.99999999999999999999999999999999999Gi", 2 << 30),
            ("cpu", "1.5", 1500),
            ("cpu", ".25", 250),
            ("cpu", "100u", 1),
            ("memory", "1.5Gi", 3 << 29),
            ("memory", "2E", 2_000_000_000_000_000_000),
            ("memory", "2E3", 2000),
            ("memory", "-1k", -1000),
            ("memory", "1e999", i64::MAX),
        ] {
            assert_eq!(amount(resource, &Quantity(text.into())), Some(expected), "{text}");
        }
    }

    #[test]
    fn other_text_is_no_amount() {
        for text in ["", "Gi", "1.2.3", "1 Gi", "1KB", "1e", "--1"] {
            assert_eq!(amount("memory", &Quantity(text.into())), None, "{text}");
        }
    }
}
