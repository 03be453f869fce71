//! Each parser of ours, on valid input that has been cut, spliced and sprinkled. `FUZZ_ROUNDS` sets how often.

use std::collections::BTreeMap;

use cliquet_api::claims::{is_uid, read_parameters};
use cliquet_api::intent::{Intent, MAX_GROUP_SIZE};
use cliquet_api::names::annotation::*;
use cliquet_api::quantity::amount;
use cliquet_daemon::control::{Finding, read_connections, read_state};
use cliquet_daemon::files::hosts;
use cliquet_daemon::protocol::{Report, Request, decode};
use cliquet_plugin::host::nvidia::checkpoint::Checkpoint;
use cliquet_plugin::state::NodeState;
use cliquet_plugin::state::record::Record;
use cliquet_service::driver::{major_in, number_in};
use fastrand::Rng;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::json;

const SPICE: [&str; 24] = [
    "0",
    "9",
    "-",
    "+",
    ".",
    "e",
    "E",
    "i",
    ",",
    ":",
    " ",
    "\"",
    "\n",
    "\r\n",
    "\0",
    "\x1b",
    "\u{feff}",
    "é",
    "../",
    "null",
    "[]",
    "{}",
    "2147483648",
    "99999999999999999999999999999999999999999",
];

/// `check` says whether the parser took the input. Both answers must come up, or the inputs prove little.
fn fuzz(seeds: &[&str], check: impl Fn(&str) -> bool + std::panic::RefUnwindSafe) {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(5000, |text| text.parse().unwrap());
    let (mut rng, mut taken) = (Rng::with_seed(1), 0);
    for _ in 0..rounds {
        let mut bytes = rng.choice(seeds).unwrap().as_bytes().to_vec();
        for _ in 0..rng.usize(..4) {
            let start = rng.usize(..=bytes.len());
            let end = bytes.len().min(start + [0, 1, 4, 1000][rng.usize(..4)]);
            let other = rng.choice(seeds).unwrap().as_bytes();
            let insert = match rng.u8(..5) {
                0 => Vec::new(),
                1 => vec![rng.u8(..)],
                2 => other[rng.usize(..=other.len())..].to_vec(),
                _ => rng.choice(SPICE).unwrap().into(),
            };
            bytes.splice(start..end, insert);
        }
        let input = String::from_utf8_lossy(&bytes).into_owned();
        taken += usize::from(
            std::panic::catch_unwind(|| check(&input)).unwrap_or_else(|_| panic!("on {input:?}")),
        );
    }
    assert!(taken > rounds / 20 && taken < rounds, "{taken} of {rounds} were taken");
}

#[test]
fn annotations() {
    let seeds = [
        (INDEX, "-12"),
        (SIZE, "18"),
        (SEGMENT_SIZE, "4"),
        (SCOPE, "replica"),
        (CONTAINERS, "a, b"),
        (WAIT_FOR_PEERS, "true"),
    ];
    let seeds = seeds.map(|(key, value)| format!("{key}={value}"));
    fuzz(&seeds.each_ref().map(String::as_str), |text| {
        let (key, value) = text.split_once('=').unwrap_or((INDEX, text));
        let all = [(INDEX, "0"), (key, value)].map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        match Intent::parse(Some(&all)).map(Option::unwrap) {
            Ok(intent) => {
                assert!(
                    [intent.size, intent.segment_size]
                        .iter()
                        .flatten()
                        .all(|it| (1..=MAX_GROUP_SIZE).contains(it))
                );
                assert!(key != INDEX || value.trim().parse() == Ok(f64::from(intent.index)));
                true
            }
            Err(error) => {
                assert!(error.to_string().len() < 2048 && !error.to_string().contains(char::is_control));
                false
            }
        }
    });
}

#[test]
fn quantities_agree_with_floating_point() {
    fuzz(&["1500m", "1.5Gi", "12e3", "-4", ".25k", "128974848"], |text| {
        let Some(parsed) = amount("memory", &Quantity(text.to_owned())) else { return false };
        let units = [("Gi", 2f64.powi(30)), ("m", 1e-3), ("k", 1e3), ("", 1.0)];
        let exact =
            units.iter().find_map(|(name, unit)| Some(text.strip_suffix(name)?.parse::<f64>().ok()? * unit));
        if let Some(exact) = exact.map(|it| it.clamp(i64::MIN as f64, i64::MAX as f64)) {
            assert!((parsed as f64 - exact).abs() <= 1.0 + exact.abs() * 1e-9, "{parsed} is not {exact}");
        }
        true
    });
}

#[test]
fn claim_parameters_give_only_a_uid_that_is_safe_in_a_path() {
    let seed = r#"{"apiVersion":"resource.nvidia.com/v1beta1","kind":"ComputeDomainChannelConfig","domainID":"11111111-0000-4000-8000-00000000000a"}"#;
    fuzz(&[seed], |text| {
        let read = serde_json::from_str(text).ok().and_then(|value| read_parameters(&value).ok());
        read.inspect(|(uid, _)| assert!(is_uid(uid) && uid.len() == 36 && !uid.contains(['/', '.'])))
            .is_some()
    });
}

#[test]
fn a_record_however_damaged_starts_a_plugin_that_accounts_for_it() {
    let record = Record {
        version: 1,
        domain: "d".into(),
        has_channel: true,
        clique: "c.1".into(),
        ..Record::default()
    };
    fuzz(&[&json!(record).to_string()], |text| {
        let read: Option<Record> = serde_json::from_str(text).ok();
        let mut state =
            NodeState::new("n", "boot", [("x".to_owned(), read.clone())].into(), jiff::Timestamp::UNIX_EPOCH);
        state.derive(jiff::Timestamp::UNIX_EPOCH);
        assert_eq!(state.status().unlisted.len(), usize::from(read.as_ref().is_none_or(|it| it.has_channel)));
        read.inspect(|it| assert_eq!(&serde_json::from_value::<Record>(json!(it)).unwrap(), it)).is_some()
    });
}

#[test]
fn proc_files() {
    fuzz(&["Character devices:\n  1 mem\n234 nvidia-caps\n\nBlock devices:\n  7 nvidia-caps\n"], |text| {
        major_in(text, "nvidia-caps")
            .inspect(|major| assert!(text.contains(&format!("{major} nvidia-caps"))))
            .is_some()
    });
    fuzz(&["ImexChannelCountMax: 1\nImexChannelCount: 2048\n"], |text| {
        number_in(text, "ImexChannelCount")
            .inspect(|it| assert!(text.contains("ImexChannelCount:") && text.contains(&it.to_string())))
            .is_some()
    });
}

#[test]
fn the_output_of_imexs_control_tool() {
    fuzz(&["READY\n", "WAITING_FOR_RECOVERY\n", "NOT READY"], |text| {
        let finding = read_state(text);
        match &finding {
            Finding::NotReady(state) => assert!(state.chars().count() <= 200),
            _ => assert!(text.split_whitespace().any(|word| word == "READY")),
        }
        finding == Finding::Ready
    });
    let seed = r#"{"nodes":{"0":{"connections":{"0":{"status":"CONNECTED"},"1":{"status":"CONNECTED"},"2":{"status":"NEVER_CONNECTED"}}},"1":{"connections":{"0":{"status":"CONNECTED"}}}}}"#;
    fuzz(&[seed], |text| {
        let check = |slots: &std::collections::BTreeSet<_>| {
            assert!(!slots.contains(&0) && slots.len() <= text.matches(r#""CONNECTED""#).count())
        };
        read_connections(text, 0).inspect(check).is_ok()
    });
}

#[test]
fn the_daemons_protocol() {
    let request = r#"{"version":1,"message":{"id":7,"desired":{"run":{"seat":{"domain":"d","slot":1,"slots":2},"peers":{"0":"10.0.0.1"}}}}}"#;
    let report = r#"{"version":1,"message":{"request":7,"address":"fd00::1","seat":null,"health":{"ready":[0]},"since":"2027-01-01T00:00:00Z"}}"#;
    let line = |message| json!({"version": 1, "message": message}).to_string();
    fuzz(&[request], |text| {
        decode::<Request>(text)
            .inspect(|it| assert_eq!(&decode::<Request>(&line(json!(it))).unwrap(), it))
            .is_ok()
    });
    fuzz(&[report], |text| {
        decode::<Report>(text)
            .inspect(|it| assert_eq!(&decode::<Report>(&line(json!(it))).unwrap(), it))
            .is_ok()
    });
}

#[test]
fn a_hosts_file_loses_all_of_our_names_and_no_others() {
    fuzz(&["127.0.0.1 localhost\n10.0.0.1\tnvl-a-00\n", "# none\n"], |text| {
        let joined = hosts(text, "b", &BTreeMap::from([(1, [10, 0, 0, 2].into())]));
        assert_eq!(joined.lines().filter(|line| *line == "10.0.0.2\tnvl-b-01").count(), 1);
        let [left, direct] = [&*joined, text].map(|it| hosts(it, "", &BTreeMap::new()).replace('\r', ""));
        assert_eq!(left, direct);
        left.contains("localhost")
    });
}

#[test]
fn nvidias_checkpoint_gives_only_uids_that_are_safe_in_a_path_and_survives_an_edit() {
    let uid = "11111111-0000-4000-8000-00000000000a";
    let group = json!({"devices": [{"channel": {"device": {"DeviceName": "c"}}}], "configState": {"ComputeDomain": uid}});
    let seed = json!({"checksum": 1, "v2": {"preparedClaims": {uid: {"preparedDevices": [group]}}, "nodeBootID": "b"}});
    fuzz(&[&seed.to_string()], |text| {
        let Ok(checkpoint) = Checkpoint::parse(text.as_bytes()) else { return false };
        let claims = checkpoint.completed("b");
        assert!(claims.iter().all(|(uid, claim)| is_uid(uid) && is_uid(&claim.domain)));
        assert_eq!(Checkpoint::parse(&checkpoint.into_bytes().unwrap()).unwrap().completed("b"), claims);
        true
    });
}

#[test]
fn manifests_mean_the_same_once_written_and_a_second_inject_changes_nothing() {
    let pod = format!(
        "kind: Pod\napiVersion: v1\nmetadata: {{annotations: {{{INDEX}: 1, {CONTAINERS}: a}}}}\nspec:\n containers: [name: a]\n"
    );
    fuzz(
        &[&pod, "kind: A\napiVersion: v\na: &a {b: [010, 1e3, no, ~]}\nc: {<<: *a}\nd: |\n x\n\n  y\n"],
        |text| {
            let run = |text: &str| {
                Ok(cliquet_inject::inject(cliquet_inject::read("f", text.as_bytes())?, None)?.objects)
            };
            let once: Result<_, cliquet_inject::Error> = run(text);
            once.inspect(|objects| assert_eq!(run(&cliquet_inject::to_yaml(objects)).as_ref(), Ok(objects)))
                .inspect_err(|error| assert!(!error.to_string().contains(char::is_control), "{error:?}"))
                .is_ok()
        },
    );
}
