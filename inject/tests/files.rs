//! Reading and writing YAML and JSON.

use cliquet_api::names::annotation::INDEX;
use cliquet_inject::{MAX_BYTES, MAX_DEPTH, read, to_yaml};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const HEAD: &str = "apiVersion: v1\nkind: A\n";

fn objects(bytes: impl AsRef<[u8]>) -> Vec<Value> {
    read("f", bytes.as_ref()).unwrap().into_iter().map(|it| it.object).collect()
}

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    read("f", bytes.as_ref()).unwrap_err().to_string()
}

#[test]
fn a_file_as_people_save_it_reads_as_the_clean_one() {
    let clean = format!("{HEAD}a: |\n  é\n  b\n---\n{HEAD}b: {{c: 1}}\n");
    let expected = objects(&clean);
    let [first, second] = [&expected[0], &expected[1]];
    assert_eq!((&first["a"], expected.len()), (&json!("é\nb\n"), 2));
    let untyped = [json!({"a": first["a"]}), json!({"b": second["b"]})];
    for text in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!(
            "# Source: a\n---\n---\n# nothing\n---\nnull\n---\n{}...\n---\n{{}}\n",
            clean.replace("---\n", "--- # next\n\u{feff}")
        ),
        format!("{first}{second:#}\n"),
        format!("\u{feff}{first:#}\r\n---\r\n{second}").replace("  ", "\t"),
        json!(expected).to_string(),
        json!({"apiVersion": "v1", "kind": "List", "items": [first, {"kind": "List", "items": [second]}]})
            .to_string(),
        json!({"apiVersion": "v1", "kind": "AList", "items": untyped}).to_string(),
        "kind: List\nitems:\n- {<<: &head {apiVersion: v1, kind: A}, a: \"é\\nb\\n\"}\n- {<<: [*head, {kind: B}], b: {c: 0, c: 1}}\n".to_owned(),
    ] {
        assert_eq!(objects(&text), expected, "{text}");
    }
    let wide = format!("\u{feff}{clean}");
    assert_eq!(objects(wide.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), expected);
    assert_eq!(objects("# only a comment"), [] as [Value; 0]);
}

#[test]
fn an_unquoted_index_keeps_its_spelling_also_through_an_alias_and_other_numbers_do_not() {
    let object = objects(format!("{HEAD}mode: &n 010\na: {{{INDEX}: 010}}\nb: {{{INDEX}: *n}}\n")).remove(0);
    assert_eq!(
        [&object["mode"], &object["a"][INDEX], &object["b"][INDEX]],
        [&json!(8), &json!("010"), &json!("010")]
    );
}

#[test]
fn a_lone_dash_and_a_comment_with_no_space_read_as_in_kubectl_and_stay_as_they_are_in_strings() {
    let tail = "b: \"0\"# c\nc: ['#', \"'#, -]\"]# c\nd: echo \"#\" [a, -]\ne: |\n  a: \"0\"# [a, -]\n";
    let object = objects(format!("{HEAD}a:\n{}{tail}", "- [cat, -]\n".repeat(20_000))).remove(0);
    assert_eq!(object["a"][19_999], json!(["cat", "-"]));
    let wanted = json!(["0", ["#", "'#, -]"], "echo \"#\" [a, -]", "a: \"0\"# [a, -]\n"]);
    assert_eq!(json!(["b", "c", "d", "e"].map(|key| &object[key])), wanted);
}

#[test]
fn no_mend_cuts_a_plain_text_short() {
    let argument = "b: serve\n  '{\"bg\":\"#fff\"}' 80\n";
    assert_eq!(objects(format!("{HEAD}a: [cat, -]\n{argument}"))[0]["b"], "serve '{\"bg\":\"#fff\"}' 80");
    assert!(refusal(format!("{HEAD}a: \"0\"# c\n{argument}")).starts_with("f:5: this # cannot be told"));
}

#[test]
fn bad_input_is_refused_with_its_line() {
    let laughs: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    for (text, expected) in [
        (format!("{HEAD}---\n\nkind: B\nmetadata: {{name: b}}"), "f:5: B \"b\" has no apiVersion"),
        (format!("{HEAD}a: [\n"), "this is not YAML or JSON"),
        (format!("{HEAD}a: {{{{ .Values.a }}}}\n"), "f:3: a key must be"),
        (format!("{HEAD}a: .inf\n"), "f:3: Kubernetes cannot hold"),
        (format!("{HEAD}a: &a [*a]\n"), "f:3: this alias"),
        (format!("{HEAD}\0a: 1\n"), "f:3: the byte 0x00"),
        (format!("{HEAD}a0: &a0 ha\n{laughs}"), "aliases expand past the limit of 32 MiB"),
        (format!("{HEAD}a: &a {}\nb: [[*a]]", nested(MAX_DEPTH - 2)), "f:4: it is nested deeper"),
        (nested(MAX_DEPTH + 1), "nested deeper than the limit"),
        (nested(1_000_000), "nested deeper than the limit"),
        ("- ".repeat(1_000_000), "nested deeper than the limit"),
        (" ".repeat(MAX_BYTES + 1), "f: the input is over the limit of 32 MiB"),
        ("Error: no such chart".replace(':', ""), "f:1: this is a single value"),
    ] {
        assert!(refusal(&text).contains(expected), "{expected}: {}", refusal(&text));
    }
    assert!(refusal(b"a: 1\nb: caf\xe9\n").starts_with("f:2: the byte 0xe9"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_written_so_that_it_reads_back(text in "( |\n|\r|\t|#|:|-|---|<<|no|0|1e3|a|\"|\\\\|\u{85}|\u{2028}|\u{feff}|\x1b|😀|a{1100}){0,6}") {
        let object = json!({"apiVersion": "v1", "kind": "A", "a": [[&text, {&text: {&text: &text}}], {}, [], null]});
        prop_assert_eq!(objects(to_yaml(&[object.clone(), object.clone()])), [object.clone(), object]);
    }
}
