//! Reading and printing measurements.

use std::time::Duration;

/// The unit of the times in `/proc`, on every architecture that Kubernetes has.
const TICKS_PER_SECOND: f64 = 100.0;
pub const IDLE_TIME: Duration = Duration::from_secs(60);

/// Repeated measurements of one thing.
#[derive(Clone, Default)]
pub struct Sample(Vec<f64>);

impl Sample {
    pub fn add(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|it| *it < value), value);
    }

    pub fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent / 100).min(self.0.len() - 1)]
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }

    /// The median, then the least and the most.
    pub fn show(&self, digits: usize, unit: &str) -> String {
        let [median, least, most] = [50, 0, 100].map(|percent| self.percentile(percent));
        format!("{median:.digits$}{unit} ({least:.digits$} to {most:.digits$})")
    }
}

impl FromIterator<f64> for Sample {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut sample = Self::default();
        values.into_iter().for_each(|value| sample.add(value));
        sample
    }
}

pub fn heading(columns: &str) {
    println!("\n| {columns} |\n{}|", "|---".repeat(columns.split('|').count()));
}

/// A file of a process of this host.
pub fn proc_file(pid: impl std::fmt::Display, name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap()
}

/// From a process's `stat`, with that of its children that have ended.
pub fn cpu_seconds(stat: &str) -> f64 {
    let ticks = stat.split(' ').skip(13).take(4).map(|ticks| ticks.parse::<f64>().unwrap());
    ticks.sum::<f64>() / TICKS_PER_SECOND
}

/// A field of a process's `status`.
pub fn mebibytes(status: &str, field: &str) -> f64 {
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}
