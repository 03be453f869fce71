//! What every command does with no cluster: completion, and plain refusals.

use std::process::Command;

fn run(arguments: &[&str]) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_kubectl-cliquet"))
        .args(arguments)
        .env("KUBECONFIG", "missing")
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn kubectl_is_offered_commands_flags_values_and_files() {
    let offered = |words: &[&str]| run(&[&["__complete", "--"], words].concat()).1.replace('\n', " ");
    assert_eq!(offered(&["st"]), "status :4 ");
    assert_eq!(offered(&["-n", "train", "status", "--w"]), "--watch :4 ");
    assert_eq!(offered(&["doctor", "-o", ""]), "json yaml wide :4 ");
    assert_eq!(offered(&["plan", "-f", ""]), ":0 ");
    let script = run(&["completion", "bash"]).1
        + r#"
        COMP_WORDS=(kubectl-cliquet status --w) COMP_CWORD=2
        _kubectl_cliquet "$0"
        echo $COMPREPLY"#;
    assert_eq!(
        Command::new("bash")
            .args(["-c", &script, env!("CARGO_BIN_EXE_kubectl-cliquet")])
            .output()
            .unwrap()
            .stdout,
        b"--watch\n"
    );
}

#[test]
fn a_bad_subject_or_a_missing_kubeconfig_is_named() {
    for (arguments, words) in [
        (&["explain", "worker-0"][..], "KIND/NAME"),
        (&["explain", "service/a"], "\"service\" is not pod"),
        (&["wait", "pod/../../secrets/a"], "is not a name"),
        (&["wait", "pod/a", "--timeout", "soon"], "soon"),
        (&["status", "--kubeconfig", "nowhere"], "nowhere"),
    ] {
        let (code, said) = run(arguments);
        assert!(code == 2 && said.contains(words), "{said}");
    }
}
