//! What `doctor` advises.

use cliquet_api::remedy::Remedy;
use cliquet_simulation::build::Json;
use serde_json::Value;

use crate::Lab;

impl Lab {
    /// Waits until `doctor` gives this cure, follows its text, and waits until it is given no more.
    #[track_caller]
    pub fn cured(&self, remedy: Remedy, follow: impl FnOnce(&str)) {
        let mut last = Value::Null;
        let mut given = || {
            let report = self.cliquet("doctor").1;
            let found = Value::from_iter(
                report["checks"].items().iter().filter(|it| it["cure"].is_string()).cloned(),
            );
            if std::mem::replace(&mut last, found) != last {
                println!("{last}");
            }
            let mut cures = last.items().iter().map(|it| it["cure"].text());
            cures.find(|cure| cure.starts_with(remedy.cure())).map(str::to_owned)
        };
        follow(&self.until(&format!("doctor advises {remedy:?}"), &mut given));
        self.wait(&format!("doctor no longer advises {remedy:?}"), || given().is_none());
    }
}
