//! Programs that tests run, and the lab's files.

use std::path::Path;
use std::process::Command;

use cliquet_simulation::build::Json;
use serde_json::Value;

use crate::Lab;

impl Lab {
    /// Runs a program in the repository, and gives its output, or if it fails its complaint.
    pub fn try_run(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let program = if program == "dev" { repository.join(program) } else { program.into() };
        let output = Command::new(program).args(arguments).current_dir(repository).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    /// Runs a shell script in the repository, with `$NS` as the namespace. It gives the exit code and all output.
    pub fn shell(&self, script: &str) -> (i32, String) {
        let whole = format!("NS={}; (set -eo pipefail; {script}) 2>&1; printf '\\n%s' $?", self.namespace);
        let output = self.try_run("bash", &["-c", &whole]).unwrap();
        let (text, code) = output.rsplit_once('\n').unwrap();
        (code.parse().unwrap(), text.to_owned())
    }

    /// Runs the `sh` blocks of a page of the manual as one script, which must succeed.
    #[track_caller]
    pub fn follow(&self, page: &str) {
        let text =
            std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(page))
                .unwrap();
        let script = String::from_iter(
            text.split("\n```sh\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0)),
        );
        let (code, said) = self.shell(&format!("set -x\n{script}true"));
        assert!(code == 0 && !script.is_empty(), "{page}:\n{said}");
        println!("{page}:\n{said}");
    }

    /// Runs `kubectl cliquet` in the namespace, and gives its exit code and its JSON.
    #[track_caller]
    pub fn cliquet(&self, arguments: &str) -> (i32, Value) {
        let (code, output) = self.shell(&format!("kubectl cliquet {arguments} -n $NS -o json"));
        (code, serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}")))
    }

    /// Saves objects in one file, and gives its path.
    pub fn file_of(&self, objects: &[Value]) -> String {
        let path = self.state.join("manifests.yaml");
        std::fs::write(&path, cliquet_inject::to_yaml(objects)).unwrap();
        path.display().to_string()
    }

    /// The value of one series of one of Cliquet's Pods, if it has that.
    pub fn metric(&self, pod: &str, series: &str) -> Option<f64> {
        let text = self
            .in_system(&format!("get --raw /api/v1/namespaces/cliquet-system/pods/{pod}:8080/proxy/metrics"));
        text.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
    }

    /// What a component at that address answers on its port `metrics` to the bearer of a token.
    pub fn scrape(&self, address: &str, path: &str, token: &str) -> Option<String> {
        let (header, url) =
            (format!("Authorization: Bearer {token}"), format!("http://{address}:8080{path}"));
        self.try_run("curl", &["--silent", "--header", &header, &url]).ok()
    }

    /// The token that opens the meter.
    pub fn meter_token(&self) -> String {
        self.in_system("get secret cliquet-meter -o go-template={{.data.token|base64decode}}")
    }

    /// Runs kubectl in Cliquet's namespace. The arguments are split at spaces.
    #[track_caller]
    pub fn in_system(&self, arguments: &str) -> String {
        let arguments: Vec<_> =
            ["--namespace", "cliquet-system"].into_iter().chain(arguments.split(' ')).collect();
        self.try_run("kubectl", &arguments).unwrap()
    }

    /// Runs Helm on Cliquet's namespace. The arguments are split at spaces.
    pub fn helm(&self, arguments: &str) -> Result<String, String> {
        self.try_run(
            "helm",
            &arguments.split_whitespace().chain(["--namespace", "cliquet-system"]).collect::<Vec<_>>(),
        )
    }

    /// Runs a shell command inside a real node.
    #[track_caller]
    pub fn in_node(&self, node: &str, script: &str) -> String {
        self.try_run("dev", &["node", node, "sh", "-c", script]).unwrap()
    }

    /// The channels that a Pod's container sees.
    pub fn channels(&self, pod: &str) -> Vec<String> {
        let script = "ls /dev/nvidia-caps-imex-channels 2>/dev/null; true";
        let listed =
            self.try_run("kubectl", &["-n", &self.namespace, "exec", pod, "--", "sh", "-c", script]).unwrap();
        listed.lines().map(str::to_owned).collect()
    }

    /// The name of one of Cliquet's Pods on a node.
    pub fn component_on(&self, component: &str, node: &str) -> String {
        let prefix = format!("cliquet-{component}");
        let is_it = |pod: &Value| pod.name().starts_with(&prefix) && crate::node_of(pod) == node;
        self.until("the component is there", || self.list_in("cliquet-system", "Pod").into_iter().find(is_it))
            .name()
            .to_owned()
    }

    /// All that a node's daemon has logged.
    pub fn daemon_log(&self, node: &str) -> String {
        let simulated = std::fs::read_to_string(self.state.join(format!("logs/{node}-daemon.log")));
        simulated.unwrap_or_else(|_| self.in_system(&format!("logs {}", self.component_on("daemon", node))))
    }

    /// How often IMEX has been started and stopped on a node.
    pub fn imex_runs(&self, node: &str) -> (usize, usize) {
        let log = self.daemon_log(node);
        (log.matches("started IMEX").count(), log.matches("stopped IMEX").count())
    }

    /// Adds a setting to a node's stand-in for `nvml` or `imex`, and returns a way to take it back sooner than the test's end.
    pub fn set_standin(&self, node: &str, standin: &str, setting: &str) -> impl Fn() + use<> {
        let path = self.state.join(format!("drivers/{node}/etc/standin/{standin}.conf"));
        let before = std::fs::read_to_string(&path).unwrap();
        std::fs::write(&path, format!("{before}{setting}\n")).unwrap();
        let restore = move || std::fs::write(&path, &before).unwrap();
        let later = restore.clone();
        self.defer(move |_| later());
        restore
    }
}
