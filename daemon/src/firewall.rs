//! Lets only a domain's members open a connection with IMEX, whose ports have no authentication.
//!
//! It is one nftables table in the daemon's own network namespace, so it needs nothing of the cluster's network.
//! Connections that are open stay so: a member that leaves uses them to say that its memory can be freed.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use netlink_bindings::nftables::{Chained, CmpOps, MetaKeys, Nfgenmsg, PayloadBase, Registers, VerdictCode};
use netlink_socket2::NetlinkSocket;

use crate::files::{COMMAND_PORT, PEER_PORT};

const TABLE: &CStr = c"cliquet";
const INPUT: &CStr = c"input";
const MEMBERS: &CStr = c"members";

// From Linux's netfilter headers, and from TCP's.
const SUBSYSTEM: u16 = 10;
const INPUT_HOOK: u32 = 1;
const BOTH_FAMILIES: u8 = 1;
const IPV4: u8 = 2;
const IPV6: u8 = 10;
const TCP: u8 = 6;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

enum Test {
    Meta(MetaKeys, u8),
    Bytes(PayloadBase, u32, Vec<u8>),
    /// Which of SYN and ACK are set.
    Handshake(u8),
}

struct Rule {
    chain: &'static CStr,
    tests: Vec<Test>,
    verdict: VerdictCode,
}

fn rules(members: impl Iterator<Item = IpAddr>) -> Vec<Rule> {
    // IMEX also calls the address that a peer last had, which may have gone to any Pod.
    let (called, answered) = ((2, SYN), (0, SYN | ACK));
    let guarded = [PEER_PORT, COMMAND_PORT].into_iter().flat_map(|port| {
        [called, answered].map(|(offset, flags)| {
            let port = Test::Bytes(PayloadBase::TransportHeader, offset, port.to_be_bytes().into());
            let tests = vec![Test::Meta(MetaKeys::L4Proto, TCP), Test::Handshake(flags), port];
            Rule { chain: INPUT, tests, verdict: VerdictCode::Jump }
        })
    });
    let allowed = members.chain([Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]).map(|address| {
        let (family, offset, source) = match address {
            IpAddr::V4(address) => (IPV4, 12, address.octets().into()),
            IpAddr::V6(address) => (IPV6, 8, address.octets().into()),
        };
        let tests = vec![
            Test::Meta(MetaKeys::Nfproto, family),
            Test::Bytes(PayloadBase::NetworkHeader, offset, source),
        ];
        Rule { chain: MEMBERS, tests, verdict: VerdictCode::Accept }
    });
    guarded
        .chain(allowed)
        .chain([Rule { chain: MEMBERS, tests: Vec::new(), verdict: VerdictCode::Drop }])
        .collect()
}

fn header() -> Nfgenmsg {
    Nfgenmsg { nfgen_family: BOTH_FAMILIES, ..Nfgenmsg::default() }
}

fn append(batch: &mut Chained, Rule { chain, tests, verdict }: Rule) {
    let (register, mut request) =
        (Registers::Reg1 as u32, batch.request().set_create().set_append().op_newrule_do(&header()));
    let mut list = request.encode().push_table(TABLE).push_chain(chain).nested_expressions();
    for test in tests {
        let (place, mask, expected) = match test {
            Test::Meta(key, value) => (Err(key), None, vec![value]),
            Test::Bytes(base, offset, value) => (Ok((base, offset)), None, value),
            Test::Handshake(flags) => (Ok((PayloadBase::TransportHeader, 13)), Some(SYN | ACK), vec![flags]),
        };
        list = match place {
            Ok((base, offset)) => {
                let load =
                    list.nested_elem().nested_data_payload().push_dreg(register).push_base(base as u32);
                load.push_offset(offset).push_len(expected.len() as u32).end_nested().end_nested()
            }
            Err(key) => list
                .nested_elem()
                .nested_data_meta()
                .push_dreg(register)
                .push_key(key as u32)
                .end_nested()
                .end_nested(),
        };
        if let Some(mask) = mask {
            let and =
                list.nested_elem().nested_data_bitwise().push_sreg(register).push_dreg(register).push_len(1);
            let and =
                and.nested_mask().push_value(&[mask]).end_nested().nested_xor().push_value(&[0]).end_nested();
            list = and.end_nested().end_nested();
        }
        let compare = list.nested_elem().nested_data_cmp().push_sreg(register).push_op(CmpOps::Eq as u32);
        list = compare.nested_data().push_value(&expected).end_nested().end_nested().end_nested();
    }
    let end = list.nested_elem().nested_data_immediate().push_dreg(Registers::RegVerdict as u32);
    let end = end.nested_data().nested_verdict().push_code(verdict as u32);
    if let VerdictCode::Jump = verdict {
        end.push_chain(MEMBERS);
    }
}

/// The socket stays open, because closing it waits for the kernel to free the rules that were replaced.
pub(crate) struct Firewall(NetlinkSocket);

impl Firewall {
    /// `None` for a daemon on loopback, which no Pod can reach, and which has no network namespace to itself.
    pub fn guarding(address: IpAddr) -> Option<Self> {
        (!address.is_loopback()).then(|| Self(NetlinkSocket::new()))
    }

    /// From now on, only these may connect.
    pub fn admit(&mut self, members: impl Iterator<Item = IpAddr>) -> Result<()> {
        self.replace(rules(members)).context("cannot guard IMEX's ports, which needs the kernel's nf_tables")
    }

    /// While no IMEX listens, a peer that is early is better refused than ignored.
    pub fn remove(&mut self) -> Result<()> {
        self.replace(Vec::new())
    }

    /// The kernel applies a batch whole or not at all.
    fn replace(&mut self, rules: Vec<Rule>) -> Result<()> {
        let (mut batch, mut frame) =
            (Chained::new(self.0.reserve_seq(rules.len() as u32 + 7)), Nfgenmsg::new());
        frame.set_res_id(SUBSYSTEM);
        batch.request().op_batch_begin_do(&frame);
        // Only a table that exists can be deleted.
        batch.request().op_newtable_do(&header()).encode().push_name(TABLE);
        batch.request().op_deltable_do(&header()).encode().push_name(TABLE);
        if !rules.is_empty() {
            batch.request().op_newtable_do(&header()).encode().push_name(TABLE);
            batch.request().op_newchain_do(&header()).encode().push_table(TABLE).push_name(MEMBERS);
            let mut input = batch.request().op_newchain_do(&header());
            input
                .encode()
                .push_table(TABLE)
                .push_name(INPUT)
                .nested_hook()
                .push_num(INPUT_HOOK)
                .push_priority(0);
        }
        rules.into_iter().for_each(|rule| append(&mut batch, rule));
        batch.request().op_batch_end_do(&frame);
        Ok(self.0.request_chained(&batch.finalize())?.recv_all()?)
    }
}
