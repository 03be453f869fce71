//! A clique's ledger. Whichever driver it is stored for, plans see its entries in one form.

use std::sync::Arc;

use cliquet_api::driver::Driver;
use cliquet_api::resources::{CliqueSpec, CliqueStatus, DomainReservation};

use super::{CliqueId, Meta};

#[derive(Debug)]
pub(crate) struct Ledger {
    pub clique: CliqueId,
    pub meta: Meta,
    pub spec: CliqueSpec,
    pub status: Option<CliqueStatus>,
    pub driver: Driver,
    /// Whether what is stored is still for the other driver.
    pub is_outdated: bool,
}

impl Ledger {
    pub(super) fn read(meta: Meta, mut spec: CliqueSpec, status: Option<CliqueStatus>) -> Self {
        // An earlier release adds members, and leaves the reservations that it does not know.
        let reservations = spec.reservations.take();
        let has_members = !spec.domains.is_empty() || spec.shared.is_some();
        let (is_outdated, mut driver) = (has_members && reservations.is_some(), Driver::Cliquet);
        if let Some(reservations) = reservations.filter(|_| !has_members) {
            (driver, spec.domains) = (Driver::Nvidia, reservations.into_iter().map(Into::into).collect());
        }
        Self { clique: CliqueId::new(&meta.key.name), meta, spec, status, driver, is_outdated }
    }

    /// The other driver's entries count for nothing. Its jobs show on their nodes.
    pub fn seen_under(self: Arc<Self>, driver: Driver) -> Arc<Self> {
        if self.driver == driver {
            return self;
        }
        let spec = CliqueSpec { fence: self.spec.fence, ..CliqueSpec::default() };
        let (clique, meta, status) = (self.clique.clone(), self.meta.clone(), self.status.clone());
        Self { clique, meta, spec, status, driver, is_outdated: true }.into()
    }

    /// A draft as it is to be stored.
    pub fn stored_form(driver: Driver, draft: &CliqueSpec) -> CliqueSpec {
        if driver == Driver::Cliquet {
            return draft.clone();
        }
        let reservations = Some(draft.domains.iter().map(DomainReservation::from).collect());
        CliqueSpec { fence: draft.fence, reservations, ..CliqueSpec::default() }
    }
}
