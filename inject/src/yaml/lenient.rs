//! What Kubernetes' YAML parser takes and the standard does not.
//!
//! Each is mended in one pass, wherever it may be. Where that was inside a string, a mark lets it be put back.

use granit_parser::ErrorKind;

/// Characters for private use, which stand for nothing in a manifest.
const DASH: &str = "\u{f5eed}";
pub(super) const COMMENT: &str = " #\u{f5eee}";

/// Mends all like `[cat, -]` or all like `"0"# comment`, if the error is of that kind and the first of it.
pub(super) fn mend(text: &str, error: &ErrorKind) -> Option<String> {
    let mark = match error {
        ErrorKind::PlainScalarStartsWithDashFlowIndicator => DASH,
        ErrorKind::CommentNotSeparated => COMMENT,
        _ => return None,
    };
    let mend_line = |line: &str| {
        let value = line.split_once(": ").map_or(line, |(_, value)| value).trim_start_matches([' ', '-']);
        let is_delimited = value.starts_with(['"', '\'', '[', ']', '{', '}']);
        let (mut mended, mut before, mut rest) = (String::new(), ' ', line.chars().peekable());
        while let Some(this) = rest.next() {
            let is_it = match (this, mark) {
                ('-', DASH) => {
                    " \t[{,".contains(before) && rest.peek().is_some_and(|next| ",]}".contains(*next))
                }
                ('#', COMMENT) => is_delimited && "\"']}".contains(before),
                _ => false,
            };
            if is_it {
                mended.push_str(mark)
            } else {
                mended.push(this)
            }
            before = this;
        }
        mended
    };
    let mended = (!text.contains(mark)).then(|| String::from_iter(text.split_inclusive('\n').map(mend_line)));
    mended.filter(|it| it != text)
}

/// A scalar as it was before.
pub(super) fn restore(scalar: &str) -> String {
    scalar.replace(COMMENT, "#").replace(DASH, "-")
}
