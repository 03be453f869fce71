//! The webhook's processor time for one review over TLS, beside the same server with a fixed reply.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use cliquet_certs::ServingCertificate;
use cliquet_service::{cluster, probes};
use cliquet_simulation::build::*;
use futures::future::join_all;
use serde_json::json;

use crate::figures::{Sample, cpu_seconds, heading, proc_file};
use crate::{Running, helper, realistic};

const CONNECTIONS: usize = 16;
const REVIEWS_PER_CONNECTION: usize = 2000;
const RUNS: usize = 7;

#[tokio::main]
pub async fn serve_fixed_reply() {
    let certificate = Arc::new(ServingCertificate::default());
    cliquet_certs::files::follow(certificate.clone(), "tls.crt".into(), "tls.key".into()).unwrap();
    let listener = probes::listen(std::env::args().next_back().unwrap().parse().unwrap()).unwrap();
    let reply = axum::routing::post(async |_: Bytes| r#"{"response":{"allowed":true}}"#);
    let (tls, routes) = (certificate.server_config().unwrap(), Router::new().route("/mutate", reply));
    cliquet_webhook::server::serve(listener, tls, routes, Default::default()).await.unwrap();
}

fn review() -> Vec<u8> {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "engine-7f9c6d5b4", "uid": "0b5f1c1e-52a5-4d0b-9c57-3f1f6f0d8a11", "controller": true});
    let metadata = json!({"name": null, "generateName": "engine-7f9c6d5b4-", "ownerReferences": [owner]});
    let request = json!({
        "uid": "705ab4f5-6393-11e8-b7cc-42010a800002",
        "operation": "CREATE",
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "namespace": "serving",
        "userInfo": {"username": "system:serviceaccount:kube-system:replicaset-controller", "groups": ["system:authenticated"]},
        "object": realistic(pod("", &indexed(0, 4))).with(json!({"metadata": metadata})),
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
        .to_string()
        .into()
}

/// Microseconds for each review.
async fn measure(mut server: Command, folder: &Path, trusted: &[u8], expected: &str) -> f64 {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    server.args("--tls-cert tls.crt --tls-key tls.key --listen".split(' ')).arg(address.to_string());
    let mut server = Running(
        server.current_dir(folder).stderr(File::create(folder.join("log")).unwrap()).spawn().unwrap(),
    );
    while TcpStream::connect(address).is_err() {
        assert!(server.0.try_wait().unwrap().is_none(), "the server has ended");
    }
    let (body, cpu) = (review(), || cpu_seconds(&proc_file(server.0.id(), "stat")));
    let before = cpu();
    let connections = (0..CONNECTIONS).map(async |_| {
        let mut config = kube::Config::new(format!("https://{address}").parse().unwrap());
        config.root_cert = Some(vec![trusted.to_vec()]);
        let client = cluster::client_for(config).unwrap();
        for _ in 0..REVIEWS_PER_CONNECTION {
            let request = axum::http::Request::post("/mutate").body(body.clone()).unwrap();
            assert!(client.request_text(request).await.unwrap().contains(expected));
        }
    });
    join_all(connections).await;
    (cpu() - before) * 1e6 / (CONNECTIONS * REVIEWS_PER_CONNECTION) as f64
}

#[tokio::main(flavor = "current_thread")]
pub async fn run() {
    let (folder, made) =
        (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    std::fs::write(folder.path().join("tls.crt"), made.cert.pem()).unwrap();
    std::fs::write(folder.path().join("tls.key"), made.signing_key.serialize_pem()).unwrap();
    let binary = Path::new(&std::env::var("BINARIES").unwrap()).join("cliquet-webhook");
    let (mut fixed, mut webhook) = (Sample::default(), Sample::default());
    for _ in 0..RUNS {
        fixed.add(measure(helper("fixed-reply"), folder.path(), made.cert.der(), "allowed").await);
        webhook.add(measure(Command::new(&binary), folder.path(), made.cert.der(), "JSONPatch").await);
    }
    heading(&format!(
        "Server | Processor time for a review of {} bytes | Against the fixed reply",
        review().len()
    ));
    for (name, times) in [("Fixed reply", &fixed), ("Webhook", &webhook)] {
        println!("| {name} | {} | {:.2} |", times.show(0, " µs"), times.median() / fixed.median());
    }
}
