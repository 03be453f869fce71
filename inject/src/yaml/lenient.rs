//! What Kubernetes' YAML parser takes and the standard does not.
//!
//! Each is mended in one pass, wherever it may be. Where that was inside a string, a mark lets it be put back.

/// A character for private use, which stands for nothing in a manifest.
const MARK: char = '\u{f5eed}';
const MARKED_COMMENT: &str = " #\u{f5eed}\u{f5eed}";

/// Mends `[cat, -]`, and `"0"# comment`.
pub(super) fn mend(text: &str) -> Option<String> {
    let mend_line = |line: &str| {
        let value = line.split_once(": ").map_or(line, |(_, value)| value).trim_start_matches([' ', '-']);
        let is_delimited = value.starts_with(['"', '\'', '[', ']', '{', '}']);
        let (mut mended, mut before, mut rest) = (String::new(), ' ', line.chars().peekable());
        while let Some(this) = rest.next() {
            match this {
                '-' if " \t[{,".contains(before) && rest.peek().is_some_and(|next| ",]}".contains(*next)) => {
                    mended.push(MARK)
                }
                '#' if is_delimited && "\"']}".contains(before) => mended.push_str(MARKED_COMMENT),
                _ => mended.push(this),
            }
            before = this;
        }
        mended
    };
    (!text.contains(MARK)).then(|| text.split_inclusive('\n').map(mend_line).collect())
}

/// A scalar as it was before.
pub(super) fn restore(scalar: &str) -> String {
    scalar.replace(MARKED_COMMENT, "#").replace(MARK, "-")
}
