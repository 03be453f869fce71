//! The stand-in's `key=value` file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

pub struct Settings(HashMap<String, String>);

impl Settings {
    /// Sleeps for `delay_ms`. With `hang=1` it never returns, even once the file says otherwise.
    pub fn read_unless_hung() -> Option<Self> {
        let settings = Self::read()?;
        if settings.number(0, "abort", 0) == 1 {
            std::process::abort();
        }
        let hangs = settings.number(0, "hang", 0) == 1;
        std::thread::sleep(if hangs {
            Duration::MAX
        } else {
            Duration::from_millis(settings.number(0, "delay_ms", 0))
        });
        Some(settings)
    }

    fn read() -> Option<Self> {
        let text = std::fs::read_to_string(driver_root()?.join("etc/standin/nvml.conf")).ok()?;
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Some(Self(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()))
    }

    /// `gpu2.state` overrides `state` for that one GPU.
    pub fn text(&self, gpu: u32, key: &str) -> Option<&str> {
        let value = self.0.get(&format!("gpu{gpu}.{key}")).or_else(|| self.0.get(key));
        value.map(String::as_str)
    }

    pub fn number<T: FromStr>(&self, gpu: u32, key: &str, default: T) -> T {
        self.text(gpu, key).and_then(|text| text.parse().ok()).unwrap_or(default)
    }

    pub fn gpu_count(&self) -> u32 {
        self.number(0, "gpus", 4)
    }
}

/// A folder above this library, which is found among the process's own mappings.
fn driver_root() -> Option<PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.ends_with("/libnvidia-ml.so.1"))?;
    Path::new(&line[line.find('/')?..])
        .ancestors()
        .find(|root| root.join("etc/standin").is_dir())
        .map(Path::to_owned)
}
