//! Every name and key that Cliquet reads or writes. All of them are part of its contract.

/// The DRA driver. It is NVIDIA's name, so that claims made for NVIDIA's driver keep working.
pub const DRIVER: &str = "compute-domain.nvidia.com";
/// The device that template claims take, one per node.
pub const TEMPLATE_DEVICE: &str = "channel-0";
/// The DeviceClass of [`TEMPLATE_DEVICE`].
pub const TEMPLATE_CLASS: &str = "compute-domain-default-channel.nvidia.com";
/// The device that direct claims name. Any number of claims may.
pub const DIRECT_DEVICE: &str = "direct";
/// The DeviceClass of [`DIRECT_DEVICE`].
pub const DIRECT_CLASS: &str = "direct-channel.cliquet.dev";
/// The channels' character device, and its folder in `/dev`.
pub const CHANNELS: &str = "nvidia-caps-imex-channels";
/// A whole GPU, as an extended resource.
pub const GPU: &str = "nvidia.com/gpu";
/// NVIDIA's DRA driver for GPUs, and its DeviceClass of whole GPUs.
pub const GPU_DRIVER: &str = "gpu.nvidia.com";
/// The name of the one request in a channel claim.
pub const CHANNEL_REQUEST: &str = "channel";
/// The entry that the webhook adds to a Pod's `resourceClaims`.
pub const POD_CLAIM: &str = "nvlink-channel";
/// The scheduling gate that holds a Pod until its group has room.
pub const GATE: &str = "cliquet.dev/placement";
/// The taint on a node that waits for a Pod. Its value is the domain's uid.
pub const RESERVED_TAINT: &str = "cliquet.dev/reserved";
/// The value of [`RESERVED_TAINT`] on the idle nodes of a clique that is being drained.
pub const DRAINED: &str = "drained";
/// What keeps the Cluster Autoscaler and Karpenter from removing a node, as annotations with the value `true`.
pub const KEEP_NODE: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];
/// The finalizer on a ComputeDomain. It is NVIDIA's, so that either driver can finish a deletion.
pub const DOMAIN_FINALIZER: &str = "resource.nvidia.com/computeDomain";
/// Kubernetes' finalizer on an allocated claim.
pub const CLAIM_FINALIZER: &str = "resource.kubernetes.io/delete-protection";
/// Kubernetes' finalizer on a Job's Pod. The Job counts the end of a Pod only if it has this.
pub const JOB_FINALIZER: &str = "batch.kubernetes.io/job-tracking";
/// The setting without which NVIDIA's container toolkit gives a channel to any container that names it.
pub const TOOLKIT_SETTING: &str = "ignore-imex-channel-requests";
/// The name of the daemon's DaemonSet.
pub const DAEMON_SET: &str = "cliquet-daemon";
/// The name of the plugin's.
pub const PLUGIN_SET: &str = "cliquet-plugin";
/// The DeviceClass that NVIDIA's chart has while its ComputeDomain half is on.
pub const NVIDIA_DAEMON_CLASS: &str = "compute-domain-daemon.nvidia.com";
/// The scheduler of a Pod that names none.
pub const DEFAULT_SCHEDULER: &str = "default-scheduler";
/// Cliquet's field manager.
pub const MANAGER: &str = "cliquet";

/// Whether a text may become part of a path, as an object's name.
pub fn is_name(text: &str) -> bool {
    !text.is_empty()
        && !text.contains("..")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

/// Whether a text is the key of a label.
pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').unwrap_or(("none", text));
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    let is_part = |part: &str, most: usize, allowed: fn(char) -> bool| {
        part.len() <= most
            && part.starts_with(is_edge)
            && part.ends_with(is_edge)
            && part.chars().all(allowed)
    };
    is_part(prefix, 253, |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'))
        && is_part(name, 63, |c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Annotation keys.
pub mod annotation {
    /// What all of Cliquet's own keys start with.
    pub const PREFIX: &str = "cliquet.dev/";
    /// Opts a Pod in. It is a 32-bit decimal integer, and `1`, `01`, `+1` and ` 1 ` are one index.
    pub const INDEX: &str = "dra.nvcf.nvidia.io/required-nvlink-domain-index";
    /// Who shares an index: the `namespace` (default), one `workload`, or one `replica` of it.
    pub const SCOPE: &str = "cliquet.dev/domain-scope";
    /// How many Pods the group has, from 1 to 10,000. By default that is read from the workload.
    pub const SIZE: &str = "cliquet.dev/domain-size";
    /// Splits each replica into segments of this many Pods, in the workload's own order.
    pub const SEGMENT_SIZE: &str = "cliquet.dev/segment-size";
    /// The containers that get the channel, separated by commas.
    pub const CONTAINERS: &str = "cliquet.dev/containers";
    /// Who chooses the nodes: the `allocator` (default) or the `scheduler`.
    pub const PLACEMENT: &str = "cliquet.dev/placement";
    /// With `true`, no container starts until all nodes of the domain reach each other. The default is `false`.
    pub const WAIT_FOR_PEERS: &str = "cliquet.dev/wait-for-peers";
    /// Which segments start together: those of the `workload`, those of one `replica`, or each `domain` alone. The default depends on the kind of workload.
    pub const GANG: &str = "cliquet.dev/gang";
    /// The key of a node label of which the whole gang must share one value.
    pub const WITHIN: &str = "cliquet.dev/within";
    /// With `true`, no other gang may be in its racks. The default is `false`.
    pub const EXCLUSIVE: &str = "cliquet.dev/exclusive";
    /// What may be evicted after a fault: nothing with `wait` (default), a Pod with `replace`, or its segment with `move`.
    pub const RECOVERY: &str = "cliquet.dev/recovery";
    /// How many further nodes the gang keeps in each of its racks, from 0 (default) to 64.
    pub const SPARES: &str = "cliquet.dev/spares";
    /// How long the Pod is expected to run, such as `6h` or `1h30m`, up to a year. Overrunning ends nothing.
    pub const EXPECTED_DURATION: &str = "cliquet.dev/expected-duration";
    /// Written by the allocator on a Pod: the number of its segment in its gang, from 0.
    ///
    /// New keys for Pods stay outside [`PREFIX`], under which an earlier release refuses what it does not know.
    pub const SEGMENT: &str = "status.cliquet.dev/segment";
    /// Written beside [`SEGMENT`]: how many segments the gang has.
    pub const SEGMENTS: &str = "status.cliquet.dev/segments";
    /// Written beside [`SEGMENT`] on a Pod with an ordinal: its number in the segment, from 0.
    pub const SEGMENT_RANK: &str = "status.cliquet.dev/segment-rank";
    /// Written beside [`SEGMENT`] on a Pod of a hand-written ComputeDomain: which of that one's segments it is in.
    pub const SEGMENT_NAME: &str = "status.cliquet.dev/segment-name";
    /// Written by the allocator on a ComputeDomain that can have no conditions: why its gated Pods wait, as `Reason: message`.
    pub const WAITING: &str = "status.cliquet.dev/waiting";
    /// Written by `inject` on a ComputeDomain: the kinds of the workloads that name it, separated by commas.
    pub const INJECTED_FOR: &str = "cliquet.dev/injected-for";
    /// With the value `keep`, an upgrade by Helm does not delete the object.
    pub const HELM_POLICY: &str = "helm.sh/resource-policy";
    /// Written by the webhook on a Pod whose segment goes by another number than its controller's: that number.
    pub const ORDINAL: &str = "status.cliquet.dev/ordinal";
    /// Written by the allocator on a Pod: the node that it was released to.
    pub const NODE: &str = "cliquet.dev/node";
    /// Written by the allocator on a Pod, because any change makes Kubernetes retry it at once.
    pub const WAKE_UP: &str = "cliquet.dev/woken-for";
    /// Written by the allocator on each waiting Pod before its group moves, which voids a release that is on its way.
    /// Any change of the Pod would do, so it shares the key.
    pub const MOVE_FENCE: &str = WAKE_UP;
    /// Written by the allocator on a Job's Pod, while it has taken the Job's finalizer off to evict it.
    pub const UNTRACKED: &str = "cliquet.dev/untracked";
    /// Written by the allocator on a node: the wrong clique label that it last corrected, and when.
    pub const CORRECTED: &str = "cliquet.dev/corrected-clique-label";
    /// Written by the allocator on a node beside its taint: which of [`KEEP_NODE`](super::KEEP_NODE) it has added, separated by commas.
    pub const KEPT_BY: &str = "cliquet.dev/kept-by";
    /// Written by the allocator on a node: the uid of the domain whose spare it is, and that one's priority.
    pub const SPARE_FOR: &str = "cliquet.dev/spare-for";
    /// Written by the allocator on a node: when it was last out, to within a day.
    pub const FAILED_AT: &str = "cliquet.dev/failed-at";
    /// Written by the allocator on a ComputeDomain: the clique chosen for it.
    pub const CLIQUE: &str = "cliquet.dev/clique";
    /// Written beside [`CLIQUE`]: the version of that clique's ledger that the choice was made on.
    pub const LEDGER_VERSION: &str = "cliquet.dev/ledger-version";
}

/// Label keys.
pub mod label {
    /// On a Pod and its direct claim: the name of its ComputeDomain.
    pub const DOMAIN: &str = "cliquet.dev/domain";
    /// On a namespace: GPU Pods without an index prefer one clique.
    pub const PREFER_CLIQUE: &str = "cliquet.dev/prefer-clique";
    /// On a Pod that got that preference.
    pub const PREFERS_CLIQUE: &str = "cliquet.dev/prefers-clique";
    /// On a namespace: the allocator places the Pods of its hand-written ComputeDomains.
    pub const PLACE_CLAIMS: &str = "cliquet.dev/place-claims";
    /// On a node: its clique, as a topology key.
    pub const CLIQUE: &str = "nvidia.com/gpu.clique";
    /// A node's processor.
    pub const ARCHITECTURE: &str = "kubernetes.io/arch";
    /// GPU Feature Discovery's name for a node's GPUs.
    pub const GPU_MODEL: &str = "nvidia.com/gpu.product";
    /// On a node while it serves a domain. It keeps the plugin and the daemon there.
    pub const IN_USE: &str = "cliquet.dev/in-use";
    /// On a daemon's Pod that a job keeps from being replaced: the revision that it really has.
    pub const OUTDATED: &str = "cliquet.dev/outdated-revision";
    /// On a node: its host name, as a topology key.
    pub const HOSTNAME: &str = "kubernetes.io/hostname";
    /// On a claim template: the uid of its ComputeDomain. NVIDIA's driver also puts it on its nodes and daemons.
    pub const DOMAIN_UID: &str = "resource.nvidia.com/computeDomain";
    /// On a claim template: whom it is for.
    pub const TEMPLATE_TARGET: &str = "resource.nvidia.com/computeDomainTarget";
    /// Tells a ComputeDomain that Cliquet made from a hand-written one.
    pub const GENERATED: &str = "cliquet.dev/generated";
    /// On an Event in Cliquet's namespace, which only administrators read: the namespace that it is about.
    pub const CONCERNS: &str = "cliquet.dev/concerns-namespace";
    /// On a workload: the tool that installed it.
    pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

    /// Whether this label of a node says that the GPU Operator has stopped a part there, as for a driver upgrade.
    pub fn is_pause(key: &str, value: &str) -> bool {
        key.starts_with("nvidia.com/gpu.deploy.") && value.contains("paused-for-")
    }
}
