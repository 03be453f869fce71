//! What to do about each reason, be it an Event's, a condition's or one that `explain` finds by itself.

pub const CURES: &[(&str, &str)] = &[
    (
        "NoIndex",
        "Put the annotation dra.nvcf.nvidia.io/required-nvlink-domain-index on the Pod template, or create the ComputeDomain that the Pod claims from.",
    ),
    ("NoGpu", "Give a container a GPU, or name the containers in cliquet.dev/containers."),
    (
        "MissedWebhook",
        "The Pod is older than Cliquet, or the index was added later. Delete it, so that its replacement is admitted.",
    ),
    (
        "WebhookDown",
        "Annotated Pods are refused while no webhook replica answers. Have an administrator run kubectl cliquet doctor.",
    ),
    ("Refused", "Correct what the message names. The controller tries again by itself, ever more slowly."),
    ("NoPods", "Check the name, and whether the workload is suspended, queued elsewhere or scaled to zero."),
    (
        "TooFewPods",
        "Its controller may make the next only once these are ready. Look at their probes and logs.",
    ),
    ("Ended", "It holds no channel any more. Its logs say how it ended."),
    (
        "Terminating",
        "Wait for its replacement. If it does not end, have an administrator run kubectl cliquet doctor.",
    ),
    (
        "OtherGate",
        "Cliquet holds nothing for a Pod until its own gate is the last. Ask the owner of that gate, such as Kueue.",
    ),
    (
        "NoAllocator",
        "Have an administrator run kubectl cliquet doctor. No replica of cliquet-allocator seems to lead.",
    ),
    (
        "NoRoom",
        "Wait for jobs to end, mend the nodes that the message counts, ask for fewer nodes, or raise the priority. kubectl cliquet status shows who has the rest.",
    ),
    (
        "NoChannel",
        "Wait for a domain of that clique to end, or load the driver with a higher NVreg_ImexChannelCount.",
    ),
    ("AllChannels", "Create the ComputeDomain anew with allocationMode Single. All needs domain isolation."),
    (
        "TooLarge",
        "No clique could ever hold the group. Make it smaller, or split it with cliquet.dev/segment-size.",
    ),
    (
        "RoomComing",
        "Nothing, unless it lasts: its nodes are chosen, and Pods on them are ending. A node or a channel that is a minute late is no longer waited for.",
    ),
    ("Preempting", "Nothing. It starts once the evicted Pods have ended."),
    ("Backlog", "Nothing, or raise allocator.writesPerSecond."),
    ("MissingClaim", "Create the ResourceClaim or template that the message names."),
    ("MissingVolume", "Create the PersistentVolumeClaim that the message names."),
    ("SecondChannel", "Remove the hand-written channel claim from the Pod, or the index."),
    ("ClaimUnusable", "Delete the Pod, so that its replacement gets a claim of its own."),
    ("NameTaken", "Delete the hand-written ComputeDomain of that name, or use another index."),
    (
        "TemplateTaken",
        "Delete that ResourceClaimTemplate, or give the ComputeDomain's template another name.",
    ),
    (
        "MixedPlacement",
        "Give all Pods of the domain the same cliquet.dev/placement and scheduler, or give these another index.",
    ),
    ("NoDomain", "The index was edited away after admission. Delete the Pod."),
    ("NoFabric", "Send the Pod to a node that kubectl get fabricnodes shows in a clique."),
    ("NodeTaken", "Wait until the node is free, or let Cliquet choose the node."),
    ("NodeLost", "A Pod with a controller is evicted and placed afresh. Recreate any other by hand."),
    ("NoSlot", "Raise allocator.nodesPerClique. It holds for IMEX domains that start afterwards."),
    ("Migrating", "Restart all Pods of the domain together, so that they leave NVIDIA's daemons."),
    (
        "RivalDriver",
        "Set resources.computeDomains.enabled=false in NVIDIA's chart, or draDriver.computeDomains.enabled=false in the GPU Operator's.",
    ),
    ("WriteRefused", "Lift the quota, policy or RBAC rule that the message names."),
    ("Stalled", "Have an administrator read cliquet-allocator's log, and check the API server."),
    (
        "Unschedulable",
        "Mend what the scheduler names. If the Pod claims from a template, each node takes only one such Pod.",
    ),
    (
        "NodeUnable",
        "Have an administrator mend the node, where the disk is most often full. The Pod is then woken.",
    ),
    (
        "FailedPrepareDynamicResources",
        "Have an administrator run kubectl cliquet doctor, unless the message names a fault of the claim. The Pod is woken once it can start.",
    ),
    ("NoCdi", "Turn CDI on in the node's container runtime, and make cdiRoot a folder that it reads."),
    ("NoSandbox", "This is outside Cliquet: look at kubectl describe pod, and at the node's kubelet."),
    (
        "ImexNotReady",
        "Have an administrator run kubectl cliquet doctor, or cordon that node and delete its Pod, which then takes a spare.",
    ),
    (
        "ImexUnknown",
        "Nothing while the driver's container restarts: running Pods go on. If it lasts, cordon that node and delete its Pod, which then takes a spare.",
    ),
    (
        "PeersUnknown",
        "Nothing, unless it lasts. The list of peers is slow when one is down, so look for that with kubectl get fabricnodes.",
    ),
    ("WaitingForPeers", "Mend the members that the message names, or remove cliquet.dev/wait-for-peers."),
    (
        "PeersUnreachable",
        "Have an administrator check the network between those nodes' daemons, on TCP ports 50000 and 50005.",
    ),
    (
        "ImexRestarted",
        "Restart all Pods of the group from a checkpoint. The memory that they shared with that node is lost.",
    ),
    (
        "SecondClique",
        "A Pod with a controller is evicted and placed afresh. Recreate any other by hand, and restart together those that run apart.",
    ),
    (
        "ChannelLeak",
        "Have an administrator turn on ignore-imex-channel-requests in NVIDIA's container toolkit. The node takes domains again within 15 s.",
    ),
    (
        "WrongCliqueLabel",
        "Restart what writes the label on that node, which is most often gpu-feature-discovery.",
    ),
    ("TooFewNodes", "Start more Pods, up to the ComputeDomain's numNodes."),
    ("SizeUnknown", "State the size with cliquet.dev/domain-size, to make the placement all-or-nothing."),
    ("NotWaitingForPeers", "State the size, and have the workload create all its Pods at once."),
    ("Preempted", "Nothing, or raise the priority. The group queues again."),
    ("Replaced", "Nothing, unless it repeats. Then mend what the scheduler names."),
    (
        "FabricUnwell",
        "Check Fabric Manager on the rack's switches, and nvidia-smi -q on the node. It takes groups again by itself.",
    ),
    (
        "ImexFailed",
        "Run kubectl cliquet doctor, which tells a missing IMEX from one that is in the way or crashes.",
    ),
    (
        "RecordDamaged",
        "Nothing. The plugin writes the records anew from their claims, or else forgets them once their Pods have ended.",
    ),
];

pub fn cure(reason: &str) -> Option<&'static str> {
    CURES.iter().find(|(known, _)| *known == reason).map(|(_, cure)| *cure)
}
