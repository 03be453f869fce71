use cliquet_api::resources::{GangAttempt, GangPhase, GangSegment, GangSpec};

use super::{Key, Meta};

/// The stored choice of a gang of several segments.
#[derive(Debug)]
pub(crate) struct GangRecord {
    pub meta: Meta,
    pub spec: GangSpec,
}

impl GangRecord {
    pub fn segments(&self) -> impl Iterator<Item = Key> {
        self.spec.segments.iter().map(|it| Key::new(&self.spec.namespace, &it.domain))
    }

    pub fn domains(&self) -> impl Iterator<Item = Key> {
        self.segments().map(|key| key.domain().into_owned())
    }

    pub fn lists(&self, segment: &Key) -> bool {
        self.spec.segments.iter().any(|it| it.domain == segment.name)
    }

    /// The place that it has for a domain, unless it has given that up.
    pub fn place_of(&self, domain: &Key) -> Option<&GangSegment> {
        let segment = self.spec.segments.iter().find(|it| it.domain == domain.name);
        segment.filter(|it| self.spec.phase != GangPhase::Aborted && !it.nodes.is_empty())
    }

    pub fn attempt(&self) -> GangAttempt {
        GangAttempt { gang: self.meta.key.name.clone(), version: self.meta.version.to_string() }
    }
}
