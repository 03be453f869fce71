//! A platform's customer, who has the role `admin` in its namespace and no other.

use std::fs::{create_dir_all, write};
use std::sync::Once;

use serde_json::Value;

use crate::Lab;

/// One of the two Helms, with or without `inject`.
#[derive(Clone, Copy, Debug)]
pub struct Helm {
    /// 3 or 4.
    pub version: u8,
    /// Whether it has the post-renderer.
    pub injects: bool,
}

impl Lab {
    /// Makes the namespace a customer's by the docs' recipe. Without `has_quota` it has no limits.
    pub fn become_customer(&self, has_quota: bool) {
        assert_eq!(self.shell("kubectl -n $NS apply -f examples/tasks/customer.yaml").0, 0);
        if has_quota {
            self.wait("the quota is counted", || {
                std::thread::sleep(std::time::Duration::from_millis(200));
                let status = self.get("ResourceQuota", "racks").unwrap()["status"].take();
                let is_counted = status["used"].as_object().is_some_and(|all| all.len() == 3);
                // Kubernetes learns of a new kind within 30 s, and then takes 5 minutes for a quota that is older.
                is_counted
                    || (self.shell("kubectl -n $NS replace --force -f examples/tasks/customer.yaml"), false).1
            });
        } else {
            self.delete("ResourceQuota", "racks");
        }
        self.wait("its role holds", || {
            self.shell("kubectl -n $NS --as customer auth can-i create computedomains").0 == 0
        });
    }

    /// Runs `kubectl cliquet` as the customer, and gives its exit code and all that it said, in one line.
    pub fn as_customer(&self, arguments: &str) -> (i32, String) {
        let (code, said) = self.shell(&format!("kubectl cliquet --as customer -n $NS {arguments}"));
        (code, Vec::from_iter(said.split_whitespace()).join(" "))
    }

    /// Runs a command of Helm as the customer, and waits for its effect.
    pub fn helm_as_customer(&self, helm: Helm, command: &str) -> Result<(), String> {
        static PLUGIN: Once = Once::new();
        PLUGIN.call_once(|| {
            assert_eq!(
                self.shell("helm plugin list | grep cliquet || helm plugin install cli/helm-plugin").0,
                0
            )
        });
        let renders = helm.injects && ["install", "upgrade"].iter().any(|verb| command.starts_with(verb));
        let (program, renderer) = match helm.version {
            3 => ("helm3", "--post-renderer kubectl-cliquet --post-renderer-args inject"),
            _ => ("helm", "--post-renderer cliquet"),
        };
        let (renderer, wait) =
            (if renders { renderer } else { "" }, if command.starts_with("test") { "" } else { "--wait" });
        match self.shell(&format!(
            "{program} {command} {renderer} {wait} --timeout 2m -n $NS --kube-as-user customer"
        )) {
            (0, _) => Ok(()),
            (_, said) => Err(said),
        }
    }

    /// Saves objects as the namespace's chart, and gives its path.
    pub fn chart_of(&self, objects: &[Value]) -> String {
        let folder = self.state.join(format!("chart-{}", self.namespace));
        create_dir_all(folder.join("templates")).unwrap();
        write(folder.join("Chart.yaml"), "apiVersion: v2\nname: function\nversion: 1.0.0\n").unwrap();
        write(folder.join("templates/all.yaml"), cliquet_inject::to_yaml(objects)).unwrap();
        folder.display().to_string()
    }
}
