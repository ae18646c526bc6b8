//! The data of one of our nodes: `<live or revoked>|<owner>|<process>|<host>|<label>`.

use crate::backend::{Identity, Owner, Request};

const LIVE: &str = "live";
const REVOKED: &str = "revoked";

#[derive(Clone)]
pub(super) struct NodeData {
    pub(super) revoked: bool,
    pub(super) owner: Owner,
    pub(super) identity: Identity,
}

impl NodeData {
    pub(super) fn live(request: &Request) -> Vec<u8> {
        format!("{LIVE}|{}|{}", request.owner, request.identity).into()
    }

    pub(super) fn as_revoked(&self) -> Vec<u8> {
        format!("{REVOKED}|{}|{}", self.owner, self.identity).into()
    }

    /// `None` for another library's node.
    pub(super) fn parse(data: &[u8]) -> Option<Self> {
        let (state, rest) = str::from_utf8(data).ok()?.split_once('|')?;
        let (owner, identity) = rest.split_once('|').filter(|_| [LIVE, REVOKED].contains(&state))?;
        let owner = Owner::parse(owner)?;
        Some(Self { revoked: state == REVOKED, owner, identity: Identity::parse(identity)? })
    }
}
