use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::ResourceExt;

/// On a DaemonSet's revisions and Pods.
pub(crate) const REVISION_LABEL: &str = "controller-revision-hash";

/// One version of the daemon's Pod template. The one with the highest number is current.
#[derive(Debug)]
pub(crate) struct Revision {
    pub namespace: String,
    pub number: i64,
    pub hash: String,
}

impl Revision {
    pub(super) fn read(revision: ControllerRevision) -> Option<Self> {
        let hash = revision.labels().get(REVISION_LABEL)?.clone();
        Some(Self { namespace: revision.namespace()?, number: revision.revision, hash })
    }
}
