//! Whether a workload has run to its end, after which there is nothing to wait for.

use cliquet_planner::model::Kind;
use cliquet_service::cluster::call;
use kube::api::DynamicObject;
use kube::{Api, Client};
use serde::Serialize;
use serde_json::Value;

use super::subject::Subject;

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ending {
    pub has_succeeded: bool,
    /// In its controller's words.
    pub message: String,
}

impl Ending {
    /// `None` also if it cannot be read.
    pub async fn read(client: &Client, subject: &Subject) -> Option<Self> {
        for kind in subject.workloads.all().filter(|kind| kind.name == subject.kind) {
            let api = Api::<DynamicObject>::default_namespaced_with(
                client.clone(),
                &Kind::Workload(kind).resource(),
            );
            if let Ok(object) = call(api.get(&subject.name)).await {
                return Self::of(&object.data["status"]);
            }
        }
        None
    }

    /// Controllers say it in a condition, or as a Pod does in a phase.
    fn of(status: &Value) -> Option<Self> {
        let holding =
            status["conditions"].as_array().into_iter().flatten().filter(|it| it["status"] == "True");
        let phases = [status, &status["state"]].map(|it| (&it["phase"], &it["message"]));
        holding.map(|it| (&it["type"], &it["message"])).chain(phases).find_map(|(word, message)| {
            let has_succeeded = match word.as_str()? {
                "Complete" | "Completed" | "Succeeded" => true,
                "Failed" => false,
                _ => return None,
            };
            Some(Self { has_succeeded, message: message.as_str().unwrap_or_default().to_owned() })
        })
    }
}
