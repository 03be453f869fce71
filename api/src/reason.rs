//! Every reason that an Event, a condition or `explain` gives. The table in the docs is generated from it.

use serde::Serialize;
use strum::{Display, EnumIter, EnumMessage, EnumString};

/// A variant's name is what users see, its comment what it means, and its message what they can do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumIter, EnumMessage, EnumString, Serialize)]
pub enum Reason {
    /// The Pod is in no domain.
    #[strum(
        message = "Put the annotation dra.nvcf.nvidia.io/required-nvlink-domain-index on the Pod template, or create the ComputeDomain that the Pod claims from."
    )]
    NoIndex,
    /// It has the index, but no container gets the channel.
    #[strum(message = "Give a container a GPU, or name the containers in cliquet.dev/containers.")]
    NoGpu,
    /// It has the index, but was not given its claim.
    #[strum(
        message = "The Pod is older than Cliquet, or the index was added later. Delete it, so that its replacement is admitted."
    )]
    MissedWebhook,
    /// Its controller cannot create it, because the webhook does not answer.
    #[strum(
        message = "Annotated Pods are refused while no webhook replica answers. Have an administrator run kubectl cliquet doctor."
    )]
    WebhookDown,
    /// Its controller cannot create it, because admission refuses.
    #[strum(
        message = "Correct what the message names. The controller tries again by itself, ever more slowly."
    )]
    Refused,
    /// The workload or domain has no Pod.
    #[strum(
        message = "Check the name, and whether the workload is suspended or scaled to zero. If Kueue holds it, kubectl describe workloads says why."
    )]
    NoPods,
    /// The workload has not made all its Pods.
    #[strum(
        message = "Its controller may make the next only once these are ready. Look at their probes and logs."
    )]
    TooFewPods,
    /// Another segment of its gang lacks Pods.
    #[strum(message = "Run kubectl cliquet explain on the ComputeDomain that the message names.")]
    PartialGang,
    /// The Pod has finished.
    #[strum(message = "It holds no channel any more. Its logs say how it ended.")]
    Ended,
    /// The Pod is being deleted.
    #[strum(
        message = "Wait for its replacement. If it does not end, have an administrator run kubectl cliquet doctor."
    )]
    Terminating,
    /// Another scheduling gate holds it.
    #[strum(
        message = "Cliquet holds nothing for a Pod until its own gate is the last. Ask the owner of that gate, such as Kueue."
    )]
    OtherGate,
    /// The allocator has neither placed it nor said why not.
    #[strum(
        message = "Have an administrator run kubectl cliquet doctor. No replica of cliquet-allocator seems to lead."
    )]
    NoAllocator,
    /// No clique has room for the group now.
    #[strum(
        message = "The message counts the nodes that cannot take it, by cause. For those in use, wait for jobs to end or raise the priority. Mend or uncordon those that are sick or cordoned, and correct the selector or tolerations that rule others out. Or ask for fewer nodes. The message estimates the start once a rack is being saved for the group."
    )]
    NoRoom,
    /// A running group has grown beyond its clique, so no other job's end and no priority would make room.
    #[strum(
        message = "Scale it back. To run it larger, start it afresh with cliquet.dev/segment-size, which splits it over racks. Pods that are another job need an index of their own."
    )]
    Outgrown,
    /// A running group has lost a node, and its clique has no other.
    #[strum(
        message = "Mend or uncordon the node, or do what the message says. With cliquet.dev/recovery: move, Cliquet takes the group to another rack."
    )]
    CliqueShort,
    /// One of the group's Pods is on a node that has failed.
    #[strum(
        message = "Mend the node, or do what the message says. With cliquet.dev/recovery: replace or move, Cliquet evicts the Pod."
    )]
    NodeFailed,
    /// Its controller makes no replacement while a Pod is terminating on a node that is down.
    #[strum(
        message = "Once the node is certainly off, give it the taint node.kubernetes.io/out-of-service:NoExecute, or delete the Node."
    )]
    PodStranded,
    /// The group is on its way to another clique.
    #[strum(message = "Nothing. Its replacements start there once its old Pods have ended.")]
    Moving,
    /// The group should move to another clique, and cannot.
    #[strum(message = "Change what the message names. It is tried again by itself.")]
    MoveBlocked,
    /// The group's clique is being drained.
    #[strum(
        message = "Finish or write a checkpoint before the deadline. kubectl cliquet drain --undo calls it off."
    )]
    Draining,
    /// The gang has fewer spares than it asks for.
    #[strum(message = "Nothing, or mend the clique's nodes. It takes the next node that comes free there.")]
    SparesShort,
    /// The group is whole again, and nothing is going to be evicted.
    #[strum(message = "Nothing.")]
    Recovered,
    /// Under channel isolation, the clique has no channel left.
    #[strum(
        message = "Wait for a domain of that clique to end, or load the driver with a higher NVreg_ImexChannelCount."
    )]
    NoChannel,
    /// Under channel isolation, it asks for all channels.
    #[strum(
        message = "Create the ComputeDomain anew with allocationMode Single. All needs domain isolation."
    )]
    AllChannels,
    /// The cluster could never hold the group, or all of its gang at once.
    #[strum(
        message = "Make it smaller, or split it with cliquet.dev/segment-size. Segments that can run one after another need cliquet.dev/gang: domain."
    )]
    TooLarge,
    /// A ResourceQuota would refuse the gang's remaining Pods.
    #[strum(
        message = "Raise the quota, or wait for jobs of the namespace to end. Gated Pods count against it too, so suspend the workload that the message names, if any."
    )]
    QuotaShort,
    /// The namespace's domains would have more nodes to themselves than its GPU quota comes to.
    #[strum(
        message = "Raise the quota to the GPUs of that many nodes, or wait for jobs of the namespace to end. With the Helm value isolation: channel, domains share nodes and have no such limit."
    )]
    NodeQuota,
    /// An update of its workload waits for room that the workload's own Pods hold.
    #[strum(message = "Do what the message says. Waiting helps only if other jobs make room.")]
    RolloutBlocked,
    /// It is of a CronJob's run, and other Pods of its domain go first.
    #[strum(
        message = "Nothing. With cliquet.dev/domain-scope: workload, each run has a domain and a place in the queue of its own."
    )]
    EarlierRun,
    /// The group may fit, but its Pods can be arranged in too many ways to try them all.
    #[strum(
        message = "Give its Pods fewer different sizes and rules, or choose nodes for some with a nodeSelector. It is tried again whenever room changes."
    )]
    SearchLimit,
    /// It or a sibling was admitted to another domain than the workload's numbering now gives.
    #[strum(message = "Delete all Pods of the replica together. Their replacements get the right segments.")]
    Renumbered,
    /// Kueue has chosen nodes that the group cannot have.
    #[strum(
        message = "Change what the message names. Or cordon that node, and delete the Workload so that Kueue chooses again."
    )]
    KueuesChoice,
    /// Its nodes are chosen, and Pods on them are ending.
    #[strum(
        message = "Nothing, unless it lasts. A node or a channel that is a minute late is no longer waited for."
    )]
    RoomComing,
    /// Pods of lower priority are being evicted for it.
    #[strum(message = "Nothing. It starts once the evicted Pods have ended.")]
    Preempting,
    /// Other groups are being released first.
    #[strum(message = "Nothing, or raise allocator.writesPerSecond.")]
    Backlog,
    /// A claim or template that the Pod names does not exist.
    #[strum(message = "Create the ResourceClaim or template that the message names.")]
    MissingClaim,
    /// One of its claims names a DeviceClass that does not exist.
    #[strum(message = "Install the DRA driver that brings that class, or correct the claim.")]
    MissingDeviceClass,
    /// Its PodGroup does not exist, or has fewer Pods than its minCount.
    #[strum(message = "Create the PodGroup, and have the workload create that many Pods at once.")]
    PodGroupShort,
    /// Its group runs under a ComputeDomain that was deleted.
    #[strum(message = "Delete all Pods of the group together. Their replacements get the new domain.")]
    DomainDeleted,
    /// A volume claim that the Pod names does not exist.
    #[strum(message = "Create the PersistentVolumeClaim that the message names.")]
    MissingVolume,
    /// It has a hand-written channel claim beside the index.
    #[strum(message = "Remove the hand-written channel claim from the Pod, or the index.")]
    SecondChannel,
    /// Its own claim is another's, or is for an earlier domain.
    #[strum(message = "Delete the Pod, so that its replacement gets a claim of its own.")]
    ClaimUnusable,
    /// A hand-written ComputeDomain has its domain's name.
    #[strum(message = "Delete the hand-written ComputeDomain of that name, or use another index.")]
    NameTaken,
    /// Another object has the name of the domain's claim template.
    #[strum(
        message = "Delete that ResourceClaimTemplate, or give the ComputeDomain's template another name."
    )]
    TemplateTaken,
    /// Its domain has Pods with the other kind of placement.
    #[strum(
        message = "Give all Pods of the domain the same cliquet.dev/placement and scheduler, or give these another index."
    )]
    MixedPlacement,
    /// It has lost its index.
    #[strum(message = "Delete the Pod. The index was edited away after admission.")]
    NoDomain,
    /// Its node is in no clique.
    #[strum(message = "Send the Pod to a node that kubectl get fabricnodes shows in a clique.")]
    NoFabric,
    /// Its node serves another domain, or is having its daemon replaced.
    #[strum(message = "Wait until the node is free, or let Cliquet choose the node.")]
    NodeTaken,
    /// The node that it is tied to cannot take it.
    #[strum(message = "A Pod with a controller is evicted and placed afresh. Recreate any other by hand.")]
    NodeLost,
    /// Its IMEX domain's node list is full.
    #[strum(
        message = "Raise allocator.nodesPerClique, and then end all Pods of the domain. It holds only for IMEX domains that start afterwards."
    )]
    NoSlot,
    /// Its domain is still on NVIDIA's daemons.
    #[strum(message = "Restart all Pods of the domain together, so that they leave NVIDIA's daemons.")]
    Migrating,
    /// NVIDIA's ComputeDomain driver is on.
    #[strum(
        message = "Set resources.computeDomains.enabled=false in NVIDIA's chart, or draDriver.computeDomains.enabled=false in the GPU Operator's."
    )]
    RivalDriver,
    /// Cliquet is set to place beside NVIDIA's ComputeDomain driver, which is off.
    #[strum(
        message = "Set resources.computeDomains.enabled=true in NVIDIA's chart, or nodes.driver=cliquet in Cliquet's."
    )]
    DriverOff,
    /// A scheduler has bound some Pods of a hand-written ComputeDomain, and finds no node for the rest.
    #[strum(
        message = "Give the namespace the label cliquet.dev/place-claims=true, and Pods that name another scheduler the annotation cliquet.dev/placement: allocator. Then delete all Pods of the group together. Their replacements wait until all of them fit."
    )]
    Stranded,
    /// A scheduler has spread a hand-written ComputeDomain over more racks than it needs.
    #[strum(
        message = "Give the namespace the label cliquet.dev/place-claims=true, and Pods that name another scheduler the annotation cliquet.dev/placement: allocator. Then delete all Pods of the group together. Their replacements wait until they fit in the fewest racks."
    )]
    Split,
    /// The API server refuses the allocator.
    #[strum(message = "Lift the quota, policy or RBAC rule that the message names.")]
    WriteRefused,
    /// The allocator's writes are not getting through.
    #[strum(message = "Have an administrator read cliquet-allocator's log, and check the API server.")]
    Stalled,
    /// It no longer waits.
    #[strum(message = "Nothing.")]
    Placed,
    /// The scheduler finds no node for it.
    #[strum(
        message = "Mend what the scheduler names. If the Pod claims from a template, each node takes only one such Pod."
    )]
    Unschedulable,
    /// The plugin on its node cannot prepare claims.
    #[strum(
        message = "Have an administrator mend the node, where the disk is most often full. The Pod is then woken."
    )]
    NodeUnable,
    /// Kubelet's call to the plugin has failed.
    #[strum(
        message = "Have an administrator run kubectl cliquet doctor, unless the message names a fault of the claim. The Pod is woken once it can start."
    )]
    FailedPrepareDynamicResources,
    /// Its node's runtime has CDI off.
    #[strum(
        message = "Turn CDI on in the node's container runtime, and make cdiRoot a folder that it reads."
    )]
    NoCdi,
    /// Kubelet has neither started it nor said why not.
    #[strum(message = "This is outside Cliquet: look at kubectl describe pod, and at the node's kubelet.")]
    NoSandbox,
    /// IMEX does not serve the domain on some node.
    #[strum(
        message = "Have an administrator run kubectl cliquet doctor. If the node has failed, the ComputeDomain's condition Recovering says what would work."
    )]
    ImexNotReady,
    /// IMEX or NVML cannot be asked on some node.
    #[strum(
        message = "Nothing while the driver's container restarts: running Pods go on. If it lasts, cordon that node and delete its Pod, which then takes a free node of its clique or is told what would work."
    )]
    ImexUnknown,
    /// Some node's IMEX has not said whom it reaches.
    #[strum(
        message = "Nothing, unless it lasts. The list of peers is slow when one is down, so look for that with kubectl get fabricnodes."
    )]
    PeersUnknown,
    /// The hosts' own IMEX has a node list that Cliquet does not know.
    #[strum(message = "Nothing. Ask the hosts' own nvidia-imex-ctl whom they reach.")]
    HostManaged,
    /// It asked to start only once all members reach each other.
    #[strum(message = "Mend the members that the message names, or remove cliquet.dev/wait-for-peers.")]
    WaitingForPeers,
    /// Some members do not reach each other.
    #[strum(
        message = "Have an administrator check the network between those nodes' daemons, on TCP ports 50000 and 50005."
    )]
    PeersUnreachable,
    /// An IMEX of its domain has ended under running Pods.
    #[strum(
        message = "Restart all Pods of the group from a checkpoint. The memory that they shared with that node is lost."
    )]
    ImexRestarted,
    /// Its scheduler has put it in another clique than the rest of its group.
    #[strum(
        message = "A Pod with a controller is evicted and placed afresh. Recreate any other by hand, and restart together those that run apart."
    )]
    SecondClique,
    /// The node's container toolkit gives out channels, so the node takes no domain.
    #[strum(
        message = "Have an administrator turn on ignore-imex-channel-requests in NVIDIA's container toolkit. The node takes domains again within 15 s."
    )]
    ChannelLeak,
    /// Another writer keeps putting a wrong clique label on the node.
    #[strum(
        message = "Restart what writes the label on that node, which is most often gpu-feature-discovery."
    )]
    WrongCliqueLabel,
    /// Fewer nodes have joined than the ComputeDomain asks for.
    #[strum(message = "Start more Pods, up to the ComputeDomain's numNodes.")]
    TooFewNodes,
    /// The group was placed without a known size.
    #[strum(message = "State the size with cliquet.dev/domain-size, to make the placement all-or-nothing.")]
    SizeUnknown,
    /// A Pod that tolerates the taint has taken a node that was reserved for the group.
    #[strum(message = "Give such Pods narrower tolerations, or this group a higher priority.")]
    ReservationTaken,
    /// It asked to wait for its peers, and that could never end.
    #[strum(message = "State the size, and have the workload create all its Pods at once.")]
    NotWaitingForPeers,
    /// It was evicted for a group of higher priority.
    #[strum(message = "Nothing, or raise the priority. The group queues again.")]
    Preempted,
    /// It could not start or stay where it was, and was evicted.
    #[strum(message = "Nothing, unless it repeats. Then mend what the message names.")]
    Replaced,
    /// The node's NVLink fabric is not healthy.
    #[strum(
        message = "Check Fabric Manager on the rack's switches, and nvidia-smi -q on the node. It takes groups again by itself."
    )]
    FabricUnwell,
    /// The node's IMEX does not run.
    #[strum(
        message = "Run kubectl cliquet doctor, which tells a missing IMEX from one that is in the way or crashes."
    )]
    ImexFailed,
    /// The node has a record of a claim that cannot be read.
    #[strum(
        message = "Nothing. The plugin writes the records anew from their claims, or else forgets them once their Pods have ended."
    )]
    RecordDamaged,
}

impl Reason {
    /// What to do about it.
    pub fn cure(self) -> &'static str {
        self.get_message().unwrap_or_default()
    }

    /// Whether it is the group that waits, for its turn or for room, and not one Pod that cannot be placed.
    pub fn is_of_the_queue(self) -> bool {
        use Reason::*;
        matches!(
            self,
            NoRoom
                | Outgrown
                | CliqueShort
                | Moving
                | MoveBlocked
                | NoChannel
                | TooLarge
                | QuotaShort
                | NodeQuota
                | RolloutBlocked
                | EarlierRun
                | SearchLimit
                | KueuesChoice
                | RoomComing
                | Preempting
                | Backlog
        )
    }

    /// Whether it is a warning that holds nothing up.
    pub fn is_aside(self) -> bool {
        use Reason::*;
        matches!(
            self,
            SizeUnknown
                | ReservationTaken
                | NotWaitingForPeers
                | ImexRestarted
                | Preempted
                | Replaced
                | NodeFailed
                | PodStranded
                | Draining
                | SparesShort
        )
    }
}
