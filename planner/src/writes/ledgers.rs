//! To the cliques' ledgers.

use cliquet_api::driver::Driver;
use cliquet_api::resources::{Clique, CliqueSpec, CliqueStatus};
use serde_json::{Value, json};

use super::patches::merge;
use super::{Action, Purpose, Write};
use crate::model::{CliqueId, Key, Kind, Ledger};

pub(crate) fn create(clique: &CliqueId, driver: Driver, status: CliqueStatus) -> Write {
    let spec = Ledger::stored_form(driver, &CliqueSpec::default());
    let ledger = Clique { status: Some(status), ..Clique::new(clique, spec) };
    Write::new(Purpose::CreateLedger, Kind::Clique, &Key::new("", clique), Action::Create(json!(ledger)))
}

pub(crate) fn update(ledger: &Ledger, spec: &CliqueSpec, status: &CliqueStatus) -> Write {
    let mut patch = json!({"spec": Ledger::stored_form(ledger.driver, spec), "status": status});
    // Unlike lists, these are merged, and would keep a field that is left out.
    patch["status"]["pendingIsolation"] = json!(status.pending_isolation);
    if spec.shared.as_ref().is_some_and(|shared| shared.authority.is_none()) {
        patch["spec"]["shared"]["authority"] = Value::Null;
    }
    if ledger.is_outdated && ledger.driver == Driver::Cliquet {
        patch["spec"]["reservations"] = Value::Null;
    }
    merge(Purpose::UpdateLedger, Kind::Clique, &ledger.meta, patch)
}
