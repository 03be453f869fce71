//! The stand-in must refuse what IMEX refuses, or tests that rest on it prove nothing.

use std::io::{BufRead, BufReader, Lines};
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::Mutex;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// A node on a loopback address that is unique to this process and `number`.
struct Node(TempDir);

struct Imex(Child, Lines<BufReader<ChildStderr>>);

/// A program cannot be run while another thread's child has inherited it open for writing.
static COPY_OR_SPAWN: Mutex<()> = Mutex::new(());

fn address(number: u8) -> String {
    let [.., high, low] = std::process::id().to_be_bytes();
    format!("127.{high}.{low}.{number}")
}

impl Node {
    fn new(number: u8, list: &str, hosts: &[(&str, u8)]) -> Self {
        let node = Self(TempDir::new().unwrap());
        std::fs::create_dir_all(node.path("usr/bin")).unwrap();
        std::fs::create_dir_all(node.path("etc/standin")).unwrap();
        let root = node.0.path().display();
        node.write("etc/standin/imex.lock", "");
        node.write("etc/standin/imex.conf", &format!("address={}\nhosts={root}/hosts\n", address(number)));
        node.write("config", &format!("DAEMONIZE=0\nIMEX_NODE_CONFIG_FILE={root}/nodes\n"));
        node.write("nodes", list);
        node.set_hosts(hosts);
        let _guard = COPY_OR_SPAWN.lock().unwrap();
        std::fs::copy(env!("CARGO_BIN_EXE_nvidia-imex"), node.path("usr/bin/nvidia-imex")).unwrap();
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    fn set_hosts(&self, hosts: &[(&str, u8)]) {
        let lines = hosts.iter().map(|(name, number)| format!("{} {name}\n", address(*number)));
        self.write("hosts", &lines.collect::<String>());
    }

    fn start(&self) -> Imex {
        let _guard = COPY_OR_SPAWN.lock().unwrap();
        let mut command = Command::new(self.path("usr/bin/nvidia-imex"));
        let mut child = command.arg("-c").arg(self.path("config")).stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap()).lines();
        Imex(child, log)
    }
}

impl Imex {
    #[track_caller]
    fn logs_next(&mut self, expected: &str) {
        let line = self.1.next().expect("IMEX ended").unwrap();
        assert!(line.contains(expected), "expected {expected:?}, got {line:?}");
    }

    fn signal(&self) {
        kill_process(Pid::from_child(&self.0), Signal::USR1).unwrap();
    }
}

impl Drop for Imex {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn refuses_a_second_instance_on_the_node() {
    let node = Node::new(1, "a\n", &[("a", 1)]);
    let mut first = node.start();
    first.logs_next("started as node 0");
    node.start().logs_next("NV_ERR_IN_USE");
}

#[test]
fn refuses_a_config_key_that_imex_does_not_have() {
    let node = Node::new(2, "a\n", &[("a", 2)]);
    node.write("config", "DAEMONISE=0\n");
    node.start().logs_next("unknown config key DAEMONISE");
}

#[test]
fn refuses_a_peer_with_another_node_list() {
    let ours = Node::new(3, "a\nb\n", &[("a", 3)]);
    let theirs = Node::new(4, "a\nb\nc\n", &[("a", 3), ("b", 4)]);
    let mut imex = ours.start();
    imex.logs_next("started as node 0");
    let _peer = theirs.start();
    imex.logs_next("its node list differs");
}

#[test]
fn finds_a_new_peer_on_sigusr1_and_drops_a_repeat() {
    let ours = Node::new(5, "a\nb\n", &[("a", 5)]);
    let theirs = Node::new(6, "a\nb\n", &[("a", 5), ("b", 6)]);
    let mut imex = ours.start();
    imex.logs_next("started as node 0");
    let mut peer = theirs.start();
    peer.logs_next("started as node 1");
    peer.logs_next("connected to node 0");

    ours.set_hosts(&[("a", 5), ("b", 6)]);
    imex.signal();
    imex.logs_next("reconnecting");
    imex.logs_next("connected to node 1");
    imex.signal();
    imex.logs_next("dropped a repeated SIGUSR1");
}

#[test]
fn with_tls_refuses_a_peer_that_another_ca_vouches_for() {
    let nodes = [Node::new(7, "a\nb\n", &[("a", 7)]), Node::new(8, "a\nb\n", &[("a", 7), ("b", 8)])];
    let made = [(); 2].map(|()| rcgen::generate_simple_self_signed(["peer".to_owned()]).unwrap());
    for (node, own) in nodes.iter().zip(&made) {
        let mut config = std::fs::read_to_string(node.path("config")).unwrap();
        config += "IMEX_ENABLE_AUTH_ENCRYPTION=1\nIMEX_AUTH_ENCRYPTION_MODE=SSL_TLS\nIMEX_AUTH_SOURCE=FILE\n";
        config += "IMEX_SECURITY_TARGET_OVERRIDE=peer\n";
        // Both trust only the first, so it is the second's own certificate that is refused.
        for (part, text) in [
            ("CERT_AUTH", made[0].cert.pem()),
            ("CERT", own.cert.pem()),
            ("KEY", own.signing_key.serialize_pem()),
        ] {
            node.write(part, &text);
            config += &format!("IMEX_SERVER_{part}={0}\nIMEX_CLIENT_{part}={0}\n", node.path(part).display());
        }
        node.write("config", &config);
    }
    let mut imex = nodes[0].start();
    imex.logs_next("started as node 0");
    let _peer = nodes[1].start();
    imex.logs_next("refused a peer: invalid peer certificate");
}
