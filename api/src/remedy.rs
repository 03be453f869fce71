//! Every cure that `doctor` gives, but for those of a [`Reason`](crate::reason::Reason).

use strum::{EnumIter, EnumMessage};

/// A test follows each of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, EnumMessage)]
#[expect(missing_docs, reason = "each message says it")]
pub enum Remedy {
    #[strum(message = "Upgrade the cluster to 1.34 or later.")]
    UpgradeCluster,
    #[strum(message = "Run kubelet 1.34.4, or 1.35.1 or later.")]
    UpgradeKubelet,
    #[strum(
        message = "Run helm upgrade --reuse-values, which brings back what was deleted. If Cliquet's chart is not installed, install it."
    )]
    RestoreChart,
    #[strum(
        message = "Run helm upgrade --reuse-values, which brings the Secret back. The webhook then fills it."
    )]
    RestoreSecret,
    #[strum(
        message = "Read its log, which says what the API server refuses. If it lacks a right, run helm upgrade --reuse-values."
    )]
    RestoreRights,
    #[strum(message = "Bring a replica up.")]
    StartAllocator,
    #[strum(message = "Bring a replica up, and let the API server reach it on webhook.port.")]
    StartWebhook,
    #[strum(
        message = "Make the caBundle of the MutatingWebhookConfiguration cliquet-webhook the CA of the certificate in webhook.tls."
    )]
    TrustWebhook,
    #[strum(
        message = "Renew the Secret in webhook.tls. If Cliquet issues its own, mend what the webhook's log says keeps it from that."
    )]
    RenewCertificate,
    #[strum(
        message = "If they are several racks, give each its own cluster uuid in its fabric manager. If they are one, raise allocator.nodesPerClique."
    )]
    SplitClique,
    #[strum(
        message = "Label the GPU nodes to match nodes.selector, and let Cliquet's namespace run privileged Pods."
    )]
    SelectNodes,
    #[strum(message = "If it is in an NVLink rack, make nodes.selector match it.")]
    SelectNode,
    #[strum(message = "Make nodes.selector match it, or delete its FabricNode.")]
    SelectOrForgetNode,
    #[strum(message = "Mend or remove the node.")]
    MendNode,
    #[strum(
        message = "Mend the node, and have the tool that reported this clear it. If it is no fault, take its rule out of recovery.failedIf."
    )]
    ClearReport,
    #[strum(message = "Mend that on the node. The plugin notices by itself.")]
    MendForPlugin,
    #[strum(message = "kubectl describe that Pod, and read its log with --previous. Mend what they name.")]
    InspectPod,
    #[strum(
        message = "Let that work end. If it is stuck, read the log of the node's nvidia-driver-daemonset Pod."
    )]
    AwaitOperator,
    #[strum(message = "Run nvidia-smi on the node. If that fails or hangs too, reboot the node.")]
    RebootNode,
    #[strum(message = "Install NVIDIA's driver, or set driverRoot to where it is: / or /run/nvidia/driver.")]
    InstallDriver,
    #[strum(message = "Upgrade it to 580 or later.")]
    UpgradeDriver,
    #[strum(message = "Load it without NVreg_ImexChannelCount=0.")]
    LoadChannels,
    #[strum(message = "Give the clique one version, as IMEX of different ones may not connect.")]
    AlignDrivers,
    #[strum(message = "Upgrade containerd to 2.0 or later, or to 1.7 with enable_cdi = true.")]
    UpgradeContainerd,
    #[strum(
        message = "Set enable_cdi = true in containerd's CRI settings, and restart it. With the GPU Operator, set cdi.enabled=true."
    )]
    EnableCdi,
    #[strum(
        message = "Use containerd or CRI-O. With another, kubectl cliquet verify shows whether it reads the CDI files in cdiRoot."
    )]
    UseKnownRuntime,
    #[strum(
        message = "Install the package nvidia-imex in the driver's own version, or correct driverRoot. The GPU Operator's precompiled driver images have no IMEX, so set its driver.usePrecompiled=false."
    )]
    InstallImex,
    #[strum(message = "On the node, run: systemctl mask --now nvidia-imex.service")]
    MaskHostsImex,
    #[strum(message = "Nothing. The node is Cliquet's once that job has ended.")]
    AwaitNvidiasJob,
    #[strum(message = "Remove that Pod's DaemonSet, such as the GPU Operator's own IMEX.")]
    RemoveOtherImex,
    #[strum(
        message = "Start nvidia-imex.service, with IMEX_CMD_ENABLED=1 and the IMEX_CMD_UNIX_DOMAIN_PATH that imex.hostSocketPath names."
    )]
    StartHostsImex,
    #[strum(
        message = "Mend what IMEX's log names, which is that of the node's cliquet-daemon. IMEX must have the version of the loaded driver."
    )]
    MendImex,
    #[strum(
        message = "Mend those nodes, or let their daemons reach each other on TCP ports 50000 and 50005."
    )]
    ConnectPeers,
    #[strum(
        message = "It works, but slowly. Mend the links that nvidia-smi nvlink --status shows as inactive."
    )]
    MendLinks,
    #[strum(
        message = "Cliquet places groups only on nodes with multi-node NVLink, such as GB200's. Add such nodes."
    )]
    AddFabric,
    #[strum(
        message = "For nodes in an NVLink rack, run GPU Feature Discovery, or set kubeletPlugin.containers.computeDomains.gpuCliqueLabelEnabled=true in NVIDIA's chart."
    )]
    LabelCliques,
    #[strum(message = "Delete its DaemonSet.")]
    RemoveOwnDaemon,
    #[strum(
        message = "Mend what the log of NVIDIA's kubelet plugin on that node names. It stops on a fabric that is unwell."
    )]
    MendNvidiasPlugin,
}

impl Remedy {
    /// What to do.
    pub fn cure(self) -> &'static str {
        self.get_message().unwrap_or_default()
    }
}
