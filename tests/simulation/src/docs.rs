//! The parts of the docs that are generated from the code.

use std::path::Path;

/// Fails unless a page of `docs/` has this text between the marks of that name. `UPDATE_DOCS=1` puts it there.
pub fn keep_table(page: &str, name: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(page);
    let (stored, mark) =
        (std::fs::read_to_string(&path).expect("the page exists"), format!("<!-- generated: {name} -->\n"));
    let (before, rest) = stored.split_once(&mark).expect("it has the first mark");
    let (_, after) = rest.split_once("<!-- end -->\n").expect("it has the second");
    let wanted = format!("{before}{mark}{text}<!-- end -->\n{after}");
    match std::env::var_os("UPDATE_DOCS") {
        Some(_) => std::fs::write(&path, wanted).expect("it can be written"),
        None => assert!(stored == wanted, "docs/{page} is stale; run UPDATE_DOCS=1 ./dev test unit"),
    }
}
