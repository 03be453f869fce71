//! The Helm that runs this as its post-renderer. Helm tells that nothing, so it is read from Helm's own command line.

use std::path::Path;

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

/// Helm's flag, the variable that stands in for it, and kubectl's flag.
const CLUSTER_FLAGS: [(&str, &str, &str); 9] = [
    ("--kubeconfig", "", "kubeconfig"),
    ("--kube-context", "HELM_KUBECONTEXT", "context"),
    ("--kube-apiserver", "HELM_KUBEAPISERVER", "server"),
    ("--kube-token", "HELM_KUBETOKEN", "token"),
    ("--kube-as-user", "HELM_KUBEASUSER", "as"),
    ("--kube-as-group", "HELM_KUBEASGROUPS", "as-group"),
    ("--kube-ca-file", "HELM_KUBECAFILE", "certificate-authority"),
    ("--kube-tls-server-name", "HELM_KUBETLS_SERVER_NAME", "tls-server-name"),
    (SKIP_VERIFY, "HELM_KUBEINSECURE_SKIP_TLS_VERIFY", "insecure-skip-tls-verify"),
];
const SKIP_VERIFY: &str = "--kube-insecure-skip-tls-verify";

/// kubectl's flags for the cluster that the calling Helm installs into. `None` if the caller is no such Helm.
pub fn callers_cluster() -> Option<Vec<String>> {
    let (parent, mut system) = (Pid::from_u32(std::os::unix::process::parent_id()), System::new().ok()?);
    let wanted = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[parent]), false, wanted);
    let words =
        Vec::from_iter(system.process(parent)?.cmd().iter().map(|it| it.to_string_lossy().into_owned()));
    cluster_of(&words, |name| std::env::var(name).ok())
}

fn cluster_of(words: &[String], variable: impl Fn(&str) -> Option<String>) -> Option<Vec<String>> {
    Path::new(words.first()?).file_name()?.to_str()?.strip_prefix("helm")?;
    let command = words.iter().find(|word| ["install", "upgrade", "template"].contains(&word.as_str()))?;
    let flags = CLUSTER_FLAGS.into_iter().filter_map(|(flag, name, kubectls)| {
        let given = words.iter().enumerate().rev().find_map(|(at, word)| match word.strip_prefix(flag)? {
            "" if flag == SKIP_VERIFY => Some("true"),
            "" => words.get(at + 1).map(String::as_str),
            rest => rest.strip_prefix('='),
        });
        let value = given.map(str::to_owned).or_else(|| variable(name)).filter(|it| !it.is_empty())?;
        Some(format!("--{kubectls}={value}"))
    });
    (command != "template").then(|| flags.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(line: &str) -> Option<String> {
        let variable = |name: &str| (name == "HELM_KUBECONTEXT").then(|| "staging".to_owned());
        cluster_of(&Vec::from_iter(line.split(' ').map(str::to_owned)), variable).map(|flags| flags.join(" "))
    }

    #[test]
    fn it_is_the_cluster_that_helm_was_given() {
        assert_eq!(of("/bin/helm3 -n a upgrade --install f .").unwrap(), "--context=staging");
        assert_eq!(
            of("helm install --kube-context a --kube-insecure-skip-tls-verify f . --kube-context=b --kubeconfig k").unwrap(),
            "--kubeconfig=k --context=b --insecure-skip-tls-verify=true"
        );
    }

    #[test]
    fn a_render_and_a_shell_have_none() {
        assert_eq!([of("helm template install ."), of("bash -c helm install"), of("")], [None, None, None]);
    }
}
