use cliquet_api::resources::{MovePhase, MoveSpec};

use super::{CliqueId, Key, Meta};

/// A segment's stored move.
#[derive(Debug)]
pub(crate) struct MoveRecord {
    pub meta: Meta,
    pub spec: MoveSpec,
    pub to: CliqueId,
}

impl MoveRecord {
    pub(super) fn read(meta: Meta, spec: MoveSpec) -> Self {
        Self { meta, to: CliqueId::new(&spec.to), spec }
    }

    pub fn segment(&self) -> Key {
        Key::new(&self.spec.namespace, &self.spec.domain)
    }

    pub fn is(&self, phase: MovePhase) -> bool {
        self.spec.phase == phase
    }
}
