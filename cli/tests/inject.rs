//! The binary, with files and no cluster.

use std::fs::{File, create_dir_all, write};
use std::path::Path;
use std::process::{Command, Stdio};

/// The exit code, the output and the complaints.
fn run(arguments: &[&str], input: impl Into<Stdio>, folder: &Path) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-cliquet"));
    let output = command
        .args(arguments)
        .stdin(input)
        .current_dir(folder)
        .env("KUBECONFIG", "missing")
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn a_folder_a_file_and_a_pipe_give_the_same_and_one_bad_file_gives_no_output() {
    let folder = tempfile::tempdir().unwrap();
    let (root, good) = (folder.path(), include_str!("../../examples/prefill.yaml"));
    let inject =
        |path| run(&["inject", "-f", path], File::open(root.join("chart/templates/a.YML")).unwrap(), root);
    create_dir_all(root.join("chart/templates")).unwrap();
    for (name, text) in [("templates/a.YML", good), ("NOTES.txt", "{{"), (".a.yaml", "{{")] {
        write(root.join("chart").join(name), text).unwrap();
    }
    let whole = inject("chart");
    assert!(whole.0 == 0 && whole.1.contains("kind: ComputeDomain\n") && whole.2.is_empty(), "{whole:?}");
    assert_eq!([inject("chart/templates/a.YML"), inject("-")], [whole.clone(), whole]);

    write(root.join("chart/z\x1b.yaml"), good.replace("index: \"0\"", "index: \"\\e[2J\"")).unwrap();
    let (code, output, complaint) = inject("chart");
    assert_eq!((code, output.as_str()), (2, ""));
    assert!(
        complaint.contains(".yaml:")
            && complaint.contains("StatefulSet \"prefill\"")
            && !complaint.contains('\x1b'),
        "{complaint}"
    );
    assert!(inject("gone.yaml").2.contains("cannot read gone.yaml"));
}

#[test]
fn an_endless_input_is_refused() {
    let (code, _, complaint) = run(&["inject"], File::open("/dev/zero").unwrap(), Path::new("."));
    assert!(code == 2 && complaint.contains("over the limit"), "{complaint}");
}

#[test]
fn an_audit_that_cannot_look_does_not_pass_for_clean_or_for_a_finding() {
    let (code, output, complaint) = run(&["audit", "--kubeconfig", "missing"], Stdio::null(), Path::new("."));
    assert!(code == 2 && output.is_empty() && complaint.contains("missing"), "{complaint}");
}
