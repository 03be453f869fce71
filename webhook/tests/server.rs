//! The binary, over HTTPS, with no cluster.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStderr, Command, Stdio};

use cliquet_api::names::annotation;
use cliquet_certs::rotation::Bundle;
use cliquet_webhook::server::MAX_BODY_BYTES;
use serde_json::{Value, json};
use tempfile::TempDir;

struct Server {
    process: Child,
    log: Lines<BufReader<ChildStderr>>,
    folder: TempDir,
    port: String,
}

fn write_certificates(folder: &TempDir) {
    let bundle = Bundle::default().rotated("localhost", "", time::OffsetDateTime::now_utc()).unwrap();
    bundle.0.iter().for_each(|(name, pem)| std::fs::write(folder.path().join(name), pem).unwrap());
}

impl Server {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        write_certificates(&folder);
        let mut command = Command::new(env!("CARGO_BIN_EXE_cliquet-webhook"));
        command.args(
            "--listen 127.0.0.1:0 --tls-cert tls.crt --tls-key tls.key --log-labels function-id".split(' '),
        );
        let mut process =
            command.current_dir(&folder).env_remove("CLIQUET_LOG").stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(process.stderr.take().unwrap()).lines();
        let mut server = Self { process, log, folder, port: String::new() };
        server.port = server.logged("listening")["address"].as_str().unwrap().replace("127.0.0.1:", "");
        server
    }

    fn logged(&mut self, message: &str) -> Value {
        let mut lines = self.log.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        lines.find(|line| line["message"] == message).unwrap()
    }

    /// The status code and the body.
    fn post(&self, body: impl AsRef<[u8]>) -> (String, String) {
        self.post_for("%{http_code}", body)
    }

    /// One of curl's variables and the body.
    fn post_for(&self, variable: &str, body: impl AsRef<[u8]>) -> (String, String) {
        std::fs::write(self.folder.path().join("body"), body).unwrap();
        let mut curl = Command::new("curl");
        curl.args(
            format!("-s --http1.1 --noproxy * --cacert ca.crt --data-binary @body -w %{{stderr}}{variable}")
                .split(' '),
        );
        let output = curl
            .arg(format!("https://localhost:{}/mutate", self.port))
            .current_dir(&self.folder)
            .output()
            .unwrap();
        (String::from_utf8(output.stderr).unwrap(), String::from_utf8(output.stdout).unwrap())
    }

    fn response(&self, review: &str) -> Value {
        serde_json::from_str::<Value>(&self.post(review).1).unwrap()["response"].take()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn review(operation: &str, index: &str) -> String {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "decode-7f9", "uid": "o", "controller": true});
    let labels = json!({"function-id": "f\n1", "secret": "s"});
    let metadata = json!({"generateName": "decode-7f9-", "ownerReferences": [owner], "labels": labels, "annotations": {annotation::INDEX: index}});
    let spec = json!({"containers": [{"name": "engine", "resources": {"limits": {"nvidia.com/gpu": 1}}}]});
    let object = json!({"metadata": metadata, "spec": spec});
    let request = json!({"uid": "u", "operation": operation, "kind": {"kind": "Pod"}, "namespace": "train", "object": object});
    format!(
        "{:#}",
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
    )
}

#[test]
fn an_admission_is_answered_and_logged_in_one_line() {
    let mut server = Server::start();
    let response = server.response(&review("CREATE", "3"));
    assert!(
        response["uid"] == "u" && response["allowed"] == true && response["patch"].is_string(),
        "{response}"
    );
    let line = server.logged("admission");
    let fields = ["uid", "namespace", "owner", "domain", "labels"].map(|field| line[field].as_str().unwrap());
    assert_eq!(fields, ["u", "train", "ReplicaSet/decode-7f9", "nvlink-3", r#"{"function-id":"f\n1"}"#]);
    assert_eq!(
        server.response(&format!("\u{feff}{}", review("CREATE", "3").replace('\n', "\r\n"))),
        response
    );
}

#[test]
fn a_bad_index_is_refused_naming_the_owner_but_only_on_create() {
    let server = Server::start();
    let response = server.response(&review("CREATE", "abc"));
    assert!(
        response["allowed"] == false
            && response["status"]["message"].as_str().unwrap().contains("ReplicaSet/decode-7f9")
    );
    assert_eq!(server.response(&review("UPDATE", "abc")), json!({"uid": "u", "allowed": true}));
}

#[test]
fn a_malformed_review_gets_400_and_an_oversized_one_413() {
    let (server, good) = (Server::start(), review("CREATE", "0"));
    let deep = "[".repeat(100_000);
    for body in [
        "",
        "{}",
        "[]",
        &good[..200],
        &deep,
        &good.replace("/v1\"", "/v9\""),
        &good.replace("\"engine\"", "7"),
    ] {
        assert_eq!(server.post(body).0, "400", "{body:.300}");
    }
    let padded = |length: usize| good.clone() + &" ".repeat(length - good.len());
    assert_eq!(
        [MAX_BODY_BYTES, MAX_BODY_BYTES + 1].map(|length| server.post(padded(length)).0),
        ["200", "413"]
    );
}

#[test]
fn new_certificate_files_are_served_without_a_restart() {
    let mut server = Server::start();
    write_certificates(&server.folder);
    server.logged("serving a new certificate");
    assert_eq!(server.post(review("CREATE", "0")).0, "200");
}

#[test]
fn after_sigterm_it_still_answers_for_a_moment_and_has_its_callers_hang_up() {
    let mut server = Server::start();
    let header = |server: &Server| server.post_for("%header{connection}", review("CREATE", "3")).0;
    assert_eq!(header(&server), "");
    Command::new("kill").arg(server.process.id().to_string()).status().unwrap();
    server.logged("stopping");
    assert_eq!(header(&server), "close");
    assert!(server.process.wait().unwrap().success());
}
