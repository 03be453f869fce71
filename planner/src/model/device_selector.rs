//! The CEL expressions by which DeviceClasses and claims choose devices.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock, OnceLock};

use cel::parser::{Expression, Parser};
use cel::{Context, Env, RuntimeOptions, Value};
use k8s_openapi::api::resource::v1::DeviceAttribute;

/// Tenants write these, and every other gang waits while one is run on each device of the cluster.
const MAX_BYTES: usize = 1_000;
const MAX_DEPTH: u16 = 16;
const MAX_ITERATIONS: u64 = 100;
/// The parser takes more for that depth than a thread has.
const PARSER_STACK: usize = 32 << 20;

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    environment.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(environment)
});

#[derive(Debug)]
pub(crate) struct DeviceSelector {
    pub(super) text: Arc<str>,
    parsed: OnceLock<Option<Expression>>,
}

impl PartialEq for DeviceSelector {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl DeviceSelector {
    /// From a list as the API has it.
    pub(super) fn read_all(list: &serde_json::Value) -> Vec<Self> {
        let texts = list.as_array().into_iter().flatten().filter_map(|it| it["cel"]["expression"].as_str());
        texts.map(|text| Self { text: text.into(), parsed: OnceLock::new() }).collect()
    }

    /// One that cannot be worked out here, as one of versions or capacities, is left to the scheduler and rules nothing out.
    pub(super) fn may_choose(&self, driver: &str, attributes: BTreeMap<String, DeviceAttribute>) -> bool {
        let parser = || Parser::new().max_recursion_depth(MAX_DEPTH);
        let parse = || stacker::grow(PARSER_STACK, || parser().parse(&self.text).ok());
        let Some(expression) = self.parsed.get_or_init(|| (self.text.len() <= MAX_BYTES).then(parse)?) else {
            return true;
        };
        let mut by_domain = HashMap::<_, HashMap<_, _>>::from([(driver.to_owned(), HashMap::new())]);
        for (key, DeviceAttribute { bool, int, string, version }) in attributes {
            let (domain, name) = key.split_once('/').unwrap_or((driver, &key));
            let value =
                bool.map(Value::from).or(int.map(Value::from)).or(string.or(version).map(Value::from));
            by_domain.entry(domain.to_owned()).or_default().extend(value.map(|it| (name.to_owned(), it)));
        }
        let mut context = Context::with_env(ENVIRONMENT.clone());
        let device = HashMap::from([("driver", Value::from(driver)), ("attributes", by_domain.into())]);
        context.add_variable_from_value("device", device);
        !matches!(context.resolve(expression), Ok(Value::Bool(false)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn may_choose(text: &str) -> bool {
        let attributes =
            json!({"rdma": {"bool": false}, "example.com/rail": {"int": 2}, "name": {"string": "eth0"}});
        DeviceSelector::read_all(&json!([{"cel": {"expression": text}}]))[0]
            .may_choose("dra.net", serde_json::from_value(attributes).unwrap())
    }

    #[test]
    fn a_device_is_chosen_by_its_driver_and_attributes() {
        for (text, is_chosen) in [
            ("device.driver == 'dra.net'", true),
            ("device.driver == 'other' && device.attributes['other'].type == 'x'", false),
            ("device.attributes['dra.net'].rdma == true", false),
            ("has(device.attributes['dra.net'].speed)", false),
            ("device.attributes['example.com'].rail in [1, 2]", true),
            ("device.attributes['dra.net'].name.startsWith('gpu')", false),
        ] {
            assert_eq!(may_choose(text), is_chosen, "{text}");
        }
    }

    #[test]
    fn what_cannot_be_worked_out_rules_nothing_out() {
        let (nested, long) =
            (format!("{}false{}", "(".repeat(400), ")".repeat(400)), "false || ".repeat(200) + "false");
        let looping = "[1,2,3,4,5,6].all(a, [1,2,3,4,5,6].all(b, [1,2,3,4,5,6].all(c, a + b + c < 18)))";
        for text in
            ["device.capacity['dra.net'].speed.compareTo(quantity('1')) < 0", "((", &nested, &long, looping]
        {
            assert!(may_choose(text), "{text}");
        }
        for link in ["+1", ".a", "[0]", ".f()", "?1:1", "==1"] {
            assert!([15, 240].into_iter().all(|count| may_choose(&format!("x{}", link.repeat(count)))));
        }
    }
}
