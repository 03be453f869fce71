//! What the last release stored still opens whole, and means the same. `./dev test upgrade` made the fixtures.

use cliquet_api::resources::{Clique, ComputeDomain, FabricNode};
use cliquet_daemon::protocol::{Desired, Report, decode};
use cliquet_plugin::state::record::{Prepared, Record};
use cliquet_plugin::state::{NodeState, Outcome, Reading};
use cliquet_simulation::build::Json;
use cliquet_simulation::schedule::machine::Files;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn fixture(name: &str) -> Vec<Value> {
    let objects: Vec<_> =
        serde_json::from_slice(&std::fs::read(format!("fixtures/released/{name}.json")).unwrap()).unwrap();
    assert!(objects.len() >= 2);
    objects
}

/// Fails if writing it back would lose or change a field.
#[track_caller]
fn open<T: Serialize + DeserializeOwned>(stored: &Value) -> T {
    let opened: T = serde_json::from_value(stored.clone()).unwrap();
    let changes = json_patch::diff(stored, &json!(opened));
    let is_harmless =
        |change: &json_patch::PatchOperation| matches!(change, json_patch::PatchOperation::Add(_));
    assert!(changes.iter().all(is_harmless), "{changes}");
    opened
}

#[test]
fn its_compute_domains_open() {
    fixture("domains").iter().for_each(|domain| drop(open::<ComputeDomain>(domain)));
}

#[test]
fn a_new_plugin_keeps_its_imex_and_gives_each_claim_the_channel_that_it_has() {
    let ledgers: Vec<Clique> = fixture("ledgers").iter().map(open).collect();
    for node in fixture("nodes") {
        let (name, status) =
            (node["fabricNode"].name(), open::<FabricNode>(&node["fabricNode"]).status.unwrap());
        let (records, mut report): (Prepared, Report) =
            (open(&node["records"]), decode(node["report"].text()).unwrap());
        let claims: Vec<(_, Record)> =
            records.iter().map(|(uid, it)| (uid.clone(), it.clone().unwrap())).collect();
        let mut state = NodeState::new(name, &claims[0].1.boot_id, records, Timestamp::UNIX_EPOCH);
        state.reading = Some(Reading::new(status.fabric.clone(), Some(status.clique.clone())));
        state.ledger = ledgers
            .iter()
            .find(|it| it.metadata.name.as_ref() == Some(&status.clique))
            .map(|it| it.spec.clone());
        state.daemon = Some(report.clone());
        state.derive(Timestamp::UNIX_EPOCH);

        let request = state.request().unwrap();
        assert!(
            matches!(&request.desired, Desired::Run { seat, .. } if Some(seat) == report.seat.as_ref()),
            "{name}"
        );
        report.request = request.id;
        state.daemon = Some(report);
        assert_eq!((state.status().imex, state.status().channels), (status.imex, status.channels));
        for (uid, record) in claims {
            let (mut files, (ticket, _)) = (Files::default(), state.begin_prepare(&uid).unwrap());
            assert!(matches!(
                state.finish_prepare(&mut files, ticket, &record, true),
                Outcome::Prepared(Some(_))
            ));
            assert_eq!((files.specs[&uid], &files.records[&uid]), (record.channel, &Some(record)));
        }
    }
}
