//! NVIDIA's driver and then Cliquet on one lab: start-up, writes and memory, for the same hand-written ComputeDomain.

use cliquet_e2e::Lab;

use crate::figures::{Sample, heading};
use crate::startup::{Way, compare, end_group};

const PODS: usize = 3;

fn show_memory(lab: &Lab, programs: &[&str]) {
    Way::HandWritten.objects(PODS).iter().for_each(|object| drop(lab.create(object)));
    lab.running("group", PODS);
    lab.ready_domain("mine", PODS);
    let processes = lab.in_node("control-plane", "ps -eo rss=,args=");
    heading("Program | Processes | Resident, each");
    for program in programs {
        let sizes = Vec::from_iter(processes.lines().filter_map(|line| {
            let (kibibytes, command) = line.trim().split_once(' ')?;
            command.split(' ').next()?.ends_with(program).then(|| kibibytes.parse::<f64>().unwrap() / 1024.0)
        }));
        assert!(!sizes.is_empty(), "no {program} among {processes}");
        println!("| {program} | {} | {} |", sizes.len(), Sample::from_iter(sizes).show(1, " MiB"));
    }
    end_group(lab);
}

pub fn run() {
    let lab = Lab::enter();
    println!("\nNVIDIA's driver");
    compare(&lab, PODS, &[Way::Plain, Way::HandWritten], 7);
    show_memory(
        &lab,
        &["compute-domain-kubelet-plugin", "compute-domain-daemon", "compute-domain-controller"],
    );

    lab.try_run("helm", &["uninstall", "nvidia", "--namespace", "nvidia", "--wait"]).unwrap();
    lab.wait("its Pods are gone", || lab.list_in("nvidia", "Pod").is_empty());
    lab.helm(
        "install cliquet charts/cliquet --create-namespace --wait --values tests/lab/config/values.yaml",
    )
    .unwrap();
    lab.wait("doctor finds all well", || lab.shell("kubectl cliquet doctor").0 == 0);
    println!("\nCliquet");
    compare(&lab, PODS, &[Way::Plain, Way::HandWritten, Way::Annotated], 7);
    show_memory(&lab, &["cliquet-plugin", "cliquet-daemon", "cliquet-allocator", "cliquet-webhook"]);
}
