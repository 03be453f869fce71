//! Somebody else's webhook that never answers.

use std::io::{self, ErrorKind};
use std::net::{TcpListener, TcpStream};

use cliquet_simulation::build::*;
use serde_json::json;

use crate::Lab;

const NAME: &str = "hanging";
const LABEL: &str = "lab.test/hangs";

/// While it lives, each update of a Pod in one namespace hangs, and so does each new Event there.
pub struct HangingWrites<'a> {
    lab: &'a Lab,
    listener: TcpListener,
}

/// A call of the API server to that webhook.
pub struct HangingCall(TcpStream);

impl<'a> HangingWrites<'a> {
    /// For the namespace of `lab`.
    pub fn start(lab: &'a Lab) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let hook = |name: &str, path: &str, resource: &str, operation: &str| {
            json!({
                "name": format!("{name}.lab.test"),
                "clientConfig": {"url": format!("https://{path}")},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": [operation]}],
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}},
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
            })
        };
        let silent = listener.local_addr().unwrap().to_string();
        let mut sign = hook("sign", &silent, "configmaps", "CREATE");
        sign = sign.with(json!({"timeoutSeconds": 1, "objectSelector": {"matchLabels": {LABEL: ""}}}));
        let hooks =
            [hook("pods", &silent, "pods", "UPDATE"), hook("events", &silent, "events", "CREATE"), sign];
        let configuration = object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", NAME);
        lab.create(&configuration.with(json!({"webhooks": hooks})));
        let sign = object("v1", "ConfigMap", NAME).with(json!({"metadata": {"labels": {LABEL: ""}}}));
        lab.wait("the API server calls the webhook", || lab.try_create(&sign, true).is_err());
        listener.incoming().map_while(Result::ok).for_each(drop);
        Self { lab, listener }
    }

    /// Waits for the next call.
    pub fn next_call(&self) -> HangingCall {
        HangingCall(self.lab.until("a write hangs", || self.listener.accept().ok()).0)
    }
}

impl Drop for HangingWrites<'_> {
    fn drop(&mut self) {
        self.lab.delete("ValidatingWebhookConfiguration", NAME);
    }
}

impl HangingCall {
    /// Whether the API server has yet to give up on it.
    pub fn still_hangs(&self) -> bool {
        self.0.set_nonblocking(true).unwrap();
        io::copy(&mut &self.0, &mut io::sink()).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}
